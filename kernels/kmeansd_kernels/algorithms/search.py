"""Searches a sample for up to a few hundred centres: several starts, and then rounds of breathing."""

from kmeansd_kernels.algorithms.breathing import (
    MOST_ROUNDS,
    ROUNDS_WORK,
    START_STEPS,
    Effort,
    Minimum,
    best_start,
    descend,
    improved,
)
from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.plus_plus import topped_up
from kmeansd_kernels.algorithms.projection import projected
from kmeansd_kernels.algorithms.sampling import stand_in
from kmeansd_kernels.algorithms.seeding import starting_centers
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.small import is_small

_MOST_STARTS, _MOST_PATIENCE = 10, 12
_MOST_SCOUTS, _SCOUT_STARTS, _SCOUT_PATIENCE, _JUDGING_STEPS = 4, 2, 3, 3
_SPARE_WORK = 1e6  # in units of `Job.pass_work`: effort on tiny jobs is nearly free


def least_sample(k: int) -> int:
    return max(1500, 60 * k)


def searched(job: Job, k: int, reduction: int) -> Floats:
    """`reduction` is the rows for each one sampled: the more, the less a longer search adds to the whole fit."""
    patience = 3 + reduction
    if job.plan.init != "k-means++":
        found = descend(job.rows, starting_centers(job, k), START_STEPS, 0.0, job.spherical)
        return _breathed(job, found, patience).centers
    # With few centres, minima differ throughout, and only a fresh start leads from one to another.
    starts = min(max(40 * min(reduction, 3) // k, 1), _MOST_STARTS)
    view, size = projected(job, k), least_sample(k)
    if starts > 1 and job.rows.points.count > 3 * size and is_small(size, view.job.rows.points.width, k):
        found, patience = _scouted(view.job, k, min(starts, _MOST_SCOUTS)), min(patience, 1 + k // 5)
    else:
        found = best_start(view.job, k, starts)
    found = _breathed(view.job, found, patience)
    centers = view.lifted(found.centers)
    if not view.may_hide_better(found) or not job.rows.has_time():
        return centers
    lifted = descend(job.rows, centers, _JUDGING_STEPS, found.cost, job.spherical)
    return _best_of([lifted, _breathed(job, best_start(job, k, 1), patience)]).centers


def _scouted(job: Job, k: int, scouts: int) -> Minimum:
    """Each scout searches a few rows of its own, at little cost, and all the job's rows judge what it found."""
    judged: list[Minimum] = []
    while not judged or (len(judged) < scouts and job.rows.has_time()):
        scout = stand_in(job, least_sample(k), k, judged[-1].centers if judged else None)
        found = _breathed(scout, best_start(scout, k, _SCOUT_STARTS), _SCOUT_PATIENCE)
        judged.append(descend(job.rows, topped_up(job, found.centers, k), _JUDGING_STEPS, found.cost, job.spherical))
    best = _best_of(judged)
    return descend(job.rows, best.centers, START_STEPS, best.cost, job.spherical)


def _best_of(minima: list[Minimum]) -> Minimum:
    """Of those that differ only by rounding, the first."""
    least = min(found.cost for found in minima)
    return next(found for found in minima if found.cost <= least * (1 + 1e-11))


def _breathed(job: Job, found: Minimum, patience: int) -> Minimum:
    k = len(found.centers)
    work = job.pass_work(k)
    rounds = min(max(int(ROUNDS_WORK / work), 2), MOST_ROUNDS)
    patience = min(max(int(_SPARE_WORK / work), patience), _MOST_PATIENCE)
    return improved(job, found, Effort(rounds, min(k + 1, 6 + k // 12), patience))
