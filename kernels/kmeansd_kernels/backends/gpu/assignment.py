"""The labels, bounds and cluster sums of one set of rows on the device, and the launches that update them."""

import math
import time
from functools import partial
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.device import GpuDevice, Launch
from kmeansd_kernels.backends.gpu.filters import FilterTransform, Workspace, make_filter
from kmeansd_kernels.backends.gpu.kernels.access import DeviceMatrix, Labelling, RowList, wrap_matrix
from kmeansd_kernels.backends.gpu.kernels.exact import scan_centers
from kmeansd_kernels.backends.gpu.kernels.hamerly import Centers, advance_centers, list_stale_rows
from kmeansd_kernels.backends.gpu.kernels.sums import (
    FixedPointSums,
    compute_means,
    measure_bit_range,
    move_rows,
    read_totals,
)
from kmeansd_kernels.backends.interface import UNIT_ROUNDING, Steps, Totals
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import MANHATTAN, Metric
from kmeansd_kernels.tuning import gpu as tuning

FLOAT64_BITS = 53


class BitRange(NamedTuple):
    """Every magnitude is a multiple of 2 ** (top - n_bits), and below 2 ** top."""

    top: int
    n_bits: int

    @classmethod
    def between(cls, lowest_bit: float, greatest: float) -> "BitRange":
        top = math.frexp(greatest)[1]
        return cls(top, top - math.frexp(min(lowest_bit, greatest))[1] + 1)


def measure_point_bits(device: GpuDevice, points: DeviceMatrix) -> BitRange:
    ends = device.xp.asarray(np.array([math.inf, 0]))
    device.launch(measure_bit_range, tiles.choose_for_matrix(points.n_features), points.n_rows, points, ends)
    return BitRange.between(*ends.get())


def measure_weight_bits(weights: Floats | None) -> BitRange:
    if weights is None:
        return BitRange.between(1, 1)
    top, n_bits = BitRange.between(weights.min(initial=math.inf, where=weights > 0), weights.max())
    return BitRange(top, n_bits + FLOAT64_BITS)


class MatrixContext(NamedTuple):
    """What holds for any rows taken from the same matrix."""

    device: GpuDevice
    metric: Metric
    transform: FilterTransform
    point_bits: BitRange
    weight_bits: BitRange
    origin_spacing: float


