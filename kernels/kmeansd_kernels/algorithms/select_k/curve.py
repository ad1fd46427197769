"""The inertia curve: how the least inertia falls with k. Each k starts from the clusters of the one before."""

import bisect
import math

import numpy as np

from kmeansd_kernels.algorithms.auto.breathing import (
    DRAWS_PER_CENTER,
    BreathingBudget,
    LocalMinimum,
    add_centers,
    breathe,
    descend,
)
from kmeansd_kernels.algorithms.auto.pca import Projection
from kmeansd_kernels.algorithms.auto.ward import merge_clusters
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.scores import calinski_harabasz
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.native.origins import origins_of

_SPARE_CENTERS = 2
_STEPS = 3
_NO_COST = 1e-20  # Below this share of the cost of one cluster, all that is left is the rounding of means.


@portable
def _sweep_ks(rows: Rows, start: LocalMinimum, ks: Indices, fractions: Floats, metric_code: int) -> list[LocalMinimum]:
    """Go up by adding a few centres too many and merging them away. Then go down by merging, to smooth the curve."""
    found, n_drawn = [start], 0
    for k in ks:
        if found[-1].cost <= start.cost * _NO_COST or (len(found) > 1 and not rows.has_time()):
            break
        n_added = k - len(found[-1].centers) + _SPARE_CENTERS
        grown = add_centers(rows, found[-1].centers, fractions[n_drawn : n_drawn + n_added])
        spare = descend(rows, grown, _STEPS, found[-1].cost, metric_code)
        merged = merge_clusters(spare.centers, spare.cluster_weights, k, metric_code)
        found.append(descend(rows, merged, _STEPS, found[-1].cost, metric_code))
        n_drawn += n_added
    for index in range(len(found) - 2, 0, -1):
        if rows.has_time():
            above = found[index + 1]
            merged = merge_clusters(above.centers, above.cluster_weights, len(found[index].centers), metric_code)
            other = descend(rows, merged, _STEPS, above.cost, metric_code)
            if other.cost < found[index].cost:
                found[index] = other
    return found


