"""Greedy k-means++. D. Arthur and S. Vassilvitskii, "k-means++: the advantages of careful seeding", 2007."""

import math

import numpy as np

from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext
from kmeansd_kernels.algorithms.members import drop_duplicates
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.native.jit import kernel

_MAX_REDRAWS = 8  # Each leaves a share of k / n of the draws repeated.


def count_local_trials(k: int) -> int:
    return min(2 + int(math.log(k)), 8)


@kernel
def copy_rows(target: Floats, start: int, source: Floats) -> int:
    """Do a slice assignment, which would take Numba seconds to compile, and return its end."""
    for row in range(len(source)):
        for column in range(source.shape[1]):
            target[start + row, column] = source[row, column]
    return start + len(source)


@kernel
def _find_cheapest(costs: Floats) -> int:
    best = 0
    for index in range(1, len(costs)):
        if costs[index] < costs[best] * (1 - COST_ROUNDING):
            best = index
    return best


@portable
def add_greedily(rows: Rows, centers: Floats, cost: float, fractions: Floats) -> Floats:
    """Add a centre for each row of `fractions`: the best of that row's draws by cost.

    The rows must hold their squared distances from `centers`, with this total cost.
    """
    grown = np.empty((len(centers) + len(fractions), centers.shape[1]))
    n_centers = copy_rows(grown, 0, centers)
    while n_centers < len(grown) and cost > 0 and rows.has_time():
        candidates = rows.take(rows.draw(fractions[n_centers - len(centers)]))
        best = _find_cheapest(rows.candidate_costs(candidates)) if len(candidates) > 1 else 0
        n_centers = copy_rows(grown, n_centers, candidates[best : best + 1])
        cost = rows.add_center(candidates[best])
    return grown[:n_centers]


def seed_plus_plus(context: FitContext, k: int) -> Floats:
    return _seed_from(context.rows, context.draw_rows(1), context.rng.random((k - 1, count_local_trials(k))))


@portable
def _seed_from(rows: Rows, first_row: Indices, fractions: Floats) -> Floats:
    first = rows.take(first_row)
    rows.reset_sq_dists(False)
    return add_greedily(rows, first, rows.add_center(first[0]), fractions)


def measure_from(rows: Rows, center: Floats) -> float:
    """Set the rows' squared distances to those from this one centre, and return the cost."""
    rows.reset_sq_dists(assigned=False)
    return rows.add_center(center)


def add_missing_centers(context: FitContext, centers: Floats, k: int) -> Floats:
    """Make up k centres. A sample can run out of distinct rows before the data does, and seeding out of time."""
    if len(centers) < k and context.rows.has_time():
        context.rows.assign(centers)
        cost = context.rows.reset_sq_dists(assigned=True)
        centers = add_greedily(context.rows, centers, cost, context.rng.random((k - len(centers), 1)))
    if len(centers) < k and not context.rows.has_time():
        for _ in range(_MAX_REDRAWS):  # A repeated centre would be left empty, which takes another pass to mend.
            filled = np.vstack([centers, context.rows.take(context.draw_rows(k - len(centers)))])
            if len(centers := drop_duplicates(filled)) == k:
                break
        return filled
    return centers
