"""Per-cluster sums in float64, updated only for the rows that change cluster."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, read, round_up, weight_of
from kmeansd_kernels.native.simd import Vector, load, pointer, splat, store, total

# After a cluster's padded sums. MASS is the weighted sum of its rows' absolute values.
_WEIGHT, _MEMBERS, _MASS, _ARRIVALS = range(4)
_EXTRAS = 8
_MIN_BUDGET = 1 << 26
MAX_CANCELLATION = 4096


class Ledger(NamedTuple):
    changes: Floats  # (parts, k, padded + _EXTRAS): each part's, since the last `settle`
    touched: Numbers  # (parts, k and a cache line to keep threads apart)
    balance: Floats  # (k, padded + _EXTRAS)
    peaks: Floats  # (k, 2): the greatest weight and mass that each balance has held
    origins: Floats  # (k, padded): what each cluster is summed about; empty if that is zero

    def clear(self) -> None:
        self.balance.fill(0)
        self.peaks.fill(0)


def ledger_budget(rows: int, n_features: int) -> int:
    """Bytes for the parts' changes. It limits the parts, and so the threads, only where k is in the thousands."""
    return max(_MIN_BUDGET, rows * n_features // 16)


def ledger_parts(rows: int, n_features: int, k: int) -> int:
    stride = round_up(n_features, 8) + _EXTRAS
    # `settle` adds the parts up on one thread, so each must bring far more rows than sums.
    most = min(ledger_budget(rows, n_features) // (8 * k * stride), rows // (4 * k), math.isqrt(rows) // 6, 256)
    return part_count(rows, n_features, max(2, most))


def new_ledger(reader: Reader, k: int, origin_spacing: float) -> Ledger:
    parts, stride = ledger_parts(reader.rows, reader.n_features, k), reader.padded + _EXTRAS
    touched = np.zeros((parts, k + 64), np.uint8)
    origins = np.zeros((k if origin_spacing else 0, reader.padded))
    return Ledger(np.zeros((parts, k, stride)), touched, np.zeros((k, stride)), np.zeros((k, 2)), origins)


def update_origins(ledger: Ledger, centers: Floats, spacing: float) -> bool:
    """Put the origins beside these centres. If that moves one, return True: sums that exist must be recounted."""
    if not spacing:
        return False
    kept, origins = ledger.origins[:, : centers.shape[1]], origins_of(centers, spacing)
    changed = not np.array_equal(kept, origins)
    kept[:] = origins
    return changed


def sums_by_label(points: DenseMatrix, labels: Labels, centers: Floats, control: Control) -> tuple[Floats, Floats]:
    """Return each cluster's weighted sum about the origin beside its centre, and its weight."""
    reader = make_reader(points)
    ledger = new_ledger(reader, len(centers), points.origin_spacing)
    update_origins(ledger, centers, points.origin_spacing)
    return recount(reader, ledger, labels, control)


def means_by_label(points: DenseMatrix, labels: Labels, k: int, control: Control) -> tuple[Floats, Floats]:
    """Return each cluster's mean, which is 0 if it has no rows, and its weight."""
    means = np.zeros((k, points.n_features))
    for _ in range(2 if points.origin_spacing else 1):  # The first pass finds the origins for the second.
        sums, weights = sums_by_label(points, labels, means, control)
        means = origins_of(means, points.origin_spacing) + sums / np.where(weights > 0, weights, 1)[:, None]
    return means, weights


def recount(reader: Reader, ledger: Ledger, labels: Labels, control: Control) -> tuple[Floats, Floats]:
    ledger.clear()
    cycles = reader.rows * (reader.padded + 10)
    run_parts(_enter_all, reader.rows, len(ledger.changes), cycles, control, reader, ledger, labels)
    return settle(ledger, reader.n_features)[:2]


@kernel
def _enter_all(parts: Parts, reader: Reader, ledger: Ledger, labels: Labels) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        _enter(reader, ledger, part, start, stop, labels)
        part = next_part(parts)


@routine
def _enter(reader: Reader, ledger: Ledger, part: int, start: int, stop: int, labels: Labels) -> None:
    for row in range(start, stop):
        move_row(reader, ledger, part, row, -1, labels[row])


@inline
def move_row(reader: Reader, ledger: Ledger, part: int, row: int, old: int, new: int) -> None:
    """`old` is -1 for a row that had no cluster."""
    weight = weight_of(reader, row)
    if weight == 0:
        return
    changes, (_, k, stride) = ledger.changes, ledger.changes.shape
    leaving, joining = (part * k + old) * stride, (part * k + new) * stride
    located = locate(reader, row)
    mass_joining = mass_leaving = splat(0.0, 8)
    for column in range(0, reader.padded, 8):
        values = read(reader, located, column)
        terms = _about_origin(ledger, new, column, values) * weight
        mass_joining += abs(terms)
        store(changes, joining + column, load(changes, joining + column, 8) + terms)
        if old >= 0:
            terms = _about_origin(ledger, old, column, values) * weight
            mass_leaving += abs(terms)
            store(changes, leaving + column, load(changes, leaving + column, 8) - terms)
    _post(ledger, part, new, weight, 1, total(mass_joining))
    if old >= 0:
        _post(ledger, part, old, -weight, -1, -total(mass_leaving))


@inline
def _about_origin(ledger: Ledger, cluster: int, column: int, values: Vector) -> Vector:
    k, stride = ledger.origins.shape
    return values - load(ledger.origins, cluster * stride + column, 8) if k else values


@inline
def _post(ledger: Ledger, part: int, cluster: int, weight: float, members: int, mass: float) -> None:
    _, k, stride = ledger.changes.shape
    extras = pointer(ledger.changes, (part * k + cluster + 1) * stride - _EXTRAS)
    extras[_WEIGHT] += weight
    extras[_MEMBERS] += members
    extras[_MASS] += mass
    if members > 0:
        extras[_ARRIVALS] += 1
    pointer(ledger.touched, part * ledger.touched.shape[1])[cluster] = 1


@kernel
def settle(ledger: Ledger, n_features: int) -> tuple[Floats, Floats, int, bool]:
    """Add the parts' changes, in order. Returns sums, weights, rows moved, and whether to `recount`.

    A huge value that passes through a cluster takes the low digits of the others with it, hence the recount.
    """
    parts, k, stride = ledger.changes.shape
    balance, extras = ledger.balance, stride - _EXTRAS
    sums, weights, moved, spoiled = np.empty((k, n_features)), np.empty(k), 0, False
    for cluster in range(k):
        for part in range(parts):
            if ledger.touched[part, cluster]:
                ledger.touched[part, cluster] = 0
                for column in range(0, stride, 8):
                    at, change = cluster * stride + column, (part * k + cluster) * stride + column
                    store(balance, at, load(balance, at, 8) + load(ledger.changes, change, 8))
                    store(ledger.changes, change, splat(0.0, 8))
        moved += int(balance[cluster, extras + _ARRIVALS])
        balance[cluster, extras + _ARRIVALS] = 0
        if balance[cluster, extras + _MEMBERS] == 0:
            balance[cluster], ledger.peaks[cluster] = 0.0, 0.0
        for peak, field in enumerate((_WEIGHT, _MASS)):
            amount = balance[cluster, extras + field]
            spoiled |= amount * MAX_CANCELLATION < ledger.peaks[cluster, peak]
            ledger.peaks[cluster, peak] = max(ledger.peaks[cluster, peak], amount)
        weights[cluster] = balance[cluster, extras + _WEIGHT]
        for column in range(n_features):
            sums[cluster, column] = balance[cluster, column]
    return sums, weights, moved, spoiled


# Passes over the labels, for each of which NumPy would first copy them to 64 bits.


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
