"""How near rows lie to their nearest neighbours, which shows clusters however many there are."""

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.native.jit import kernel


@kernel
def nearest_sq_dists(columns: Floats, probes: int, neighbours: int) -> Floats:
    """For evenly spaced rows, the squared distances to their nearest rows, ascending. Copies of a row do not count."""
    n_features, count = columns.shape
    nearest, sq_dists = np.full((probes, neighbours), np.inf), np.empty(count)
    for probe in range(probes):
        for row in range(count):
            sq_dists[row] = 0
        for column in range(n_features):
            values = columns[column]
            own = values[probe * count // probes]
            for row in range(count):
                sq_dists[row] += (values[row] - own) ** 2
        farthest = np.inf
        for sq_dist in sq_dists:
            if 0 < sq_dist < farthest:
                at = neighbours - 1
                while at and nearest[probe, at - 1] > sq_dist:
                    nearest[probe, at] = nearest[probe, at - 1]
                    at -= 1
                nearest[probe, at] = sq_dist
                farthest = nearest[probe, neighbours - 1]
    return nearest
