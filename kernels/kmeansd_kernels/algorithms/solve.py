"""From a job to its solution: the method, and its restarts."""

import math
from collections.abc import Callable

from kmeansd_kernels.algorithms.auto import auto_kmeans
from kmeansd_kernels.algorithms.choose_k import choose_k
from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd
from kmeansd_kernels.algorithms.medians import k_medians
from kmeansd_kernels.algorithms.medoids import k_medoids
from kmeansd_kernels.algorithms.numbering import settle_ties
from kmeansd_kernels.algorithms.online import online_kmeans
from kmeansd_kernels.algorithms.path import Path
from kmeansd_kernels.algorithms.sampled import sampled_kmeans
from kmeansd_kernels.algorithms.seeding import starting_centers
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Algorithm

_METHODS: dict[Algorithm, Callable[[FitContext, Floats], Solution]] = {
    "batch": lloyd,
    "sampled": sampled_kmeans,
    "online": online_kmeans,
    "medians": k_medians,
    "medoids": k_medoids,
}


def solve(context: FitContext) -> Solution:
    k = context.config.given_k or choose_k(context)
    solution = settle_ties(context, _best_of_restarts(context, k))
    if (found := len(solution.centers)) < k:
        cause = (
            "The rest were empty, and empty=drop"
            if context.config.empty == "drop"
            else "The data has no more distinct rows"
        )
        context.warnings.append(f"Found {found:,} of the {k:,} clusters asked for. {cause}.")
    return solution


def _best_of_restarts(context: FitContext, k: int) -> Solution:
    if context.config.n_init == 1:
        return _run(context, k)
    least = math.inf
    for restart in range(context.config.n_init):
        solution = _run(context, k)
        if (cost := context.cost()) < least * (1 - 1e-11):
            best, least, path = solution, cost, context.path
        if restart < context.config.n_init - 1 and not context.rows.has_time():
            best.stopped = "time_limit"
            break
    if best is not solution:
        context.rows.assign(best.centers)
    context.path = path
    return best


def _run(context: FitContext, k: int) -> Solution:
    context.path = Path()
    if context.config.algorithm == "auto":
        return auto_kmeans(context, k)
    centers = starting_centers(context, k)
    context.passed(0, centers)
    return _METHODS[context.config.algorithm](context, centers)
