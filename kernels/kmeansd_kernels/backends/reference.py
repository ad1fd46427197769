"""The reference back end: whole-array float64 arithmetic on NumPy or CuPy, against which the tuned ones are checked."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Totals
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals, assign_nearby_on_device
from kmeansd_kernels.backends.shortlist import Shortlists, list_chunks, shortlist_chunks
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.origins import origins_of

DeviceArray = Any
Upload = Callable[[ModuleType, DenseValues, Control, DTypeLike], DeviceArray]
CHUNK_VALUES = 1 << 22  # differences held at once: 32 MiB


def upload_whole(xp: ModuleType, array: DenseValues, control: Control, dtype: DTypeLike) -> DeviceArray:
    return array if xp is np else xp.asarray(np.asarray(array), dtype)


def choose_stored_type(points: DenseMatrix) -> np.dtype[Any]:
    """Return the narrowest float type that converts to float64 just as the values do."""
    return np.promote_types(points.values.dtype, np.float16)


class ArrayRowsBase(Rows):
    """Implements all that follows from each row's squared distance and weight, held in NumPy or CuPy arrays."""

    xp: ModuleType
    _weights: DeviceArray

    def _bind_arrays(self, xp: ModuleType, n_rows: int, weights: DeviceArray | None) -> None:
        self.xp = xp
        self._weights = xp.broadcast_to(xp.ones(1), (n_rows,)) if weights is None else weights

    @abstractmethod
    def measure_assigned(self) -> DeviceArray:
        """Return each row's squared distance to its centre in the last assignment, in a new array."""

    @abstractmethod
    def measure_to(self, center: Floats) -> DeviceArray: ...

    @cached_property
    def sq_dists(self) -> DeviceArray:
        return self.xp.full(len(self._weights), math.inf)

    def distances(self) -> Floats:
        sq_dists = self.measure_assigned()
        distances: Floats = self._to_host(sq_dists if self.metric.norm == 1 else self.xp.sqrt(sq_dists))
        return distances

    def reset_sq_dists(self, assigned: bool) -> float:
        self.sq_dists = self.measure_assigned() if assigned else self.xp.full(len(self._weights), math.inf)
        return self._sum_costs() if assigned else math.inf

    def add_center(self, center: Floats) -> float:
        self.sq_dists = self.xp.minimum(self.measure_to(center), self.sq_dists)
        return self._sum_costs()

    def draw(self, fractions: Floats) -> Indices:
        # A parallel running sum is not monotonic to the last bit, so rows of no cost are left out first.
        costs = self.sq_dists * self._weights
        costly = self.xp.flatnonzero(costs)
        running = self.xp.cumsum(costs[costly])
        positions = self.xp.searchsorted(running, self.xp.asarray(fractions) * running[-1], side="right")
        drawn: Indices = self._to_host(costly[self.xp.minimum(positions, len(costly) - 1)])
        return drawn

    def sq_dists_at(self, indices: Indices) -> Floats:
        sq_dists: Floats = self._to_host(self.sq_dists[self.xp.asarray(indices)])
        return sq_dists

    def farthest(self) -> tuple[int, float]:
        row = int(self.xp.where(self._weights > 0, self.sq_dists, -1.0).argmax())
        return row, float(self.sq_dists[row])

    def _sum_costs(self) -> float:
        return float((self.sq_dists * self._weights).sum())

    def _compute_distance_powers(self) -> tuple[DeviceArray, DeviceArray]:
        sq_dists = self.measure_assigned()
        return (sq_dists, sq_dists * sq_dists) if self.metric.norm == 1 else (self.xp.sqrt(sq_dists), sq_dists)

    def _measure_on_host(self, k: int) -> Costs:
        labels = self.labels()
        costs = (
            np.bincount(labels, self._to_host(power * self._weights), k) for power in self._compute_distance_powers()
        )
        return Costs(*(np.asarray(cost, np.float64) for cost in costs))

    def _to_host(self, array: DeviceArray) -> Any:
        return array if self.xp is np else array.get()


class ArrayBackend(Backend):
    def __init__(self, xp: ModuleType = np, upload: Upload = upload_whole) -> None:
        self.xp, self.upload = xp, upload
        self.device = "cpu" if xp is np else "gpu"

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        return ArrayRows(points, metric, control, self)


