"""How near rows lie to their nearest neighbours, which shows clusters however many there are."""

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.native.jit import kernel


@kernel
def nearest_gaps(columns: Floats, probes: int, neighbours: int) -> Floats:
    """For evenly spaced rows, the squared distances to their nearest rows, ascending. Copies of a row do not count."""
    width, count = columns.shape
    nearest, gaps = np.full((probes, neighbours), np.inf), np.empty(count)
    for probe in range(probes):
        for row in range(count):
            gaps[row] = 0
        for column in range(width):
            values = columns[column]
            own = values[probe * count // probes]
            for row in range(count):
                gaps[row] += (values[row] - own) ** 2
        farthest = np.inf
        for gap in gaps:
            if 0 < gap < farthest:
                at = neighbours - 1
                while at and nearest[probe, at - 1] > gap:
                    nearest[probe, at] = nearest[probe, at - 1]
                    at -= 1
                nearest[probe, at] = gap
                farthest = nearest[probe, neighbours - 1]
    return nearest
