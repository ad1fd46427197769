"""The update step of Lloyd's algorithm: from an assignment's totals to the next centres."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.origins import origin_of


@kernel
def cluster_means(centers: Floats, totals: Totals, spherical: bool) -> tuple[Floats, float]:
    """Return the means, and the centre shift: the sum of each cluster's weight times its centre's squared move.

    A centre stays where it is if it has no rows or, on the sphere, if their directions cancel.
    """
    means, shift = centers.copy(), 0.0
    for center in range(len(centers)):
        divisor = weight = totals.weights[center]
        if spherical:
            divisor = math.sqrt(np.sum(totals.sums[center] ** 2))
        if divisor > weight * 1e-12:
            for column in range(centers.shape[1]):
                means[center, column] = totals.sums[center, column] / divisor
            for column in range(centers.shape[1] if totals.origin_spacing else 0):
                means[center, column] += origin_of(centers[center, column], totals.origin_spacing)
            for column in range(centers.shape[1]):
                shift += weight * (means[center, column] - centers[center, column]) ** 2
    return means, shift


@inline
def leaves_empty(totals: Totals) -> bool:
    empty = False
    for weight in totals.weights:
        empty |= weight == 0
    return empty
