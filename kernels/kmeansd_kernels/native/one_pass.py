"""Labels new rows in a single pass, by float64 differences from every centre.

With few centres, reading the rows costs more than the arithmetic, so this beats checking them and then filtering.
"""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN
from kmeansd_kernels.native.distances import MIN_FUSED_WIDTH, add_difference_in_order, to_distances
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, prefetch, read_unmasked
from kmeansd_kernels.native.simd import (
    LANES,
    bits,
    convert,
    load,
    minimum,
    pointer,
    splat,
    stack,
    store,
    transpose,
    where,
)

_GROUP = 4  # centres that are measured together, which keeps enough sums in flight
_N_SUMS = _GROUP * LANES
_MAX_SQ_DIST = 1e90  # A row any farther from every centre may hold a value that is too large, or not finite.
_PREFETCHED_BYTES = 4096  # how far past a tile's end


def label_rows(
    points: DenseMatrix, centers: Floats, metric: int, measures: bool, control: Control
) -> tuple[Labels, Floats] | None:
    """Return each row's label and, if it `measures`, its distance. Return None if the values need a closer check."""
    n_rows, work_per_row = points.n_rows, (len(centers) // LANES + 1) * (points.n_features + 3)
    labels, distances, suspect = np.empty(n_rows, np.int32), np.empty(n_rows * measures), np.zeros(1, np.bool_)
    arguments = make_reader(points), np.array(centers, np.float64, order="C"), metric, labels, distances, suspect
    run_parts(_label_parts, n_rows, part_count(n_rows, work_per_row), n_rows * work_per_row * 2, control, *arguments)
    return None if suspect[0] else (labels, distances)


@kernel
def _label_parts(
    parts: Parts, reader: Reader, centers: Floats, metric: int, labels: Labels, distances: Floats, suspect: Labels
) -> None:
    tile = np.empty((reader.padded, LANES))  # a row to each lane
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        if not _label_range(parts, reader, start, stop, tile, centers, metric, labels, distances):
            suspect[0] = True
        part = next_part(parts)


@routine
def _label_range(
    parts: Parts,
    reader: Reader,
    start: int,
    stop: int,
    tile: Floats,
    centers: Floats,
    metric: int,
    labels: Labels,
    distances: Floats,
) -> bool:
    """Return whether every row lay within reach of a centre."""
    sums, spare_labels, spare_distances = stack(np.float64, _N_SUMS), stack(np.int32, LANES), stack(np.float64, LANES)
    for first in range(start, stop, LANES):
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
