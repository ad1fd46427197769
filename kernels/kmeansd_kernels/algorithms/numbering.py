"""Numbers the clusters largest first, unless the caller gave the centres."""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd, to_means
from kmeansd_kernels.algorithms.medians import ToMedians
from kmeansd_kernels.arrays import Indices, Labels
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.native.sums import count_labels, renumber_labels

_MAX_LATE_WORK = 2e7  # tied rows × centres × columns: about 10 ms, which may be spent past the time limit


def settle_ties(context: FitContext, solution: Solution) -> Solution:
    """A tie goes to the lowest number, so renumbering can move rows, and with them the centres and the order again."""
    while solution.totals.tied and (order := _new_order(context, _sizes(context, solution.totals))) is not None:
        work = solution.totals.tied * solution.centers.size
        if (
            work > _MAX_LATE_WORK and not context.rows.has_time()
        ):  # Exact labels matter more than the order of clusters.
            solution.stopped = "time_limit"
            break
        solution = _reordered(context, solution, order)
        context.rows.renumber(order)
        before, solution.totals = solution.totals.weights, context.rows.assign(solution.centers)
        if _may_resume(context, solution) and (abs(solution.totals.weights - before) > 1e-12 * before).any():
            update = ToMedians() if context.config.algorithm == "medians" else to_means
            solution = lloyd(context, solution.centers, update, solution.iterations)
    return solution


def numbered(context: FitContext, solution: Solution) -> tuple[Solution, Labels, Indices]:
    """After `settle_ties`: the solution in its final order, with its labels and sizes. This spends the job's rows."""
    sizes, labels = _sizes(context, solution.totals), context.rows.labels()
    if solution.totals.tied or (order := _new_order(context, sizes)) is None:
        return solution, labels, sizes
    renumber_labels(labels, order.argsort())
    return _reordered(context, solution, order), labels, sizes[order]


def _new_order(context: FitContext, sizes: Indices) -> Indices | None:
    if isinstance(context.config.init, str) and (sizes[1:] > sizes[:-1]).any():
        return (-sizes).argsort(kind="stable")
    return None


def _reordered(context: FitContext, solution: Solution, order: Indices) -> Solution:
    for waypoint in context.path.waypoints:
        context.rows.control.check()
        if len(waypoint.centers) == len(order):
            waypoint.centers = waypoint.centers[order]
    totals = solution.totals._replace(sums=solution.totals.sums[order], weights=solution.totals.weights[order])
    medoids = None if solution.medoids is None else solution.medoids[order]
    return Solution(solution.centers[order], totals, solution.iterations, solution.stopped, medoids)


def _may_resume(context: FitContext, solution: Solution) -> bool:
    converged = solution.stopped in ("labels_unchanged", "centroids_unchanged")
    return converged and solution.medoids is None and solution.iterations < context.config.iteration_limit


def _sizes(context: FitContext, totals: Totals) -> Indices:
    if context.rows.matrix.weights is None or context.config.weights_are_counts:
        return totals.weights.round().astype(np.int64)
    return count_labels(context.rows.labels(), len(totals.weights))
