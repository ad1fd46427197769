"""Cluster sums and means of sparse rows, a cluster to a thread.

Sums change only for the rows that move. Each counts the rows behind it, and is dropped with the last of them, or else
its rounding errors would stay, and fill the centres in.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.sparse.exact import merge_differences
from kmeansd_kernels.backends.sparse.vectors import Centers, Points, new_centers, note_sq_length, prefetch_row
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.jit import kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.simd import bits, load, lowest_bit, pointer
from kmeansd_kernels.native.sums import note_peaks

_WEIGHT, _SIZE, _MASS = range(3)  # A cluster's *mass* is the weighted sum of its rows' absolute values.
_MAX_MOVED_SHARE = 0.4  # A row that moves is read twice, so past this it is quicker to start afresh.


class Clusters(NamedTuple):
    labels: Labels
    totals: Floats  # (k, 3): the weight, the rows of positive weight, and the mass
    peaks: Floats  # (k, 2): see `note_peaks`
    means: Centers  # Under cosine they have unit length.
    sums: Floats  # for each value of the means
    counts: Labels  # for each value of the means: the rows that have that column
    shifts: Floats  # (k,): as `cluster_means` measures them; infinite where there is no mean

    @property
    def weights(self) -> Floats:
        return self.totals[:, _WEIGHT].copy()

    @property
    def sizes(self) -> Indices:
        return self.totals[:, _SIZE].astype(np.int64)

    def view_sums(self) -> Centers:
        return self.means._replace(values=self.sums)


class Moves(NamedTuple):
    """The rows that join and leave each cluster, in their own order. One that leaves is listed as `~row`."""

    rows: Indices
    bounds: Indices  # (k + 1,): where each cluster's begin
    n_values: Indices  # (k,): in the rows that join


def average_clusters(
    points: Points, labels: Labels, centers: Centers, control: Control, earlier: Clusters | None = None
) -> Clusters:
    """Find the means of the clusters that the labels give, and their shifts from `centers`."""
    k = len(centers.starts)
    if earlier is None or len(earlier.shifts) != k or np.mean(labels != earlier.labels) > _MAX_MOVED_SHARE:
        earlier = _new_clusters(np.full_like(labels, -1), np.zeros((k, 3)), np.zeros((k, 2)), np.zeros(k, np.int64))
    moves = list_moves(points, earlier.labels, labels, k)
    capacities = np.minimum(earlier.means.stops - earlier.means.starts + moves.n_values, len(points.column_of))
    clusters = _new_clusters(labels.copy(), earlier.totals.copy(), earlier.peaks.copy(), capacities)
    lost_precision, cycles = np.zeros(k, np.bool_), 12 * (int(moves.n_values.sum()) + len(clusters.sums))
    run_parts(_average, k, k, cycles, control, points, centers, earlier, moves, clusters, lost_precision)
    return average_clusters(points, labels, centers, control) if lost_precision.any() else clusters


def _new_clusters(labels: Labels, totals: Floats, peaks: Floats, capacities: Indices) -> Clusters:
    means = new_centers(capacities)
    sums, counts = np.empty_like(means.values), np.empty_like(means.columns)
    return Clusters(labels, totals, peaks, means, sums, counts, np.empty(len(totals)))


@kernel
def list_moves(points: Points, old_labels: Labels, labels: Labels, k: int) -> Moves:
    """An old label of -1 is no cluster."""
    bounds, n_values = np.zeros(k + 2, np.int64), np.zeros(k, np.int64)
    for row, label in enumerate(labels):
        if label != old_labels[row]:
            bounds[label + 2] += 1
            bounds[old_labels[row] + 2] += old_labels[row] >= 0
            n_values[label] += points.indptr[row + 1] - points.indptr[row]
    for cluster in range(2, k + 2):
        bounds[cluster] += bounds[cluster - 1]
    rows = np.empty(bounds[-1], np.int64)
    for row, label in enumerate(labels):
        if label != old_labels[row]:
            rows[bounds[label + 1]] = row
            bounds[label + 1] += 1
            if old_labels[row] >= 0:
                rows[bounds[old_labels[row] + 1]] = ~row
                bounds[old_labels[row] + 1] += 1
    return Moves(rows, bounds[:-1], n_values)


@kernel
def _average(
    parts: Parts,
    points: Points,
    centers: Centers,
    earlier: Clusters,
    moves: Moves,
    clusters: Clusters,
    lost_precision: Numbers,
) -> None:
    sums, counts = np.zeros(len(points.column_of)), np.zeros(len(points.column_of) + 64, np.int32)
    cluster = first_part(parts)
    while cluster >= 0:
        _scatter_sums(points, earlier, cluster, sums, counts)
        lost_precision[cluster] = _make_moves(points, moves, clusters, cluster, sums, counts)
        _collect_sums(points, clusters, cluster, sums, counts)
        _clear_dropped(points, moves, cluster, sums)
        has_mean = _divide_sums(points, clusters, cluster)
        start, stop = centers.starts[cluster], centers.stops[cluster]
        moved = merge_differences(centers.columns, centers.values, start, stop, clusters.means, cluster, 0)
        clusters.shifts[cluster] = clusters.totals[cluster, _WEIGHT] * moved if has_mean else math.inf
        note_sq_length(clusters.means, cluster)
        cluster = next_part(parts)


@routine
def _scatter_sums(points: Points, clusters: Clusters, cluster: int, sums: Floats, counts: Labels) -> None:
    for at in range(clusters.means.starts[cluster], clusters.means.stops[cluster]):
        slot = pointer(points.slot_of, 0)[pointer(clusters.means.columns, 0)[at]]
        pointer(sums, 0)[slot], pointer(counts, 0)[slot] = (
            pointer(clusters.sums, 0)[at],
            pointer(clusters.counts, 0)[at],
        )


@routine
def _make_moves(points: Points, moves: Moves, clusters: Clusters, cluster: int, sums: Floats, counts: Labels) -> bool:
    """Return whether the sums have lost precision."""
    slots, values, by_slot, counted = (
        pointer(points.slots, 0),
        pointer(points.values, 0),
        pointer(sums, 0),
        pointer(counts, 0),
    )
    totals, stop = clusters.totals, moves.bounds[cluster + 1]
    total_weight, size, mass = totals[cluster, _WEIGHT], totals[cluster, _SIZE], totals[cluster, _MASS]
    for index in range(moves.bounds[cluster], stop):
        ahead = moves.rows[min(index + 4, stop - 1)]
        prefetch_row(points, max(ahead, ~ahead))
        row, sign = max(moves.rows[index], ~moves.rows[index]), 1 if moves.rows[index] >= 0 else -1
        weight, length = sign * points.weights[row], 0.0
        for at in range(points.indptr[row], points.indptr[row + 1] if weight else 0):
            slot, value = slots[at], values[at]
            by_slot[slot] += weight * value
            counted[slot] += sign
            length += abs(value)
        total_weight, size, mass = total_weight + weight, size + sign * (weight != 0), mass + weight * length
    if size == 0:
        total_weight = mass = clusters.peaks[cluster, 0] = clusters.peaks[cluster, 1] = 0.0
    totals[cluster, _WEIGHT], totals[cluster, _SIZE], totals[cluster, _MASS] = total_weight, size, mass
    return note_peaks(clusters.peaks, cluster, total_weight, mass)


@routine
def _collect_sums(points: Points, clusters: Clusters, cluster: int, sums: Floats, counts: Labels) -> None:
    """List the sums in the order of their columns, and clear them."""
    at = clusters.means.starts[cluster]
    for first in range(0, len(points.column_of), 64):
        mask = bits(load(counts, first, 64) != 0)
        while mask:
            slot, mask = first + lowest_bit(mask), mask & (mask - 1)
            pointer(clusters.means.columns, 0)[at] = pointer(points.column_of, 0)[slot]
            pointer(clusters.sums, 0)[at] = pointer(sums, 0)[slot]
            pointer(clusters.counts, 0)[at] = pointer(counts, 0)[slot]
            pointer(sums, 0)[slot], pointer(counts, 0)[slot] = 0.0, 0
            at += 1
    clusters.means.stops[cluster] = at


@routine
def _clear_dropped(points: Points, moves: Moves, cluster: int, sums: Floats) -> None:
    """A sum that lost its last row was not collected, and may hold a rounding error."""
    for index in range(moves.bounds[cluster], moves.bounds[cluster + 1]):
        if moves.rows[index] < 0:
            for at in range(points.indptr[~moves.rows[index]], points.indptr[~moves.rows[index] + 1]):
                pointer(sums, 0)[pointer(points.slots, 0)[at]] = 0.0


@routine
def _divide_sums(points: Points, clusters: Clusters, cluster: int) -> bool:
    """Find a mean with the very bits that `cluster_means` gives. Return False if there is none."""
    start, stop = clusters.means.starts[cluster], clusters.means.stops[cluster]
    sums, means = pointer(clusters.sums, 0), pointer(clusters.means.values, 0)
    divisor = weight = clusters.totals[cluster, _WEIGHT]
    if points.spherical:
        divisor = 0.0
        for at in range(start, stop):
            divisor += sums[at] * sums[at]
        divisor = math.sqrt(divisor)
    has_mean = divisor > weight * 1e-12
    divisor = divisor if has_mean else math.inf
    for at in range(start, stop):
        means[at] = sums[at] / divisor
    return bool(has_mean)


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
