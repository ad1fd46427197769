"""The default: search a sample for the best centres, then iterate on all the rows."""

import time
from dataclasses import replace

from kmeansd_kernels.algorithms.breathing import MOST_ROUNDS, ROUNDS_WORK, Effort, descend, improved
from kmeansd_kernels.algorithms.districts import LEAST_CENTERS, district_centers
from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd
from kmeansd_kernels.algorithms.plus_plus import topped_up
from kmeansd_kernels.algorithms.sampling import stand_in, stand_in_rows
from kmeansd_kernels.algorithms.search import least_sample, searched
from kmeansd_kernels.algorithms.seeding import starting_centers
from kmeansd_kernels.arrays import Floats

_MOST_SAMPLE = 32_768
_MANY_CLUSTERS_SAMPLE = 50  # rows for each
_PASSES_FOR_A_ROUND = 24
_ITERATIONS_WORK = 1e10  # in units of `Job.pass_work`


def auto_kmeans(job: Job, k: int) -> Solution:
    if k in (1, job.rows.points.count) or not isinstance(job.plan.init, str):
        return _refined(job, starting_centers(job, k))
    if k >= LEAST_CENTERS and job.plan.init == "k-means++":
        return _many_clusters(job, k)
    job.rows.watch.report("searching", 0, 1)
    began = time.monotonic()
    sample = stand_in(job, _sample_size(job, k), k)
    # Drawing the sample took about what the last pass will take for every 32 centres.
    with job.rows.watch.reserving((time.monotonic() - began) * (1 + k / 32)):
        centers = searched(sample, k, job.rows.points.count // sample.rows.points.count)
    return _refined(job, topped_up(job, centers, k))


def _sample_size(job: Job, k: int) -> int:
    count, width = job.rows.points.count, job.rows.points.width
    rows_per_cluster = min(max(25 * width, 60), 400)  # a centre with more coordinates needs more to pin it down
    return max(min(max(count // 8, k * rows_per_cluster), _MOST_SAMPLE), least_sample(k))


def _many_clusters(job: Job, k: int) -> Solution:
    """Here the rows are few for each cluster and passes are dear, so the start does most of the work."""
    count, work = job.rows.points.count, job.pass_work(k)
    centers, size = topped_up(job, district_centers(job, k), k), _MANY_CLUSTERS_SAMPLE * k
    # With 250 centres Lloyd still gains for some 40 passes; with 1,000, the first brings most of what is left.
    # With thousands, the districts have many borders, which take a few passes to mend.
    passes = max(round((1200 / k) ** 2.5), min(k // 600, 3), int(_ITERATIONS_WORK / work))
    rounds = int(max(passes / _PASSES_FOR_A_ROUND, ROUNDS_WORK / work) * count / stand_in_rows(count, size))
    if rounds > 1 and job.rows.has_time():
        with job.rows.watch.reserving(job.rows.watch.seconds_left / 2):
            sample = stand_in(job, size, k, centers)
            effort = Effort(min(rounds, MOST_ROUNDS), k // 12, patience=2, inhale_steps=3, exhale_steps=4)
            centers = improved(sample, descend(sample.rows, centers, 2, 0.0, job.spherical), effort).centers
    limit = job.plan.max_iter or min(passes, job.plan.iteration_limit)
    return _refined(replace(job, plan=replace(job.plan, max_iter=limit)), centers)


def _refined(job: Job, centers: Floats) -> Solution:
    job.passed(0, centers)
    solution = lloyd(job, centers)
    if job.rows.watch.ran_out:
        solution.stopped = "time_limit"
    elif (solution.iterations, solution.stopped) == (1, "labels_unchanged"):
        solution.stopped = "centroids_unchanged"  # only some back ends still hold the search's labels to compare with
    return solution
