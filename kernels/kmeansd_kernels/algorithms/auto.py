"""The default: search a sample for the best centres, then iterate on all the rows."""

import time
from dataclasses import replace

from kmeansd_kernels.algorithms.breathing import MAX_ROUNDS, ROUNDS_WORK, Effort, descend, improved
from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.districts import MIN_CENTERS, district_centers
from kmeansd_kernels.algorithms.lloyd import lloyd
from kmeansd_kernels.algorithms.plus_plus import topped_up
from kmeansd_kernels.algorithms.sampling import stand_in, stand_in_rows
from kmeansd_kernels.algorithms.search import least_sample, searched
from kmeansd_kernels.algorithms.seeding import starting_centers
from kmeansd_kernels.arrays import Floats

_MAX_SAMPLE = 32_768
_MANY_CLUSTERS_SAMPLE = 50  # rows for each
_PASSES_FOR_A_ROUND = 24
_ITERATIONS_WORK = 1e10  # in units of `FitContext.pass_work`


def auto_kmeans(context: FitContext, k: int) -> Solution:
    if k in (1, context.rows.matrix.n_rows) or not isinstance(context.config.init, str):
        return _refined(context, starting_centers(context, k))
    if k >= MIN_CENTERS and context.config.init == "k-means++":
        return _many_clusters(context, k)
    context.rows.control.report("searching", 0, 1)
    began = time.monotonic()
    sample = stand_in(context, _sample_size(context, k), k)
    # Drawing the sample took about what the last pass will take for every 32 centres.
    with context.rows.control.reserving((time.monotonic() - began) * (1 + k / 32)):
        centers = searched(sample, k, context.rows.matrix.n_rows // sample.rows.matrix.n_rows)
    return _refined(context, topped_up(context, centers, k))


def _sample_size(context: FitContext, k: int) -> int:
    count, n_features = context.rows.matrix.n_rows, context.rows.matrix.n_features
    rows_per_cluster = min(max(25 * n_features, 60), 400)  # a centre with more coordinates needs more to pin it down
    return max(min(max(count // 8, k * rows_per_cluster), _MAX_SAMPLE), least_sample(k))


def _many_clusters(context: FitContext, k: int) -> Solution:
    """Here the rows are few for each cluster and passes are dear, so the start does most of the work."""
    count, work = context.rows.matrix.n_rows, context.pass_work(k)
    centers, size = topped_up(context, district_centers(context, k), k), _MANY_CLUSTERS_SAMPLE * k
    # With 250 centres Lloyd still gains for some 40 passes; with 1,000, the first brings most of what is left.
    # With thousands, the districts have many borders, which take a few passes to mend.
    passes = max(round((1200 / k) ** 2.5), min(k // 600, 3), int(_ITERATIONS_WORK / work))
    rounds = int(max(passes / _PASSES_FOR_A_ROUND, ROUNDS_WORK / work) * count / stand_in_rows(count, size))
    if rounds > 1 and context.rows.has_time():
        with context.rows.control.reserving(context.rows.control.seconds_left / 2):
            sample = stand_in(context, size, k, centers)
            effort = Effort(min(rounds, MAX_ROUNDS), k // 12, patience=2, inhale_steps=3, exhale_steps=4)
            centers = improved(sample, descend(sample.rows, centers, 2, 0.0, context.spherical), effort).centers
    limit = context.config.max_iter or min(passes, context.config.iteration_limit)
    return _refined(replace(context, config=replace(context.config, max_iter=limit)), centers)


def _refined(context: FitContext, centers: Floats) -> Solution:
    context.passed(0, centers)
    solution = lloyd(context, centers)
    if context.rows.control.ran_out:
        solution.stopped = "time_limit"
    elif (solution.iterations, solution.stopped) == (1, "labels_unchanged"):
        solution.stopped = "centroids_unchanged"  # only some back ends still hold the search's labels to compare with
    return solution
