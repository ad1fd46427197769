"""Cluster sums and means of sparse rows.

They are added up afresh, a cluster to a thread. Updating them for the rows that move would leave rounding errors in
columns that a cluster no longer has, and so fill the centres in.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.sparse.vectors import Centers, Points, new_centers, note_sq_length
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.jit import kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.reader import prefetch
from kmeansd_kernels.native.simd import address_of, bits, load, lowest_bit, pointer, store, zeros

_ROWS_AHEAD = 4  # A cluster's rows lie apart, so they are prefetched.


class Clusters(NamedTuple):
    members: Indices  # the rows, sorted by label
    bounds: Indices  # (k + 1,): where each cluster's members begin
    weights: Floats  # (k,)
    means: Centers  # Under cosine they have unit length.
    sums: Floats  # for each value of the means
    shifts: Floats  # (k,): as `cluster_means` measures them; infinite where there is no mean

    def view_sums(self) -> Centers:
        return self.means._replace(values=self.sums)


def average_clusters(points: Points, labels: Labels, centers: Centers, control: Control) -> Clusters:
    """Find the means of the clusters that the labels give, and their shifts from `centers`."""
    k = len(centers.starts)
    members, bounds, n_values = group_rows(points, labels, k)
    means = new_centers(np.minimum(n_values, len(points.column_of)))
    clusters = Clusters(members, bounds, np.empty(k), means, np.empty(len(means.values)), np.empty(k))
    run_parts(_average, k, k, 8 * len(points.values), control, points, centers, clusters)
    return clusters


@kernel
def group_rows(points: Points, labels: Labels, k: int) -> tuple[Indices, Indices, Indices]:
    """Return the rows sorted by label, where each cluster's begin, and how many values each cluster's rows have."""
    bounds, n_values, members = np.zeros(k + 2, np.int64), np.zeros(k, np.int64), np.empty(len(labels), np.int64)
    for row, label in enumerate(labels):
        bounds[label + 2] += 1
        n_values[label] += points.indptr[row + 1] - points.indptr[row]
    for cluster in range(2, k + 2):
        bounds[cluster] += bounds[cluster - 1]
    for row, label in enumerate(labels):
        members[bounds[label + 1]] = row
        bounds[label + 1] += 1
    return members, bounds[:-1], n_values


@kernel
def _average(parts: Parts, points: Points, centers: Centers, clusters: Clusters) -> None:
    totals, is_used = np.zeros(len(points.column_of)), np.zeros(len(points.column_of) + 64, np.uint8)
    cluster = first_part(parts)
    while cluster >= 0:
        clusters.weights[cluster] = _add_members(points, clusters, cluster, totals, is_used)
        _collect_sums(points, clusters, cluster, totals, is_used)
        clusters.shifts[cluster] = _divide_sums(points, centers, clusters, cluster, totals)
        note_sq_length(clusters.means, cluster)
        cluster = next_part(parts)


@routine
def _add_members(points: Points, clusters: Clusters, cluster: int, totals: Floats, is_used: Numbers) -> float:
    """Return the cluster's weight."""
    slots, values, indptr = pointer(points.slots, 0), pointer(points.values, 0), pointer(points.indptr, 0)
    members, stop, total_weight = pointer(clusters.members, 0), clusters.bounds[cluster + 1], 0.0
    sums, marks = pointer(totals, 0), pointer(is_used, 0)
    for index in range(clusters.bounds[cluster], stop):
        ahead = indptr[members[min(index + _ROWS_AHEAD, stop - 1)]]
        for line in range(2):
            prefetch(address_of(slots) + 4 * ahead + 64 * line)
        for line in range(4):
            prefetch(address_of(values) + 8 * ahead + 64 * line)
        row = members[index]
        weight = pointer(points.weights, 0)[row]
        total_weight += weight
        for at in range(indptr[row], indptr[row + 1] if weight else 0):
            slot = slots[at]
            sums[slot] += weight * values[at]
            marks[slot] = 1
    return total_weight


@routine
def _collect_sums(points: Points, clusters: Clusters, cluster: int, totals: Floats, is_used: Numbers) -> None:
    """List the totals in the order of their columns, and clear them."""
    at = clusters.means.starts[cluster]
    for first in range(0, len(totals), 64):
        mask = bits(load(is_used, first, 64) != 0)
        store(is_used, first, zeros(is_used, 64))
        while mask:
            slot, mask = first + lowest_bit(mask), mask & (mask - 1)
            pointer(clusters.means.columns, 0)[at] = pointer(points.column_of, 0)[slot]
            pointer(clusters.sums, 0)[at] = pointer(totals, 0)[slot]
            pointer(totals, 0)[slot] = 0.0
            at += 1
    clusters.means.stops[cluster] = at


@routine
def _divide_sums(points: Points, centers: Centers, clusters: Clusters, cluster: int, changes: Floats) -> float:
    """Find a mean with the very bits that `cluster_means` gives, and return its shift. `changes` is left clear."""
    start, stop = clusters.means.starts[cluster], clusters.means.stops[cluster]
    sums, means = pointer(clusters.sums, 0), pointer(clusters.means.values, 0)
    divisor = weight = clusters.weights[cluster]
    if points.spherical:
        divisor = 0.0
        for at in range(start, stop):
            divisor += sums[at] * sums[at]
        divisor = math.sqrt(divisor)
    has_mean = divisor > weight * 1e-12
    for at in range(start, stop):
        means[at] = sums[at] / divisor if has_mean else 0.0
    slot_of, change, moved = pointer(points.slot_of, 0), pointer(changes, 0), 0.0
    for at in range(start, stop):
        change[slot_of[pointer(clusters.means.columns, 0)[at]]] = means[at]
    for at in range(centers.starts[cluster], centers.stops[cluster]):
        slot, difference = slot_of[pointer(centers.columns, 0)[at]], pointer(centers.values, 0)[at]
        if slot >= 0:
            difference -= change[slot]
            change[slot] = 0.0
        moved += difference * difference
    for at in range(start, stop):
        slot = slot_of[pointer(clusters.means.columns, 0)[at]]
        moved += change[slot] * change[slot]
        change[slot] = 0.0
    return float(weight * moved) if has_mean else math.inf


@kernel
def project_centers(centers: Centers) -> Floats:
    """Return each centre's position along a fixed line, on which duplicates are neighbours."""
    positions = np.zeros(len(centers.starts))
    for center in range(len(positions)):
        position = 0.0
        for at in range(centers.starts[center], centers.stops[center]):
            position += pointer(centers.values, 0)[at] * (pointer(centers.columns, 0)[at] ** 2 * 40503 % 65536 + 1)
        positions[center] = position / 65536
    return positions