class ClusterSums:
    """Keeps each cluster's sum and weight as labels change, in fixed point wide enough to be exact for these points."""

    def __init__(self, context: MatrixContext, points: DeviceMatrix, k: int, labelling: Labelling) -> None:
        device, point_bits, weight_bits = context.device, context.point_bits, context.weight_bits
        self._device, self._k, self._n_sums = device, k, k * points.n_features
        n_cells = self._n_sums + k
        tile = tiles.choose_for_matrix(points.n_features)
        digit_bits = 62 - points.n_rows.bit_length()  # A digit from every row must fit in one counter.
        n_digits = math.ceil((point_bits.n_bits + weight_bits.n_bits) / digit_bits)
        n_copies = max(tuning.UNCONTENDED_COUNTERS // n_cells, 1)
        n_copies = min(n_copies, device.count_programs(points.n_rows, tile), tuning.MAX_SUM_COPIES)
        counters = device.xp.zeros((n_copies, n_digits, n_cells), np.int64)
        scales = (2.0 ** min(-top, 1022) for top in (point_bits.top + weight_bits.top, weight_bits.top))
        fixed = FixedPointSums(counters, n_copies, n_digits, k, 2.0**digit_bits, *scales)
        self.totals = device.xp.empty(n_cells + 2 + 2 * k)  # sums, weights, moved, tied, shifts, projections
        counts = labelling.n_moved, labelling.tied
        self.launches = [
            device.bind(move_rows, tile, points.n_rows, points, labelling, fixed),
            device.bind(read_totals, tiles.TOTALS, n_cells, fixed, points.n_features, *counts, self.totals),
        ]

    def download(self) -> Totals:
        sums, weights, (moved, tied) = np.split(self._device.download(self.totals[: -2 * self._k]), [self._n_sums, -2])
        return Totals(sums.reshape(self._k, -1), weights, int(moved), int(tied))

    def download_summary(self) -> tuple[Floats, Floats, Floats]:
        """Return each cluster's weight, and the shift and projection that `compute_means` wrote for it."""
        summary = self._device.download(self.totals[self._n_sums :])
        return summary[: self._k], summary[-2 * self._k : -self._k], summary[-self._k :]


class Assignment:
    # These are made afresh whenever k changes.
    centers: Centers
    _sums: ClusterSums
    _assigning: list[Launch]  # Together they assign the rows to the upcoming centres.
    _iterating: list[Launch]  # These also make the means the upcoming centres. They own the graph's arrays.
    _graph: Launch | None  # `_iterating`, recorded when the first Lloyd step is taken

    def __init__(self, context: MatrixContext, points: DeviceMatrix) -> None:
        self._context, self._points = context, points
        xp, n_rows = context.device.xp, points.n_rows
        has_filter = context.metric.code != MANHATTAN
        self._filter = make_filter(context.device, points, context.transform) if has_filter else None
        # One array can be cleared in one call. Each counter has a row of it, to be aligned as kernels expect.
        self._counters = xp.zeros((9, 4), np.int32)
        *lengths, n_moved, tied, max_drift, maxima = self._counters
        moved, stale, ambiguous, multiway, to_scan = (RowList(xp.empty(n_rows, np.int32), each) for each in lengths)
        self.labels, previous = xp.empty(n_rows, np.int32), xp.empty(n_rows, np.int32)
        labelling = Labelling(self.labels, xp.zeros(n_rows, np.float32), previous, moved, n_moved, tied)
        self._work = Workspace(labelling, stale, ambiguous, multiway, to_scan, maxima.view(np.float32))
        self._max_drift = max_drift.view(np.float32)
        self.k = 0

    def assign(self, centers: Floats) -> Totals:
        """Queue every kernel, and then wait once."""
        self._upload_centers(centers)
        for launch in self._assigning:
            launch()
        return self._sums.download()

    def run_lloyd(self, centers: Floats, max_steps: int, min_shift: float, deadline: float, control: Control) -> Steps:
        """Do `Rows.lloyd_steps`. Each assignment also computes its means, so a step is one launch and one wait."""
        device = self._context.device
        self._upload_centers(centers)
        for launch in [self._graph] if self._graph else self._iterating:
            launch()
        n_steps = 0
        while n_steps < max_steps and self._may_step(min_shift) and time.monotonic() < deadline:
            control.check()
            self._graph = self._graph or device.record(self._iterating)
            self._graph()
            n_steps += 1
        return Steps(device.download(self.centers.current) if n_steps else centers, self._sums.download(), n_steps)

    def _may_step(self, min_shift: float) -> bool:
        weights, shifts, projections = self._sums.download_summary()
        nearly_equal = 2 * UNIT_ROUNDING * self._points.n_features
        may_duplicate = self._context.metric.spherical and (np.diff(np.sort(projections)) <= nearly_equal).any()
        return bool(weights.all() and shifts.sum() > min_shift and not may_duplicate)

    def _upload_centers(self, centers: Floats) -> None:
        if len(centers) != self.k:
            self._allocate(len(centers))
        self.centers.upcoming.set(np.ascontiguousarray(centers))

    def _allocate(self, k: int) -> None:
        device, metric, scale = self._context.device, self._context.metric.code, self._context.transform.scale
        xp, points, work = device.xp, self._points, self._work
        n_rows, n_features = points.n_rows, points.n_features
        self.k, self._graph = 0, None  # If an allocation fails, the next call starts over.
        self.labels.fill(-1)
        matrices = xp.empty((k, n_features)), xp.zeros((k, n_features)), xp.empty((n_features, k))
        self.centers = Centers(*matrices, xp.empty(k, np.float32), self._max_drift, k, n_features)
        self._sums = ClusterSums(self._context, points, k, work.labelling)
        filtering = self._filter.bind(wrap_matrix(xp, self.centers.current), work) if self._filter else []
        scan = points, work.to_scan if self._filter else work.stale, self.centers.by_column, k, metric, scale
        self._assigning = [
            partial(self._counters.fill, 0),
            device.bind(advance_centers, tiles.CENTERS, k, self.centers, metric, scale),
            device.bind(list_stale_rows, tiles.PER_ROW, n_rows, n_rows, work.labelling, self.centers, work.stale),
            *filtering,
            device.bind(scan_centers, tiles.SCAN, n_rows, *scan, work.labelling),
            *self._sums.launches,
        ]
        averaging = device.bind(compute_means, tiles.CENTERS, k, self._sums.totals, metric, self.centers)
        self._iterating = [*self._assigning, averaging]
        self.k = k
