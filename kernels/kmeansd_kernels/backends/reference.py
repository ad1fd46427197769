"""The plain back end: whole-array float64 arithmetic on NumPy or CuPy. It is the reference for the tuned ones."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.copying import upload
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Totals
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.origins import origins_of

DeviceArray = Any
CHUNK_VALUES = 1 << 22


def spans(count: int, values_per_row: int, control: Control) -> Iterator[slice]:
    step = max(1, CHUNK_VALUES // values_per_row)
    for start in range(0, count, step):
        control.check()
        yield slice(start, start + step)


def stored_type(points: DenseMatrix) -> np.dtype[Any]:
    """The narrowest float that converts to float64 just as the values do."""
    return np.promote_types(points.values.dtype, np.float16)


class ArraySqDists(Rows):
    """Whatever follows from each row's gap and weight, once a subclass can work out gaps."""

    xp: ModuleType
    _weights: DeviceArray

    def _live_on(self, xp: ModuleType, count: int, weights: DeviceArray | None) -> None:
        self.xp = xp
        self._weights = xp.broadcast_to(xp.ones(1), (count,)) if weights is None else weights

    @abstractmethod
    def assigned_sq_dists(self) -> DeviceArray:
        """From each row to its centre in the last assignment, in a new array."""

    @abstractmethod
    def sq_dists_to(self, center: Floats) -> DeviceArray: ...

    @cached_property
    def sq_dists(self) -> DeviceArray:
        return self.xp.full(len(self._weights), math.inf)

    def distances(self) -> Floats:
        sq_dists = self.assigned_sq_dists()
        distances: Floats = self._host(sq_dists if self.metric.norm == 1 else self.xp.sqrt(sq_dists))
        return distances

    def reset_sq_dists(self, assigned: bool) -> float:
        self.sq_dists = self.assigned_sq_dists() if assigned else self.xp.full(len(self._weights), math.inf)
        return self._total_cost() if assigned else math.inf

    def add_center(self, center: Floats) -> float:
        self.sq_dists = self.xp.minimum(self.sq_dists_to(center), self.sq_dists)
        return self._total_cost()

    def draw(self, fractions: Floats) -> Indices:
        # A parallel running sum is not monotonic to the last bit, so rows of no cost are left out first.
        costs = self.sq_dists * self._weights
        costly = self.xp.flatnonzero(costs)
        running = self.xp.cumsum(costs[costly])
        places = self.xp.searchsorted(running, self.xp.asarray(fractions) * running[-1], side="right")
        drawn: Indices = self._host(costly[self.xp.minimum(places, len(costly) - 1)])
        return drawn

    def sq_dists_at(self, indices: Indices) -> Floats:
        sq_dists: Floats = self._host(self.sq_dists[self.xp.asarray(indices)])
        return sq_dists

    def farthest(self) -> tuple[int, float]:
        row = int(self.xp.where(self._weights > 0, self.sq_dists, -1.0).argmax())
        return row, float(self.sq_dists[row])

    def _total_cost(self) -> float:
        return float((self.sq_dists * self._weights).sum())

    def _distance_powers(self) -> tuple[DeviceArray, DeviceArray]:
        sq_dists = self.assigned_sq_dists()
        return (sq_dists, sq_dists * sq_dists) if self.metric.norm == 1 else (self.xp.sqrt(sq_dists), sq_dists)

    def _costs_on_host(self, k: int) -> Costs:
        labels = self.labels()
        costs = (np.bincount(labels, self._host(power * self._weights), k) for power in self._distance_powers())
        return Costs(*(np.asarray(cost, np.float64) for cost in costs))

    def _host(self, array: DeviceArray) -> Any:
        return array if self.xp is np else array.get()


class ArrayBackend(Backend):
    def __init__(self, xp: ModuleType = np) -> None:
        self.xp = xp
        self.device = "cpu" if xp is np else "gpu"

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        return ArrayRows(points, metric, control, self.xp)


class ArrayRows(ArraySqDists):
    def __init__(self, points: DenseMatrix, metric: Metric, control: Control, xp: ModuleType = np) -> None:
        super().__init__(points, metric, control)
        self._live_on(xp, points.n_rows, None if points.weights is None else upload(xp, points.weights, control))
        self._values = upload(xp, points.values, control, stored_type(points))
        self._offset, self._gain = xp.asarray(points.offset), xp.asarray(points.gain)
        self._row_gain = None if points.row_gain is None else upload(xp, points.row_gain, control)
        self._k = 0
        self._labels = xp.zeros(points.n_rows, np.int32)
        self._assigned_sq_dists = xp.zeros(points.n_rows)

    def assign(self, centers: Floats) -> Totals:
        xp, k = self.xp, len(centers)
        if k != self._k:
            self._labels.fill(-1)
        self._k, placed = k, xp.asarray(centers)
        sums, weights = xp.zeros(centers.shape), xp.zeros(k)
        spacing = self.matrix.origin_spacing
        origins = xp.asarray(origins_of(centers, spacing))
        moved = tied = xp.zeros((), np.int64)
        for span, chunk in self._chunks(k):
            sq_dists = self._sq_dists_between(chunk, placed)
            labels, least = sq_dists.argmin(axis=1), sq_dists.min(axis=1)
            moved = moved + ((labels != self._labels[span]) & (self._weights[span] > 0)).sum()
            tied = tied + ((sq_dists == least[:, None]).sum(axis=1) > 1).sum()
            self._labels[span], self._assigned_sq_dists[span] = labels, least
            # A product sums in a fixed order, which atomic scatter-adds do not.
            membership = (xp.arange(k)[:, None] == labels[None, :]) * self._weights[span]
            sums += membership @ (chunk - origins[labels] if spacing else chunk)
            weights += membership.sum(axis=1)
        return Totals(self._host(sums), self._host(weights), int(moved), int(tied), spacing)

    def measure(self) -> Costs:
        return self._costs_on_host(self._k)

    def labels(self) -> Labels:
        labels: Labels = self._host(self._labels)
        return labels

    def assigned_sq_dists(self) -> DeviceArray:
        return self._assigned_sq_dists.copy()

    def sq_dists_to(self, center: Floats) -> DeviceArray:
        placed = self.xp.asarray(center[None])
        return self.xp.concatenate([self._sq_dists_between(chunk, placed)[:, 0] for _, chunk in self._chunks(1)])

    def candidate_costs(self, candidates: Floats) -> Floats:
        trials, totals = self.xp.asarray(candidates), self.xp.zeros(len(candidates))
        for span, chunk in self._chunks(len(candidates)):
            lowered = self.xp.minimum(self._sq_dists_between(chunk, trials), self.sq_dists[span, None])
            totals += (lowered * self._weights[span, None]).sum(axis=0)
        costs: Floats = self._host(totals)
        return costs

    def subset(self, indices: Indices, weights: Floats | None) -> Rows:
        return ArrayRows(self.matrix.subset(indices, weights), self.metric, self.control, self.xp)

    def _chunks(self, k: int) -> Iterator[tuple[slice, DeviceArray]]:
        for span in spans(self.matrix.n_rows, k * self.matrix.n_features, self.control):
            chunk = (self._values[span].astype(np.float64) - self._offset) * self._gain
            yield span, chunk if self._row_gain is None else chunk * self._row_gain[span, None]

    def _sq_dists_between(self, chunk: DeviceArray, centers: DeviceArray) -> DeviceArray:
        differences = chunk[:, None, :] - centers[None, :, :]
        return (self.xp.abs(differences) if self.metric.norm == 1 else differences * differences).sum(axis=2)
