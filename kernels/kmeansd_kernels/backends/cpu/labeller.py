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
from kmeansd_kernels.backends.cpu.passes import EXACT_SQ_DISTS, MOVED, NO_HURRY, TIED, Filter, Hurry, Pass
from kmeansd_kernels.backends.cpu.wide import WideFilter, bounds_bytes
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.parallel import CYCLES_PER_SECOND, run_parts, thread_count
from kmeansd_kernels.native.reader import Reader
from kmeansd_kernels.native.sums import ledger_parts, new_ledger, recount, renumber_labels, settle, update_origins

# With fewer columns, quantizing costs more than one pass saves, so it waits for a sign that many passes will follow:
WIDTH_TO_START_QUANTIZED = 64
_UNSETTLED = 200  # one row in this many has moved
_MAX_COLUMNS_FOR_FLOAT32 = 256  # with more, its sums err as much as 16 bits do


def filter_for(n_features: int, k: int, norm: int) -> type[Filter]:
    """Each pays more for a row than the one before, and less for a distance."""
    if norm == 2 and (n_features - 4) * max(k - 16, 0) >= 5600:
        return WideFilter
    return MiddleFilter if norm == 2 and n_features >= (12 if k >= 64 else 20) else NarrowFilter


def filter_bytes(rows: int, n_features: int, k: int, norm: int) -> int:
    kind = filter_for(n_features, k, norm)
    if kind is NarrowFilter:
        return neighbour_bytes(rows, n_features, k)
    if kind is MiddleFilter:
        return kept_bytes(rows, n_features)
    threads = min(thread_count(), ledger_parts(rows, n_features, k))
    return kept_bytes(rows, n_features) + bounds_bytes(rows, k) + threads * block_bytes(k, n_features)


class Labeller:
    """Assigns a fixed number of rows to a fixed number of centres."""

    def __init__(self, points: DenseMatrix, reader: Reader, centers: Floats, norm: int, control: Control) -> None:
        self._points, self._norm, self._control = points, norm, control
        self.labels = np.full(reader.rows, -1, np.int32)
        self.centers = new_centers(len(centers), reader)
        self._frame = frame_for(points, reader, centers)
        self._ledger = new_ledger(reader, len(centers), points.origin_spacing)
        self._cycles = reader.rows * (40 + reader.n_features * (1.5 + len(centers) / 24))
        self._best = filter_for(reader.n_features, len(centers), norm)
        waits = self._best is MiddleFilter and reader.n_features < WIDTH_TO_START_QUANTIZED
        self._kind = NarrowFilter if waits else self._best
        self._filter: Filter | None = None
        self._upheaval = False
        self._moved_in_hurry = 0  # by its last pass, which the next assignment repeats

    def suits(self, reader: Reader, centers: Floats) -> bool:
        return len(self.labels) == reader.rows and len(self.centers.exact) == len(centers)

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

    def assign(self, reader: Reader, centers: Floats) -> Totals:
        seen = bool(self.labels[0] >= 0)
        new_origins = update_origins(self._ledger, centers, self._points.origin_spacing)
        moved_before, tied = self._moved_in_hurry, self._pass(reader, plain(centers), NO_HURRY)
        sums, weights, moved, spoiled = settle(self._ledger, reader.n_features)
        moved += moved_before
        if spoiled or (new_origins and seen):
            sums, weights = recount(reader, self._ledger, self.labels, self._control)
        # After one, such as a restart, the groups of centres no longer fit and the bounds are worth little.
        self._upheaval = seen and 2 * moved > reader.rows
        if self._kind is not self._best and seen and _UNSETTLED * moved > reader.rows:
            self._kind, self._filter = self._best, None
        return Totals(sums, weights, moved, tied, self._points.origin_spacing)

    def hurry(self, reader: Reader, centers: Floats, most_steps: int, least_movement: float) -> tuple[Floats, int]:
        if self._filter is None or self._kind is not self._best or self._upheaval or most_steps < 2:
            return centers, 0
        if self._points.origin_spacing:  # Any step may move an origin, which takes a recount.
            return centers, 0
        hurry = Hurry(centers.copy(), np.full(1, most_steps), least_movement)
        self._pass(reader, hurry.centers, hurry)
        return hurry.centers, most_steps - int(hurry.steps_left[0])

    def _pass(self, reader: Reader, centers: Floats, hurry: Hurry) -> int:
        """Returns about how many rows were tied."""
        if not move_centers(self.centers, centers, self._frame, self._norm):
            self._frame, self._filter = frame_for(self._points, reader, centers), None
            move_centers(self.centers, centers, self._frame, self._norm)
        fresh, notes = self._filter is None or self._upheaval, np.zeros(3, np.int64)
        self._filter = self._filter or self._kind(reader, len(centers), self.labels[0] >= 0)
        current = Pass(reader, self._frame, self.centers, self._ledger, self.labels, notes, self._norm, fresh, hurry)
        work, state = self._filter.prepare(current)
        began, passes, parts = time.perf_counter(), max(int(hurry.steps_left[0]), 1), len(self._ledger.changes)
        threads = run_parts(work, reader.rows, parts, self._cycles * passes, self._control, current, *state)
        self._cycles = (time.perf_counter() - began) * threads * CYCLES_PER_SECOND / passes  # a guess at the next
        if self._kind is not NarrowFilter and _too_coarse(reader, len(centers), int(notes[EXACT_SQ_DISTS]) / passes):
            self._best, self._kind, self._filter = NarrowFilter, NarrowFilter, None
        self._moved_in_hurry = int(notes[MOVED])
        return int(notes[TIED])


def _too_coarse(reader: Reader, k: int, exact_sq_dists: float) -> bool:
    """Whether 16 bits left more to float64 than a pass in float32 would cost, as tight clusters far apart do."""
    n_features = reader.n_features
    return (
        n_features <= _MAX_COLUMNS_FOR_FLOAT32
        and exact_sq_dists * (20 + n_features / 3) > reader.rows * (k + 8) * n_features / 10
    )
