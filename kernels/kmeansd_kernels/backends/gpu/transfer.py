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
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.segmented import DenseValues, slice_flat
from kmeansd_kernels.tuning import gpu as tuning

N_COPY_STREAMS = 2  # One streamed chunk is copied while another is computed on.


def allocate_pinned(xp: ModuleType, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """Return page-locked host memory, which the device reads and writes several times as fast as any other."""
    size = math.prod(shape)
    return np.frombuffer(xp.cuda.alloc_pinned_memory(size * np.dtype(dtype).itemsize), dtype, size).reshape(shape)


def count_staging_threads(control: Control) -> int:
    return min(control.resources.threads, tuning.MAX_STAGING_THREADS)


def upload(xp: ModuleType, array: DenseValues, control: Control, dtype: DTypeLike = np.float64) -> Any:
    """Copy an array to the device. Threads fill a few page-locked buffers while others are being sent.

    `cupy.asarray` would page-lock a copy of the whole array, and keep that memory.
    Values that are on the device already are used where they lie, if kernels can read them there.
    """
    if isinstance(array, DeviceValues):
        return array.convert(dtype)
    on_device = xp.empty(array.size, dtype)

    def stage(piece: slice) -> Numbers:
        values = slice_flat(array, piece)
        staged: Numbers = allocate_pinned(xp, values.shape, dtype)
        staged[:] = values
        return staged

    def send(piece: slice, staging: Future[Numbers]) -> None:
        control.check()
        on_device[piece].set(staging.result())
        xp.cuda.get_current_stream().synchronize()  # The piece's buffer is about to be used again.

    if array.size <= tuning.STAGED_VALUES:
        on_device.set(np.asarray(array, dtype).reshape(-1))
        return on_device.reshape(array.shape)
    threads = count_staging_threads(control)
    waiting = deque[tuple[slice, Future[Numbers]]]()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, array.size, tuning.STAGED_VALUES):
            piece = slice(start, start + tuning.STAGED_VALUES)
            waiting.append((piece, pool.submit(stage, piece)))
            if len(waiting) > threads:
                send(*waiting.popleft())
        while waiting:
            send(*waiting.popleft())
    return on_device.reshape(array.shape)
