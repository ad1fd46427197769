"""A whole fit on loaded rows: choose k, run the restarts, number the clusters, and build the `Fit`."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.auto import run_auto
from kmeansd_kernels.algorithms.auto.one_column import is_sure_of_optimum
from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext, Solution, add_up, measure_distances
from kmeansd_kernels.algorithms.init import init_centers
from kmeansd_kernels.algorithms.lloyd import move_to_means, run_lloyd
from kmeansd_kernels.algorithms.medians import MedianUpdate, run_medians
from kmeansd_kernels.algorithms.medoids import run_medoids
from kmeansd_kernels.algorithms.online import run_online
from kmeansd_kernels.algorithms.sampled import run_sampled
from kmeansd_kernels.algorithms.scores import score_clustering
from kmeansd_kernels.algorithms.select_k import Selection, select_k
from kmeansd_kernels.algorithms.size_limits import solve_within_limits
from kmeansd_kernels.algorithms.size_limits.resampling import measure_limited_stability
from kmeansd_kernels.algorithms.sparse_auto import run_sparse_auto
from kmeansd_kernels.algorithms.stability import measure_stability, warn_of_unsteady
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import is_sparse
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.config import Algorithm, Scaling
from kmeansd_kernels.native.sums import count_labels, renumber_labels
from kmeansd_kernels.result import Fit, Snapshot
from kmeansd_kernels.tuning import algorithms as tuning

# These begin from `init_centers`. `auto` finds its own start.
_ALGORITHMS: dict[Algorithm, Callable[[FitContext, Floats], Solution]] = {
    "batch": run_lloyd,
    "sampled": run_sampled,
    "online": run_online,
    "medians": run_medians,
    "medoids": run_medoids,
}


def solve(context: FitContext, scaling: Scaling | None, device: str) -> Fit:
    config = context.config
    if config.has_size_limits:
        solution, selection = solve_within_limits(context, _run_freely)
    else:
        selection = Selection(config.given_k, None, []) if config.given_k else select_k(context)
        solution = _run_freely(context, selection.k)
    solution.warnings[:0] = selection.warnings
    return _build_fit(context, solution, scaling, device, selection)


def _run_freely(context: FitContext, k: int) -> Solution:
    """Fit k clusters, with no limits on their sizes."""
    solution = _renumber_with_ties(context, _run_restarts(context, k))
    if (n_found := len(solution.centers)) < k:
        dropped = context.config.empty == "drop"
        cause = "The rest were empty, and empty=drop" if dropped else "The data has no more distinct rows"
        solution.warnings.append(f"Found {n_found:,} of the {k:,} clusters asked for. {cause}.")
    return solution


def _run_restarts(context: FitContext, k: int) -> Solution:
    """Return the run of least cost."""
    if context.config.n_init == 1 or is_sure_of_optimum(context):
        return _run_once(context, k)
    least_cost = math.inf
    for restart in range(context.config.n_init):
        if restart and not context.rows.has_time():
            break
        solution = _run_once(context, k)
        if (cost := context.measure_cost()) < least_cost * (1 - COST_ROUNDING):
            best, least_cost = solution, cost
            best.labels = best.labels.copy()
    if best is not solution:
        context.rows.assign(best.centers)
    return best


def _run_once(context: FitContext, k: int) -> Solution:
    if context.config.algorithm == "auto":
        return (run_sparse_auto if is_sparse(context.rows) else run_auto)(context, k)
    return _ALGORITHMS[context.config.algorithm](context, init_centers(context, k))


def _renumber_with_ties(context: FitContext, solution: Solution) -> Solution:
    """Number the clusters by size if some rows are equally near two centres. `_number_by_size` does it otherwise.

    A tie goes to the lowest number, so renumbering can move rows. A run that had converged then iterates again.
    """
    rows, config = context.rows, context.config
    while solution.totals.tied and (order := _order_by_size(context, _count_rows(context, solution))) is not None:
        if solution.totals.tied * solution.centers.size > tuning.MAX_LATE_TIE_WORK and not rows.has_time():
            break  # Exact labels matter more than the order of the clusters.
        _reorder_centers(context, solution, order)
        weights_before = solution.totals.weights
        rows.renumber(order)
        solution.totals = rows.assign(solution.centers)
        solution.labels = rows.labels()
        converged = solution.stopped in ("labels_unchanged", "centroids_unchanged")
        may_resume = converged and solution.medoids is None and solution.history.n_iter < config.iteration_limit
        if may_resume and np.count_nonzero(abs(solution.totals.weights - weights_before) > 1e-12 * weights_before):
            update = MedianUpdate() if config.algorithm == "medians" else move_to_means
            resumed = run_lloyd(context, solution.centers, update, solution.history)
            solution = replace(resumed, warnings=solution.warnings)
    return solution


def _number_by_size(context: FitContext, solution: Solution) -> Indices:
    """Number the clusters largest first, unless rows are tied, and return their sizes.

    It rewrites the labels without telling the back end, so no assignment may follow.
    """
    sizes = _count_rows(context, solution)
    if solution.totals.tied or (order := _order_by_size(context, sizes)) is None:
        return sizes
    renumber_labels(solution.labels, order.argsort())
    _reorder_centers(context, solution, order)
    return sizes[order]


def _count_rows(context: FitContext, solution: Solution) -> Indices:
    if context.matrix.weights is None or context.config.weights_are_counts:
        return np.rint(solution.totals.weights).astype(np.int64)
    return count_labels(solution.labels, len(solution.centers))


def _order_by_size(context: FitContext, sizes: Indices) -> Indices | None:
    """Return the clusters, largest first. Return None if they are so already, or the caller gave their order."""
    if isinstance(context.config.init, str) and np.count_nonzero(sizes[1:] > sizes[:-1]):
        return (-sizes).argsort(kind="stable")
    return None


def _reorder_centers(context: FitContext, solution: Solution, order: Indices) -> None:
    """Reorder all that the solution holds for each cluster. The labels are left to the caller."""
    for entry in solution.history.entries:
        context.rows.control.check()
        if len(entry.centers) == len(order):
            entry.centers = entry.centers[order]
            entry.prices = None if entry.prices is None else entry.prices[order]
    solution.centers = solution.centers.take(order, 0)
    sums, weights, moved, tied, origin_spacing = solution.totals
    solution.totals = Totals(sums.take(order, 0), weights[order], moved, tied, origin_spacing)
    solution.medoids = None if solution.medoids is None else solution.medoids[order]
    solution.prices = None if solution.prices is None else solution.prices[order]


def _build_fit(
    context: FitContext, solution: Solution, scaling: Scaling | None, device: str, selection: Selection
) -> Fit:
    """Measure the solution. `centroids` and `path` are in the user's units, and `centers` stays scaled."""
    rows, config, entries = context.rows, context.config, solution.history.entries
    total_weight = add_up(solution.totals.weights)
    if config.history and entries[0].summed_distance is None:
        rows.assign(entries[0].centers)
        entries[0].summed_distance = context.sum_distances()[0]
        rows.assign(solution.centers)
    summed_distance, inertia = context.sum_distances(solution.distances)
    distances = None
    if config.distances:
        distances = measure_distances(rows) if solution.distances is None else solution.distances
    sizes = _number_by_size(context, solution)
    if solution.medoids is None or rows.metric.spherical:
        centroids = _unscale(solution.centers, scaling)
    else:
        centroids = context.matrix.take_unscaled(solution.medoids)  # Unscaling would round them.
    metrics = score_clustering(context, solution.labels, len(sizes)) if config.metrics else None
    stability = _judge_stability(context, solution) if config.stability or selection.may_be_unsteady else None
    path = []
    for entry in entries:
        rows.control.check()
        entry.centers = _unscale(entry.centers, scaling)  # They are replaced, so that the history is never held twice.
        error = None if entry.summed_distance is None else entry.summed_distance / total_weight
        path.append(Snapshot(entry.iteration, entry.centers, error, entry.prices))
    return Fit(
        labels=solution.labels,
        centroids=centroids,
        centers=solution.centers.copy(),
        sizes=sizes,
        cluster_weights=solution.totals.weights + (0 if config.init_weights is None else config.init_weights),
        error=summed_distance / total_weight,
        inertia=inertia,
        iterations=solution.history.n_iter,
        # The control knows whether any stage was cut short, which one run cannot.
        stopped="time_limit" if rows.control.ran_out else solution.stopped,
        device=device,
        scaling=scaling,
        warnings=solution.warnings,
        medoids=solution.medoids,
        k_scores=selection.scores,
        distances=distances,
        metrics=metrics,
        stability=stability if config.stability else None,
        prices=solution.prices,
        path=path,
    )


def _judge_stability(context: FitContext, solution: Solution) -> Floats | None:
    """It draws from a random stream of its own, so that asking for other scores does not change it."""
    context = replace(context, rng=np.random.default_rng([context.config.seed, 3]))
    if solution.prices is None or solution.distances is None:
        stability = measure_stability(context, solution.centers, solution.labels, solution.totals.weights)
    else:
        stability = measure_limited_stability(context, solution, solution.prices)
    if stability is not None:
        solution.warnings += warn_of_unsteady(stability)
    elif context.config.stability:
        solution.warnings.append("The time limit left no time to measure stability.")
    return stability


def _unscale(centers: Floats, scaling: Scaling | None) -> Floats:
    return centers * scaling.scale + scaling.offset if scaling else centers.copy()
