"""The default: search a sample for the best centres, then iterate on all the rows."""

import time
from dataclasses import replace

from kmeansd_kernels.algorithms.districts import LEAST_CENTERS, district_centers
from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd
from kmeansd_kernels.algorithms.sampling import covering_sample
from kmeansd_kernels.algorithms.search import DRAWS, Minimum, Pace, best_start, breathe, descend
from kmeansd_kernels.algorithms.seeding import stand_in, starting_centers, topped_up, trial_count
from kmeansd_kernels.arrays import Floats

_LEAST_SAMPLE, _MOST_SAMPLE = 1500, 32_768
_MANY_CLUSTERS_SAMPLE = 50  # rows for each
_START_STEPS = 12
_MOST_ROUNDS, _PASSES_FOR_A_ROUND = 50, 24
# Budgets, in units of `Job.pass_work`. Effort on tiny jobs is nearly free; on huge ones it stops growing.
_SPARE_WORK = 1e6
_ROUNDS_WORK = 4e9
_ITERATIONS_WORK = 1e10


def auto_kmeans(job: Job, k: int) -> Solution:
    if k in (1, job.rows.points.count) or not isinstance(job.plan.init, str):
        return _refined(job, starting_centers(job, k))
    if k >= LEAST_CENTERS and job.plan.init == "k-means++":
        return _many_clusters(job, k)
    job.rows.watch.report("searching", 0, 1)
    began = time.monotonic()
    sample = search_sample(job, k)
    # Drawing the sample took about what the last pass will take for every 32 centres.
    with job.rows.watch.reserving((time.monotonic() - began) * (1 + k / 32)):
        reduction = job.rows.points.count // sample.rows.points.count
        centers = _improved(sample, _first_minimum(sample, k, reduction), reduction).centers
    return _refined(job, topped_up(job, centers, k))


def search_sample(job: Job, k: int) -> Job:
    share = min(max(job.rows.points.count // 8, _LEAST_SAMPLE), _MOST_SAMPLE)
    # A centre with more coordinates needs more rows to pin it down.
    rows_per_cluster = min(max(25 * job.rows.points.width, 60), 400)
    return stand_in(job, max(share, min(k * rows_per_cluster, _MOST_SAMPLE), 60 * k), k)


def _first_minimum(job: Job, k: int, reduction: int) -> Minimum:
    """With few centres, minima differ throughout, and only a fresh start leads from one to another."""
    if job.plan.init != "k-means++":
        return descend(job.rows, starting_centers(job, k), _START_STEPS, 0.0, job.spherical)
    starts = min(max(40 * min(reduction, 3) // k, 1), 10)
    fractions = job.rng.random((starts, k - 1, 2 if starts > 3 else trial_count(k)))
    return best_start(job.rows, job.rows.take(job.random_rows(starts)), fractions, _START_STEPS, job.spherical)


def _improved(job: Job, found: Minimum, reduction: int) -> Minimum:
    """`reduction` is the rows for each one sampled: the more, the less a longer search adds to the whole fit."""
    k = len(found.centers)
    work = job.pass_work(k)
    rounds, patience = (
        min(max(int(_ROUNDS_WORK / work), 2), _MOST_ROUNDS),
        min(max(int(_SPARE_WORK / work), 3 + reduction), 12),
    )
    fractions = job.rng.random((rounds, min(k + 1, 6 + k // 12), DRAWS))
    return breathe(job.rows, found, fractions, Pace(job.spherical, patience=patience))


def _many_clusters(job: Job, k: int) -> Solution:
    """Here the rows are few for each cluster and passes are dear, so the start does most of the work."""
    centers, work = topped_up(job, district_centers(job, k), k), job.pass_work(k)
    # With 250 centres Lloyd still gains for some 40 passes; with 1,000, the first brings most of what is left.
    # With thousands, the districts have many borders, which take a few passes to mend.
    passes = max(round((1200 / k) ** 2.5), min(k // 600, 3), int(_ITERATIONS_WORK / work))
    size = _MANY_CLUSTERS_SAMPLE * k
    share = size / job.rows.points.count if job.rows.points.count > 2 * size else 1
    rounds = min(int(max(passes / _PASSES_FOR_A_ROUND, _ROUNDS_WORK / work) / share), _MOST_ROUNDS)
    if rounds > 1 and job.rows.has_time():
        with job.rows.watch.reserving(job.rows.watch.seconds_left / 2):
            sample = job if share == 1 else replace(job, rows=covering_sample(job, centers, size, k))
            found = descend(sample.rows, centers, 2, 0.0, job.spherical)
            fractions = job.rng.random((rounds, k // 12, DRAWS))
            centers = breathe(sample.rows, found, fractions, Pace(job.spherical, 3, 4, patience=2)).centers
    limit = job.plan.max_iter or min(passes, job.plan.iteration_limit)
    return _refined(replace(job, plan=replace(job.plan, max_iter=limit)), centers)


def _refined(job: Job, centers: Floats) -> Solution:
    job.passed(0, centers)
    solution = lloyd(job, centers)
    return replace(solution, stopped="time_limit") if job.rows.watch.ran_out else solution
