"""Cluster sums in float64, updated only for the rows that change cluster. docs/exactness.md bounds their error."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, read, round_up, weight_of
from kmeansd_kernels.native.simd import Vector, load, pointer, splat, store, total

# These follow a cluster's padded sums, so that one vector addition takes in all of them.
# Its *mass* is the weighted sum of its rows' absolute values. Arrivals are the rows that have just moved to it.
_WEIGHT, _MEMBERS, _MASS, _ARRIVALS = range(4)
_EXTRAS = 8
_MIN_CHANGES_BYTES = 1 << 26
MAX_CANCELLATION = 4096  # A sum is recomputed once it has shrunk by this factor.


class ClusterSums(NamedTuple):
    changes: Floats  # (parts, k, padded + _EXTRAS): each part's, since the last `apply_changes`
    touched: Numbers  # (parts, k and a cache line to keep threads apart)
    totals: Floats  # (k, padded + _EXTRAS)
    peaks: Floats  # (k, 2): the greatest weight and mass that each cluster has had
    origins: Floats  # (k, padded): what each cluster is summed about; empty if that is zero

    def clear(self) -> None:
        self.totals.fill(0)
        self.peaks.fill(0)


def max_changes_bytes(n_rows: int, n_features: int) -> int:
    """This limits the parts, and so the threads, only where k is in the thousands."""
    return max(_MIN_CHANGES_BYTES, n_rows * n_features // 16)


def count_sum_parts(n_rows: int, n_features: int, k: int) -> int:
    stride = round_up(n_features, 8) + _EXTRAS
    # `apply_changes` adds the parts up on one thread, so each must bring far more rows than sums.
    affordable = max_changes_bytes(n_rows, n_features) // (8 * k * stride)
    return part_count(n_rows, n_features, max(2, min(affordable, n_rows // (4 * k), math.isqrt(n_rows) // 6, 256)))


def new_sums(reader: Reader, k: int, origin_spacing: float) -> ClusterSums:
    parts, stride = count_sum_parts(reader.rows, reader.n_features, k), reader.padded + _EXTRAS
    touched = np.zeros((parts, k + 64), np.uint8)
    origins = np.zeros((k if origin_spacing else 0, reader.padded))
    return ClusterSums(np.zeros((parts, k, stride)), touched, np.zeros((k, stride)), np.zeros((k, 2)), origins)


def update_origins(sums: ClusterSums, centers: Floats, spacing: float) -> bool:
    """Put the origins beside these centres. If that moves one, return True: sums that exist must be recomputed."""
    if not spacing:
        return False
    old, origins = sums.origins[:, : centers.shape[1]], origins_of(centers, spacing)
    changed = not np.array_equal(old, origins)
    old[:] = origins
    return changed


def sums_by_label(points: DenseMatrix, labels: Labels, centers: Floats, control: Control) -> tuple[Floats, Floats]:
    """Return each cluster's weighted sum about the origin beside its centre, and its weight."""
    if points.is_on_device:
        return device_passes.sum_by_label(points, labels, origins_of(centers, points.origin_spacing), control)
    reader = make_reader(points)
    sums = new_sums(reader, len(centers), points.origin_spacing)
    update_origins(sums, centers, points.origin_spacing)
    return recompute_sums(reader, sums, labels, control)


def means_by_label(points: DenseMatrix, labels: Labels, k: int, control: Control) -> tuple[Floats, Floats]:
    """Return each cluster's mean, which is 0 if it has no rows, and its weight."""
    means = np.zeros((k, points.n_features))
    for _ in range(2 if points.origin_spacing else 1):  # The first pass finds the origins for the second.
        sums, weights = sums_by_label(points, labels, means, control)
        means = origins_of(means, points.origin_spacing) + sums / np.where(weights > 0, weights, 1)[:, None]
    return means, weights


def recompute_sums(reader: Reader, sums: ClusterSums, labels: Labels, control: Control) -> tuple[Floats, Floats]:
    sums.clear()
    cycles = reader.rows * (reader.padded + 10)
    run_parts(_add_all_rows, reader.rows, len(sums.changes), cycles, control, reader, sums, labels)
    point_sums, weights, _, _ = apply_changes(sums, reader.n_features)
    return point_sums, weights


@kernel
def _add_all_rows(parts: Parts, reader: Reader, sums: ClusterSums, labels: Labels) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        _add_rows(reader, sums, part, start, stop, labels)
        part = next_part(parts)


