"""Runs a kernel on several threads, which claim fixed parts of the rows.

Parts depend on the data's shape alone, and their results are added in order, so threads never change an answer.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.simd import Call, operation
from kmeansd_kernels.tuning.cpu import MIN_CYCLES_PER_THREAD

# Positions in `Parts.counters`, which atomic operations reach by index.
_CLAIMED, _FINISHED, _RUN_NUMBER = range(3)
_SPINS_PER_MICROSECOND = 2000  # roughly
_runs = np.zeros(1, np.int64)

# These are a bare queue and threads, because a ThreadPoolExecutor's bookkeeping costs a third of a small pass.
_Task = tuple[threading.Lock, Callable[..., None], tuple[Any, ...]]
_tasks: SimpleQueue[_Task] = SimpleQueue()
_started: list[threading.Thread] = []


class Parts(NamedTuple):
    """One thread's view of a run. A kernel loops from `first_part` through `next_part` until it gets -1."""

    total: int
    size: int  # rows in each
    rows: int
    counters: Indices
    halt: Numbers
    runs: Indices  # (1,): how many have begun in this process
    is_helper: bool  # It is not the caller's thread.


def new_parts(n_rows: int, size: int) -> Parts:
    """Make parts for work that threads share out in the middle of a run."""
    return Parts(
        -(-n_rows // size), size, n_rows, np.zeros(3, np.int64), np.zeros(1, np.uint8), np.zeros(1, np.int64), False
    )


def _help(tasks: SimpleQueue[_Task]) -> None:
    while True:
        _attempt(*tasks.get())


def _attempt(turn: threading.Lock, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    if turn.acquire(blocking=False):
        try:
            with suppress(MemoryError):  # It comes before any part is claimed, so the others do this share.
                work(*arguments)
        finally:
            turn.release()


def _forget_helpers() -> None:
    global _tasks
    _tasks = SimpleQueue()
    _started.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


def part_count(n_rows: int, n_features: int, max_parts: int = 256) -> int:
    """Return a power of two, which shares out evenly."""
    return 1 << max(1, min(max_parts, n_rows * (n_features + 8) >> 14, n_rows >> 6)).bit_length() - 1


def run_parts(
    work: Callable[..., None], n_rows: int, n_parts: int, cycles: float, control: Control, *arguments: Any
) -> int:
    """Call `work(parts, *arguments)` on as many threads as a job of this many CPU cycles can use. Return how many."""
    counters = np.zeros(3, np.int64)
    shared = n_parts, -(-n_rows // (64 * n_parts)) * 64, n_rows, counters, control.halt, _runs
    n_threads = min(control.resources.threads, n_parts, int(cycles // MIN_CYCLES_PER_THREAD))
    turns = [threading.Lock() for _ in range(n_threads - 1)]
    while len(_started) < len(turns):
        helper = threading.Thread(target=_help, args=(_tasks,), name="kmeansd-kernel", daemon=True)
        helper.start()
        _started.append(helper)
    for turn in turns:
        _tasks.put((turn, work, (Parts(*shared, True), *arguments)))
    try:
        work(Parts(*shared, False), *arguments)
    finally:
        # A helper that is busy with another job loses its turn: the caller has done its share.
        if turns and not _finishes_soon(counters, n_parts):
            for turn in turns:
                turn.acquire()
    control.check()
    return len(turns) + 1


@operation(lambda counters, at, amount: types.int64)
def _fetch_add(call: Call) -> Any:
    return call.builder.atomic_rmw("add", call.pointer(0, ir.IntType(64)), call.scalar(2, types.int64), "seq_cst")


@operation(lambda counters, at, value: types.void)
def _set(call: Call) -> None:
    call.builder.store_atomic(call.scalar(2, types.int64), call.pointer(0, ir.IntType(64)), "release", 8)


@operation(lambda memory, at: memory.dtype)
def _peek(call: Call) -> Any:
    element = call.llvm(call.result)
    return call.builder.load_atomic(call.pointer(0, element), "acquire", element.width // 8)


@kernel
def _finishes_soon(counters: Indices, total: int) -> bool:
    """Spin for a while, since sleeping and waking would take longer than a small pass does."""
    for _ in range(500 * _SPINS_PER_MICROSECOND):  # noqa: SIM110
        if _peek(counters, _FINISHED) == total:
            return True
    return False


@inline
def halted(parts: Parts) -> bool:
    return bool(_peek(parts.halt, 0))


@routine
def _reopens(parts: Parts) -> bool:
    """A helper stays awake, and clear of the GIL, until the parts open again or another run begins."""
    for _ in range(100 * _SPINS_PER_MICROSECOND):
        if _peek(parts.counters, _CLAIMED) < parts.total:
            return True
        if _peek(parts.runs, 0) != _peek(parts.counters, _RUN_NUMBER):
            break
    return False


@routine
def first_part(parts: Parts) -> int:
    """Claim a part, or return -1 if none is left."""
    while True:
        part: int = _fetch_add(parts.counters, _CLAIMED, 1)
        if part == 0 and _peek(parts.counters, _RUN_NUMBER) == 0:
            _set(parts.counters, _RUN_NUMBER, _fetch_add(parts.runs, 0, 1) + 1)
        if halted(parts):
            return -1
        if part < parts.total:
            return part
        if not (parts.is_helper and _reopens(parts)):
            return -1


@inline
def may_reopen(parts: Parts) -> bool:
    """Return whether this is the caller's thread and every part is finished. It must have found no part left."""
    return not parts.is_helper and _finishes_soon(parts.counters, parts.total)


@inline
def reopen(parts: Parts) -> None:
    """Begin another pass over the rows, with no Python between. The helpers just find more parts."""
    _set(parts.counters, _FINISHED, 0)
    _set(parts.counters, _CLAIMED, 0)


@inline
def next_part(parts: Parts) -> int:
    """Report a part as finished, and claim another."""
    _fetch_add(parts.counters, _FINISHED, 1)
    return first_part(parts)


@inline
def rows_of_part(parts: Parts, part: int) -> tuple[int, int]:
    return min(part * parts.size, parts.rows), min((part + 1) * parts.size, parts.rows)
