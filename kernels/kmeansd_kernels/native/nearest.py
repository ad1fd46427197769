"""Each row's m nearest centres, exactly as float64 orders them, with no matrix of all the distances.

For a block of rows, float32 products bound every squared distance from both sides. A limit is found that m of the
upper bounds are within, and only a centre whose lower bound is within it too is then measured in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, Singles
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import MANHATTAN
from kmeansd_kernels.native.distances import add_difference_in_order, to_distance, zero_padded
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, make_reader, padded, read_row, round_up
from kmeansd_kernels.native.simd import (
    LANES,
    bits,
    convert,
    least,
    list_bits,
    load,
    maximum,
    minimum,
    multiply_add,
    pointer,
    splat,
    stack,
    store,
    total,
    transpose,
    where,
    zeros,
)

_GROUP = 6  # rows multiplied at once
_VECTORS = LANES // 4  # of centres multiplied at once. With `_GROUP`, the sums take three quarters of the registers.
_PANEL = _VECTORS * LANES
_N_SUMS = _GROUP * _PANEL
_MAX_BLOCK_ROWS, _MAX_BLOCK_VALUES = 16 * _GROUP, 2**21
_MAX_PARTS = 256
_RANGE_BITS = 40  # The largest coordinate is scaled to about 2 ** this.
UNDERFLOW = 2.0**-80  # a squared distance that covers whatever underflows
_ORIGIN_SAMPLE = 31
_GROUPS_PER_NEAREST = 4  # About one in eight of the nearest then shares its group with a nearer one.
_MAX_BISECTIONS = 24
_MAX_COUNTED = 512  # Up to this many candidates, comparing all pairs in vectors beats a heap.
_INFINITY = np.float32(np.inf)


class Search(NamedTuple):
    centers: Floats  # (k, padded)
    metric: int
    origin: Floats  # (padded,). A point's float32 coordinates are (point - origin) * gain.
    gain: float
    tolerance: float  # A float32 squared distance errs by less than this times the two squared lengths.
    panels: Singles  # (panels, padded, _PANEL): the centres' coordinates, times -2
    sq_lengths: Singles  # for each centre, less the tolerance; infinite in the padding
    block_rows: int
    n_groups: int  # of centres: see `_list_candidates`
    labels: Labels  # (rows, m)
    distances: Floats  # (rows, m)


def find_nearest(points: DenseMatrix, centers: Floats, m: int, metric: int, control: Control) -> tuple[Labels, Floats]:
    """Return the labels and distances of each row's m nearest centres, nearest first. Ties go to the lowest index."""
    reader, k, search = make_reader(points), len(centers), prepare_search(points, centers, m, metric)
    n_parts = max(1, min(_MAX_PARTS, -(-points.n_rows // (2 * _MAX_BLOCK_ROWS))))
    cycles = points.n_rows * (k / 16 + m) * (reader.padded + 8)
    run_parts(_search_parts, points.n_rows, n_parts, cycles, control, reader, search)
    return search.labels, search.distances


def prepare_search(points: DenseMatrix, centers: Floats, m: int, metric: int) -> Search:
    k = len(centers)
    origin = np.median(centers[:: -(-k // _ORIGIN_SAMPLE)], axis=0)
    widest = max(np.abs(ends - origin).max() for ends in (points.low, points.high, centers.min(0), centers.max(0)))
    search = Search(
        zero_padded(centers, columns=8),
        metric,
        padded(origin),
        math.ldexp(1, min(_RANGE_BITS - math.frexp(widest)[1], 900)),
        (points.n_features + 16) * 2.0**-23,
        np.zeros((-(-k // _PANEL), round_up(points.n_features, 8), _PANEL), np.float32),
        np.full(round_up(k, _PANEL), np.inf, np.float32),
        _count_block_rows(points.n_rows, points.n_features, k),
        round_up(min(_GROUPS_PER_NEAREST * m, k), _PANEL),
        np.empty((points.n_rows, m), np.int32),
        np.empty((points.n_rows, m)),
    )
    _fill_panels(search)
    return search


def count_scratch_bytes(n_rows: int, n_features: int, k: int, threads: int) -> int:
    """Count what a search takes besides its answer: two copies of the centres, and each thread's block."""
    width, length = round_up(n_features, 8), round_up(k, _PANEL)
    block = _count_block_rows(n_rows, n_features, k) * (4 * length + 12 * width) + 16 * length
    return 12 * (length + _ORIGIN_SAMPLE) * (width + 1) + min(threads, -(-n_rows // _MAX_BLOCK_ROWS)) * block


def _count_block_rows(n_rows: int, n_features: int, k: int) -> int:
    return round_up(max(1, min(n_rows, _MAX_BLOCK_ROWS, _MAX_BLOCK_VALUES // (k + 3 * n_features))), _GROUP)


@kernel
def _fill_panels(search: Search) -> None:
    coordinates = np.empty(len(search.origin), np.float32)
    for center in range(len(search.centers)):
        search.sq_lengths[center] = to_float32(search, search.centers[center], coordinates) * (1 - search.tolerance)
        for column in range(len(coordinates)):
            search.panels[center // _PANEL, column, center % _PANEL] = -2 * coordinates[column]


@inline
def to_float32(search: Search, point: Floats, coordinates: Singles) -> float:
    """Fill in a point's coordinates, and return their squared length."""
    squares = splat(0.0, 8)
    for column in range(0, len(point), 8):
        moved = (load(point, column, 8) - load(search.origin, column, 8)) * search.gain
        store(coordinates, column, convert(moved, np.float32))
        squares = multiply_add(moved, moved, squares)
    return total(squares)  # type: ignore[no-any-return]


@kernel
def _search_parts(parts: Parts, reader: Reader, search: Search) -> None:
    points, sq_lengths = np.empty((search.block_rows, reader.padded)), np.empty(search.block_rows)
    coordinates = np.zeros(points.shape, np.float32)
    scores = np.empty((search.block_rows, len(search.sq_lengths)), np.float32)
    candidates, sq_dists = np.empty(len(search.sq_lengths), np.int32), np.empty(len(search.sq_lengths))
    minima = np.empty(search.n_groups, np.float32)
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
            if search.metric != MANHATTAN:
                score_block(search, coordinates, n_rows, scores)
            for row in range(n_rows):
                n_candidates = _list_candidates(search, scores[row], sq_lengths[row], minima, candidates)
                _measure_candidates(search, points[row], reader.n_features, candidates[:n_candidates], sq_dists)
                _keep_nearest(search, first + row, candidates[:n_candidates], sq_dists)
        part = next_part(parts)


@routine
def score_block(search: Search, coordinates: Singles, n_rows: int, scores: Singles) -> None:
    """A score bounds a squared distance from below, but for a term that depends on the row alone."""
    width, sums = coordinates.shape[1], stack(np.float32, _N_SUMS)
    for first_center in range(0, scores.shape[1], _PANEL):
        panel = pointer(search.panels, first_center * width)
        for first in range(0, n_rows, _GROUP):
            group = pointer(coordinates, first * width)
            for at in range(0, _GROUP * _PANEL, LANES):
                store(sums, at, zeros(sums, LANES))
            for column in range(width):
                for row in range(_GROUP):
                    for lane in range(0, _PANEL, LANES):
                        at, centers = row * _PANEL + lane, load(panel, column * _PANEL + lane, LANES)
                        store(sums, at, multiply_add(centers, group[row * width + column], load(sums, at, LANES)))
            for row in range(_GROUP):
                for lane in range(0, _PANEL, LANES):
                    score = load(sums, row * _PANEL + lane, LANES) + load(search.sq_lengths, first_center + lane, LANES)
                    store(scores, (first + row) * scores.shape[1] + first_center + lane, score)


@routine
def _list_candidates(search: Search, scores: Singles, sq_length: float, minima: Singles, candidates: Labels) -> int:
    """List in order the centres that may be among the nearest.

    Centres are dealt into groups. `minima` takes each group's least upper bound, and the limit is found among those.
    """
    if search.metric == MANHATTAN:  # Products do not bound this distance.
        for center in range(len(search.centers)):
            candidates[center] = center
        return len(search.centers)
    slack = np.float32(2.001 * search.tolerance / max(1 - search.tolerance, 2.0**-23))
    for group in range(0, len(minima), _PANEL):
        uppers = splat(_INFINITY, _PANEL)
        for first in range(group, len(scores), len(minima)):
            sq_lengths = load(search.sq_lengths, first, _PANEL)
            uppers = minimum(multiply_add(sq_lengths, slack, load(scores, first, _PANEL)), uppers)
        store(minima, group, uppers)
    upper = _bound_least(minima, search.labels.shape[1])
    limit = upper + abs(upper) * 2.0**-22 + 2 * search.tolerance * sq_length + UNDERFLOW
    rounded_up, n_candidates = np.float32(limit + abs(limit) * 2.0**-23), 0
    for first in range(0, len(scores), _PANEL):
        n_candidates = list_bits(bits(load(scores, first, _PANEL) <= rounded_up), first, candidates, n_candidates)
    return n_candidates


@inline
def _bound_least(values: Singles, m: int) -> float:
    """Bisect for a limit that m of the values, and few more, are within. At least m must be finite."""
    lows, highs = splat(_INFINITY, LANES), splat(-_INFINITY, LANES)
    for at in range(0, len(values), LANES):
        some = load(values, at, LANES)
        lows, highs = minimum(some, lows), maximum(where(some < _INFINITY, some, -_INFINITY), highs)
    low, high = least(lows), -least(0.0 - highs)
    for _ in range(_MAX_BISECTIONS):
        middle, counts = (low + high) * np.float32(0.5), splat(np.int32(0), LANES)
        for at in range(0, len(values), LANES):
            counts = where(load(values, at, LANES) <= middle, counts + 1, counts)
        count = total(counts)
        low, high = (middle, high) if count < m else (low, middle)
        if m <= count <= m + m // 16 + 2:
            break
    return np.float64(high)


@inline
def _measure_candidates(search: Search, point: Floats, n_features: int, candidates: Labels, sq_dists: Floats) -> None:
    """Measure eight at a time, and in column order, so that the nearest is the row's label on any back end."""
    starts = stack(np.int64, 8)
    by_center, by_column = stack(np.float64, 64), stack(np.float64, 64)
    for first in range(0, len(candidates), 8):
        for lane in range(8):
            starts[lane] = candidates[min(first + lane, len(candidates) - 1)] * len(point)
        sums = splat(0.0, 8)
        for column in range(0, len(point), 8):
            for lane in range(8):
                store(by_center, 8 * lane, load(point, column, 8) - load(search.centers, starts[lane] + column, 8))
            transpose(by_center, 0, by_column, 0, 8)
            for lane in range(8):
                sums = add_difference_in_order(sums, load(by_column, 8 * lane, 8), search.metric, n_features)
        store(sq_dists, first, sums)


@inline
def _keep_nearest(search: Search, row: int, candidates: Labels, sq_dists: Floats) -> None:
    distances, labels = search.distances[row], search.labels[row]
    if len(candidates) <= _MAX_COUNTED:
        _sort_by_counting(candidates, sq_dists, labels, distances)
    else:
        _sort_by_heap(candidates, sq_dists, labels, distances)
    for rank in range(len(distances)):
        distances[rank] = to_distance(distances[rank], search.metric)


@routine
def _sort_by_counting(candidates: Labels, keys: Floats, least_labels: Labels, least_keys: Floats) -> None:
    """A candidate's rank is the count of lesser keys. Those that tie take the next free ranks, in order."""
    ranks, m = stack(np.int64, 16), len(least_labels)
    for rank in range(m):
        least_labels[rank] = -1
    for first in range(0, len(candidates), 16):
        own, counts = load(keys, first, 16), splat(0, 16)
        for other in range(len(candidates)):
            counts = where(pointer(keys, 0)[other] < own, counts + 1, counts)
        store(ranks, 0, counts)
        for lane in range(min(16, len(candidates) - first)):
            rank = ranks[lane]
            while rank < m and least_labels[rank] >= 0:
                rank += 1
            if rank < m:
                least_labels[rank], least_keys[rank] = candidates[first + lane], keys[first + lane]


@routine
def _sort_by_heap(candidates: Labels, keys: Floats, least_labels: Labels, least_keys: Floats) -> None:
    m = len(least_labels)
    for rank in range(m):
        least_keys[rank], least_labels[rank] = math.inf, 0
    for index in range(len(candidates)):
        if keys[index] < least_keys[0]:
            _replace_top(least_keys, least_labels, m, keys[index], candidates[index])
    for last in range(m - 1, 0, -1):
        key, label = least_keys[0], least_labels[0]
        _replace_top(least_keys, least_labels, last, least_keys[last], least_labels[last])
        least_keys[last], least_labels[last] = key, label


@routine
def _replace_top(heap_keys: Floats, heap_labels: Labels, size: int, key: float, label: int) -> None:
    """Replace the greatest entry of a binary heap that is ordered by key, and then by label."""
    keys, labels, at = pointer(heap_keys, 0), pointer(heap_labels, 0), 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + _follows(keys[right], labels[right], keys[left], labels[left])
        if not _follows(keys[child], labels[child], key, label):
            break
        keys[at], labels[at], at = keys[child], labels[child], child
    keys[at], labels[at] = key, label


@inline
def _follows(key: float, label: int, other_key: float, other_label: int) -> bool:
    return (key > other_key) | ((key == other_key) & (label > other_label))
