"""Escapes local minima by adding centres where the error is, and then removing those that are missed least.

After B. Fritzke, "Breathing K-Means", 2020. Here new centres come from rows drawn by cost, so that every round tries
something else, and removal is Ward's merge, which needs only the clusters' means and weights.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.merging import merge_cheapest, squared_distance
from kmeansd_kernels.algorithms.plus_plus import add_greedily, put_rows, trial_count
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.native.jit import kernel

# As shares of one cluster's mean cost, since one misplaced centre matters less to the whole as k grows.
_SETTLED_GAIN = 5e-4
_WORTHWHILE_GAIN = 3e-3
START_STEPS = 12
MAX_ROUNDS, ROUNDS_WORK = 50, 4e9  # in units of `FitContext.pass_work`: on huge jobs, effort stops growing
DRAWS = 4  # for each new centre
_FEW_COLUMNS, _FEW_CENTERS = 8, 200
_REACH = 0.35


class Minimum(NamedTuple):
    centers: Floats
    cluster_weights: Floats
    cost: float


class Effort(NamedTuple):
    rounds: int
    added: int  # centres, in a round that follows a gain
    patience: int  # rounds in a row that may bring no gain
    inhale_steps: int = 4
    exhale_steps: int = 25


def best_start(context: FitContext, k: int, starts: int) -> Minimum:
    """The best of several k-means++ starts, after a few Lloyd steps each."""
    fractions = context.rng.random((starts, k - 1, 2 if starts > 3 else trial_count(k)))
    return _best_start(
        context.rows, context.rows.take(context.random_rows(starts)), fractions, START_STEPS, context.spherical
    )


def improved(context: FitContext, found: Minimum, effort: Effort) -> Minimum:
    return _breathe(
        context.rows, found, context.rng.random((effort.rounds, effort.added, DRAWS)), effort, context.spherical
    )


@portable
def descend(rows: Rows, centers: Floats, steps: int, rough_cost: float, spherical: bool) -> Minimum:
    """Lloyd steps, until one gains next to nothing."""
    while True:
        totals = rows.assign(centers)
        centers, movement = cluster_means(centers, totals, spherical)
        steps -= 1
        if steps <= 0 or movement <= _SETTLED_GAIN * rough_cost / len(centers) or not rows.has_time():
            # Moving to the means lowers the cost by the movement, so no further pass is needed.
            return Minimum(centers, totals.weights, max(rows.measure().squared.sum() - movement, 0.0))


@portable
def _best_start(rows: Rows, firsts: Floats, fractions: Floats, steps: int, spherical: bool) -> Minimum:
    """k-means++ from each of `firsts`, then a few Lloyd steps. `fractions` is (starts, k - 1, trials)."""
    best = Minimum(firsts, firsts[0], np.inf)
    for start in range(len(firsts)):
        rows.reset_sq_dists(False)
        centers = add_greedily(rows, firsts[start : start + 1], rows.add_center(firsts[start]), fractions[start])
        found = descend(rows, centers, steps, best.cost if start else 0.0, spherical)
        if found.cost < best.cost * (1 - 1e-11):
            best = found
        if not rows.has_time():
            break
    return best


@portable
def inhale(rows: Rows, centers: Floats, fractions: Floats) -> Floats:
    """Add a centre for each row of `fractions`, which has DRAWS columns."""
    rows.assign(centers)
    cost = rows.reset_sq_dists(True)
    if cost == 0 or (centers.shape[1] <= _FEW_COLUMNS and len(centers) <= _FEW_CENTERS):
        return add_greedily(rows, centers, cost, fractions[:, :2].copy())
    return _split_costliest(centers, rows.measure().squared, rows.take(rows.draw(fractions.ravel())), len(fractions))


@kernel
def _split_costliest(centers: Floats, costs: Floats, drawn: Floats, count: int) -> Floats:
    """Of the clusters that own a drawn row, the costliest gain a centre, part of the way toward that row.

    With many columns the row itself would be a poor centre: it is farther from its neighbours than their mean is.
    """
    k, n_features = centers.shape
    owners, left, grown = np.zeros(len(drawn), np.int64), costs.copy(), np.empty((k + count, n_features))
    for row in range(len(drawn)):
        least = np.inf
        for center in range(k):
            sq_dist = squared_distance(drawn, row, centers, center)
            if sq_dist < least:
                least, owners[row] = sq_dist, center
    for added in range(put_rows(grown, 0, centers), k + count):
        best = int(owners.argmax())
        for row in range(len(drawn)):
            if owners[row] >= 0 and left[owners[row]] > left[owners[best]] * (1 + 1e-11):
                best = row
        owner, owners[best] = owners[best], -1
        left[owner] /= 4
        for column in range(n_features):
            grown[added, column] = centers[owner, column] + _REACH * (drawn[best, column] - centers[owner, column])
    return grown


@portable
def _breathe(rows: Rows, best: Minimum, fractions: Floats, effort: Effort, spherical: bool) -> Minimum:
    """`fractions` is (most rounds, most centres to add, DRAWS). After a failure, the next round adds fewer."""
    k, most, failures = len(best.centers), fractions.shape[1], 0
    for turn in range(len(fractions)):
        if failures == effort.patience or best.cost == 0 or not rows.has_time():
            break
        grown = inhale(rows, best.centers, fractions[turn, : most - failures % most])
        inhaled = descend(rows, grown, effort.inhale_steps, best.cost, spherical)
        shrunk = merge_cheapest(inhaled.centers, inhaled.cluster_weights, k, spherical)
        exhaled = descend(rows, shrunk, effort.exhale_steps, best.cost, spherical)
        failures = 0 if exhaled.cost < best.cost * (1 - _WORTHWHILE_GAIN / k) else failures + 1
        if exhaled.cost < best.cost * (1 - 1e-11):
            best = exhaled
    return best
