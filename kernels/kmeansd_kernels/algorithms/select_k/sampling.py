"""The rows that k is chosen on. They depend neither on the fit's seed nor on the order of the rows."""

from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.backends.host import load_subset, project_rows
from kmeansd_kernels.tuning import select_k as tuning


def order_rows(context: FitContext) -> FitContext:
    """Return the fit on a copy of the rows, in an order that their values alone decide, unless they are too many."""
    context, matrix = restart_stream(context, 0), context.matrix
    if not tuning.can_order_rows(matrix.n_rows, matrix.n_features) or not context.rows.has_time():
        return context
    # A key along a random direction parts unequal rows, and the rounding of their scaling does not reorder them.
    keys = project_rows(context.rows, context.rng.standard_normal(matrix.n_features))
    order = np.argsort(keys) if matrix.weights is None else np.lexsort((matrix.weights, keys))
    # An even sample of sorted rows would take one from each small cluster, and so hide them all.
    order = context.rng.permutation(order)
    return context.with_rows(load_subset(context.rows, order, matrix.weights_of(order), tuning.USUAL_K_MAX))


def restart_stream(context: FitContext, number: int) -> FitContext:
    """Each step draws from a stream of its own, so that its answer does not depend on which others ran."""
    return replace(context, rng=np.random.default_rng(number))


def count_observations(context: FitContext) -> float:
    weights = context.matrix.weights
    if weights is None:
        return context.matrix.n_rows
    return float(weights.sum()) if context.config.weights_are_counts else int(np.count_nonzero(weights))


def sample_evenly(context: FitContext, size: int, n_rows: float) -> Indices:
    """Return rows that need no weights to stand for the context's, which themselves stand for `n_rows`."""
    weights = context.matrix.weights
    if weights is None:
        if context.matrix.n_rows <= size:
            return np.arange(context.matrix.n_rows)
    elif n_rows == len(weighted_rows := np.flatnonzero(weights)) <= size and np.ptp(weights[weighted_rows]) == 0:
        return weighted_rows
    size = min(size, int(n_rows))
    return context.find_rows_at((np.arange(size) + context.rng.random(size) * (1 - 1e-9)) / size)
