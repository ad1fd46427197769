"""k-means with limits on each cluster's size: `size_min`, `size_max` and `balanced`.

Each cluster has a *price*, and a row goes to the centre of least squared distance plus price. The prices are the dual
of a minimum-cost flow, which `assignment.py` solves exactly. The *free* fit is the one without limits.
After Bradley, Bennett and Demiriz, "Constrained k-means clustering", 2000.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext, Solution
from kmeansd_kernels.algorithms.init import init_centers
from kmeansd_kernels.algorithms.select_k import Selection, select_k
from kmeansd_kernels.algorithms.size_limits.limits import (
    Load,
    explain_failure,
    find_k_range,
    find_limits,
    measure_load,
    takes_least_k,
)
from kmeansd_kernels.algorithms.size_limits.lloyd import LimitedLloyd
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.tuning.select_k import USUAL_K_MAX

RunFreely = Callable[[FitContext, int], Solution]


def solve_within_limits(context: FitContext, run_freely: RunFreely) -> tuple[Solution, Selection]:
    config = context.config
    load = measure_load(context.matrix.n_rows, context.matrix.weights, config)
    allowed = find_k_range(load, config)
    if len(allowed) == 1 or takes_least_k(config):
        selection = Selection(allowed[0], None, [])
    else:
        selection = _select_k_within(context, allowed)
    k, solution = _find_least_fitting_k(range(selection.k, allowed.stop), lambda k: _run(context, load, k, run_freely))
    if not solution:
        raise BadDataError(explain_failure(load, config, k))
    if solution.distances is None and k != selection.k:  # The rows have since been assigned for another k.
        context.rows.assign(solution.centers)
    if takes_least_k(config):
        reason = "that can keep" if k == allowed[0] else "for which a way was found to keep"
        solution.warnings.append(f"k is {k:,}, the least {reason} every cluster within size_max.")
    elif k != selection.k:
        selection = Selection(k, selection.scores, [f"No way was found to meet the limits with k = {selection.k:,}."])
    return solution, selection._replace(k=k)


def _select_k_within(context: FitContext, allowed: range) -> Selection:
    """Choose k by free fits. A high bound is not passed on, since `k_max` would extend the search to it."""
    config = context.config
    k_min = allowed[0] if allowed[0] > 1 else config.k_min
    k_max = allowed[-1] if config.k_max or allowed[-1] <= max(USUAL_K_MAX, 2 * allowed[0]) else None
    selection = select_k(context.with_config(k_min=k_min, k_max=k_max))
    return selection if selection.k in allowed else Selection(allowed[-1], selection.scores, [])


def _find_least_fitting_k(ks: range, run: Callable[[int], Solution | None]) -> tuple[int, Solution | None]:
    """Only limits on weight can fail. After a failure, this takes doubling steps, and then bisects."""
    failed, k, step = ks[0] - 1, ks[0], 1
    while not (solution := run(k)):
        if k == ks[-1]:
            return ks[0], None
        failed, k, step = k, min(k + step, ks[-1]), 2 * step
    while (middle := (failed + k) // 2) > failed:
        if found := run(middle):
            k, solution = middle, found
        else:
            failed = middle
    return k, solution


def _run(context: FitContext, load: Load, k: int, run_freely: RunFreely) -> Solution | None:
    """Return the free fit if it meets the limits, and otherwise the best run under them."""
    config, control, limits = context.config, context.rows.control, find_limits(load, context.config, k)
    with control.reserving(max(control.seconds_left, 0) * 2 / 3):
        free = run_freely(context, k)
    if limits.are_met(np.pad(free.totals.weights / load.unit, (0, k - len(free.centers)))):
        return replace(free, labels=free.labels.copy(), prices=np.zeros(len(free.centers)))
    lloyd, best, least_cost = LimitedLloyd(context, load, limits, k), None, np.inf
    is_given = not isinstance(config.init, str)
    for restart in range(1 if is_given else config.n_init):
        if restart and not control.has_time():
            break
        if restart:
            free = run_freely(context.with_config(n_init=1), k)
        centers = init_centers(context, k) if is_given else free.centers
        if n_missing := k - len(centers):  # The data has too few distinct rows, so clusters must share some.
            centers = np.vstack([centers, context.matrix.take(context.draw_rows(n_missing))])
        solution = lloyd.run(centers, free.labels, is_given)
        cost = context.sum_distances(solution.distances)[context.rows.metric.name != "cosine"] if solution else np.inf
        if cost < least_cost * (1 - COST_ROUNDING):
            best, least_cost = solution, cost
    return best
