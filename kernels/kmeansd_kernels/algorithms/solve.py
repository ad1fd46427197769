"""From a job to its solution: the method, and its restarts."""

import math
from collections.abc import Callable

from kmeansd_kernels.algorithms.auto import auto_kmeans
from kmeansd_kernels.algorithms.choose_k import choose_k
from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd
from kmeansd_kernels.algorithms.medians import k_medians
from kmeansd_kernels.algorithms.medoids import k_medoids
from kmeansd_kernels.algorithms.numbering import settle_ties
from kmeansd_kernels.algorithms.online import online_kmeans
from kmeansd_kernels.algorithms.path import Path
from kmeansd_kernels.algorithms.sampled import sampled_kmeans
from kmeansd_kernels.algorithms.seeding import starting_centers
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.plan import Algorithm

_METHODS: dict[Algorithm, Callable[[Job, Floats], Solution]] = {
    "batch": lloyd,
    "sampled": sampled_kmeans,
    "online": online_kmeans,
    "medians": k_medians,
    "medoids": k_medoids,
}


def solve(job: Job) -> Solution:
    k = job.plan.given_k or choose_k(job)
    solution = settle_ties(job, _best_of_restarts(job, k))
    if (found := len(solution.centers)) < k:
        cause = (
            "The rest were empty, and empty=drop" if job.plan.empty == "drop" else "The data has no more distinct rows"
        )
        job.warnings.append(f"Found {found:,} of the {k:,} clusters asked for. {cause}.")
    return solution


def _best_of_restarts(job: Job, k: int) -> Solution:
    if job.plan.n_init == 1:
        return _run(job, k)
    least = math.inf
    for restart in range(job.plan.n_init):
        solution = _run(job, k)
        if (cost := job.cost()) < least * (1 - 1e-11):
            best, least, path = solution, cost, job.path
        if restart < job.plan.n_init - 1 and not job.rows.has_time():
            best.stopped = "time_limit"
            break
    if best is not solution:
        job.rows.assign(best.centers)
    job.path = path
    return best


def _run(job: Job, k: int) -> Solution:
    job.path = Path()
    if job.plan.algorithm == "auto":
        return auto_kmeans(job, k)
    centers = starting_centers(job, k)
    job.passed(0, centers)
    return _METHODS[job.plan.algorithm](job, centers)
