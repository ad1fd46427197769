"""Sparse rows and centres as compiled code holds them."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Singles, plain
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseMatrix
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.reader import CACHE_LINE, prefetch
from kmeansd_kernels.native.simd import address_of, bits, load, lowest_bit, pointer

_RANGE_BITS = 30  # The largest value is scaled to about 2 ** this.


class Points(NamedTuple):
    """Each column that holds a value has a *slot*, so that what is kept for a column is kept for these alone."""

    indptr: Indices
    columns: Labels
    values: Floats
    weights: Floats  # (rows,)
    spherical: bool
    width: int  # the user's columns
    longest: int  # the most values in a row
    slots: Labels  # for each value
    slot_of: Labels  # for each column, or -1
    column_of: Labels  # for each slot
    # In float32, a value is (value - origin) * gain. Only a column that every row has can be centred.
    origin: Floats  # for each slot
    centered: Labels  # the slots whose origin is not 0
    gain: float
    singles: Singles  # for each value
    sq_lengths: Floats  # (rows,): of the singles


class Centers(NamedTuple):
    """The values of centre c lie from `starts[c]` to `stops[c]`, with their columns ascending."""

    starts: Indices
    stops: Indices
    columns: Labels
    values: Floats
    sq_lengths: Floats  # (k, 2): a sum, and what rounding left out of it


def make_points(matrix: SparseMatrix, spherical: bool) -> Points:
    indptr, columns, values = matrix.values.indptr, matrix.values.indices, matrix.values.data
    counts = count_columns(columns, matrix.n_features)
    column_of = np.flatnonzero(counts).astype(np.int32)
    slot_of = np.full(matrix.n_features, -1, np.int32)
    slot_of[column_of] = np.arange(len(column_of))
    slots = columns if len(column_of) == matrix.n_features else slot_of[columns]
    origin, middle = np.zeros(len(column_of)), slice(*indptr[matrix.n_rows // 2 :][:2])
    if not spherical:
        origin[slots[middle]] = values[middle] * (counts[columns[middle]] == matrix.n_rows)
    largest = max(values.max(initial=0), -values.min(initial=0))
    gain = math.ldexp(1, min(_RANGE_BITS - math.frexp(largest)[1], 400))
    return Points(
        indptr,
        columns,
        values,
        np.ones(matrix.n_rows) if matrix.weights is None else plain(matrix.weights),
        spherical,
        matrix.width,
        int(np.diff(indptr).max()),
        slots,
        slot_of,
        column_of,
        origin,
        np.flatnonzero(origin).astype(np.int32),
        gain,
        *_to_float32(indptr, slots, values, origin, gain, np.empty(len(values), np.float32)),
    )


@kernel
def count_columns(columns: Labels, n_features: int) -> Indices:
    counts = np.zeros(n_features, np.int64)
    for column in columns:
        pointer(counts, 0)[column] += 1
    return counts


@kernel
def _to_float32(
    indptr: Indices, slots: Labels, values: Floats, origin: Floats, gain: float, singles: Singles
) -> tuple[Singles, Floats]:
    sq_lengths = np.empty(len(indptr) - 1)
    for row in range(len(sq_lengths)):
        sq_length = 0.0
        for at in range(indptr[row], indptr[row + 1]):
            value = (pointer(values, 0)[at] - pointer(origin, 0)[pointer(slots, 0)[at]]) * gain
            pointer(singles, 0)[at] = value
            sq_length += value * value
        sq_lengths[row] = sq_length
    return singles, sq_lengths


@inline
def prefetch_row(points: Points, row: int) -> None:
    """Fetch a row's first 32 values, for a loop that takes a cluster's rows, which lie apart."""
    for line in range(2):
        prefetch(address_of(pointer(points.slots, points.indptr[row])) + CACHE_LINE * line)
    for line in range(4):
        prefetch(address_of(pointer(points.values, points.indptr[row])) + CACHE_LINE * line)


@inline
def add_exactly(high: float, low: float, term: float) -> tuple[float, float]:
    """Add a term to `high`, and what that rounds away to `low`. This is Knuth's two-sum."""
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


@inline
def note_sq_length(centers: Centers, center: int) -> None:
    high = low = 0.0
    for at in range(centers.starts[center], centers.stops[center]):
        high, low = add_exactly(high, low, pointer(centers.values, 0)[at] ** 2)
    centers.sq_lengths[center, 0], centers.sq_lengths[center, 1] = high, low


def new_centers(capacities: Indices) -> Centers:
    """Make room for centres of up to so many values each."""
    stops = np.cumsum(capacities, dtype=np.int64)
    size = int(stops[-1])
    return Centers(stops - capacities, stops, np.empty(size, np.int32), np.empty(size), np.empty((len(stops), 2)))


def compress(dense: Floats, control: Control) -> Centers:
    dense, k = plain(dense), len(dense)
    run_parts(_count_values, k, k, dense.size / 2, control, dense, counts := np.empty(k, np.int64))
    run_parts(_copy_values, k, k, dense.size / 2, control, dense, centers := new_centers(counts))
    return centers


@kernel
def _count_values(parts: Parts, dense: Floats, counts: Indices) -> None:
    center = first_part(parts)
    while center >= 0:
        count, values = 0, pointer(dense, center * dense.shape[1])
        for column in range(dense.shape[1]):
            count += values[column] != 0
        counts[center] = count
        center = next_part(parts)


@kernel
def _copy_values(parts: Parts, dense: Floats, centers: Centers) -> None:
    center, n_features = first_part(parts), dense.shape[1]
    while center >= 0:
        at, values = centers.starts[center], pointer(dense, center * n_features)
        for first in range(0, n_features, 32):
            mask = 0
            if first + 32 <= n_features:
                mask = bits(load(values, first, 32) != 0.0)
            else:
                for column in range(first, n_features):
                    mask |= (values[column] != 0) << (column - first)
            while mask:
                column = first + lowest_bit(mask)
                centers.columns[at], centers.values[at] = column, values[column]
                at, mask = at + 1, mask & (mask - 1)
        note_sq_length(centers, center)
        center = next_part(parts)


def expand(centers: Centers, n_features: int, control: Control) -> Floats:
    k = len(centers.starts)
    dense = np.zeros((k, n_features))
    run_parts(_scatter_values, k, k, dense.size, control, centers, dense)
    return dense


@kernel
def _scatter_values(parts: Parts, centers: Centers, dense: Floats) -> None:
    center = first_part(parts)
    while center >= 0:
        for at in range(centers.starts[center], centers.stops[center]):
            dense[center, centers.columns[at]] = centers.values[at]
        center = next_part(parts)


@kernel
def view_as_centers(points: Points, rows: Indices) -> Centers:
    starts, stops = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    centers = Centers(starts, stops, points.columns, points.values, np.empty((len(rows), 2)))
    for center, row in enumerate(rows):
        starts[center], stops[center] = points.indptr[row], points.indptr[row + 1]
        note_sq_length(centers, center)
    return centers


@inline
def scatter_to_slots(points: Points, centers: Centers, center: int, factor: float, target: Floats, stride: int) -> None:
    """Write a centre's values, times `factor`, at every `stride`-th place of `target`. A factor of 0 clears them."""
    for at in range(centers.starts[center], centers.stops[center]):
        slot = pointer(points.slot_of, 0)[pointer(centers.columns, 0)[at]]
        if slot >= 0:
            target[slot * stride] = pointer(centers.values, 0)[at] * factor
