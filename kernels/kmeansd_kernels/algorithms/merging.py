"""Fewer clusters, by merging the pairs that raise the inertia least. J. H. Ward, 1963."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.simd import load, multiply_add, splat, total


@inline
def squared_distance(these: Floats, this: int, those: Floats, that: int) -> float:
    n_features, squares = these.shape[1], splat(0.0, 8)
    for column in range(0, n_features - 7, 8):
        step = load(these, this * n_features + column, 8) - load(those, that * n_features + column, 8)
        squares = multiply_add(step, step, squares)
    sq_dist = total(squares)
    for column in range(n_features - n_features % 8, n_features):
        sq_dist += (these[this, column] - those[that, column]) ** 2
    return float(sq_dist)


@inline
def _merge_cost(means: Floats, weights: Floats, first: int, second: int) -> float:
    sq_dist = squared_distance(means, first, means, second)
    both = weights[first] + weights[second]
    return float(sq_dist * weights[first] * (weights[second] / both)) if both else 0.0


@kernel
def merge_cheapest(centers: Floats, cluster_weights: Floats, k: int, spherical: bool) -> Floats:
    """Merge until k are left.

    A merge never brings a cluster nearer to the rest, so a cluster looks for a new partner only when its turn comes.
    """
    means, weights, count = centers.copy(), cluster_weights.copy(), len(centers)
    partners, costs, stale = np.zeros(count, np.int64), np.full(count, math.inf), np.zeros(count, np.bool_)
    for first in range(count):
        for second in range(first):
            cost = _merge_cost(means, weights, first, second)
            if cost < costs[first]:
                costs[first], partners[first] = cost, second
            if cost < costs[second]:
                costs[second], partners[second] = cost, first
    while count > k:
        kept = int(costs.argmin())
        if stale[kept]:
            costs[kept], stale[kept] = math.inf, False
            for other in range(len(means)):
                if other != kept and weights[other] >= 0:
                    cost = _merge_cost(means, weights, kept, other)
                    if cost < costs[kept]:
                        costs[kept], partners[kept] = cost, other
            continue
        # The two costs of a pair differ by rounding, which must not decide the order of the centres.
        kept, gone = min(kept, partners[kept]), max(kept, partners[kept])
        stale[kept] = True
        share = weights[gone] / (weights[kept] + weights[gone]) if weights[gone] else 0.0
        for column in range(means.shape[1]):
            means[kept, column] += share * (means[gone, column] - means[kept, column])
        weights[kept] += weights[gone]
        weights[gone], costs[gone], count = -1, math.inf, count - 1
        for other in range(len(means)):
            stale[other] |= partners[other] == kept or partners[other] == gone
    return _remaining(means, weights, count, spherical)


@kernel
def _remaining(means: Floats, weights: Floats, count: int, spherical: bool) -> Floats:
    left, filled = np.empty((count, means.shape[1])), 0
    for center in range(len(means)):
        if weights[center] >= 0:
            square = 0.0
            for value in means[center]:
                square += value * value
            for column in range(means.shape[1]):
                left[filled, column] = means[center, column] / (math.sqrt(square) if spherical and square else 1.0)
            filled += 1
    return left
