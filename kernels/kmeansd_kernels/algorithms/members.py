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
