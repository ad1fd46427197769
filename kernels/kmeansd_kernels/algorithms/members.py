"""Finding rows by their place in a cluster."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, plain
from kmeansd_kernels.native.jit import kernel


def nearest_members(labels: Labels, distances: Floats, weights: Floats | None) -> Indices:
    """The first row at the least distance in each cluster that has rows of positive weight, in the clusters' order."""
    if weights is not None:
        distances = np.where(weights > 0, distances, np.nan)
    least = np.full(labels.max() + 1, np.inf)
    np.fmin.at(least, labels, distances)
    nearest = np.flatnonzero(distances == least[labels])
    return nearest[np.unique(labels[nearest], return_index=True)[1]]


def missed_members(labels: Labels, drawn: Indices, cluster_weights: Floats, weights: Floats | None) -> Indices:
    """The first row of positive weight in each cluster that has none among those drawn, in the clusters' order."""
    missed = (np.bincount(labels[drawn], minlength=len(cluster_weights)) == 0) & (cluster_weights > 0)
    if not missed.any():
        return drawn[:0]
    others = np.flatnonzero(missed[labels] if weights is None else missed[labels] & (weights > 0))
    return others[np.unique(labels[others], return_index=True)[1]]


def distinct_points(points: Floats) -> Floats:
    firsts = {(point + 0.0).tobytes(): point for point in points}  # adding 0 turns -0 into 0
    return np.array(list(firsts.values())).reshape(-1, points.shape[1])


def distinct(*indices: Indices) -> Indices:
    """In order. NumPy's `unique` hashes, which is ten times slower."""
    ordered = np.sort(np.concatenate(indices))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def members_of(labels: Labels, weights: Floats | None, wanted: Numbers) -> tuple[Indices, Indices]:
    """The rows of positive weight in the wanted clusters, cluster by cluster, and the k + 1 places that divide them."""
    return _counting_sort(plain(labels, np.int32), np.empty(0) if weights is None else plain(weights), wanted)


@kernel
def _counting_sort(labels: Labels, weights: Floats, wanted: Numbers) -> tuple[Indices, Indices]:
    starts = np.zeros(len(wanted) + 2, np.int64)
    for row in range(len(labels)):
        starts[labels[row] + 2] += wanted[labels[row]] and (len(weights) == 0 or weights[row] > 0)
    for cluster in range(2, len(starts)):
        starts[cluster] += starts[cluster - 1]
    rows = np.empty(starts[-1], np.int64)
    for row in range(len(labels)):
        if wanted[labels[row]] and (len(weights) == 0 or weights[row] > 0):
            rows[starts[labels[row] + 1]] = row
            starts[labels[row] + 1] += 1
    return rows, starts[:-1]
