"""The plain back end: whole-array float64 arithmetic on NumPy or CuPy. It is the reference for the tuned ones."""

import math
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Totals
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

DeviceArray = Any
CHUNK_VALUES = 1 << 22


class ArrayBackend(Backend):
    def __init__(self, xp: ModuleType = np) -> None:
        self.xp = xp
        self.device = "cpu" if xp is np else "gpu"

    def load(self, points: Points, norm: int, watch: Watch) -> Rows:
        return ArrayRows(points, norm, watch, self.xp)


class ArrayRows(Rows):
    def __init__(self, points: Points, norm: int, watch: Watch, xp: ModuleType = np) -> None:
        super().__init__(points, norm, watch)
        self.xp = xp
        self._values = xp.asarray(points.values)
        self._offset, self._gain = xp.asarray(points.offset), xp.asarray(points.gain)
        self._row_gain = None if points.row_gain is None else xp.asarray(points.row_gain)
        self._weights = xp.ones(points.count) if points.weights is None else xp.asarray(points.weights)
        self._centers = xp.zeros((0, points.width))
        self._labels = xp.zeros(points.count, np.int32)
        self._assigned_gaps = xp.zeros(points.count)
        self._gaps = xp.full(points.count, math.inf)

    def assign(self, centers: Floats) -> Totals:
        xp, k = self.xp, len(centers)
        if k != len(self._centers):
            self._labels[:] = -1
        self._centers = xp.asarray(centers.copy())
        sums, weights = xp.zeros(centers.shape), xp.zeros(k)
        moved = tied = xp.zeros((), np.int64)
        for span, chunk in self._chunks(k):
            gaps = self._gaps_between(chunk, self._centers)
            labels, least = gaps.argmin(axis=1), gaps.min(axis=1)
            moved = moved + ((labels != self._labels[span]) & (self._weights[span] > 0)).sum()
            tied = tied + ((gaps == least[:, None]).sum(axis=1) > 1).sum()
            self._labels[span], self._assigned_gaps[span] = labels, least
            membership = self._membership(span)
            sums += membership @ chunk
            weights += membership.sum(axis=1)
        return Totals(self._host(sums), self._host(weights), int(moved), int(tied))

    def measure(self) -> Costs:
        distances = self._distances()
        powers = self.xp.stack([distances, distances * distances if self.norm == 1 else self._assigned_gaps], axis=1)
        costs = self.xp.zeros((len(self._centers), 2))
        for span in self._spans(len(self._centers)):
            costs += self._membership(span) @ powers[span]
        return Costs(*self._host(costs).T.copy())

    def labels(self) -> Labels:
        labels: Labels = self._host(self._labels)
        return labels

    def distances(self) -> Floats:
        distances: Floats = self._host(self._distances())
        return distances

    def reset_gaps(self, assigned: bool) -> float:
        self._gaps[:] = self._assigned_gaps if assigned else math.inf
        return float(self._gaps @ self._weights) if assigned else math.inf

    def trial_costs(self, candidates: Floats) -> Floats:
        trials, totals = self.xp.asarray(candidates), self.xp.zeros(len(candidates))
        for span, chunk in self._chunks(len(candidates)):
            totals += self._weights[span] @ self.xp.minimum(self._gaps_between(chunk, trials), self._gaps[span, None])
        costs: Floats = self._host(totals)
        return costs

    def add_center(self, center: Floats) -> float:
        added = self.xp.asarray(center[None])
        for span, chunk in self._chunks(1):
            self._gaps[span] = self.xp.minimum(self._gaps_between(chunk, added)[:, 0], self._gaps[span])
        return float(self._gaps @ self._weights)

    def draw(self, fractions: Floats) -> Indices:
        # A parallel running sum is not monotonic to the last bit, so rows of no cost are left out first.
        costs = self._gaps * self._weights
        costly = self.xp.flatnonzero(costs)
        running = self.xp.cumsum(costs[costly])
        places = self.xp.searchsorted(running, self.xp.asarray(fractions) * running[-1], side="right")
        drawn: Indices = self._host(costly[self.xp.minimum(places, len(costly) - 1)])
        return drawn

    def gaps_at(self, indices: Indices) -> Floats:
        gaps: Floats = self._host(self._gaps[self.xp.asarray(indices)])
        return gaps

    def farthest(self) -> tuple[int, float]:
        row = int(self.xp.where(self._weights > 0, self._gaps, -1.0).argmax())
        return row, float(self._gaps[row])

    def subset(self, indices: Indices, weights: Floats | None) -> Rows:
        return ArrayRows(self.points.subset(indices, weights), self.norm, self.watch, self.xp)

    def _spans(self, values_per_row: int) -> Iterator[slice]:
        step = max(1, CHUNK_VALUES // values_per_row)
        for start in range(0, self.points.count, step):
            self.watch.check()
            yield slice(start, start + step)

    def _chunks(self, k: int) -> Iterator[tuple[slice, DeviceArray]]:
        for span in self._spans(k * self.points.width):
            chunk = (self._values[span].astype(np.float64) - self._offset) * self._gain
            yield span, chunk if self._row_gain is None else chunk * self._row_gain[span, None]

    def _gaps_between(self, chunk: DeviceArray, centers: DeviceArray) -> DeviceArray:
        differences = chunk[:, None, :] - centers[None, :, :]
        return (self.xp.abs(differences) if self.norm == 1 else differences * differences).sum(axis=2)

    def _membership(self, span: slice) -> DeviceArray:
        """(k, rows) of weights. A product with it sums in a fixed order, which atomic scatter-adds do not."""
        return (self.xp.arange(len(self._centers))[:, None] == self._labels[None, span]) * self._weights[span]

    def _distances(self) -> DeviceArray:
        return self._assigned_gaps.copy() if self.norm == 1 else self.xp.sqrt(self._assigned_gaps)

    def _host(self, array: DeviceArray) -> Any:
        return array if self.xp is np else array.get()
