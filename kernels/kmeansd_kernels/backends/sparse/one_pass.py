"""Labels sparse rows by a few centres in one float64 pass over the caller's own arrays.

Sorting the rows and filling the float32 table would take several times as long as the products do. A row that this pass
cannot prove is left for `labelling`. docs/exactness.md derives the bound.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, plain
from kmeansd_kernels.backends.sparse.exact import AT_RIGHT_ANGLES, PLAIN_SUM_LIMIT
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseValues
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.simd import (
    Vector,
    address_of,
    bits,
    gather,
    least,
    load,
    lowest_bit,
    multiply_add,
    pointer,
    splat,
    stack,
    store,
    where,
)

AMBIGUOUS, _UNUSABLE = -1, -2  # These stand in place of a label.
_BLOCK, _HALF = 8, 4  # centres in a vector, and in half of one
_ROUNDING = 2.0**-49  # for each term of a sum
_MIN_SQ_LENGTH, _MAX_SQ_LENGTH = 1e-120, 1e120  # Between these, validation would refuse no value of a row.


class _Rows(NamedTuple):
    indptr: Indices
    columns: Labels
    values: Floats
    spherical: bool
    needs_lengths: bool  # The squares of a row's values add up to its squared length only if no column repeats.


class _Centers(NamedTuple):
    entries: Floats  # (columns × stride,): a vector may reach into the next column's
    stride: int  # k, rounded up to half vectors
    sq_lengths: Floats  # (blocks × _BLOCK,): infinite in the padding
    longest: float
    n_features: int


def label_rows(
    values: SparseValues, centers: Floats, spherical: bool, measures: bool, control: Control
) -> tuple[Labels, Floats] | None:
    """Return labels, of which some may be `AMBIGUOUS`, and squared distances. Return None if values need checking."""
    n_rows = len(values)
    rows = _Rows(
        plain(values.indptr, np.int64),
        plain(values.indices, np.int32),
        plain(values.data),
        spherical,
        spherical or measures,
    )
    labels, sq_dists = np.empty(n_rows, np.int32), np.empty(n_rows)
    cycles = (values.nnz + 8 * n_rows) * (1 + len(centers) // _BLOCK)
    n_parts = part_count(n_rows, values.nnz // n_rows)
    run_parts(_label, n_rows, n_parts, cycles, control, rows, _transpose(plain(centers)), labels, sq_dists)
    return None if labels.min() == _UNUSABLE else (labels, sq_dists)


@kernel
def _transpose(centers: Floats) -> _Centers:
    k, n_features = centers.shape
    stride = -(-k // _HALF) * _HALF
    entries, sq_lengths = np.empty(n_features * stride + 2 * _BLOCK), np.empty(-(-k // _BLOCK) * _BLOCK)
    entries = entries[-address_of(pointer(entries, 0)) // 8 % _BLOCK :]  # It starts on a cache line.
    store(entries, n_features * stride, splat(0.0, _BLOCK))
    for first in range(0, k, _HALF):
        store(sq_lengths, first, _copy_columns(centers, first, pointer(entries, first), stride))
    longest = 0.0
    for center in range(k):
        longest = max(longest, math.sqrt(sq_lengths[center]))
    for center in range(k, len(sq_lengths)):
        sq_lengths[center] = np.inf
    return _Centers(entries, stride, sq_lengths, longest, n_features)


@inline
def _copy_columns(centers: Floats, first: int, entries: Floats, stride: int) -> Vector:
    """Copy `_HALF` centres, repeating the last if they run out, and return their squared lengths."""
    (k, n_features), offsets = centers.shape, stack(np.int64, _HALF)
    for lane in range(_HALF):
        offsets[lane] = min(first + lane, k - 1) * n_features
    starts, sq_lengths = load(offsets, 0, _HALF), splat(0.0, _HALF)
    for column in range(n_features):
        some = gather(pointer(centers, column), starts)
        store(entries, column * stride, some)
        sq_lengths = multiply_add(some, some, sq_lengths)
    return sq_lengths


@kernel
def _label(parts: Parts, rows: _Rows, centers: _Centers, labels: Labels, sq_dists: Floats) -> None:
    last_rows = np.full(centers.n_features, -1, np.int32)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        _label_part(rows, start, stop, centers, last_rows, labels, sq_dists)
        part = next_part(parts)


@routine
def _label_part(
    rows: _Rows, start: int, stop: int, centers: _Centers, last_rows: Labels, labels: Labels, sq_dists: Floats
) -> None:
    for row in range(start, stop):
        pointer(labels, 0)[row], pointer(sq_dists, 0)[row] = _label_row(rows, row, centers, pointer(last_rows, 0))


@inline
def _label_row(rows: _Rows, row: int, centers: _Centers, last_rows: Labels) -> tuple[int, float]:
    """`last_rows` has the last row in which each column was seen, which shows a column that a row repeats."""
    start, stop = pointer(rows.indptr, row)[0], pointer(rows.indptr, row)[1]
    columns, values, entries = pointer(rows.columns, 0), pointer(rows.values, 0), pointer(centers.entries, 0)
    if rows.spherical and start == stop:
        return 0, AT_RIGHT_ANGLES
    products, sq_length, has_repeats = splat(0.0, _BLOCK), 0.0, False
    for at in range(start, stop):
        column, value = columns[at], values[at]
        products = multiply_add(load(entries, column * centers.stride, _BLOCK), value, products)
        sq_length += value * value
        if rows.needs_lengths:
            has_repeats |= last_rows[column] == np.int32(row)
            last_rows[column] = row
    if start < stop and not _MIN_SQ_LENGTH < sq_length < _MAX_SQ_LENGTH:
        return _UNUSABLE, 0.0
    factor, sq_length = (-2 / math.sqrt(sq_length), 1.0) if rows.spherical else (-2.0, sq_length)
    label, lowest, runner_up = 0, np.inf, np.inf
    for first in range(0, len(centers.sq_lengths), _BLOCK):
        if first:
            products, entries = splat(0.0, _BLOCK), pointer(centers.entries, first)
            for at in range(start, stop):
                products = multiply_add(load(entries, columns[at] * centers.stride, _BLOCK), values[at], products)
        scores = multiply_add(products, factor, load(centers.sq_lengths, first, _BLOCK))
        best = least(scores)
        mask = bits(scores == best)
        second = best if mask & (mask - 1) else least(where(scores == best, np.inf, scores))
        label = first + lowest_bit(mask) if best < lowest else label
        lowest, runner_up = min(lowest, best), min(runner_up, second, max(lowest, best))
    n_values, sq_dist = stop - start, sq_length + lowest
    margin = _ROUNDING * (centers.n_features + n_values + 8) * (n_values * sq_length + centers.longest**2)
    has_cancelled = rows.needs_lengths and sq_dist < PLAIN_SUM_LIMIT * sq_length
    if has_repeats or has_cancelled or not runner_up - lowest > margin + _MIN_SQ_LENGTH**2:
        return AMBIGUOUS, 0.0
    return label, sq_dist
