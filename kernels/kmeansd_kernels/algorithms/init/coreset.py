"""Coresets: weighted samples whose k-means cost is close to that of all the rows.

Some rows are drawn by their cost under rough centres, and weighted down to match, which keeps the small, far clusters
that an even sample misses. Bachem, Lucic and Krause, "Practical coreset constructions for machine learning", 2017.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import seed_plus_plus
from kmeansd_kernels.algorithms.members import find_missed_members, load_with_sq_dists, pick_farthest, unite_indices
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import load_subset
from kmeansd_kernels.tuning import algorithms as tuning


class Layer(NamedTuple):
    """Rows drawn by their cost under some centres."""

    centers: Floats
    cluster_weights: Floats
    cost: float
    drawn: Indices


def build_coreset(context: FitContext, size: int, k: int, rough_centers: Floats | None = None) -> FitContext:
    """Return the same fit on about `size` weighted rows, or on all of them where sampling would save little."""
    if count_coreset_rows(context.matrix.n_rows, size) == context.matrix.n_rows:
        return context.with_rows(context.rows.localize())
    if rough_centers is None:
        rough_k = min(k, tuning.ROUGH_CENTERS)
        sample = sample_by_weight(context, tuning.ROWS_PER_ROUGH_CENTER * rough_k, rough_k)
        rough_centers = seed_plus_plus(sample, rough_k)
    return context.with_rows(load_subset(context.rows, *_draw_coreset(context, rough_centers, size), k))


def count_coreset_rows(n_rows: int, size: int) -> int:
    return n_rows if n_rows <= 2 * size else size


def sample_by_weight(context: FitContext, size: int, k: int) -> FitContext:
    """Return the same fit on a plain sample, to be assigned to k centres."""
    indices, repeats = np.unique(context.find_rows_at(_draw_stratified(context, size)), return_counts=True)
    return context.with_rows(load_subset(context.rows, indices, repeats.astype(np.float64), k))


def _draw_coreset(context: FitContext, rough_centers: Floats, size: int) -> tuple[Indices, Floats]:
    """Return rows and their weights. It takes two passes, and more if there are outliers."""
    rows, n_by_cost, n_by_weight = context.rows, size // 4, size - size // 4
    layers = draw_in_layers(context, rough_centers, n_by_cost)
    last, total_weight = layers[-1], layers[-1].cluster_weights.sum()
    if last.cost == 0:  # Every row is at one of the centres.
        return _represent_missed_clusters(context, last.drawn, last.cluster_weights)
    by_weight = context.find_rows_at(_draw_stratified(context, n_by_weight))
    indices, repeats = np.unique(np.concatenate([by_weight, *(layer.drawn for layer in layers)]), return_counts=True)
    # A row's new weight is how often it was drawn, over how often a unit of its weight is expected to be.
    expected_draws = n_by_weight / total_weight + n_by_cost * rows.sq_dists_at(indices) / last.cost
    for layer in layers[:-1]:
        sq_dists = load_with_sq_dists(rows, indices, layer.centers).sq_dists_at(np.arange(len(indices)))
        expected_draws += n_by_cost * sq_dists / layer.cost
    weights = repeats / expected_draws
    # A small cluster with a centre of its own has neither weight nor cost enough to be drawn.
    if last.cluster_weights.min() / total_weight * n_by_weight < tuning.SURE_DRAWS:
        members, their_weights = _represent_missed_clusters(context, indices, last.cluster_weights)
        indices, weights = np.append(indices, members), np.append(weights, their_weights)
    return indices, weights


def _represent_missed_clusters(context: FitContext, drawn: Indices, cluster_weights: Floats) -> tuple[Indices, Floats]:
    """Return a row for each cluster that was not drawn from, with the weight of the whole cluster."""
    labels = context.rows.labels()
    members = find_missed_members(labels, drawn, cluster_weights, context.matrix.weights)
    return members, cluster_weights[labels[members]]


def draw_in_layers(context: FitContext, centers: Floats, n_draws: int) -> list[Layer]:
    """Draw rows by cost. Where outliers take many of the draws, give them centres and draw again.

    The rows are left with the last layer's labels and squared distances.
    """
    rows, layers = context.rows, []
    while True:
        weights = rows.assign(centers).weights
        cost = rows.reset_sq_dists(assigned=True)
        drawn = rows.draw(_draw_stratified(context, n_draws)) if cost else np.empty(0, np.int64)
        layers.append(Layer(centers, weights, cost, drawn))
        if not cost or len(layers) == tuning.MAX_LAYERS:
            return layers
        far = tuning.OUTLIER_SQ_DIST * cost / weights.sum()
        if np.mean(rows.sq_dists_at(drawn) > far) < tuning.OUTLIER_SHARE:
            return layers
        outliers = pick_farthest(
            load_with_sq_dists(rows, unite_indices(drawn), centers), tuning.MAX_CENTERS_PER_LAYER, far
        )
        centers = np.vstack([centers, outliers])


def _draw_stratified(context: FitContext, n_draws: int) -> Floats:
    """Draw one fraction from each of `n_draws` equal spans of [0, 1), which repeats fewer rows than free draws do."""
    return np.minimum((np.arange(n_draws) + context.rng.random(n_draws)) / n_draws, np.nextafter(1, 0))
