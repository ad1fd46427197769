"""Two-level (hierarchical) k-means, as a start for hundreds of clusters and more.

A coarse clustering divides the rows, and each coarse cluster finds its share of the centres. Its rows are compared
only with those, so the whole costs a fraction of one exact pass.
"""

import numpy as np

from kmeansd_kernels.algorithms.auto.breathing import descend
from kmeansd_kernels.algorithms.auto.ward import merge_clusters
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.init.coreset import draw_in_layers, sample_by_weight
from kmeansd_kernels.algorithms.members import group_by_label, unite_indices
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import load_subset
from kmeansd_kernels.tuning import algorithms as tuning


def seed_in_two_levels(context: FitContext, k: int) -> Floats:
    """Return up to k centres: a coarse cluster may have fewer rows than its share."""
    rows, coarse_k = context.rows, k // tuning.CENTERS_PER_COARSE_CLUSTER
    sample = sample_by_weight(context, tuning.COARSE_ROWS_PER_CENTER * k, coarse_k)
    start = sample.rows.take(sample.draw_rows(coarse_k))
    coarse = descend(sample.rows, start, tuning.COARSE_STEPS, 0.0, rows.metric.code)
    # Rows drawn by cost give small, far clusters a centre, which rows drawn evenly would not. Outliers become coarse
    # clusters of their own, or their cost would win their neighbours all the centres.
    _, weights, _, far_rows = draw_in_layers(context, coarse.centers, k // 4)[-1]
    labels = rows.labels()
    members, starts = group_by_label(labels, context.matrix.weights, weights > 0)
    shares = _share_out(k, weights, rows.measure().squared, np.diff(starts))
    centers = []
    for cluster in np.flatnonzero(shares):
        rows.control.report("seeding", int(cluster), len(weights))
        own_rows, own_far_rows = members[starts[cluster] : starts[cluster + 1]], far_rows[labels[far_rows] == cluster]
        centers.append(_subdivide(context, own_rows, own_far_rows, int(shares[cluster])))
    return np.vstack(centers)


def _share_out(k: int, weights: Floats, costs: Floats, sizes: Indices) -> Indices:
    """Give one centre to each coarse cluster with rows, and the rest by its weight and cost."""
    shares = (weights > 0).astype(np.int64)
    claims = np.sqrt(weights) * np.sqrt(costs)
    while (n_left := k - shares.sum()) and (open_claims := claims * (shares < sizes)).any():
        running = np.cumsum(open_claims)
        extra = np.diff(np.round(running / running[-1] * n_left), prepend=0).astype(np.int64)
        shares = np.minimum(shares + extra, sizes)
    return shares


def _subdivide(context: FitContext, members: Indices, far_rows: Indices, k: int) -> Floats:
    """Find twice as many centres as are wanted, and merge them: that is both quicker and better than k-means++ here."""
    matrix, metric_code, max_rows = context.matrix, context.rows.metric.code, tuning.MAX_FINE_ROWS_PER_CENTER * k
    if len(members) > max_rows:
        members = unite_indices(context.rng.choice(members, max_rows, replace=False), far_rows)
    start = unite_indices(context.rng.choice(members, min(2 * k, len(members)), replace=False), far_rows[: 2 * k])
    rows = load_subset(context.rows, members, matrix.weights_of(members), len(start))
    found = descend(rows, matrix.take(start), tuning.FINE_STEPS, 0.0, metric_code)
    return merge_clusters(found.centers, found.cluster_weights, k, metric_code)
