"""Greedy k-means++. D. Arthur and S. Vassilvitskii, "k-means++: the advantages of careful seeding", 2007."""

import math

import numpy as np

from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.members import distinct_points
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.native.jit import kernel

_MAX_REDRAWS = 8  # Each leaves a share of k / n of the draws repeated.


def trial_count(k: int) -> int:
    return min(2 + int(math.log(k)), 8)


@kernel
def put_rows(target: Floats, start: int, source: Floats) -> int:
    """Slice assignment, which would take Numba seconds to compile. Returns the end."""
    for row in range(len(source)):
        for column in range(source.shape[1]):
            target[start + row, column] = source[row, column]
    return start + len(source)


@kernel
def _first_least(costs: Floats) -> int:
    """Costs that differ only by rounding count as equal, so that every back end chooses alike."""
    best = 0
    for index in range(1, len(costs)):
        if costs[index] < costs[best] * (1 - 1e-11):
            best = index
    return best


@portable
def add_greedily(rows: Rows, centers: Floats, cost: float, fractions: Floats) -> Floats:
    """Add a centre for each row of `fractions`: the best of that row's draws by cost.

    The rows' gaps must be those of `centers`, with this total cost.
    """
    grown = np.empty((len(centers) + len(fractions), centers.shape[1]))
    count = put_rows(grown, 0, centers)
    while count < len(grown) and cost > 0 and rows.has_time():
        candidates = rows.take(rows.draw(fractions[count - len(centers)]))
        best = _first_least(rows.trial_costs(candidates)) if len(candidates) > 1 else 0
        count = put_rows(grown, count, candidates[best : best + 1])
        cost = rows.add_center(candidates[best])
    return grown[:count]


def plus_plus(job: Job, k: int) -> Floats:
    """Greedy k-means++ on all of this job's rows."""
    first = job.rows.take(job.random_rows(1))
    return add_greedily(job.rows, first, only_center(job.rows, first[0]), job.rng.random((k - 1, trial_count(k))))


def only_center(rows: Rows, center: Floats) -> float:
    rows.reset_gaps(False)
    return rows.add_center(center)


def topped_up(job: Job, centers: Floats, k: int) -> Floats:
    """A sample can run out of distinct rows before the data does, and seeding can run out of time."""
    if len(centers) < k and job.rows.has_time():
        job.rows.assign(centers)
        centers = add_greedily(job.rows, centers, job.rows.reset_gaps(True), job.rng.random((k - len(centers), 1)))
    if len(centers) < k and not job.rows.has_time():
        for _ in range(_MAX_REDRAWS):  # A repeated centre would be left empty, which takes another pass to mend.
            filled = np.vstack([centers, job.rows.take(job.random_rows(k - len(centers)))])
            if len(centers := distinct_points(filled)) == k:
                break
        return filled
    return centers
