"""Numbers the clusters largest first, unless the caller gave the centres."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd, to_means
from kmeansd_kernels.algorithms.medians import ToMedians
from kmeansd_kernels.arrays import Indices, Labels
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.native.labels import count_labels, renumber_labels

_MAX_LATE_WORK = 2e7  # tied rows × centres × columns: about 10 ms, which may be spent past the time limit


def settle_ties(job: Job, solution: Solution) -> Solution:
    """A tie goes to the lowest number, so renumbering can move rows, and with them the centres and the order again."""
    while solution.totals.tied and (order := _new_order(job, _sizes(job, solution.totals))) is not None:
        work = solution.totals.tied * solution.centers.size
        if work > _MAX_LATE_WORK and not job.rows.has_time():  # Exact labels matter more than the order of clusters.
            solution.stopped = "time_limit"
            break
        solution = _reordered(job, solution, order)
        job.rows.renumber(order)
        before, solution.totals = solution.totals.weights, job.rows.assign(solution.centers)
        if _may_resume(job, solution) and (abs(solution.totals.weights - before) > 1e-12 * before).any():
            update = ToMedians() if job.plan.algorithm == "medians" else to_means
            solution = lloyd(job, solution.centers, update, solution.iterations)
    return solution


def numbered(job: Job, solution: Solution) -> tuple[Solution, Labels, Indices]:
    """After `settle_ties`: the solution in its final order, with its labels and sizes. This spends the job's rows."""
    sizes, labels = _sizes(job, solution.totals), job.rows.labels()
    if solution.totals.tied or (order := _new_order(job, sizes)) is None:
        return solution, labels, sizes
    renumber_labels(labels, order.argsort())
    return _reordered(job, solution, order), labels, sizes[order]


def _new_order(job: Job, sizes: Indices) -> Indices | None:
    if isinstance(job.plan.init, str) and (sizes[1:] > sizes[:-1]).any():
        return (-sizes).argsort(kind="stable")
    return None


def _reordered(job: Job, solution: Solution, order: Indices) -> Solution:
    for waypoint in job.path.waypoints:
        job.rows.watch.check()
        if len(waypoint.centers) == len(order):
            waypoint.centers = waypoint.centers[order]
    totals = solution.totals._replace(sums=solution.totals.sums[order], weights=solution.totals.weights[order])
    medoids = None if solution.medoids is None else solution.medoids[order]
    return Solution(solution.centers[order], totals, solution.iterations, solution.stopped, medoids)


def _may_resume(job: Job, solution: Solution) -> bool:
    converged = solution.stopped in ("labels_unchanged", "centroids_unchanged")
    return converged and solution.medoids is None and solution.iterations < job.plan.iteration_limit


def _sizes(job: Job, totals: Totals) -> Indices:
    if job.rows.points.weights is None or job.plan.weights_are_counts:
        return totals.weights.round().astype(np.int64)
    return count_labels(job.rows.labels(), len(totals.weights))
