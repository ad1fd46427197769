"""Ways to find particular rows: those of a cluster, the nearest, the farthest and the distinct."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, plain
from kmeansd_kernels.backends.host import load_subset
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.native.jit import kernel


def find_nearest_members(labels: Labels, distances: Floats, weights: Floats | None) -> Indices:
    """Return the first row at the least distance in each cluster that has rows of positive weight, in label order."""
    if weights is not None:
        distances = np.where(weights > 0, distances, np.nan)
    least = np.full(labels.max() + 1, np.inf)
    np.fmin.at(least, labels, distances)
    nearest = np.flatnonzero(distances == least[labels])
    return nearest[np.unique(labels[nearest], return_index=True)[1]]


def find_missed_members(labels: Labels, drawn: Indices, cluster_weights: Floats, weights: Floats | None) -> Indices:
    """Return the first row of positive weight in each cluster that has none among those drawn, in label order."""
    missed = (np.bincount(labels[drawn], minlength=len(cluster_weights)) == 0) & (cluster_weights > 0)
    if not missed.any():
        return drawn[:0]
    others = np.flatnonzero(missed[labels] if weights is None else missed[labels] & (weights > 0))
    return others[np.unique(labels[others], return_index=True)[1]]


def pick_farthest(rows: Rows, n_wanted: int, beyond: float = 0.0) -> Floats:
    """Pick rows farthest first (Gonzalez, 1985), going on from the squared distances that the rows hold.

    Only a squared distance above `beyond` counts, and only the first row is picked whatever the time.
    """
    picked: list[int] = []
    while len(picked) < n_wanted and (not picked or rows.has_time()):
        row, sq_dist = rows.farthest()
        if sq_dist <= beyond:
            break
        picked.append(row)
        rows.add_center(rows.take(np.array([row]))[0])
    return rows.take(np.array(picked, np.int64))


def load_with_sq_dists(rows: Rows, indices: Indices, centers: Floats) -> Rows:
    """Load some of the rows, unweighted, with their squared distances from these centres."""
    subset = load_subset(rows, indices, None, len(centers))
    subset.assign(centers)
    subset.reset_sq_dists(assigned=True)
    return subset


def drop_duplicates(points: Floats) -> Floats:
    firsts = {(point + 0.0).tobytes(): point for point in points}  # Adding 0 turns -0 into 0.
    return np.array(list(firsts.values())).reshape(-1, points.shape[1])


def unite_indices(*indices: Indices) -> Indices:
    """Return their sorted union. NumPy's `unique` hashes, which is ten times slower."""
    ordered = np.sort(np.concatenate(indices))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def group_by_label(labels: Labels, weights: Floats | None, wanted: Numbers) -> tuple[Indices, Indices]:
    """Return the wanted clusters' rows of positive weight, sorted by label, and the k + 1 offsets that divide them."""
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
