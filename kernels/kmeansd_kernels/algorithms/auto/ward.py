"""Ward's method: merge the pairs of clusters that raise the inertia least.

J. H. Ward, "Hierarchical grouping to optimize an objective function", 1963.
"""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.metric import COSINE
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.simd import load, multiply_add, splat, total


@inline
def measure_sq_dist(these: Floats, this: int, those: Floats, that: int) -> float:
    n_features, squares = these.shape[1], splat(0.0, 8)
    for column in range(0, n_features - 7, 8):
        step = load(these, this * n_features + column, 8) - load(those, that * n_features + column, 8)
        squares = multiply_add(step, step, squares)
    sq_dist = total(squares)
    for column in range(n_features - n_features % 8, n_features):
        sq_dist += (these[this, column] - those[that, column]) ** 2
    return float(sq_dist)


@inline
def _compute_merge_cost(means: Floats, weights: Floats, first: int, second: int) -> float:
    sq_dist = measure_sq_dist(means, first, means, second)
    both = weights[first] + weights[second]
    return float(sq_dist * weights[first] * (weights[second] / both)) if both else 0.0


@kernel
def merge_clusters(centers: Floats, cluster_weights: Floats, k: int, metric_code: int) -> Floats:
    """Merge until k are left, and return their centres.

    A merge never brings a cluster nearer to the rest, so a cluster looks for a new partner only when its turn comes.
    """
    means, weights, n_left = centers.copy(), cluster_weights.copy(), len(centers)
    partners, costs, stale = np.zeros(n_left, np.int64), np.full(n_left, math.inf), np.zeros(n_left, np.bool_)
    for first in range(n_left):
        for second in range(first):
            cost = _compute_merge_cost(means, weights, first, second)
            if cost < costs[first]:
                costs[first], partners[first] = cost, second
            if cost < costs[second]:
                costs[second], partners[second] = cost, first
    while n_left > k:
        kept = int(costs.argmin())
        if stale[kept]:
            costs[kept], stale[kept] = math.inf, False
            for other in range(len(means)):
                if other != kept and weights[other] >= 0:
                    cost = _compute_merge_cost(means, weights, kept, other)
                    if cost < costs[kept]:
                        costs[kept], partners[kept] = cost, other
            continue
        # The two costs of a pair differ by rounding, which must not decide the order of the centres.
        kept, absorbed = min(kept, partners[kept]), max(kept, partners[kept])
        stale[kept] = True
        share = weights[absorbed] / (weights[kept] + weights[absorbed]) if weights[absorbed] else 0.0
        for column in range(means.shape[1]):
            means[kept, column] += share * (means[absorbed, column] - means[kept, column])
        weights[kept] += weights[absorbed]
        weights[absorbed], costs[absorbed], n_left = -1, math.inf, n_left - 1  # A weight of -1 marks a merged cluster.
        for other in range(len(means)):
            stale[other] |= partners[other] == kept or partners[other] == absorbed
    return _collect_unmerged(means, weights, n_left, metric_code)


@kernel
def _collect_unmerged(means: Floats, weights: Floats, n_left: int, metric_code: int) -> Floats:
    centers, filled = np.empty((n_left, means.shape[1])), 0
    for center in range(len(means)):
        if weights[center] >= 0:
            sq_length = 0.0
            for value in means[center]:
                sq_length += value * value
            length = math.sqrt(sq_length) if metric_code == COSINE and sq_length else 1.0
            for column in range(means.shape[1]):
                centers[filled, column] = means[center, column] / length
            filled += 1
    return centers
