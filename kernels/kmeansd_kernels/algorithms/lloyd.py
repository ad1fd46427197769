"""Batch k-means. S. Lloyd, "Least squares quantization in PCM", 1982."""

import math
import time
from collections.abc import Callable

from kmeansd_kernels.algorithms.empty import assign_all
from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Totals, Walk
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.fit import Stop

# From the centres and their assignment, to new centres and their movement, in the units of the job's cost: for means,
# weighted and squared. It is infinite if time ran out midway.
Update = Callable[[Job, Floats, Totals], tuple[Floats, float]]
_MARGIN = 1.25
_SECONDS_BETWEEN_CHECKS = 0.02  # of the time, and for progress
_WORK_PER_SECOND = 2e10  # roughly, in units of `Job.pass_work`


def to_means(job: Job, centers: Floats, totals: Totals) -> tuple[Floats, float]:
    return cluster_means(centers, totals, job.spherical)


def lloyd(job: Job, centers: Floats, update: Update = to_means, done: int = 0) -> Solution:
    """Iterate until a stop rule holds. `done` counts iterations that another method has already made."""
    settled = _Tolerance(job)
    stopped: Stop | None = None
    began = time.monotonic()
    walk = _walk_from(job, centers, update)
    job.measure_start(walk)
    while not stopped:
        movement = walk.aim()
        # The rows must end up assigned to the centres returned, so a move needs the time for another pass.
        if movement and not job.rows.watch.has_time(_MARGIN * (time.monotonic() - began)):
            return Solution(*walk.position(), done, "time_limit")
        began = time.monotonic()
        done += 1
        if movement == 0:
            stopped = "centroids_unchanged" if walk.position()[1].moved else "labels_unchanged"
        else:
            if settled(movement):
                stopped = "centroids_unchanged"
            elif done >= job.plan.iteration_limit:
                stopped = "max_iter"
            elif not job.keeps_path:
                done += walk.hurry(job.plan.iteration_limit - done - 1, settled.limit)
            if not walk.move():
                walk = _walk_from(job, walk.position()[0], update)
        job.passed(done, walk.position()[0] if job.keeps_path else None, assigned=True)
    return Solution(*walk.position(), done, stopped)


def _walk_from(job: Job, centers: Floats, update: Update) -> Walk:
    on_host = _HostWalk(job, centers, update)
    return (job.rows.walk(job.spherical) if update is to_means else None) or on_host


class _HostWalk(Walk):
    def __init__(self, job: Job, centers: Floats, update: Update) -> None:
        self._job, self._update, self._aimed = job, update, centers
        self.move()

    def aim(self) -> float:
        self._aimed, movement = self._update(self._job, *self._position)
        return movement

    def hurry(self, most_steps: int, least_movement: float) -> int:
        if self._update is not to_means or self._job.spherical:
            return 0
        seconds = min(_SECONDS_BETWEEN_CHECKS, max(self._job.rows.watch.seconds_left / 4, 0))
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

    def __init__(self, job: Job) -> None:
        self._job = job
        self.limit = math.inf if job.plan.tol else 0.0

    def __call__(self, movement: float) -> bool:
        if movement < self.limit:
            self.limit = self._job.plan.tol * self._job.cost()
        return movement < self.limit
