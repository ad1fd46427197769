"""Labels new rows in a single pass, by float64 differences from every centre.

With few centres, reading the rows costs more than the arithmetic, so this beats checking them and then filtering.
Float32 rows are first compared in float32, and float64 is kept for a tile in which that proves too little.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, Singles
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN
from kmeansd_kernels.native.distances import MIN_FUSED_WIDTH, add_difference_in_order, to_distances
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, prefetch, read_unmasked, singles_at
from kmeansd_kernels.native.simd import (
    LANES,
    bits,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    pointer,
    splat,
    square_root,
    stack,
    store,
    transpose,
    where,
)
from kmeansd_kernels.tuning.one_pass import prefers_float32

_GROUP = 4  # centres that are measured together, which keeps enough sums in flight
_N_SUMS = _GROUP * LANES
_MAX_SQ_DIST = 1e90  # A row any farther from every centre may hold a value that is too large, or not finite.
_PREFETCHED_BYTES = 4096  # how far past a tile's end
_SINGLES_GROUP = 8
_N_SINGLE_SUMS = _SINGLES_GROUP * LANES
_ROUNDING, _UNDERFLOW = 2.0**-24, 2.0**-50  # as in docs/exactness.md


class _Filter(NamedTuple):
    """A nearest centre is proved if the next is farther than `ratio` times its distance, plus `margin`."""

    centers: Singles  # (groups, n_features, _SINGLES_GROUP), infinite in the padding; empty for no filter
    ratio: float
    margin: float


_NO_FILTER = _Filter(np.empty((0, 0, _SINGLES_GROUP), np.float32), 0.0, 0.0)


def label_rows(
    points: DenseMatrix, centers: Floats, metric: int, measures: bool, control: Control
) -> tuple[Labels, Floats] | None:
    """Return each row's label and, if it `measures`, its distance. Return None if the values need a closer check."""
    n_rows, work_per_row = points.n_rows, (len(centers) // LANES + 1) * (points.n_features + 3)
    labels, distances, suspect = np.empty(n_rows, np.int32), np.empty(n_rows * measures), np.zeros(1, np.bool_)
    reader, centers = make_reader(points), np.array(centers, np.float64, order="C")
    filters = filters_in_float32(points.values, len(centers), metric, measures) and not reader.scaled
    arguments = reader, centers, _make_filter(centers) if filters else _NO_FILTER, metric, labels, distances, suspect
    run_parts(_label_parts, n_rows, part_count(n_rows, work_per_row), n_rows * work_per_row * 2, control, *arguments)
    return None if suspect[0] else (labels, distances)


def filters_in_float32(values: DenseValues, k: int, metric: int, measures: bool) -> bool:
    return metric == EUCLIDEAN and not measures and values.dtype == np.float32 and prefers_float32(len(values), k)


@kernel
def _make_filter(centers: Floats) -> _Filter:
    k, n_features = centers.shape
    grouped = np.full((-(-k // _SINGLES_GROUP), n_features, _SINGLES_GROUP), np.inf, np.float32)
    max_sq_length = 0.0
    for center in range(k):
        sq_length = 0.0
        for column in range(n_features):
            grouped[center // _SINGLES_GROUP, column, center % _SINGLES_GROUP] = centers[center, column]
            sq_length += centers[center, column] ** 2
        max_sq_length = max(max_sq_length, sq_length)
    return _Filter(
        grouped, 1 + 2 * (n_features + 12) * _ROUNDING, 3 * _ROUNDING * math.sqrt(max_sq_length) + _UNDERFLOW
    )


@kernel
def _label_parts(
    parts: Parts,
    reader: Reader,
    centers: Floats,
    rough: _Filter,
    metric: int,
    labels: Labels,
    distances: Floats,
    suspect: Labels,
) -> None:
    tile = np.empty((reader.padded, LANES))  # a row to each lane
    singles = np.empty(tile.shape, np.float32)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        if not _label_range(parts, reader, start, stop, tile, singles, centers, rough, metric, labels, distances):
            suspect[0] = True
        part = next_part(parts)


@routine
def _label_range(
    parts: Parts,
    reader: Reader,
    start: int,
    stop: int,
    tile: Floats,
    singles: Singles,
    centers: Floats,
    rough: _Filter,
    metric: int,
    labels: Labels,
    distances: Floats,
) -> bool:
    """Return whether every row lay within reach of a centre."""
    sums, spare_labels, spare_distances = stack(np.float64, _N_SUMS), stack(np.int32, LANES), stack(np.float64, LANES)
    for first in range(start, stop, LANES):
        may_filter = len(rough.centers) > 0 and first + LANES <= stop and not halted(parts)
        if may_filter and _label_in_float32(reader, first, singles, rough, labels):
            continue
        _fill_tile(reader, first, stop, tile)
        best, nearest = splat(math.inf, LANES), splat(0.0, LANES)
        for group in range(0, len(centers), _GROUP):
            # Constant arguments give each case a loop with no branch.
            if metric == MANHATTAN:
                _sum_differences(tile, centers, group, MANHATTAN, 0, sums)
            elif reader.n_features < MIN_FUSED_WIDTH:
                _sum_differences(tile, centers, group, EUCLIDEAN, 0, sums)
            else:
                _sum_differences(tile, centers, group, EUCLIDEAN, MIN_FUSED_WIDTH, sums)
            for member in range(_GROUP):
                sq_dists = load(sums, member * LANES, LANES)
                nearest, best = where(sq_dists < best, float(group + member), nearest), minimum(sq_dists, best)
        if bits(best < _MAX_SQ_DIST) != (1 << LANES) - 1 or halted(parts):
            return False
        if first + LANES <= stop:
            store(labels, first, convert(nearest, np.int32))
            if len(distances):
                store(distances, first, to_distances(best, metric))
            continue
        store(spare_labels, 0, convert(nearest, np.int32))
        store(spare_distances, 0, to_distances(best, metric))
        for lane in range(stop - first):
            labels[first + lane] = spare_labels[lane]
            if len(distances):
                distances[first + lane] = spare_distances[lane]
    return True


@routine
def _label_in_float32(reader: Reader, first: int, tile: Singles, rough: _Filter, labels: Labels) -> bool:
    """Label a whole tile, and return whether every label is proved. NaN and overflow prove nothing."""
    square, sums = stack(np.float32, 64), stack(np.float32, _N_SINGLE_SUMS)
    ahead = locate(reader, first).address + LANES * reader.row_bytes + _PREFETCHED_BYTES
    for lane in range(0, LANES, 8):
        for column in range(0, reader.padded, 8):
            for row in range(8):
                prefetch(ahead + lane * reader.row_bytes + (column + row) * 32)
                store(square, 8 * row, singles_at(locate(reader, first + lane + row).address + 4 * column))
            transpose(square, 0, tile, column * LANES + lane, LANES)
    best = second = splat(np.float32(np.inf), LANES)
    nearest = splat(np.float32(0), LANES)
    for group in range(len(rough.centers)):
        centers = pointer(rough.centers, group * reader.n_features * _SINGLES_GROUP)
        for member in range(_SINGLES_GROUP):
            store(sums, member * LANES, splat(np.float32(0), LANES))
        for column in range(reader.n_features):
            values = load(tile, column * LANES, LANES)
            for member in range(_SINGLES_GROUP):
                difference = values - centers[column * _SINGLES_GROUP + member]
                store(sums, member * LANES, multiply_add(difference, difference, load(sums, member * LANES, LANES)))
        for member in range(_SINGLES_GROUP):
            sq_dists = load(sums, member * LANES, LANES)
            nearest = where(sq_dists < best, np.float32(group * _SINGLES_GROUP + member), nearest)
            best, second = minimum(sq_dists, best), minimum(maximum(sq_dists, best), second)
    store(labels, first, convert(nearest, np.int32))
    limits = multiply_add(square_root(best), np.float32(rough.ratio), np.float32(rough.margin))
    return bool(bits(limits < square_root(second)) & bits(second < np.float32(np.inf)) == (1 << LANES) - 1)


@inline
def _fill_tile(reader: Reader, first: int, stop: int, tile: Floats) -> None:
    """The last row fills a short tile. The CPU cannot foresee reads that cross rows, so the next are prefetched."""
    square = stack(np.float64, 64)
    ahead = locate(reader, first).address + LANES * reader.row_bytes + _PREFETCHED_BYTES
    for lane in range(0, LANES, 8):
        for column in range(0, reader.padded, 8):
            for row in range(8):
                prefetch(ahead + lane * reader.row_bytes + (column + row) * 8 * reader.itemsize)
                store(square, 8 * row, read_unmasked(reader, locate(reader, min(first + lane + row, stop - 1)), column))
            transpose(square, 0, tile, column * LANES + lane, LANES)


@inline
def _sum_differences(tile: Floats, centers: Floats, group: int, metric: int, width: int, sums: Floats) -> None:
    """The last centre fills a short group, and loses the ties. `width` only chooses the rounding."""
    k, n_features = centers.shape
    for member in range(_GROUP):
        store(sums, member * LANES, splat(0.0, LANES))
    for column in range(n_features):
        values = load(tile, column * LANES, LANES)
        for member in range(_GROUP):
            difference = values - pointer(centers, min(group + member, k - 1) * n_features)[column]
            added = add_difference_in_order(load(sums, member * LANES, LANES), difference, metric, width)
            store(sums, member * LANES, added)
