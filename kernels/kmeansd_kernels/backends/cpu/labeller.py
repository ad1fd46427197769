"""The state that lasts from one assignment to the next, and the choice of a filter."""

import time

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, plain
from kmeansd_kernels.backends.cpu.block import block_bytes
from kmeansd_kernels.backends.cpu.frame import frame_for, move_centers, new_centers
from kmeansd_kernels.backends.cpu.kept import kept_bytes
from kmeansd_kernels.backends.cpu.middle import MiddleFilter
from kmeansd_kernels.backends.cpu.narrow import NarrowFilter
from kmeansd_kernels.backends.cpu.neighbours import neighbour_bytes
from kmeansd_kernels.backends.cpu.passes import EXACT_GAPS, MOVED, NO_HURRY, TIED, Filter, Hurry, Pass
from kmeansd_kernels.backends.cpu.wide import WideFilter, bounds_bytes
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.native.labels import renumber_labels
from kmeansd_kernels.native.source import Source
from kmeansd_kernels.native.sums import ledger_parts, new_ledger, recount, settle, update_origins
from kmeansd_kernels.native.threads import CYCLES_PER_SECOND, run_parts, thread_count
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

# With fewer columns, quantizing costs more than one pass saves, so it waits for a sign that many passes will follow:
WIDTH_TO_START_QUANTIZED = 64
_UNSETTLED = 200  # one row in this many has moved
_MOST_COLUMNS_FOR_FLOAT32 = 256  # with more, its sums err as much as 16 bits do


def filter_for(width: int, k: int, norm: int) -> type[Filter]:
    """Each pays more for a row than the one before, and less for a distance."""
    if norm == 2 and (width - 4) * max(k - 16, 0) >= 5600:
        return WideFilter
    return MiddleFilter if norm == 2 and width >= (12 if k >= 64 else 20) else NarrowFilter


def filter_bytes(rows: int, width: int, k: int, norm: int) -> int:
    kind = filter_for(width, k, norm)
    if kind is NarrowFilter:
        return neighbour_bytes(rows, width, k)
    if kind is MiddleFilter:
        return kept_bytes(rows, width)
    threads = min(thread_count(), ledger_parts(rows, width, k))
    return kept_bytes(rows, width) + bounds_bytes(rows, k) + threads * block_bytes(k, width)


class Labeller:
    """Assigns a fixed number of rows to a fixed number of centres."""

    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        self._points, self._norm, self._watch = points, norm, watch
        self.labels = np.full(source.rows, -1, np.int32)
        self.centers = new_centers(len(centers), source)
        self._frame = frame_for(points, source, centers)
        self._ledger = new_ledger(source, len(centers), points.origin_spacing)
        self._cycles = source.rows * (40 + source.width * (1.5 + len(centers) / 24))
        self._best = filter_for(source.width, len(centers), norm)
        waits = self._best is MiddleFilter and source.width < WIDTH_TO_START_QUANTIZED
        self._kind = NarrowFilter if waits else self._best
        self._filter: Filter | None = None
        self._upheaval = False
        self._moved_in_hurry = 0  # by its last pass, which the next assignment repeats

    def suits(self, source: Source, centers: Floats) -> bool:
        return len(self.labels) == source.rows and len(self.centers.exact) == len(centers)

    def forget(self) -> None:
        """Other rows are coming."""
        self.labels.fill(-1)
        self._ledger.clear()
        self._filter = None

    def renumber(self, order: Indices) -> None:
        renumber_labels(self.labels, order.argsort())
        for by_cluster in (*self.centers, self._ledger.balance, self._ledger.peaks, self._ledger.origins):
            if len(by_cluster):
                by_cluster[:] = by_cluster[order]
        if self._filter:
            self._filter.renumber(order)

    def assign(self, source: Source, centers: Floats) -> Totals:
        seen = bool(self.labels[0] >= 0)
        new_origins = update_origins(self._ledger, centers, self._points.origin_spacing)
        moved_before, tied = self._moved_in_hurry, self._pass(source, plain(centers), NO_HURRY)
        sums, weights, moved, spoiled = settle(self._ledger, source.width)
        moved += moved_before
        if spoiled or (new_origins and seen):
            sums, weights = recount(source, self._ledger, self.labels, self._watch)
        # After one, such as a restart, the groups of centres no longer fit and the bounds are worth little.
        self._upheaval = seen and 2 * moved > source.rows
        if self._kind is not self._best and seen and _UNSETTLED * moved > source.rows:
            self._kind, self._filter = self._best, None
        return Totals(sums, weights, moved, tied, self._points.origin_spacing)

    def hurry(self, source: Source, centers: Floats, most_steps: int, least_movement: float) -> tuple[Floats, int]:
        if self._filter is None or self._kind is not self._best or self._upheaval or most_steps < 2:
            return centers, 0
        if self._points.origin_spacing:  # Any step may move an origin, which takes a recount.
            return centers, 0
        hurry = Hurry(centers.copy(), np.full(1, most_steps), least_movement)
        self._pass(source, hurry.centers, hurry)
        return hurry.centers, most_steps - int(hurry.steps_left[0])

    def _pass(self, source: Source, centers: Floats, hurry: Hurry) -> int:
        """Returns about how many rows were tied."""
        if not move_centers(self.centers, centers, self._frame, self._norm):
            self._frame, self._filter = frame_for(self._points, source, centers), None
            move_centers(self.centers, centers, self._frame, self._norm)
        fresh, notes = self._filter is None or self._upheaval, np.zeros(3, np.int64)
        self._filter = self._filter or self._kind(source, len(centers), self.labels[0] >= 0)
        current = Pass(source, self._frame, self.centers, self._ledger, self.labels, notes, self._norm, fresh, hurry)
        work, state = self._filter.prepare(current)
        began, passes, parts = time.perf_counter(), max(int(hurry.steps_left[0]), 1), len(self._ledger.changes)
        threads = run_parts(work, source.rows, parts, self._cycles * passes, self._watch, current, *state)
        self._cycles = (time.perf_counter() - began) * threads * CYCLES_PER_SECOND / passes  # a guess at the next
        if self._kind is not NarrowFilter and _too_coarse(source, len(centers), int(notes[EXACT_GAPS]) / passes):
            self._best, self._kind, self._filter = NarrowFilter, NarrowFilter, None
        self._moved_in_hurry = int(notes[MOVED])
        return int(notes[TIED])


def _too_coarse(source: Source, k: int, exact_gaps: float) -> bool:
    """Whether 16 bits left more to float64 than a pass in float32 would cost, as tight clusters far apart do."""
    width = source.width
    return width <= _MOST_COLUMNS_FOR_FLOAT32 and exact_gaps * (20 + width / 3) > source.rows * (k + 8) * width / 10
