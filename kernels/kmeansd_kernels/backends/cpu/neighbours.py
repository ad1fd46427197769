"""`Rows.find_neighbours` on the CPU: the centres are searched as rows, among themselves."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, plain
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.nearest import find_nearest


def find_neighbours(centers: Floats, n_neighbours: int, control: Control) -> Labels:
    centers, zeros = plain(centers), np.zeros(centers.shape[1])
    as_rows = DenseMatrix(centers, None, zeros, zeros + 1, None, centers.min(axis=0), centers.max(axis=0), zeros)
    neighbours, _ = find_nearest(as_rows, centers, n_neighbours, EUCLIDEAN, control)
    # Ties go to the lowest index, so a duplicate must change places with the centre that was listed first.
    for center in np.flatnonzero(neighbours[:, 0] != np.arange(len(centers))):
        listed = neighbours[center]
        listed[listed == center], listed[0] = listed[0], center
    return neighbours