def _step_past(k: int) -> int:
    """Return a k far enough past this one to show whether the curve bends here."""
    return k + max(2, k // 6)


class InertiaCurve:
    """It holds a local minimum for each k in `ks`, found on a projection of the coreset."""

    def __init__(self, coreset: FitContext, projection: Projection, k_min: int, k_max: int) -> None:
        self.coreset, self.projection = coreset, projection
        self.context = context = self.projection.context
        first = context.rows.take(context.draw_rows(1))
        self.minima = {1: descend(context.rows, first, 2, 0.0, context.rows.metric.code)}
        self.ks = [1]
        mean, weight, cost = self.minima[1]
        summed = mean - origins_of(mean, context.matrix.origin_spacing)
        self._no_cost = max(cost * _NO_COST, float((summed * summed).sum() * weight[0]) * _NO_COST * 1e-8)
        # Take every k up to 30, and then steps of a tenth. Include both ends, and go a little past to see a knee there.
        ks, k = [], 1
        while k < _step_past(k_max):
            step = 1 if k < 30 or k_max <= k < k_max + 2 else k // 10
            k = min(stop for stop in (k + step, k_min, k_max, _step_past(k_max)) if stop > k)
            ks.append(k)
        self._extend(1, ks)

    def refine_around(self, k: int) -> None:
        """Close in on the knee near k. One misplaced centre shifts it, so its neighbours get a full search."""
        searched: set[int] = set()
        while 2 < k < self.ks[-1] and k not in searched and self.context.rows.has_time():
            index = self.ks.index(k)
            low, high = self.ks[index - 1], self.ks[index + 1]
            known = len(self.ks)
            if high - low > 2:
                self._extend(low, sorted({*range(low + 1, high + 1, max(1, (high - low) // 24)), k, high}))
            if len(self.ks) == known:
                searched.add(k)
                for neighbour in (high, k, low):
                    self._search(neighbour, BreathingBudget(max_rounds=8, n_added=6, patience=2))
            k = max((other for other in self.ks if low <= other <= high), key=self._near_bend)

    def polish(self, k_max: int) -> None:
        """Search further at each k up to `k_max`. A minimum that is poor by 1% would show as a slight bend."""
        for k in reversed(self.ks[1:]):
            if k <= k_max and not self.is_exact(k) and self.context.rows.has_time():
                self._search(k, BreathingBudget(max_rounds=3, n_added=min(k + 1, 6), patience=2))

    def _search(self, k: int, effort: BreathingBudget) -> None:
        rows, metric_code, start = self.context.rows, self.context.rows.metric.code, self.minima[k]
        above = self.minima[self.ks[min(self.ks.index(k) + 1, len(self.ks) - 1)]]
        merged = merge_clusters(above.centers, above.cluster_weights, k, metric_code)
        start = min(start, descend(rows, merged, 4 * _STEPS, start.cost, metric_code), key=lambda found: found.cost)
        self.minima[k] = breathe(self.context, start, effort)

    def _near_bend(self, k: int) -> float:
        index = self.ks.index(k)
        return self._bend(self.ks[index - 1], k, self.ks[min(index + 2, len(self.ks) - 1)])

    def _extend(self, start: int, ks: list[int]) -> None:
        ks = [k for k in ks if k <= self.context.matrix.n_rows]
        if not ks:
            return
        self.context.rows.control.report("choosing k", start, ks[-1])
        fractions = self.context.rng.random((ks[-1] - start + _SPARE_CENTERS * len(ks), DRAWS_PER_CENTER))
        metric_code = self.context.rows.metric.code
        for found in _sweep_ks(self.context.rows, self.minima[start], np.array(ks), fractions, metric_code):
            k = len(found.centers)
            if k not in self.minima or found.cost < self.minima[k].cost:
                self.minima[k] = found
        self.ks = sorted(self.minima)

    def cost(self, k: int) -> float:
        return self.minima[k].cost + self.projection.residual

    def is_exact(self, k: int) -> bool:
        return self.cost(k) <= self._no_cost

    def slope(self, low: int, high: int) -> float:
        """Return the slope of log inertia against log k, downward. For featureless data it is 2 / dimension."""
        if self.is_exact(high):
            return 0.0 if self.is_exact(low) else math.inf
        return max(math.log(self.cost(low) / self.cost(high)), 0.0) / math.log(high / low)

    def sharpness(self, k: int) -> float:
        """Return how many times steeper the curve is before k than after it.

        The wider look keeps the jitter of a smooth curve from passing for a knee.
        """
        low = self.ks[max(bisect.bisect(self.ks, 0.8 * k) - 1, 0)]
        high = self.ks[min(bisect.bisect_left(self.ks, _step_past(k)), len(self.ks) - 1)]
        return min(self._near_bend(k), self._bend(low, k, high))

    def find_sharpest(self, k_max: int) -> tuple[float, int]:
        """Return the greatest sharpness up to `k_max`, and its k."""
        return max(((self.sharpness(k), k) for k in self.ks[1:] if k <= k_max), default=(0.0, 1))

    def _bend(self, low: int, k: int, high: int) -> float:
        before = self.slope(low, k)
        if before in (0, math.inf):
            return before
        return before / max(self.slope(k, high), 1e-9) if high > k else 0.0

    def calinski_harabasz(self, k: int, n_rows: float) -> float | None:
        return calinski_harabasz(self.cost(1) - self.cost(k), 0 if self.is_exact(k) else self.cost(k), k, n_rows)

    def inertia(self, k: int) -> float:
        """Return the inertia in the fit's metric, as a fit reports it."""
        if not self.context.rows.metric.spherical:
            return self.cost(k)
        self.coreset.rows.assign(self.projection.inverse_transform(self.minima[k].centers))
        return self.coreset.sum_distances()[1]
