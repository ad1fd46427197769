"""Greedy k-means++. D. Arthur and S. Vassilvitskii, "k-means++: the advantages of careful seeding", 2007."""

import math

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.members import distinct_points
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.native.jit import kernel

_MAX_REDRAWS = 8  # Each leaves a share of k / n of the draws repeated.


def trial_count(k: int) -> int:
    return min(2 + int(math.log(k)), 8)


@kernel
def put_rows(target: Floats, start: int, reader: Floats) -> int:
    """Slice assignment, which would take Numba seconds to compile. Returns the end."""
    for row in range(len(reader)):
        for column in range(reader.shape[1]):
            target[start + row, column] = reader[row, column]
    return start + len(reader)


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
        best = _first_least(rows.candidate_costs(candidates)) if len(candidates) > 1 else 0
        count = put_rows(grown, count, candidates[best : best + 1])
        cost = rows.add_center(candidates[best])
    return grown[:count]


def plus_plus(context: FitContext, k: int) -> Floats:
    """Greedy k-means++ on all of this job's rows."""
    first = context.rows.take(context.random_rows(1))
    return add_greedily(
        context.rows, first, only_center(context.rows, first[0]), context.rng.random((k - 1, trial_count(k)))
    )


def only_center(rows: Rows, center: Floats) -> float:
    rows.reset_sq_dists(False)
    return rows.add_center(center)


def topped_up(context: FitContext, centers: Floats, k: int) -> Floats:
    """A sample can run out of distinct rows before the data does, and seeding can run out of time."""
    if len(centers) < k and context.rows.has_time():
        context.rows.assign(centers)
        centers = add_greedily(
            context.rows, centers, context.rows.reset_sq_dists(True), context.rng.random((k - len(centers), 1))
        )
    if len(centers) < k and not context.rows.has_time():
        for _ in range(_MAX_REDRAWS):  # A repeated centre would be left empty, which takes another pass to mend.
            filled = np.vstack([centers, context.rows.take(context.random_rows(k - len(centers)))])
            if len(centers := distinct_points(filled)) == k:
                break
        return filled
    return centers
