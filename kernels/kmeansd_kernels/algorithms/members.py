"""Finding rows by their place in a cluster."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels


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
