"""Runs a kernel on several threads, which claim fixed parts of the rows.

Parts depend on the data's shape alone, and their results are added in order, so threads never change an answer.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.vectors import Call, operation
from kmeansd_kernels.watch import Watch

WORK_PER_THREAD = 150_000  # in CPU cycles: about what it costs to wake one
_CLAIMED, _FINISHED = 0, 1
_thread_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Parts(NamedTuple):
    total: int
    size: int  # rows in each
    rows: int
    tally: Indices
    halt: Numbers


def set_threads(count: int) -> None:
    global _thread_count
    _thread_count = count
    _pool.cache_clear()


def thread_count() -> int:
    return _thread_count


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, _thread_count - 1), "kmeansd-kernel")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def part_count(rows: int, width: int, most: int = 256) -> int:
    """A power of two, which shares out evenly."""
    return 1 << max(1, min(most, rows * (width + 8) >> 15, rows >> 6)).bit_length() - 1


def run_parts(work: Callable[..., None], rows: int, total: int, cycles: float, watch: Watch, *arguments: Any) -> None:
    """Call `work(parts, *arguments)` on as many threads as a job of this many CPU cycles can use."""
    parts = Parts(total, -(-rows // (64 * total)) * 64, rows, np.zeros(2, np.int64), watch.halt)
    helpers = min(_thread_count, total, int(cycles // WORK_PER_THREAD)) - 1
    futures = [_pool().submit(work, parts, *arguments) for _ in range(helpers)]
    try:
        work(parts, *arguments)
    finally:
        # A helper that is busy with another job is not waited for: the caller has done its share.
        if futures and not _finishes_soon(parts.tally, total):
            for future in futures:
                if not future.cancel():
                    future.result()
    watch.check()


@operation(lambda counters, at, amount: types.int64)
def _fetch_add(call: Call) -> Any:
    return call.builder.atomic_rmw("add", call.pointer(0, ir.IntType(64)), call.scalar(2, types.int64), "seq_cst")


@operation(lambda memory, at: memory.dtype)
def _peek(call: Call) -> Any:
    element = call.llvm(call.result)
    return call.builder.load_atomic(call.pointer(0, element), "acquire", element.width // 8)


@kernel
def _finishes_soon(tally: Indices, total: int) -> bool:
    """Spin for some tens of microseconds, since sleeping and waking would take longer."""
    for _ in range(200_000):  # noqa: SIM110
        if _peek(tally, _FINISHED) == total:
            return True
    return False


@inline
def halted(parts: Parts) -> bool:
    return bool(_peek(parts.halt, 0))


@inline
def first_part(parts: Parts) -> int:
    """Claim a part; -1 when none is left."""
    part: int = _fetch_add(parts.tally, _CLAIMED, 1)
    return part if part < parts.total and not halted(parts) else -1


@inline
def next_part(parts: Parts) -> int:
    """Report a part as finished, and claim another."""
    _fetch_add(parts.tally, _FINISHED, 1)
    return first_part(parts)


@inline
def span_of(parts: Parts, part: int) -> tuple[int, int]:
    return min(part * parts.size, parts.rows), min((part + 1) * parts.size, parts.rows)
