"""Breathing k-means: escape a local minimum by adding centres where the error is, and merging the cheapest pairs.

After B. Fritzke, "Breathing K-Means", 2020. Here new centres come from rows drawn by cost, so that every round tries
something else, and removal is Ward's merge, which needs only the clusters' means and weights.

A `portable` function may run compiled. So it takes `Metric.code`, and its random numbers, `fractions`, ready drawn.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.auto.ward import measure_sq_dist, merge_clusters
from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import add_greedily, copy_rows, count_local_trials
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.metric import COSINE
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.tuning import algorithms as tuning

DRAWS_PER_CENTER = 4


class LocalMinimum(NamedTuple):
    """The centres after some Lloyd iterations, which need not have converged."""

    centers: Floats
    cluster_weights: Floats
    cost: float


class BreathingBudget(NamedTuple):
    max_rounds: int
    n_added: int  # centres, in a round that follows a success
    patience: int  # rounds in a row that may fail


@portable
def descend(rows: Rows, centers: Floats, max_steps: int, cost_estimate: float, metric_code: int) -> LocalMinimum:
    """Run Lloyd steps until one gains next to nothing of `cost_estimate`, which may be 0 if no cost is known.

    Unlike `run_lloyd`, it ignores empty clusters and ends on an update: a search needs costs, not labels.
    """
    min_shift = tuning.MIN_STEP_GAIN * cost_estimate / len(centers)
    while True:
        max_extra_steps = max_steps - 1 if rows.has_time() else 0
        steps = rows.lloyd_steps(centers, max_extra_steps, min_shift, tuning.SECONDS_BETWEEN_CHECKS)
        centers, shift = cluster_means(steps.centers, steps.totals, metric_code == COSINE)
        max_steps -= 1 + steps.n_steps
        if max_steps <= 0 or shift <= min_shift or not rows.has_time():
            # Moving to the means lowers the cost by the shift, so no further pass is needed.
            return LocalMinimum(centers, steps.totals.weights, max(rows.measure().squared.sum() - shift, 0.0))


def pick_best_start(context: FitContext, k: int, n_starts: int) -> LocalMinimum:
    """Return the best of several k-means++ starts, after a few Lloyd steps each."""
    fractions = context.rng.random((n_starts, k - 1, 2 if n_starts > 3 else count_local_trials(k)))
    first_centers = context.rows.take(context.draw_rows(n_starts))
    return _run_starts(context.rows, first_centers, fractions, tuning.START_STEPS, context.rows.metric.code)


@portable
def _run_starts(rows: Rows, first_centers: Floats, fractions: Floats, max_steps: int, metric_code: int) -> LocalMinimum:
    best = LocalMinimum(first_centers, first_centers[0], np.inf)  # Any start replaces this one.
    for start in range(len(first_centers)):
        rows.reset_sq_dists(False)
        cost = rows.add_center(first_centers[start])
        centers = add_greedily(rows, first_centers[start : start + 1], cost, fractions[start])
        found = descend(rows, centers, max_steps, best.cost if start else 0.0, metric_code)
        if found.cost < best.cost * (1 - COST_ROUNDING):
            best = found
        if not rows.has_time():
            break
    return best


def breathe(context: FitContext, start: LocalMinimum, budget: BreathingBudget) -> LocalMinimum:
    """Run rounds that add centres, descend, merge back to k and descend again. Keep each that lowers the cost."""
    fractions = context.rng.random((budget.max_rounds, budget.n_added, DRAWS_PER_CENTER))
    return _run_rounds(context.rows, start, fractions, budget, context.rows.metric.code)


@portable
def _run_rounds(
    rows: Rows, best: LocalMinimum, fractions: Floats, budget: BreathingBudget, metric_code: int
) -> LocalMinimum:
    k, n_failures = len(best.centers), 0
    for index in range(budget.max_rounds):
        if n_failures == budget.patience or best.cost == 0 or not rows.has_time():
            break
        n_added = budget.n_added - n_failures % budget.n_added  # After a failure, the next round adds fewer.
        centers = add_centers(rows, best.centers, fractions[index, :n_added])
        grown = descend(rows, centers, tuning.STEPS_AFTER_ADDING, best.cost, metric_code)
        centers = merge_clusters(grown.centers, grown.cluster_weights, k, metric_code)
        found = descend(rows, centers, tuning.STEPS_AFTER_MERGING, best.cost, metric_code)
        n_failures = 0 if found.cost < best.cost * (1 - tuning.MIN_ROUND_GAIN / k) else n_failures + 1
        if found.cost < best.cost * (1 - COST_ROUNDING):
            best = found
    return best


@portable
def add_centers(rows: Rows, centers: Floats, fractions: Floats) -> Floats:
    """Add a centre for each row of `fractions`, which has DRAWS_PER_CENTER columns."""
    rows.assign(centers)
    cost = rows.reset_sq_dists(True)
    if cost == 0 or (centers.shape[1] <= tuning.GREEDY_MAX_FEATURES and len(centers) <= tuning.GREEDY_MAX_CENTERS):
        return add_greedily(rows, centers, cost, fractions[:, :2].copy())
    return _split_costliest(centers, rows.measure().squared, rows.take(rows.draw(fractions.ravel())), len(fractions))


@kernel
def _split_costliest(centers: Floats, cluster_costs: Floats, drawn: Floats, n_added: int) -> Floats:
    """Of the clusters that hold a drawn row, give the costliest another centre, part of the way toward that row.

    With many columns the row itself would be a poor centre: it is farther from its neighbours than their mean is.
    """
    k, n_features = centers.shape
    labels = np.zeros(len(drawn), np.int64)  # of the drawn rows; -1 once a row has been used
    for row in range(len(drawn)):
        least = np.inf
        for center in range(k):
            sq_dist = measure_sq_dist(drawn, row, centers, center)
            if sq_dist < least:
                least, labels[row] = sq_dist, center
    costs, grown = cluster_costs.copy(), np.empty((k + n_added, n_features))
    for new in range(copy_rows(grown, 0, centers), k + n_added):
        best = int(labels.argmax())
        for row in range(len(drawn)):
            if labels[row] >= 0 and costs[labels[row]] > costs[labels[best]] * (1 + COST_ROUNDING):
                best = row
        old, labels[best] = labels[best], -1
        costs[old] /= 4  # A cluster that has been split is split again only if it is by far the costliest.
        for column in range(n_features):
            step = drawn[best, column] - centers[old, column]
            grown[new, column] = centers[old, column] + tuning.SPLIT_REACH * step
    return grown
