"""What follows the epochs where single rows matter: with heavy tails, very uneven weights, or few rows to a cluster.

The epochs model a cluster as a smooth cloud, and there they end several percent high. This search keeps only what
lowers the inertia. It is breathing k-means (`breathing.py`), with Hartigan's method in the place of Lloyd's.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.auto.breathing import descend
from kmeansd_kernels.algorithms.auto.dense_hartigan import Partition, descend_by_hartigan
from kmeansd_kernels.algorithms.auto.ward import merge_clusters
from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext
from kmeansd_kernels.algorithms.init.coreset import build_coreset
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.host import load_on_host
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.tuning import many_clusters as tuning


class Gains(NamedTuple):
    """These are shares of the inertia."""

    expected: float  # of the first round
    required: float  # to repay a round's time


def refine(context: FitContext, centers: Floats, gains: Gains, pass_seconds: float) -> Floats:
    """Return better centres, and leave time for an exact pass. Under cosine, they still need normalizing."""
    rows, k = context.rows, len(centers)
    n_sampled = tuning.count_refined_rows(context.matrix.n_rows, context.matrix.n_features, k)
    if n_sampled == context.matrix.n_rows:
        with rows.control.reserving(pass_seconds):
            return _search(context, centers, gains)

    # A search fits the chance of its sample too, so its result must win on all the rows.
    if not rows.control.has_time((3 + tuning.STEPS_AFTER_REFINING) * pass_seconds):
        return centers
    unrefined = descend(rows, centers, 1, 0.0, rows.metric.code)
    coreset = build_coreset(context, n_sampled, k, centers)
    with rows.control.reserving((1 + tuning.STEPS_AFTER_REFINING) * pass_seconds):
        found = _search(coreset, centers, gains)
    del coreset
    refined = descend(rows, found, tuning.STEPS_AFTER_REFINING, unrefined.cost, rows.metric.code)
    return (refined if refined.cost < unrefined.cost * (1 - COST_ROUNDING) else unrefined).centers


def _search(context: FitContext, centers: Floats, gains: Gains) -> Floats:
    """Descend, and then run rounds for as long as the next is expected to repay its time."""
    context = context.with_rows(load_on_host(context.rows))
    if (best := descend_by_hartigan(context.rows, centers)) is None or not best.row_costs.any():
        return centers
    k, n_features = centers.shape
    expected_gain = max(gains.expected, 1 - best.cost / best.row_costs.sum())
    for _ in range(tuning.MAX_REFINING_ROUNDS if k * k * n_features <= tuning.MAX_MERGE_WORK else 0):
        if expected_gain < gains.required or not (best.cost and best.row_costs.any()):
            break
        if (found := _breathe_once(context, best)) is None:
            break
        expected_gain = 1 - found.cost / best.cost
        if expected_gain > COST_ROUNDING:
            best = found
    return best.means


def _breathe_once(context: FitContext, start: Partition) -> Partition | None:
    """Add centres on rows drawn by cost, descend, merge back and descend again."""
    running, n_added = np.cumsum(start.row_costs), len(start.means) // tuning.CENTERS_PER_ADDED_CENTER
    drawn = np.unique(np.searchsorted(running, context.rng.random(n_added) * running[-1]))
    grown = descend_by_hartigan(context.rows, np.vstack([start.means, context.matrix.take(drawn)]))
    if grown is None:
        return None
    return descend_by_hartigan(context.rows, merge_clusters(grown.means, grown.weights, len(start.means), EUCLIDEAN))