@routine
def _add_rows(reader: Reader, sums: ClusterSums, part: int, start: int, stop: int, labels: Labels) -> None:
    for row in range(start, stop):
        move_row(reader, sums, part, row, -1, labels[row])


@inline
def move_row(reader: Reader, sums: ClusterSums, part: int, row: int, old: int, new: int) -> None:
    """`old` is -1 for a row that had no cluster."""
    weight = weight_of(reader, row)
    if weight == 0:
        return
    changes, (_, k, stride) = sums.changes, sums.changes.shape
    leaving, joining = (part * k + old) * stride, (part * k + new) * stride
    located = locate(reader, row)
    mass_joining = mass_leaving = splat(0.0, 8)
    for column in range(0, reader.padded, 8):
        values = read(reader, located, column)
        terms = _about_origin(sums, new, column, values) * weight
        mass_joining += abs(terms)
        store(changes, joining + column, load(changes, joining + column, 8) + terms)
        if old >= 0:
            terms = _about_origin(sums, old, column, values) * weight
            mass_leaving += abs(terms)
            store(changes, leaving + column, load(changes, leaving + column, 8) - terms)
    _add_extras(sums, part, new, weight, 1, total(mass_joining))
    if old >= 0:
        _add_extras(sums, part, old, -weight, -1, -total(mass_leaving))


@inline
def _about_origin(sums: ClusterSums, cluster: int, column: int, values: Vector) -> Vector:
    k, stride = sums.origins.shape
    return values - load(sums.origins, cluster * stride + column, 8) if k else values


@inline
def _add_extras(sums: ClusterSums, part: int, cluster: int, weight: float, members: int, mass: float) -> None:
    _, k, stride = sums.changes.shape
    extras = pointer(sums.changes, (part * k + cluster + 1) * stride - _EXTRAS)
    extras[_WEIGHT] += weight
    extras[_MEMBERS] += members
    extras[_MASS] += mass
    if members > 0:
        extras[_ARRIVALS] += 1
    pointer(sums.touched, part * sums.touched.shape[1])[cluster] = 1


@kernel
def apply_changes(sums: ClusterSums, n_features: int) -> tuple[Floats, Floats, int, bool]:
    """Add the parts' changes in order. Return sums, weights, the rows moved, and whether precision has been lost."""
    parts, k, stride = sums.changes.shape
    totals, extras = sums.totals, stride - _EXTRAS
    point_sums, weights, n_moved, lost_precision = np.empty((k, n_features)), np.empty(k), 0, False
    for cluster in range(k):
        for part in range(parts):
            if sums.touched[part, cluster]:
                sums.touched[part, cluster] = 0
                for column in range(0, stride, 8):
                    at, change = cluster * stride + column, (part * k + cluster) * stride + column
                    store(totals, at, load(totals, at, 8) + load(sums.changes, change, 8))
                    store(sums.changes, change, splat(0.0, 8))
        n_moved += int(totals[cluster, extras + _ARRIVALS])
        totals[cluster, extras + _ARRIVALS] = 0
        if totals[cluster, extras + _MEMBERS] == 0:
            totals[cluster], sums.peaks[cluster] = 0.0, 0.0
        weights[cluster], mass = totals[cluster, extras + _WEIGHT], totals[cluster, extras + _MASS]
        lost_precision |= note_peaks(sums.peaks, cluster, weights[cluster], mass)
        for column in range(n_features):
            point_sums[cluster, column] = totals[cluster, column]
    return point_sums, weights, n_moved, lost_precision


@inline
def note_peaks(peaks: Floats, cluster: int, weight: float, mass: float) -> bool:
    """Raise the cluster's peaks, and return whether its sums have lost precision and must be recomputed.

    A huge value that passes through a cluster takes the low digits of the others with it.
    """
    peak_weight, peak_mass = peaks[cluster, 0], peaks[cluster, 1]
    peaks[cluster, 0], peaks[cluster, 1] = max(peak_weight, weight), max(peak_mass, mass)
    return bool(weight * MAX_CANCELLATION < peak_weight or mass * MAX_CANCELLATION < peak_mass)


# NumPy would copy the labels to 64 bits for each of these.


@kernel
def renumber_labels(labels: Labels, numbers: Indices) -> None:
    for row in range(len(labels)):
        labels[row] = numbers[labels[row]]


@kernel
def count_labels(labels: Labels, k: int) -> Indices:
    counts = np.zeros(k, np.int64)
    for label in labels:
        counts[label] += 1
    return counts
