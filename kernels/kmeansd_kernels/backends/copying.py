"""Copies between the host and a CuPy device."""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.parallel import thread_count

PIECE_VALUES = 1 << 20
MAX_STAGING_THREADS = 8


def page_locked(xp: ModuleType, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """Host memory that the device reads and writes several times as fast as any other."""
    count = math.prod(shape)
    return np.frombuffer(xp.cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize), dtype, count).reshape(shape)


def staging_threads() -> int:
    return min(thread_count(), MAX_STAGING_THREADS)


def upload(xp: ModuleType, array: Numbers, control: Control, dtype: DTypeLike = np.float64) -> Any:
    """Threads fill a few page-locked pieces while others travel. `cupy.asarray` would lock a whole copy for good."""
    if xp is np:
        return array
    placed, values = xp.empty(array.size, dtype), array.reshape(-1)

    def stage(piece: slice) -> Numbers:
        staged: Numbers = page_locked(xp, values[piece].shape, dtype)
        staged[:] = values[piece]
        return staged

    def send(piece: slice, staging: Future[Numbers]) -> None:
        control.check()
        placed[piece].set(staging.result())
        xp.cuda.get_current_stream().synchronize()  # before the piece's memory is used again

    if array.size <= PIECE_VALUES:
        placed.set(np.asarray(values, dtype))
        return placed.reshape(array.shape)
    threads, waiting = staging_threads(), deque[tuple[slice, Future[Numbers]]]()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, array.size, PIECE_VALUES):
            piece = slice(start, start + PIECE_VALUES)
            waiting.append((piece, pool.submit(stage, piece)))
            if len(waiting) > threads:
                send(*waiting.popleft())
        while waiting:
            send(*waiting.popleft())
    return placed.reshape(array.shape)
