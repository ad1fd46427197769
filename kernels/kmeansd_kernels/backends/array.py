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
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

DeviceArray = Any
CHUNK_VALUES = 1 << 22


def spans(count: int, values_per_row: int, watch: Watch) -> Iterator[slice]:
    step = max(1, CHUNK_VALUES // values_per_row)
    for start in range(0, count, step):
        watch.check()
        yield slice(start, start + step)


def stored_type(points: Points) -> np.dtype[Any]:
    """The narrowest float that converts to float64 just as the values do."""
    return np.promote_types(points.values.dtype, np.float16)


class ArrayGaps(Rows):
    """Whatever follows from each row's gap and weight, once a subclass can work out gaps."""

    xp: ModuleType
    _weights: DeviceArray

    def _live_on(self, xp: ModuleType, count: int, weights: DeviceArray | None) -> None:
        self.xp = xp
        self._weights = xp.broadcast_to(xp.ones(1), (count,)) if weights is None else weights

    @abstractmethod
    def assigned_gaps(self) -> DeviceArray:
        """From each row to its centre in the last assignment, in a new array."""

    @abstractmethod
    def gaps_to(self, center: Floats) -> DeviceArray: ...

    @cached_property
    def gaps(self) -> DeviceArray:
        return self.xp.full(len(self._weights), math.inf)

    def distances(self) -> Floats:
        gaps = self.assigned_gaps()
        distances: Floats = self._host(gaps if self.norm == 1 else self.xp.sqrt(gaps))
        return distances

    def reset_gaps(self, assigned: bool) -> float:
        self.gaps = self.assigned_gaps() if assigned else self.xp.full(len(self._weights), math.inf)
        return self._total_cost() if assigned else math.inf

    def add_center(self, center: Floats) -> float:
        self.gaps = self.xp.minimum(self.gaps_to(center), self.gaps)
        return self._total_cost()

    def draw(self, fractions: Floats) -> Indices:
        # A parallel running sum is not monotonic to the last bit, so rows of no cost are left out first.
        costs = self.gaps * self._weights
        costly = self.xp.flatnonzero(costs)
        running = self.xp.cumsum(costs[costly])
        places = self.xp.searchsorted(running, self.xp.asarray(fractions) * running[-1], side="right")
        drawn: Indices = self._host(costly[self.xp.minimum(places, len(costly) - 1)])
        return drawn

    def gaps_at(self, indices: Indices) -> Floats:
        gaps: Floats = self._host(self.gaps[self.xp.asarray(indices)])
        return gaps

    def farthest(self) -> tuple[int, float]:
        row = int(self.xp.where(self._weights > 0, self.gaps, -1.0).argmax())
        return row, float(self.gaps[row])

    def _total_cost(self) -> float:
        return float((self.gaps * self._weights).sum())

    def _distance_powers(self) -> tuple[DeviceArray, DeviceArray]:
        gaps = self.assigned_gaps()
        return (gaps, gaps * gaps) if self.norm == 1 else (self.xp.sqrt(gaps), gaps)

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

    def load(self, points: Points, norm: int, watch: Watch) -> Rows:
        return ArrayRows(points, norm, watch, self.xp)


class ArrayRows(ArrayGaps):
    def __init__(self, points: Points, norm: int, watch: Watch, xp: ModuleType = np) -> None:
        super().__init__(points, norm, watch)
        self._live_on(xp, points.count, None if points.weights is None else upload(xp, points.weights, watch))
        self._values = upload(xp, points.values, watch, stored_type(points))
        self._offset, self._gain = xp.asarray(points.offset), xp.asarray(points.gain)
        self._row_gain = None if points.row_gain is None else upload(xp, points.row_gain, watch)
        self._k = 0
        self._labels = xp.zeros(points.count, np.int32)
        self._assigned_gaps = xp.zeros(points.count)

    def assign(self, centers: Floats) -> Totals:
        xp, k = self.xp, len(centers)
        if k != self._k:
            self._labels.fill(-1)
        self._k, placed = k, xp.asarray(centers)
        sums, weights = xp.zeros(centers.shape), xp.zeros(k)
        spacing = self.points.origin_spacing
        origins = xp.asarray(origins_of(centers, spacing))
        moved = tied = xp.zeros((), np.int64)
        for span, chunk in self._chunks(k):
            gaps = self._gaps_between(chunk, placed)
            labels, least = gaps.argmin(axis=1), gaps.min(axis=1)
            moved = moved + ((labels != self._labels[span]) & (self._weights[span] > 0)).sum()
            tied = tied + ((gaps == least[:, None]).sum(axis=1) > 1).sum()
            self._labels[span], self._assigned_gaps[span] = labels, least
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

    def assigned_gaps(self) -> DeviceArray:
        return self._assigned_gaps.copy()

    def gaps_to(self, center: Floats) -> DeviceArray:
        placed = self.xp.asarray(center[None])
        return self.xp.concatenate([self._gaps_between(chunk, placed)[:, 0] for _, chunk in self._chunks(1)])

    def trial_costs(self, candidates: Floats) -> Floats:
        trials, totals = self.xp.asarray(candidates), self.xp.zeros(len(candidates))
        for span, chunk in self._chunks(len(candidates)):
            lowered = self.xp.minimum(self._gaps_between(chunk, trials), self.gaps[span, None])
            totals += (lowered * self._weights[span, None]).sum(axis=0)
        costs: Floats = self._host(totals)
        return costs

    def subset(self, indices: Indices, weights: Floats | None) -> Rows:
        return ArrayRows(self.points.subset(indices, weights), self.norm, self.watch, self.xp)

    def _chunks(self, k: int) -> Iterator[tuple[slice, DeviceArray]]:
        for span in spans(self.points.count, k * self.points.width, self.watch):
            chunk = (self._values[span].astype(np.float64) - self._offset) * self._gain
            yield span, chunk if self._row_gain is None else chunk * self._row_gain[span, None]

    def _gaps_between(self, chunk: DeviceArray, centers: DeviceArray) -> DeviceArray:
        differences = chunk[:, None, :] - centers[None, :, :]
        return (self.xp.abs(differences) if self.norm == 1 else differences * differences).sum(axis=2)