class ArrayRows(ArrayRowsBase):
    def __init__(self, points: DenseMatrix, metric: Metric, control: Control, backend: ArrayBackend) -> None:
        super().__init__(points, metric, control)
        self._backend = backend
        xp, upload = backend.xp, backend.upload
        weights = None if points.weights is None else upload(xp, points.weights, control, np.float64)
        self._bind_arrays(xp, points.n_rows, weights)
        self._values = upload(xp, points.values, control, choose_stored_type(points))
        self._offset, self._gain = xp.asarray(points.offset), xp.asarray(points.gain)
        self._row_gain = None if points.row_gain is None else upload(xp, points.row_gain, control, np.float64)
        self._k = 0
        self._labels = xp.zeros(points.n_rows, np.int32)
        self._assigned_sq_dists = xp.zeros(points.n_rows)

    def assign(self, centers: Floats) -> Totals:
        xp, k = self.xp, len(centers)
        if k != self._k:
            self._labels.fill(-1)
        self._k, on_device = k, xp.asarray(centers)
        sums, weights = xp.zeros(centers.shape), xp.zeros(k)
        spacing = self.matrix.origin_spacing
        origins = xp.asarray(origins_of(centers, spacing))
        moved = tied = xp.zeros((), np.int64)
        for run, chunk in self._scale_chunks(k):
            sq_dists = self._compute_sq_dists(chunk, on_device)
            labels, least = sq_dists.argmin(axis=1), sq_dists.min(axis=1)
            moved = moved + ((labels != self._labels[run]) & (self._weights[run] > 0)).sum()
            tied = tied + ((sq_dists == least[:, None]).sum(axis=1) > 1).sum()
            self._labels[run], self._assigned_sq_dists[run] = labels, least
            # A product sums in a fixed order, which atomic scatter-adds do not.
            membership = (xp.arange(k)[:, None] == labels[None, :]) * self._weights[run]
            sums += membership @ (chunk - origins[labels] if spacing else chunk)
            weights += membership.sum(axis=1)
        return Totals(self._to_host(sums), self._to_host(weights), int(moved), int(tied), spacing)

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        if self.xp is np:
            return super().assign_nearby(search)
        if search.restart:
            self._nearby_labels = self._labels.copy()
        chunks = self._scale_chunks(max(search.candidates.shape[1], len(search.centers) // self.matrix.n_features))
        return assign_nearby_on_device(self.xp, chunks, self._nearby_labels, self._weights, search)

    def nearby_labels(self) -> Labels:
        labels: Labels = self._to_host(self._nearby_labels)
        return labels

    def measure(self) -> Costs:
        if self.xp is np:
            return self._measure_on_host(self._k)
        xp, step = self.xp, max(1, CHUNK_VALUES // self._k)
        powers, costs = xp.stack(self._compute_distance_powers()) * self._weights, xp.zeros((2, self._k))
        for start in range(0, self.matrix.n_rows, step):
            run = slice(start, start + step)
            costs += powers[:, run] @ (self._labels[run, None] == xp.arange(self._k)).astype(np.float64)
        return Costs(*costs.get())

    def labels(self) -> Labels:
        labels: Labels = self._to_host(self._labels)
        return labels

    def measure_assigned(self) -> DeviceArray:
        return self._assigned_sq_dists.copy()

    def measure_to(self, center: Floats) -> DeviceArray:
        on_device = self.xp.asarray(center[None])
        return self.xp.concatenate(
            [self._compute_sq_dists(chunk, on_device)[:, 0] for _, chunk in self._scale_chunks(1)]
        )

    def candidate_costs(self, candidates: Floats) -> Floats:
        on_device, totals = self.xp.asarray(candidates), self.xp.zeros(len(candidates))
        for run, chunk in self._scale_chunks(len(candidates)):
            lowered = self.xp.minimum(self._compute_sq_dists(chunk, on_device), self.sq_dists[run, None])
            totals += (lowered * self._weights[run, None]).sum(axis=0)
        costs: Floats = self._to_host(totals)
        return costs

    def shortlist(self, centers: Floats, prices: Floats, m: int) -> Shortlists:
        runs = list_chunks(self.matrix.n_rows, centers, self.control)
        return shortlist_chunks(self.xp, map(self._scale, runs), centers, prices, m)

    def subset(self, indices: Indices, weights: Floats | None) -> Rows:
        return self._backend.load(self.matrix.subset(indices, weights), self.metric, self.control)

    def _scale_chunks(self, k: int) -> Iterator[tuple[slice, DeviceArray]]:
        step = max(1, CHUNK_VALUES // (k * self.matrix.n_features))
        for start in range(0, self.matrix.n_rows, step):
            self.control.check()
            run = slice(start, start + step)
            yield run, self._scale(run)

    def _scale(self, run: slice) -> DeviceArray:
        chunk = (self._values[run].astype(np.float64) - self._offset) * self._gain
        return chunk if self._row_gain is None else chunk * self._row_gain[run, None]

    def _compute_sq_dists(self, chunk: DeviceArray, centers: DeviceArray) -> DeviceArray:
        differences = chunk[:, None, :] - centers[None, :, :]
        return (self.xp.abs(differences) if self.metric.norm == 1 else differences * differences).sum(axis=2)
