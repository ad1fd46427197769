"""Rows that stay on the device, and rows that do not fit there and are streamed through it for each pass."""

import time
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.assignment import (
    Assignment,
    ClusterSums,
    MatrixContext,
    measure_point_bits,
    measure_weight_bits,
)
from kmeansd_kernels.backends.gpu.device import GpuDevice
from kmeansd_kernels.backends.gpu.filters import choose_transform
from kmeansd_kernels.backends.gpu.kernels.access import DeviceMatrix, Labelling, RowList, wrap_matrix
from kmeansd_kernels.backends.gpu.kernels.exact import measure_assigned, sum_candidate_costs
from kmeansd_kernels.backends.gpu.nearby import assign_nearby, find_neighbours
from kmeansd_kernels.backends.gpu.transfer import upload
from kmeansd_kernels.backends.interface import Costs, Rows, Steps, Totals
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals
from kmeansd_kernels.backends.reference import ArrayRowsBase, DeviceArray, choose_stored_type
from kmeansd_kernels.backends.shortlist import Shortlists, list_chunks, shortlist_chunks
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.sums import sums_by_label


class GpuRows(ArrayRowsBase):
    def __init__(
        self, get_matrix: Callable[[], DenseMatrix], control: Control, context: MatrixContext, on_device: DeviceMatrix
    ) -> None:
        self._get_matrix, self.metric, self.control = get_matrix, context.metric, control
        self._device, self._context, self._points = context.device, context, on_device
        self.centers_xp = context.device.xp
        self._bind_arrays(context.device.xp, on_device.n_rows, on_device.weights if on_device.has_weights else None)

    @classmethod
    def upload(cls, device: GpuDevice, points: DenseMatrix, metric: Metric, control: Control) -> "GpuRows":
        xp = device.xp
        values = upload(xp, points.values, control, choose_stored_type(points))
        offset, gain = xp.asarray(points.offset), xp.asarray(points.gain)
        on_device = DeviceMatrix(values, offset, gain, gain, gain, points.n_rows, points.n_features, 0, 0)
        if points.row_gain is not None:
            on_device = on_device._replace(row_gain=upload(xp, points.row_gain, control), has_row_gain=1)
        if points.weights is not None:
            on_device = on_device.with_weights(upload(xp, points.weights, control))
        bits = measure_point_bits(device, on_device), measure_weight_bits(points.weights)
        context = MatrixContext(device, metric, choose_transform(device, points), *bits, points.origin_spacing)
        return cls(lambda: points, control, context, on_device)

    @cached_property
    def matrix(self) -> DenseMatrix:  # type: ignore[override]
        """A subset is copied on the host only when asked for, since that takes longer than many passes here."""
        return self._get_matrix()

    @cached_property
    def _assignment(self) -> Assignment:
        """It is made on first use, since rows that serve only for seeding need no low-precision copy."""
        return Assignment(self._context, self._points)

    def assign(self, centers: Floats) -> Totals:
        self.control.check()
        totals = self._assignment.assign(centers)
        if spacing := self._context.origin_spacing:  # The device sums about zero, so such rows are summed again.
            sums, weights = sums_by_label(self.matrix, self.labels(), centers, self.control)
            return Totals(sums, weights, totals.moved, totals.tied, spacing)
        return totals

    def lloyd_steps(self, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
        if max_steps <= 0 or self._context.origin_spacing:
            return super().lloyd_steps(centers, max_steps, min_shift, max_seconds)
        self.control.check()
        return self._assignment.run_lloyd(centers, max_steps, min_shift, time.monotonic() + max_seconds, self.control)

    def labels(self) -> Labels:
        labels: Labels = self._assignment.labels.get()
        return labels

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        if search.restart:
            self._nearby_on_device = self._assignment.labels.copy()
        return self.relabel_nearby(self._nearby_on_device, search)

    def relabel_nearby(self, labels: DeviceArray, search: NearbySearch) -> NearbyTotals:
        """Do `assign_nearby` from these labels, and change them in place."""
        return assign_nearby(self._context, self._points, labels, search, self.control)

    def find_neighbours(self, centers: DeviceArray, n_neighbours: int) -> Labels:
        return find_neighbours(self._context, centers, n_neighbours, self.control)

    def nearby_labels(self) -> Labels:
        labels: Labels = self._nearby_on_device.get()
        return labels

    def measure(self) -> Costs:
        """Sum each row's distance and its square as if they were two features, which makes the order irrelevant."""
        xp, n_rows = self.xp, self._points.n_rows
        powers = wrap_matrix(xp, xp.stack(self._compute_distance_powers(), axis=1))
        powers = powers.with_weights(self._points.weights if self._points.has_weights else None)
        context = self._context._replace(point_bits=measure_point_bits(self._device, powers))
        all_rows = RowList(xp.arange(n_rows, dtype=np.int32), xp.full(1, n_rows, np.int32))
        unlabelled, unused = xp.full(n_rows, -1, np.int32), xp.zeros(1, np.int32)
        all_moved = Labelling(self._assignment.labels, unused.view(np.float32), unlabelled, all_rows, unused, unused)
        sums = ClusterSums(context, powers, self._assignment.k, all_moved)
        for launch in sums.launches:
            launch()
        return Costs(*sums.download().sums.T.copy())

    def measure_assigned(self) -> DeviceArray:
        return self.measure_pairs(self._assignment.centers.current, self._assignment.labels)

    def measure_to(self, center: Floats) -> DeviceArray:
        self.control.check()
        return self.measure_pairs(self.xp.asarray(center), None)

    def candidate_costs(self, candidates: Floats) -> Floats:
        self.control.check()
        n_rows, tile = self._points.n_rows, tiles.CANDIDATES
        partial_costs = self.xp.empty((self._device.count_programs(n_rows, tile), tile.centers))
        by_column = self.xp.asarray(candidates.T, order="C"), len(candidates)
        arguments = self._points, *by_column, self.sq_dists, self.metric.code, partial_costs
        self._device.launch(sum_candidate_costs, tile, n_rows, *arguments)
        costs: Floats = partial_costs.sum(axis=0).get()[: len(candidates)]
        return costs

    def shortlist(self, centers: Floats, prices: Floats, m: int) -> Shortlists:
        runs = list_chunks(self._points.n_rows, centers, self.control)
        return shortlist_chunks(self.xp, map(self._points.scale, runs), centers, prices, m)

    def subset(self, indices: Indices, weights: Floats | None) -> Rows:
        on_device = self._points.with_weights(None).take(self.xp.asarray(indices))
        on_device = on_device.with_weights(None if weights is None else self.xp.asarray(weights))
        context = self._context._replace(weight_bits=measure_weight_bits(weights))
        return GpuRows(partial(self.matrix.subset, indices.copy(), weights), self.control, context, on_device)

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        if self._context.origin_spacing:
            return super().sample_totals(indices, centers)
        self.control.check()
        return Assignment(self._context, self._points.take(self.xp.asarray(indices))).assign(centers)

    def measure_pairs(self, centers: DeviceArray, labels: DeviceArray | None) -> DeviceArray:
        """Return each row's squared distance to its centre or, without labels, to the only centre."""
        sq_dists = self.xp.empty(self._points.n_rows)
        labelling = (self.xp.empty(1, np.int32), 0) if labels is None else (labels, 1)
        tile = tiles.choose_for_matrix(self._points.n_features)
        arguments = self._points, centers, *labelling, self.metric.code, sq_dists
        self._device.launch(measure_assigned, tile, len(sq_dists), *arguments)
        return sq_dists


class StreamedRows(ArrayRowsBase):
    """Keeps labels and squared distances on the host, and uploads the values for each pass."""

    def __init__(self, device: GpuDevice, points: DenseMatrix, metric: Metric, control: Control) -> None:
        super().__init__(points, metric, control)
        self._bind_arrays(np, points.n_rows, points.weights)
        self._device = device
        self._centers: Floats = np.empty((0, points.n_features))
        self._labels: Labels = np.empty(0, np.int32)

    def assign(self, centers: Floats) -> Totals:
        uploaded = self._upload()
        totals, labels = uploaded.assign(centers), uploaded.labels()
        if len(centers) == len(self._centers):
            totals = totals._replace(moved=int(np.count_nonzero((labels != self._labels) & (self._weights > 0))))
        self._centers, self._labels = centers.copy(), labels
        return totals

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        if search.restart:
            self._nearby_labels = self._labels.copy()
        labels = upload(self._device.xp, self._nearby_labels, self.control, np.int32)
        totals = self._upload().relabel_nearby(labels, search)
        self._nearby_labels = labels.get()
        return totals

    def measure(self) -> Costs:
        return self._measure_on_host(len(self._centers))

    def labels(self) -> Labels:
        return self._labels

    def measure_assigned(self) -> Floats:
        xp = self._device.xp
        labels = upload(xp, self._labels, self.control, np.int32)
        sq_dists: Floats = self._upload().measure_pairs(xp.asarray(self._centers, order="C"), labels).get()
        return sq_dists

    def measure_to(self, center: Floats) -> Floats:
        sq_dists: Floats = self._upload().measure_to(center).get()
        return sq_dists

    def candidate_costs(self, candidates: Floats) -> Floats:
        uploaded = self._upload()
        uploaded.sq_dists = upload(self._device.xp, self.sq_dists, self.control)
        return uploaded.candidate_costs(candidates)

    def shortlist(self, centers: Floats, prices: Floats, m: int) -> Shortlists:
        return self._upload().shortlist(centers, prices, m)

    def _upload(self) -> GpuRows:
        return GpuRows.upload(self._device, self.matrix, self.metric, self.control)
