"""`Rows.shortlist` on the CPU.

With few columns or few centres, every distance is measured, unless bounding boxes rule it out. Otherwise float32
products bound them all from below, and centres are measured in that order until no other can enter the list.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.boxes import bound_by_box, count_block_rows, keep_candidates
from kmeansd_kernels.backends.shortlist import Shortlists
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import zero_padded
from kmeansd_kernels.native.jit import allocating, inline, kernel, routine
from kmeansd_kernels.native.nearest import UNDERFLOW, Search, prepare_search, score_block, to_float32
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, read, read_row
from kmeansd_kernels.native.simd import (
    LANES,
    bits,
    convert,
    least,
    load,
    lowest_bit,
    minimum,
    multiply_add,
    pointer,
    splat,
    stack,
    store,
    total,
    transpose,
    where,
)

_WIDTH = 16  # lanes
_GROUP = LANES // 4  # centres that a tile is measured against at once
_N_SUMS = _GROUP * _WIDTH
_MAX_DIRECT_FEATURES = 48  # With more columns, float32 products and m exact distances take less time.
_MAX_PARTS, _MIN_PART_ROWS = 256, 192


def shortlist(
    points: DenseMatrix,
    reader: Reader,
    order: Indices | None,
    centers: Floats,
    prices: Floats,
    m: int,
    control: Control,
) -> Shortlists:
    """`order` is that of `boxes.order_in_blocks`, if boxes are to be used."""
    n_rows, (k, n_features) = points.n_rows, centers.shape
    lists = Shortlists(np.empty((n_rows, m), np.int32), np.empty((n_rows, m)))
    n_parts, cycles = min(_MAX_PARTS, -(-n_rows // _MIN_PART_ROWS)), n_rows * (k + 4 * m) * (n_features + 8) / 12
    if order is not None:
        n_blocks, columns = -(-n_rows // count_block_rows(n_rows)), np.array(centers.T, np.float64, order="C")
        cycles = min(cycles, n_blocks * k * 4 + n_rows * 200)
        run_parts(
            _list_by_boxes, n_rows, n_blocks, cycles, control, reader, order, columns, _pad_prices(prices, 1), lists
        )
    elif n_features <= _MAX_DIRECT_FEATURES or k <= 2 * m:
        arguments = reader, zero_padded(centers, _GROUP, 8), _pad_prices(prices, _GROUP), lists
        run_parts(_list_directly, n_rows, n_parts, cycles, control, *arguments)
    else:
        search = prepare_search(points, centers, 0, EUCLIDEAN)
        run_parts(
            _list_by_products, n_rows, n_parts, cycles, control, reader, search, _pad_prices(prices, _WIDTH), lists
        )
    return lists


def _pad_prices(prices: Floats, multiple: int) -> Floats:
    return np.append(prices, np.full(-len(prices) % multiple, math.inf))


class _Scratch(NamedTuple):
    tile: Floats  # (padded, _WIDTH): a row in each lane
    sq_dists: Floats  # (k, _WIDTH)
    least_priced: Floats  # (m, _WIDTH)
    least_labels: Labels


@allocating
def _new_scratch(reader: Reader, k: int, m: int) -> _Scratch:
    shape = m, _WIDTH
    return _Scratch(
        np.empty((reader.padded, _WIDTH)), np.empty((k, _WIDTH)), np.empty(shape), np.empty(shape, np.int32)
    )


@kernel
def _list_directly(parts: Parts, reader: Reader, centers: Floats, prices: Floats, lists: Shortlists) -> None:
    scratch, rows = _new_scratch(reader, len(centers), lists.labels.shape[1]), np.empty(parts.size, np.int64)
    labels = np.arange(len(centers)).astype(np.int32)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for row in range(start, stop):
            rows[row - start] = row
        _list_rows(parts, reader, rows[: max(stop - start, 0)], centers, prices, labels, scratch, lists)
        part = next_part(parts)


@kernel
def _list_by_boxes(
    parts: Parts, reader: Reader, order: Indices, columns: Floats, prices: Floats, lists: Shortlists
) -> None:
    """Each part is a block of `order`. `columns` is the centres, transposed."""
    (n_features, k), m = columns.shape, lists.labels.shape[1]
    scratch, box, bounds = _new_scratch(reader, k + _GROUP, m), np.empty((3, reader.padded)), np.empty((2, k))
    kept_centers, kept_prices = np.zeros((k + _GROUP, n_features)), np.empty(k + _GROUP)
    kept, cheapest = np.empty(k, np.int32), np.empty(m)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        bound_by_box(reader, order[start:stop], columns, box, bounds)
        n_kept = keep_candidates(bounds, prices, cheapest, kept)
        for at in range(n_kept):
            kept_prices[at] = prices[kept[at]]
            for column in range(n_features):
                kept_centers[at, column] = columns[column, kept[at]]
        kept_prices[n_kept : n_kept + _GROUP] = math.inf
        whole_groups = kept_centers[: -(-n_kept // _GROUP) * _GROUP]
        _list_rows(parts, reader, order[start:stop], whole_groups, kept_prices, kept, scratch, lists)
        part = next_part(parts)


@routine
def _list_rows(
    parts: Parts,
    reader: Reader,
    rows: Indices,
    centers: Floats,
    prices: Floats,
    labels: Labels,
    scratch: _Scratch,
    lists: Shortlists,
) -> None:
    """Measure a tile of rows at a time against all these centres, whose labels are given."""
    (tile, sq_dists, least_priced, least_labels), square = scratch, stack(np.float64, 64)
    m = len(least_priced)
    for first in range(0, len(rows), _WIDTH):
        if halted(parts):
            break
        for half in range(0, _WIDTH, 8):
            for column in range(0, reader.padded, 8):
                for lane in range(8):
                    row = pointer(rows, 0)[min(first + half + lane, len(rows) - 1)]
                    store(square, 8 * lane, read(reader, locate(reader, row), column))
                transpose(square, 0, tile, column * _WIDTH + half, _WIDTH)
        _rank_tile(tile[: reader.n_features], centers, prices, sq_dists, least_priced, least_labels)
        for lane in range(min(_WIDTH, len(rows) - first)):
            for rank in range(m):
                at, center = pointer(rows, first)[lane] * m + rank, pointer(least_labels, 0)[rank * _WIDTH + lane]
                pointer(lists.labels, 0)[at] = pointer(labels, 0)[center]
                pointer(lists.sq_dists, 0)[at] = pointer(sq_dists, 0)[center * _WIDTH + lane]


@routine
def _rank_tile(
    tile: Floats, centers: Floats, prices: Floats, sq_dists: Floats, least_priced: Floats, least_labels: Labels
) -> None:
    last, sums = least_priced.size - _WIDTH, stack(np.float64, _N_SUMS)
    for at in range(0, least_priced.size, _WIDTH):
        store(least_priced, at, splat(math.inf, _WIDTH))
    for first in range(0, len(centers), _GROUP):
        for member in range(_GROUP):
            store(sums, member * _WIDTH, splat(0.0, _WIDTH))
        for column in range(len(tile)):
            for member in range(_GROUP):
                coordinate = pointer(centers, (first + member) * centers.shape[1])[column]
                differences, at = load(tile, column * _WIDTH, _WIDTH) - coordinate, member * _WIDTH
                store(sums, at, multiply_add(differences, differences, load(sums, at, _WIDTH)))
        store(sq_dists, first * _WIDTH, load(sums, 0, _N_SUMS))
        for center in range(first, first + _GROUP):
            entering = load(sq_dists, center * _WIDTH, _WIDTH) + pointer(prices, 0)[center]
            if bits(entering < load(least_priced, last, _WIDTH)):
                priced, labels = entering, splat(np.int32(center), _WIDTH)
                for at in range(0, least_priced.size, _WIDTH):  # It takes its place, and pushes the later ones down.
                    held, held_labels = load(least_priced, at, _WIDTH), load(least_labels, at, _WIDTH)
                    precedes = entering < held
                    store(least_priced, at, where(precedes, priced, held))
                    store(least_labels, at, where(precedes, labels, held_labels))
                    priced, labels = where(precedes, held, priced), where(precedes, held_labels, labels)


@kernel
def _list_by_products(parts: Parts, reader: Reader, search: Search, prices: Floats, lists: Shortlists) -> None:
    points, sq_lengths = np.empty((search.block_rows, reader.padded)), np.empty(search.block_rows)
    coordinates, bounds = np.zeros(points.shape, np.float32), np.empty(len(prices))
    scores = np.empty((search.block_rows, len(search.sq_lengths)), np.float32)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, search.block_rows):
            if halted(parts):
                break
            n_rows = min(search.block_rows, stop - first)
            for row in range(n_rows):
                read_row(reader, first + row, points[row])
                sq_lengths[row] = to_float32(search, points[row], coordinates[row])
            score_block(search, coordinates, n_rows, scores)
            for row in range(n_rows):
                _bound_by_scores(search, prices, scores[row], sq_lengths[row], bounds)
                labels, sq_dists = lists.labels[first + row], lists.sq_dists[first + row]
                _list_by_bounds(search.centers, prices, points[row], bounds, labels, sq_dists)
        part = next_part(parts)


@inline
def _pop_least(values: Floats) -> int:
    """Return where the first of the least values is, and make it infinite."""
    lanes = load(values, 0, _WIDTH)
    for first in range(_WIDTH, len(values), _WIDTH):
        lanes = minimum(lanes, load(values, first, _WIDTH))
    lowest, found = least(lanes), 0
    for first in range(len(values) - _WIDTH, -1, -_WIDTH):  # An early exit would be mispredicted.
        matches = bits(load(values, first, _WIDTH) == lowest)
        found = first + lowest_bit(matches | 1 << _WIDTH) if matches else found
    pointer(values, 0)[found] = math.inf
    return found


@inline
def _bound_by_scores(search: Search, prices: Floats, scores: Singles, sq_length: float, bounds: Floats) -> None:
    own_term, unit = sq_length * (1 - search.tolerance) - UNDERFLOW, 1 / search.gain
    for first in range(0, len(bounds), _WIDTH):
        sq_dists = (convert(load(scores, first, _WIDTH), np.float64) + own_term) * unit * unit
        store(bounds, first, sq_dists + load(prices, first, _WIDTH))


@routine
def _list_by_bounds(
    centers: Floats, prices: Floats, point: Floats, bounds: Floats, labels: Labels, sq_dists: Floats
) -> None:
    last = len(labels) - 1
    for rank in range(len(labels)):
        center = _pop_least(bounds)
        _insert(prices, labels, sq_dists, rank, center, _measure(point, centers, center))
    for first in range(0, len(bounds), _WIDTH):
        may_enter = bits(load(bounds, first, _WIDTH) <= sq_dists[last] + prices[labels[last]])
        while may_enter:
            center = first + lowest_bit(may_enter)
            sq_dist = _measure(point, centers, center)
            if _precedes(prices, center, sq_dist, labels[last], sq_dists[last]):
                _insert(prices, labels, sq_dists, last, center, sq_dist)
            may_enter &= may_enter - 1


@inline
def _insert(prices: Floats, labels: Labels, sq_dists: Floats, rank: int, center: int, sq_dist: float) -> None:
    """Put a centre in its place among the first `rank` entries, over the one that follows them."""
    while rank and _precedes(prices, center, sq_dist, labels[rank - 1], sq_dists[rank - 1]):
        labels[rank], sq_dists[rank] = labels[rank - 1], sq_dists[rank - 1]
        rank -= 1
    labels[rank], sq_dists[rank] = center, sq_dist


@inline
def _precedes(prices: Floats, center: int, sq_dist: float, other: int, other_sq_dist: float) -> bool:
    priced, other_priced = sq_dist + prices[center], other_sq_dist + prices[other]
    return bool(priced < other_priced or (priced == other_priced and center < other))


@routine
def _measure(point: Floats, centers: Floats, center: int) -> float:
    """Sum four vectors at a time, so that no addition waits for the last."""
    start, n_whole = center * len(point), len(point) // 32 * 32
    sums, rest = splat(0.0, 32), splat(0.0, 8)
    for column in range(0, n_whole, 32):
        differences = load(point, column, 32) - load(centers, start + column, 32)
        sums = multiply_add(differences, differences, sums)
    for column in range(n_whole, len(point), 8):
        last_differences = load(point, column, 8) - load(centers, start + column, 8)
        rest = multiply_add(last_differences, last_differences, rest)
    return total(sums) + total(rest)  # type: ignore[no-any-return]
