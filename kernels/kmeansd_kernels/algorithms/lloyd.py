"""Batch k-means. S. Lloyd, "Least squares quantization in PCM", 1982."""

import math
import time
from collections.abc import Callable

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.empty import assign_all
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Totals, Walk
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.result import Stop

# From the centres and their assignment, to new centres and their movement, in the units of the job's cost: for means,
# weighted and squared. It is infinite if time ran out midway.
Update = Callable[[FitContext, Floats, Totals], tuple[Floats, float]]
_MARGIN = 1.25
_SECONDS_BETWEEN_CHECKS = 0.02  # of the time, and for progress
_WORK_PER_SECOND = 2e10  # roughly, in units of `FitContext.pass_work`


def to_means(context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
    return cluster_means(centers, totals, context.spherical)


def lloyd(context: FitContext, centers: Floats, update: Update = to_means, done: int = 0) -> Solution:
    """Iterate until a stop rule holds. `done` counts iterations that another method has already made."""
    settled = _Tolerance(context)
    stopped: Stop | None = None
    began = time.monotonic()
    walk = _walk_from(context, centers, update)
    context.measure_start(walk)
    while not stopped:
        movement = walk.aim()
        # The rows must end up assigned to the centres returned, so a move needs the time for another pass.
        if movement and not context.rows.control.has_time(_MARGIN * (time.monotonic() - began)):
            return Solution(*walk.position(), done, "time_limit")
        began = time.monotonic()
        done += 1
        if movement == 0:
            stopped = "centroids_unchanged" if walk.position()[1].moved else "labels_unchanged"
        else:
            if settled(movement):
                stopped = "centroids_unchanged"
            elif done >= context.config.iteration_limit:
                stopped = "max_iter"
            elif not context.keeps_path:
                done += walk.hurry(context.config.iteration_limit - done - 1, settled.limit)
            if not walk.move():
                walk = _walk_from(context, walk.position()[0], update)
        context.passed(done, walk.position()[0] if context.keeps_path else None, assigned=True)
    return Solution(*walk.position(), done, stopped)


def _walk_from(context: FitContext, centers: Floats, update: Update) -> Walk:
    on_host = _HostWalk(context, centers, update)
    return (context.rows.walk(context.spherical) if update is to_means else None) or on_host


class _HostWalk(Walk):
    def __init__(self, context: FitContext, centers: Floats, update: Update) -> None:
        self._job, self._update, self._aimed = context, update, centers
        self.move()

    def aim(self) -> float:
        self._aimed, movement = self._update(self._job, *self._position)
        return movement

    def hurry(self, most_steps: int, least_movement: float) -> int:
        if self._update is not to_means or self._job.spherical:
            return 0
        seconds = min(_SECONDS_BETWEEN_CHECKS, max(self._job.rows.control.seconds_left / 4, 0))
        steps = min(most_steps, int(seconds * _WORK_PER_SECOND / self._job.pass_work(len(self._aimed))))
        self._aimed, steps = self._job.rows.hurry(self._aimed, steps, least_movement)
        return steps

    def move(self) -> bool:
        self._position = assign_all(self._job, self._aimed)
        return True

    def position(self) -> tuple[Floats, Totals]:
        return self._position


class _Tolerance:
    """Whether a movement is below `tol` times the job's cost, which takes a pass to measure.

    The cost only falls, so an earlier value rules most movements out.
    """

    def __init__(self, context: FitContext) -> None:
        self._job = context
        self.limit = math.inf if context.config.tol else 0.0

    def __call__(self, movement: float) -> bool:
        if movement < self.limit:
            self.limit = self._job.config.tol * self._job.cost()
        return movement < self.limit
