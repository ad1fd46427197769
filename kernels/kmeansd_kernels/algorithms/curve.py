"""How the least inertia falls with k. Each k starts from the clusters of the one before."""

import bisect
import math

import numpy as np

from kmeansd_kernels.algorithms.breathing import DRAWS, Effort, Minimum, descend, improved, inhale
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.merging import merge_cheapest
from kmeansd_kernels.algorithms.metrics import calinski_harabasz
from kmeansd_kernels.algorithms.projection import Projection
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.native.origins import origins_of

_SPARE_CENTERS = 2
_STEPS = 3
_NO_COST = 1e-20  # of the cost of one cluster: what is left is the rounding of means


@portable
def _climb(rows: Rows, start: Minimum, ks: Indices, fractions: Floats, spherical: bool) -> list[Minimum]:
    """Up by adding a few centres too many and merging them away, then down by merging, which smooths the curve."""
    found, drawn = [start], 0
    for k in ks:
        if found[-1].cost <= start.cost * _NO_COST or (len(found) > 1 and not rows.has_time()):
            break
        added = k - len(found[-1].centers) + _SPARE_CENTERS
        grown = inhale(rows, found[-1].centers, fractions[drawn : drawn + added])
        spare = descend(rows, grown, _STEPS, found[-1].cost, spherical)
        merged = merge_cheapest(spare.centers, spare.cluster_weights, k, spherical)
        found.append(descend(rows, merged, _STEPS, found[-1].cost, spherical))
        drawn += added
    for at in range(len(found) - 2, 0, -1):
        if rows.has_time():
            above = found[at + 1]
            merged = merge_cheapest(above.centers, above.cluster_weights, len(found[at].centers), spherical)
            other = descend(rows, merged, _STEPS, above.cost, spherical)
            if other.cost < found[at].cost:
                found[at] = other
    return found


def _beyond(k: int) -> int:
    return k + max(2, k // 6)


class Curve:
    def __init__(self, sample: FitContext, view: Projection) -> None:
        self.sample, self.view = sample, view
        self.context = context = self.view.context
        first = context.rows.take(context.random_rows(1))
        self.minima = {1: descend(context.rows, first, 2, 0.0, context.spherical)}
        self.ks = [1]
        mean, weight, cost = self.minima[1]
        summed = mean - origins_of(mean, context.rows.matrix.origin_spacing)
        self._no_cost = max(cost * _NO_COST, float((summed * summed).sum() * weight[0]) * _NO_COST * 1e-8)

    def extend_to(self, last: int, through: int) -> None:
        """Every k up to 30 and then every tenth part, taking in `through`, and a little past `last` to see its knee."""
        ks, k = [], self.ks[-1]
        while k < _beyond(last):
            step = 1 if k < 30 or last <= k < last + 2 else k // 10
            k = min(stop for stop in (k + step, through, last, _beyond(last)) if stop > k)
            ks.append(k)
        self._fill(self.ks[-1], ks)

    def refine_around(self, k: int) -> None:
        """Close in on the knee near k. One misplaced centre shifts it, so its neighbours get a full search."""
        searched: set[int] = set()
        while 2 < k < self.ks[-1] and k not in searched and self.context.rows.has_time():
            at = self.ks.index(k)
            low, high = self.ks[at - 1], self.ks[at + 1]
            known = len(self.ks)
            if high - low > 2:
                self._fill(low, sorted({*range(low + 1, high + 1, max(1, (high - low) // 24)), k, high}))
            if len(self.ks) == known:
                searched.add(k)
                for neighbour in (high, k, low):
                    self._search(neighbour)
            k = max((other for other in self.ks if low <= other <= high), key=self._near_bend)

    def _search(self, k: int) -> None:
        rows, spherical, start = self.context.rows, self.context.spherical, self.minima[k]
        above = self.minima[self.ks[min(self.ks.index(k) + 1, len(self.ks) - 1)]]
        merged = merge_cheapest(above.centers, above.cluster_weights, k, spherical)
        start = min(start, descend(rows, merged, 4 * _STEPS, start.cost, spherical), key=lambda found: found.cost)
        self.minima[k] = improved(self.context, start, Effort(rounds=8, added=6, patience=2))

    def _near_bend(self, k: int) -> float:
        at = self.ks.index(k)
        return self._bend(self.ks[at - 1], k, self.ks[min(at + 2, len(self.ks) - 1)])

    def _fill(self, start: int, ks: list[int]) -> None:
        ks = [k for k in ks if k <= self.context.rows.matrix.n_rows]
        if not ks:
            return
        self.context.rows.control.report("choosing k", start, ks[-1])
        fractions = self.context.rng.random((ks[-1] - start + _SPARE_CENTERS * len(ks), DRAWS))
        for found in _climb(self.context.rows, self.minima[start], np.array(ks), fractions, self.context.spherical):
            k = len(found.centers)
            if k not in self.minima or found.cost < self.minima[k].cost:
                self.minima[k] = found
        self.ks = sorted(self.minima)

    def cost(self, k: int) -> float:
        return self.minima[k].cost + self.view.leftover

    def is_exact(self, k: int) -> bool:
        return self.cost(k) <= self._no_cost

    def slope(self, low: int, high: int) -> float:
        """Of log inertia against log k, downward. For featureless data it is steady, at 2 over the dimension."""
        if self.is_exact(high):
            return 0.0 if self.is_exact(low) else math.inf
        return max(math.log(self.cost(low) / self.cost(high)), 0.0) / math.log(high / low)

    def sharpness(self, k: int) -> float:
        """How many times steeper the curve is before k than after it.

        The wider look keeps the jitter of a smooth curve from passing for a knee.
        """
        low = self.ks[max(bisect.bisect(self.ks, 0.8 * k) - 1, 0)]
        high = self.ks[min(bisect.bisect_left(self.ks, _beyond(k)), len(self.ks) - 1)]
        return min(self._near_bend(k), self._bend(low, k, high))

    def sharpest(self, last: int) -> tuple[float, int]:
        """The greatest sharpness up to `last`, and its k."""
        return max(((self.sharpness(k), k) for k in self.ks[1:] if k <= last), default=(0.0, 1))

    def _bend(self, low: int, k: int, high: int) -> float:
        before = self.slope(low, k)
        if before in (0, math.inf):
            return before
        return before / max(self.slope(k, high), 1e-9) if high > k else 0.0

    def calinski_harabasz(self, k: int, count: float) -> float | None:
        return calinski_harabasz(self.cost(1) - self.cost(k), 0 if self.is_exact(k) else self.cost(k), k, count)

    def inertia(self, k: int) -> float:
        """In the job's metric, as a fit reports it."""
        if not self.context.spherical:
            return self.cost(k)
        self.sample.rows.assign(self.view.lifted(self.minima[k].centers))
        return self.sample.summed_distances()[1]
