"""What every algorithm is given, and what it hands back."""

from dataclasses import dataclass, field

import numpy as np

from kmeansd_kernels.algorithms.path import Path, Waypoint
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows, Totals, Walk
from kmeansd_kernels.config import Config
from kmeansd_kernels.metric import MetricName
from kmeansd_kernels.result import KScore, Stop

# To hand over one step of a history as JSON, on one slow core: about twice what was measured.
_SECONDS_PER_STEP, _SECONDS_PER_VALUE = 1e-5, 1e-7


@dataclass(slots=True)
class FitContext:
    rows: Rows
    config: Config
    rng: np.random.Generator
    path: Path = field(default_factory=Path)
    warnings: list[str] = field(default_factory=list)
    k_scores: list[KScore] | None = None

    @property
    def spherical(self) -> bool:
        """Rows and centres have unit length, so the nearest centre is also the one at the least angle."""
        return self.config.metric == "cosine"

    @property
    def keeps_path(self) -> bool:
        return self.config.history or self.config.max_waypoints > 0

    def passed(self, iteration: int, centers: Floats | None, assigned: bool = False) -> None:
        """Call with 0 and the start, then after each iteration. The centres are needed only if `keeps_path`."""
        if self.keeps_path and centers is not None:
            waypoint = Waypoint(iteration, centers.copy())
            self.path.add(waypoint, None if self.config.history else self.config.max_waypoints)
            if self.config.history and iteration:
                self._measure(waypoint, assigned)
        self.rows.control.report("iterating", iteration, self.config.iteration_limit)

    def measure_start(self, walk: Walk) -> None:
        """The first assignment gives a history's first error, unless the `empty` policy has moved a centre."""
        if self.config.history and len(self.path.waypoints) == 1:
            start = self.path.waypoints[0]
            if np.array_equal(start.centers, walk.position()[0]):
                start.distance = self.summed_distances()[0]

    def _measure(self, waypoint: Waypoint, assigned: bool) -> None:
        """A history pays for each step as it is made, and for writing it later, so that the deadline covers both."""
        if not assigned:
            self.rows.assign(waypoint.centers)
        waypoint.distance = self.summed_distances()[0]
        control, ran_out = self.rows.control, self.rows.control.ran_out
        control.start_clock(control.seconds_left - _SECONDS_PER_STEP - _SECONDS_PER_VALUE * waypoint.centers.size)
        control.ran_out = ran_out

    def pass_work(self, k: int) -> int:
        """A measure of one unpruned pass that, unlike its time, is the same on every machine."""
        return self.rows.matrix.n_rows * (k + 4) * (self.rows.matrix.n_features + 2)

    def cost(self) -> float:
        """What the last assignment leaves to be minimised."""
        costs = self.rows.measure()
        unsquared = self.rows.metric.norm == 1 or (self.config.algorithm == "medoids" and not self.spherical)
        return float((costs.distance if unsquared else costs.squared).sum())

    def summed_distances(self) -> tuple[float, float]:
        """Of the last assignment: the weighted sums of the distances, in the job's metric, and of their squares."""
        if not self.spherical:
            costs = self.rows.measure()
            return float(costs.distance.sum()), float(costs.squared.sum())
        distances, weights = distances_of(self.rows, "cosine"), self.rows.matrix.weights
        weighted = distances if weights is None else distances * weights
        summed = float(weighted.sum())
        return summed, float(np.multiply(weighted, distances, out=distances).sum())

    def random_rows(self, count: int) -> Indices:
        """With replacement, in proportion to weight."""
        return self.rows_at(self.rng.random(count))

    def rows_at(self, fractions: Floats) -> Indices:
        """The rows at these shares of the running weight."""
        points = self.rows.matrix
        if points.weights is None:
            return (fractions * points.n_rows).astype(np.int64)
        running = np.cumsum(points.weights)
        found: Indices = np.searchsorted(running, fractions * running[-1], side="right")
        return found


@dataclass(slots=True)
class Solution:
    """The job's rows are left assigned to these centres, and `totals` is that assignment's."""

    centers: Floats
    totals: Totals
    iterations: int
    stopped: Stop
    medoids: Indices | None = None


def distances_of(rows: Rows, metric: MetricName) -> Floats:
    distances = rows.distances()
    if metric == "cosine":  # between unit vectors, 1 - cos is half the squared distance
        distances *= distances
        distances /= 2
    return distances
