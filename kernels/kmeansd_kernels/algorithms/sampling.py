"""Weighted samples that stand in for all the rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.members import distinct, missed_members
from kmeansd_kernels.algorithms.plus_plus import plus_plus
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import SmallRows, is_small

_ROUGH_CENTERS = 32
_OUTLYING_SQ_DIST = 100  # times the mean gap
_OUTLYING_SHARE = 0.25  # of the cost, beyond which outliers hide the rest
_SURE_DRAWS = 20  # a cluster that expects this many is never missed
_MAX_LAYERS = 4
_MAX_CENTERS_PER_LAYER = 32


class Layer(NamedTuple):
    """Rows drawn by their cost under some centres."""

    centers: Floats
    cluster_weights: Floats
    cost: float
    drawn: Indices


def stand_in(context: FitContext, size: int, k: int, rough_centers: Floats | None = None) -> FitContext:
    """The same job on about `size` weighted rows, or on all of them where sampling would save little."""
    if stand_in_rows(context.rows.matrix.n_rows, size) == context.rows.matrix.n_rows:
        return replace(context, rows=context.rows.localize())
    if rough_centers is None:
        count = min(k, _ROUGH_CENTERS)
        rough_centers = plus_plus(replace(context, rows=even_sample(context, 32 * count, count)), count)
    return replace(context, rows=_covering_sample(context, rough_centers, size, k))


def stand_in_rows(count: int, size: int) -> int:
    return count if count <= 2 * size else size


def subset_for(rows: Rows, indices: Indices, weights: Floats | None, k: int) -> Rows:
    """A subset that is to meet k centres. A small one is quicker on the host, wherever the rows live."""
    if is_small(len(indices), rows.matrix.n_features, k):
        return SmallRows(rows.matrix.subset(indices, weights), rows.metric, rows.control)
    return rows.subset(indices, weights)


def even_sample(context: FitContext, size: int, k: int) -> Rows:
    indices, repeats = np.unique(_by_weight(context, size), return_counts=True)
    return subset_for(context.rows, indices, repeats.astype(np.float64), k)


def _covering_sample(context: FitContext, rough_centers: Floats, size: int, k: int) -> Rows:
    """A sample that keeps the small, far clusters which an even one misses. It takes two passes, and more for outliers.

    Some rows are drawn by their cost under rough centres, and weighted down to match (Bachem, Lucic and Krause,
    "Practical coreset constructions for machine learning", 2017).
    """
    rows, by_cost = context.rows, size // 4
    layers = draw_in_layers(context, rough_centers, by_cost)
    last = layers[-1]
    if last.cost == 0:  # every row is at one of the centres
        return subset_for(rows, *_missed_clusters(rows, last.drawn, last.cluster_weights), k)
    drawn = np.concatenate([_by_weight(context, size - by_cost), *(layer.drawn for layer in layers)])
    indices, repeats = np.unique(drawn, return_counts=True)
    draws_per_weight = (size - by_cost) / last.cluster_weights.sum() + by_cost * rows.sq_dists_at(indices) / last.cost
    for layer in layers[:-1]:
        sq_dists = with_sq_dists(rows, indices, layer.centers).sq_dists_at(np.arange(len(indices)))
        draws_per_weight += by_cost * sq_dists / layer.cost
    weights, shares = repeats / draws_per_weight, last.cluster_weights / last.cluster_weights.sum()
    if shares.min() * (size - by_cost) < _SURE_DRAWS:  # a small cluster with a centre of its own has no cost either
        members, their_weights = _missed_clusters(rows, indices, last.cluster_weights)
        indices, weights = np.append(indices, members), np.append(weights, their_weights)
    return subset_for(rows, indices, weights, k)


def _missed_clusters(rows: Rows, drawn: Indices, cluster_weights: Floats) -> tuple[Indices, Floats]:
    """A row for each, with the weight of its whole cluster."""
    labels = rows.labels()
    members = missed_members(labels, drawn, cluster_weights, rows.matrix.weights)
    return members, cluster_weights[labels[members]]


def draw_in_layers(context: FitContext, centers: Floats, count: int) -> list[Layer]:
    """Draw `count` rows by cost. Where outliers take most of the draws, give them centres and draw again.

    The job's rows are left with the last layer's labels and gaps.
    """
    rows, layers = context.rows, []
    while True:
        weights = rows.assign(centers).weights
        cost = rows.reset_sq_dists(assigned=True)
        drawn = rows.draw(_strata(context, count)) if cost else np.empty(0, np.int64)
        layers.append(Layer(centers, weights, cost, drawn))
        limit = _OUTLYING_SQ_DIST * cost / weights.sum()
        if not cost or len(layers) == _MAX_LAYERS or np.mean(rows.sq_dists_at(drawn) > limit) < _OUTLYING_SHARE:
            return layers
        outliers = farthest_rows(with_sq_dists(rows, distinct(drawn), centers), _MAX_CENTERS_PER_LAYER, limit)
        centers = np.vstack([centers, outliers])


def farthest_rows(rows: Rows, count: int, beyond: float = 0.0) -> Floats:
    """Up to `count` points, each the farthest from the centres that the gaps hold and from those before it.

    Only a gap wider than `beyond` counts, and only the first point is found whatever the time.
    """
    chosen: list[int] = []
    while len(chosen) < count and (not chosen or rows.has_time()):
        row, sq_dist = rows.farthest()
        if sq_dist <= beyond:
            break
        chosen.append(row)
        rows.add_center(rows.take(np.array([row]))[0])
    return rows.take(np.array(chosen, np.int64))


def with_sq_dists(rows: Rows, indices: Indices, centers: Floats) -> Rows:
    """Some of the rows, unweighted, with their gaps from these centres."""
    some = subset_for(rows, indices, None, len(centers))
    some.assign(centers)
    some.reset_sq_dists(assigned=True)
    return some


def _strata(context: FitContext, count: int) -> Floats:
    """One fraction from each of `count` equal spans, which repeats fewer rows than free draws do."""
    return np.minimum((np.arange(count) + context.rng.random(count)) / count, np.nextafter(1, 0))


def _by_weight(context: FitContext, count: int) -> Indices:
    return context.rows_at(_strata(context, count))
