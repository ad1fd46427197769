"""Checking sparse values, and bringing them to the one form that the kernels read."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, plain
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseMatrix, SparseValues
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.simd import load, pointer, splat, stack, store, total, where, zeros
from kmeansd_kernels.validate import LARGEST_VALUE, SMALLEST_SPREAD, check_weights, describe_unusable

_MAX_RANKED = 2048  # Up to this many values in a row, comparing all pairs in vectors is quicker than a sort.
_LANES = 32


def validate_sparse(values: SparseValues, weights: Numbers | None, unit_length: bool, control: Control) -> SparseMatrix:
    """The matrix shares the user's arrays where they are in the right form already."""
    values.check_structure()
    values = SparseValues(
        plain(values.data), plain(values.indices, np.int32), plain(values.indptr, np.int64), values.shape
    )
    if not _is_canonical(values.indptr, values.indices, values.data):
        values = _make_canonical(values, control)
    _check_magnitudes(values)
    matrix = SparseMatrix(values, check_weights(weights, len(values)), values.shape[1])
    return _normalize_rows(matrix) if unit_length else matrix


@kernel
def _is_canonical(indptr: Indices, indices: Labels, data: Floats) -> bool:
    columns, values, n_faults = pointer(indices, 0), pointer(data, 0), 0
    for at in range(len(data)):
        n_faults += values[at] == 0
    for at in range(1, len(data)):
        n_faults += columns[at] <= columns[at - 1]
    for row in range(1, len(indptr) - 1):
        if 0 < indptr[row] < indptr[row + 1]:  # A new row may begin at any column.
            n_faults -= columns[indptr[row]] <= columns[indptr[row] - 1]
    return n_faults == 0


def _make_canonical(values: SparseValues, control: Control) -> SparseValues:
    """Sort each row, add up its repeated columns and drop its zeros, in a copy. scikit-learn's TF-IDF is unsorted."""
    indptr, n_rows = values.indptr, len(values)
    indices, data = np.empty_like(values.indices), np.zeros(values.nnz)
    arguments = indptr, values.indices, values.data, indices, data
    run_parts(_sort_rows, n_rows, part_count(n_rows, values.nnz // n_rows), 8 * values.nnz, control, *arguments)
    for row in np.flatnonzero(np.diff(indptr) > _MAX_RANKED):
        control.check()
        span = slice(indptr[row], indptr[row + 1])
        columns, places = np.unique(values.indices[span], return_inverse=True)
        indices[span][: len(columns)], data[span][: len(columns)] = columns, np.bincount(places, values.data[span])
    if not data.all():
        kept = np.flatnonzero(data)
        data, indices, indptr = data[kept], indices[kept], kept.searchsorted(indptr)
    return SparseValues(data, indices, indptr, values.shape)


@kernel
def _sort_rows(
    parts: Parts, indptr: Indices, indices: Labels, data: Floats, new_indices: Labels, new_data: Floats
) -> None:
    """Put each value at its column's rank in the row. A repeat has the same rank, and leaves a zero after it."""
    columns, ranks = np.zeros(_MAX_RANKED + _LANES, np.int32), np.empty(_LANES, np.int32)
    part = first_part(parts)
    while part >= 0:
        first_row, stop_row = rows_of_part(parts, part)
        for row in range(first_row, stop_row):
            start, n_values = indptr[row], indptr[row + 1] - indptr[row]
            if n_values > _MAX_RANKED:
                continue
            for index in range(n_values):
                columns[index] = pointer(indices, start)[index]
            for first in range(0, n_values, _LANES):
                some, below = load(columns, first, _LANES), zeros(columns, _LANES)
                for index in range(n_values):
                    below = where(columns[index] < some, below + 1, below)
                store(ranks, 0, below)
                for lane in range(min(_LANES, n_values - first)):
                    pointer(new_indices, start)[ranks[lane]] = columns[first + lane]
                    pointer(new_data, start)[ranks[lane]] += pointer(data, start + first)[lane]
        part = next_part(parts)


def _check_magnitudes(values: SparseValues) -> None:
    largest = np.maximum(values.data.max(initial=0), -values.data.min(initial=0))
    if not largest <= LARGEST_VALUE:
        at = int(np.argmin(np.abs(values.data) <= LARGEST_VALUE))
        row = int(values.indptr.searchsorted(at, "right")) - 1
        raise BadDataError(describe_unusable(row, int(values.indices[at]), float(values.data[at])))
    if 0 < largest < SMALLEST_SPREAD:
        raise BadDataError(
            f"The values reach only {largest:g}, too little to square. Rescale them to above {SMALLEST_SPREAD:g}."
        )


def _normalize_rows(matrix: SparseMatrix) -> SparseMatrix:
    """A row of zeros has no direction, so it gets no weight."""
    values, weights = matrix.values, matrix.weights
    lengths, data = _divide_by_lengths(values.indptr, values.indices, values.data, np.empty(values.nnz))
    is_filled = np.diff(values.indptr) > 0
    if (is_short := is_filled & (lengths < SMALLEST_SPREAD)).any():
        raise BadDataError(f"Row {is_short.argmax()} (counting from 0) is too short to have a direction for cosine.")
    if not is_filled.all():
        weights = np.where(is_filled, 1.0 if weights is None else weights, 0.0)
    return SparseMatrix(SparseValues(data, values.indices, values.indptr, values.shape), weights, matrix.width, lengths)


@kernel
def _divide_by_lengths(indptr: Indices, indices: Labels, data: Floats, divided: Floats) -> tuple[Floats, Floats]:
    """The squares are summed in eight lanes, so that a row gets the very bits that it would if it were dense."""
    lengths, squares = np.empty(len(indptr) - 1), stack(np.float64, 8)
    for row in range(len(lengths)):
        store(squares, 0, splat(0.0, 8))
        for at in range(indptr[row], indptr[row + 1]):
            squares[indices[at] & 7] += data[at] * data[at]
        lengths[row] = np.sqrt(total(load(squares, 0, 8)))
        gain = 1 / lengths[row]
        for at in range(indptr[row], indptr[row + 1]):
            divided[at] = data[at] * gain
    return lengths, divided
