"""Two-level (hierarchical) k-means, as a start for many clusters.

A coarse clustering divides the rows, and each coarse cluster gets a share of the centres. Its rows are then compared
only with those, so the whole costs a fraction of one exact pass.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.auto.breathing import descend
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.init.coreset import Layer, draw_in_layers, sample_by_weight
from kmeansd_kernels.algorithms.members import group_by_label
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.tuning import many_clusters as tuning


class Start(NamedTuple):
    centers: Floats  # They may coincide, and some may belong to no coarse cluster, if the rows have many duplicates.
    candidates: Labels  # the centres of each coarse cluster, padded with -1
    # How much of a cluster's cost lies in one row: about k / n_rows, but up to 1 with heavy tails or uneven weights.
    granularity: float


def seed_in_two_levels(context: FitContext, k: int) -> Start:
    """Assign the rows to coarse clusters, and choose k centres."""
    rows, coarse_k = context.rows, k // tuning.CENTERS_PER_COARSE_CLUSTER
    sample = sample_by_weight(context, tuning.ROWS_PER_COARSE_CLUSTER * coarse_k, coarse_k)
    start = sample.rows.take(sample.draw_rows(coarse_k))
    coarse = descend(sample.rows, start, tuning.COARSE_STEPS, 0.0, rows.metric.code)
    # Outliers become coarse clusters of their own, or their cost would win their neighbours all the centres.
    layer = draw_in_layers(context, coarse.centers, k // 4)[-1]
    coarse_centers, weights, granularity = layer.centers, layer.cluster_weights, _measure_granularity(context, layer, k)
    members, starts = group_by_label(rows.labels(), context.matrix.weights, weights > 0)
    shares = _share_out(k, weights, rows.measure().squared, np.diff(starts))

    drawn = [
        _draw_members(context, own, share) for own, share in zip(np.split(members, starts[1:-1]), shares, strict=True)
    ]
    parents = coarse_centers.repeat(shares, axis=0)
    seeds = parents + tuning.SEED_REACH * (rows.take(np.concatenate(drawn)) - parents)
    slots, firsts = np.arange(shares.max()), shares.cumsum() - shares
    candidates = np.where(slots < shares[:, None], firsts[:, None] + slots, -1).astype(np.int32)
    candidates[shares == 0, 0] = 0  # Only rows of no weight are in these.
    return Start(np.resize(seeds, (k, seeds.shape[1])), candidates, granularity)


def _measure_granularity(context: FitContext, layer: Layer, k: int) -> float:
    """Average the costs of rows that were drawn by cost, as shares of a k-th of the total."""
    if not layer.cost:
        return 0.0
    weights = context.matrix.weights_of(layer.drawn)
    costs = context.rows.sq_dists_at(layer.drawn) * (1 if weights is None else weights)
    return float(np.minimum(costs / layer.cost * k, 1).mean())


def _share_out(k: int, weights: Floats, costs: Floats, sizes: Indices) -> Indices:
    """Give one centre to each coarse cluster with rows, and the rest by its weight and cost."""
    shares = (weights > 0).astype(np.int64)
    claims = np.sqrt(weights) * np.sqrt(costs)
    while (n_left := k - shares.sum()) and (open_claims := claims * (shares < sizes)).any():
        running = np.cumsum(open_claims)
        extra = np.diff(np.round(running / running[-1] * n_left), prepend=0).astype(np.int64)
        shares = np.minimum(shares + extra, sizes)
    return shares


def _draw_members(context: FitContext, members: Indices, n_draws: int) -> Indices:
    """Draw by weight, without replacement, which is to take the largest log weights after adding Gumbel noise."""
    weights = context.matrix.weights_of(members)
    if weights is None:
        return context.rng.choice(members, n_draws, replace=False)
    return members[np.argsort(-context.rng.gumbel(np.log(weights)))[:n_draws]]
