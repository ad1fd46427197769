"""What the filters share: the state that lasts from one assignment to the next."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, plain
from kmeansd_kernels.backends.cpu.frame import Centers, Frame, frame_for, move_centers, new_centers
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.backends.means import cluster_means, leaves_empty
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.source import Source, locate, prefetch
from kmeansd_kernels.native.sums import Ledger, move_row, new_ledger, recount, settle
from kmeansd_kernels.native.threads import CYCLES_PER_SECOND, Parts, may_reopen, run_parts
from kmeansd_kernels.native.vectors import Memory, lowest_bit, pointer
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch


class Hurry(NamedTuple):
    """Lloyd's steps that a kernel may take by itself, since Python between passes costs as much as a small pass."""

    centers: Floats  # (k, width): where they have led
    steps_left: Indices  # (1,)
    least_movement: float


_NO_HURRY = Hurry(np.empty((0, 0)), np.zeros(1, np.int64), 0.0)


class Pass(NamedTuple):
    """One assignment, as the kernels see it."""

    source: Source
    frame: Frame
    centers: Centers
    ledger: Ledger
    labels: Labels  # -1 before the first
    tied: Numbers  # (1,)
    norm: int
    fresh: bool  # the bounds hold nothing yet
    hurry: Hurry


@kernel
def steps_on(parts: Parts, current: Pass) -> bool:
    """After a pass: whether this thread has moved the centres to their means, and should begin another."""
    centers, steps_left, least_movement = current.hurry
    if steps_left[0] == 0 or not may_reopen(parts):
        return False
    sums, weights, moved, spoiled = settle(current.ledger, current.source.width)
    totals = Totals(sums, weights, moved, 0)
    means, movement = cluster_means(centers, totals, False)
    if spoiled or movement <= least_movement or leaves_empty(totals):
        return False
    for at in range(means.size):
        pointer(centers, 0)[at] = pointer(means, 0)[at]
    steps_left[0] -= 1
    return bool(steps_left[0] > 0 and move_centers(current.centers, centers, current.frame, current.norm))


@inline
def set_label(current: Pass, part: int, row: int, label: int) -> None:
    slot = pointer(current.labels, row)
    if slot[0] != label:
        move_row(current.source, current.ledger, part, row, slot[0], label)
        slot[0] = label


@inline
def prefetch_row(source: Source, row: int) -> None:
    """Its start, from which the CPU reads on by itself."""
    address = locate(source, row).address
    for byte in range(0, min(source.width * source.itemsize + 63, 512), 64):
        prefetch(address + byte)


@inline
def first_bits(count: int) -> int:
    return (1 << count) - 1 if count < 64 else -1


@inline
def list_bits(mask: int, first: int, listed: Memory, count: int) -> int:
    """Append `first` plus the position of each set bit, and return the new count.

    Testing 64 rows and then listing them beats doing both in one loop, where each load waits for the last store.
    """
    while mask:
        listed[count] = first + lowest_bit(mask)
        count += 1
        mask &= mask - 1
    return count


class Labeller(ABC):
    """Assigns a fixed number of rows to a fixed number of centres."""

    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        self._points, self._norm, self._watch = points, norm, watch
        self.labels = np.full(source.rows, -1, np.int32)
        self.centers = new_centers(len(centers), source)
        self._frame = frame_for(points, source, centers)
        self._ledger = new_ledger(source, len(centers))
        self._cycles = source.rows * (40 + source.width * (1.5 + len(centers) / 24))
        self._fresh = True
        self._passes = 0

    def suits(self, source: Source, centers: Floats) -> bool:
        return len(self.labels) == source.rows and len(self.centers.exact) == len(centers)

    def forget(self) -> None:
        """Other rows are coming."""
        self.labels.fill(-1)
        self._ledger.clear()
        self._fresh, self._passes = True, 0

    def assign(self, source: Source, centers: Floats) -> Totals:
        tied = self._pass(source, plain(centers), _NO_HURRY)
        sums, weights, moved, spoiled = settle(self._ledger, source.width)
        if spoiled:
            sums, weights = recount(source, self._ledger, self.labels, self._watch)
        # After an upheaval, such as a restart, the groups of centres no longer fit and the bounds are worth little.
        self._fresh = self._passes > 1 and 2 * moved > source.rows
        return Totals(sums, weights, moved, tied)

    def hurry(self, source: Source, centers: Floats, most_steps: int, least_movement: float) -> tuple[Floats, int]:
        if self._fresh or most_steps < 2:
            return centers, 0
        hurry = Hurry(centers.copy(), np.full(1, most_steps), least_movement)
        self._pass(source, hurry.centers, hurry)
        return hurry.centers, most_steps - int(hurry.steps_left[0])

    def _pass(self, source: Source, centers: Floats, hurry: Hurry) -> int:
        """Returns whether there was a tie."""
        if not move_centers(self.centers, centers, self._frame, self._norm):
            self._reframe(frame_for(self._points, source, centers))
            move_centers(self.centers, centers, self._frame, self._norm)
        tied = np.zeros(1, np.uint8)
        self._label(
            Pass(source, self._frame, self.centers, self._ledger, self.labels, tied, self._norm, self._fresh, hurry)
        )
        self._passes += 1
        return int(tied[0])

    def _reframe(self, frame: Frame) -> None:
        self._frame, self._fresh = frame, True

    def _run(self, work: Callable[..., None], current: Pass, *state: Any) -> None:
        began, parts = time.perf_counter(), len(self._ledger.changes)
        passes = max(int(current.hurry.steps_left[0]), 1)
        threads = run_parts(work, current.source.rows, parts, self._cycles * passes, self._watch, current, *state)
        self._cycles = (time.perf_counter() - began) * threads * CYCLES_PER_SECOND / passes  # a guess at the next

    @abstractmethod
    def _label(self, current: Pass) -> None: ...
