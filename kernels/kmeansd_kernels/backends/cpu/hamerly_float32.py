"""Hamerly's algorithm in float32, for few features and for Manhattan distance. `hamerly` explains slack and drift.

A tile of rows, one to a lane, is compared with every centre. A row that ends up with no slack is rechecked in float64.
With many centres, a row first tries only the neighbours of its last centre, much as in Newling and Fleuret's Exponion
("Fast k-means with accurate bounds", 2016).
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, Singles
from kmeansd_kernels.backends.cpu import hamerly, passes
from kmeansd_kernels.backends.cpu.hamerly import PANEL, TILE, Batch, TopTwo, new_top_two, unpack_top_two, update_top_two
from kmeansd_kernels.backends.cpu.passes import Pass
from kmeansd_kernels.backends.cpu.recheck import recheck
from kmeansd_kernels.backends.cpu.transform import INFINITY, ROUNDING, TINY, Transform, read_float32
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN
from kmeansd_kernels.native.distances import add_difference
from kmeansd_kernels.native.jit import implements, inline
from kmeansd_kernels.native.parallel import Parts, first_part, may_reopen, new_parts, next_part, reopen, rows_of_part
from kmeansd_kernels.native.reader import Reader, Row, prefetch, round_up, segment_base
from kmeansd_kernels.native.simd import (
    Memory,
    Single,
    Vector,
    bits,
    first_bits,
    gather,
    list_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    pointer,
    splat,
    square_root,
    stack,
    store,
    total,
    transpose,
    where,
)
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.tuning import cpu as tuning

_FAR = np.float32(2.0**60)  # a coordinate beyond any transformed one, for padding
_ZERO = np.float32(0)
_LIST_SIZE, _MIN_LISTED = 32, 27  # centres in a neighbour list
_MAX_RADIUS_PROBES = 24
_LIST_BY_TILE, _LIST_BY_EIGHT = _LIST_SIZE * TILE, _LIST_SIZE * 8  # `stack` takes only constants.

# How this pass is going. Threads may lose counts, which decide only the speed.
# Dot products are used while `credit` lasts. Each row adds one to it, and each ambiguous row takes many away.
_STATS = np.dtype([(name, np.int64) for name in ("credit", "n_tried_lists", "n_decided", "paused_passes")], align=True)
_FIRST_CREDIT = 16 * tuning.ROWS_PER_AMBIGUOUS_ROW


class Neighbours(NamedTuple):
    """A list of the centres near each centre. There are none if the lists cannot repay their making."""

    lists: Labels  # (k, _LIST_SIZE): each centre itself, and then those near it
    values: Singles  # (k, n_features, _LIST_SIZE): their coordinates
    sq_radii: Singles  # (k,): no centre off the list is nearer than this
    columns: Singles  # (n_features, k rounded up to 64): all the centres
    parts: Parts  # of the centres, whose lists the threads make at the start of a pass


class HamerlyFloat32(NamedTuple):
    bounds: hamerly.Bounds
    panels: Singles  # (k / PANEL, n_features, PANEL): the centres
    half_sq_norms: Singles  # (k rounded up to PANEL,)
    neighbours: Neighbours
    stats: Numbers  # (1,) of _STATS

    @staticmethod
    def create(n_rows: int, n_features: int, k: int, resources: Resources) -> "HamerlyFloat32":
        n_lists, n_panels = _count_lists(n_rows, n_features, k), -(-k // PANEL)
        neighbours = Neighbours(
            lists=np.empty((n_lists, _LIST_SIZE), np.int32),
            values=np.empty((n_lists, n_features, _LIST_SIZE), np.float32),
            sq_radii=np.full(n_lists, _FAR),
            columns=np.full((n_features, round_up(n_lists, 64)), _FAR),
            parts=new_parts(n_lists, size=16),
        )
        panels, half_sq_norms = np.full((n_panels, n_features, PANEL), _FAR), np.full(n_panels * PANEL, INFINITY)
        return HamerlyFloat32(hamerly.new_bounds(n_rows, k), panels, half_sq_norms, neighbours, np.zeros(1, _STATS))

    @staticmethod
    def estimate_bytes(n_rows: int, n_features: int, k: int, resources: Resources) -> int:
        return 4 * _count_lists(n_rows, n_features, k) * (_LIST_SIZE + 1) * (n_features + 2)

    def renumber(self, order: Indices) -> None:
        self.bounds.drift[:] = self.bounds.drift[order]


def _count_lists(n_rows: int, n_features: int, k: int) -> int:
    return k if n_features < _LIST_SIZE and 3 * _LIST_SIZE <= k <= n_rows // tuning.MIN_ROWS_PER_NEIGHBOUR_LIST else 0


class Scratch(NamedTuple):
    batch: Batch
    undecided: Batch  # those of its rows that the neighbour lists do not decide, with their positions in it
    tile: Singles  # (padded, TILE)
    center_sq_dists: Singles  # from one centre to all
    point: Floats


@implements(passes.new_scratch, HamerlyFloat32, allocates=True)
def _new_scratch(state: HamerlyFloat32, current: Pass) -> Scratch:
    tile, point = np.empty((current.reader.padded, TILE), np.float32), np.empty(current.reader.padded)
    center_sq_dists = np.empty(state.neighbours.columns.shape[1], np.float32)
    return Scratch(hamerly.new_batch(), hamerly.new_batch(), tile, center_sq_dists, point)


@implements(passes.update_centers, HamerlyFloat32)
def _update_centers(state: HamerlyFloat32, current: Pass) -> None:
    hamerly.add_drift(state.bounds, current)
    centers, stats = current.centers.transformed, state.stats[0]
    for center in range(len(centers)):
        sq_norm = 0.0
        for column in range(current.reader.n_features):
            state.panels[center // PANEL, column, center % PANEL] = centers[center, column]
            sq_norm += np.float64(centers[center, column]) ** 2
        state.half_sq_norms[center] = sq_norm / 2
    for center in range(len(state.neighbours.lists)):
        for column in range(current.reader.n_features):
            state.neighbours.columns[column, center] = centers[center, column]
    reopen(state.neighbours.parts)
    lists_failed = 3 * stats.n_decided < stats.n_tried_lists
    stats.paused_passes = tuning.NEIGHBOUR_PAUSE_PASSES if lists_failed else max(stats.paused_passes - 1, 0)
    stats.credit, stats.n_tried_lists, stats.n_decided = _FIRST_CREDIT, 0, 0


@implements(passes.label_batch, HamerlyFloat32)
def _label_batch(
    state: HamerlyFloat32, current: Pass, scratch: Scratch, parts: Parts, part: int, start: int, stop: int
) -> int:
    batch, undecided = scratch.batch, scratch.undecided
    has_lists = _make_lists(state, current, scratch.center_sq_dists)
    next_row, n_listed = hamerly.fill_batch(current, state.bounds, batch, start, stop)
    n_left = _label_by_lists(state, current, scratch, n_listed) if has_lists else n_listed
    _label_by_all_centers(state, current, scratch, undecided if has_lists else batch, n_left)
    for at in range(n_left if has_lists else 0):
        batch.labels[undecided.positions[at]] = undecided.labels[at]
        batch.slack[undecided.positions[at]] = undecided.slack[at]
    hamerly.store_batch(current, state.bounds, batch, n_listed, part)
    return next_row


@inline
def _label_by_all_centers(state: HamerlyFloat32, current: Pass, scratch: Scratch, batch: Batch, n_listed: int) -> None:
    k, credit = len(state.bounds.drift), state.stats[0].credit
    products_pay = current.metric != MANHATTAN and current.reader.n_features >= tuning.MIN_FEATURES_FOR_PRODUCTS
    for first in range(0, n_listed, TILE):
        _load_tile(current.reader, current.transform, pointer(batch.rows, first), scratch.tile)
        slack = _label_tile(state, scratch.tile, current.metric, products_pay and credit > 0, batch.labels, first)
        store(batch.slack, first, slack)
        credit += TILE * (credit > 0)
        ambiguous = bits(slack == 0) & first_bits(n_listed - first)
        while ambiguous:
            at = first + lowest_bit(ambiguous)
            batch.labels[at] = recheck(current, batch.rows[at], scratch.point, state.bounds.all_centers, k)
            credit -= tuning.ROWS_PER_AMBIGUOUS_ROW
            ambiguous &= ambiguous - 1
    state.stats[0].credit = credit


@inline
def _load_tile(reader: Reader, transform: Transform, rows: Memory, tile: Singles) -> None:
    """Transpose the rows into the tile, eight by eight, and prefetch the tile after next."""
    addresses, gains, coming = stack(np.int64, 8), stack(np.float64, 8), stack(np.int64, 8)
    square, row_bytes = stack(np.float32, 64), reader.row_bytes
    for first in range(0, TILE, 8):
        stored = _stored_rows(reader, rows, first)
        bases = _find_bases(reader, stored)
        store(addresses, 0, bases + stored * row_bytes)
        store(gains, 0, gather(pointer(reader.row_gain, 0), stored) if len(reader.row_gain) else splat(1.0, 8))
        store(coming, 0, _stored_rows(reader, rows, first + 2 * TILE) * row_bytes + bases)
        for lane in range(8):
            prefetch(coming[lane] + row_bytes - 1)
        for column in range(0, reader.padded, 8):
            for lane in range(8):
                prefetch(coming[lane] + column * reader.itemsize)
                store(square, 8 * lane, read_float32(reader, transform, Row(addresses[lane], gains[lane]), column))
            transpose(square, 0, tile, column * TILE + first, TILE)


@inline
def _find_bases(reader: Reader, stored: Vector) -> Vector:
    if bits(stored < reader.first_end) == 0xFF:
        return splat(reader.first_base, 8)
    lanes = stack(np.int64, 8)
    store(lanes, 0, stored)
    for lane in range(8):
        lanes[lane] = segment_base(reader, lanes[lane])
    return load(lanes, 0, 8)


@inline
def _stored_rows(reader: Reader, rows: Memory, first: int) -> Vector:
    return gather(pointer(reader.picks, 0), load(rows, first, 8)) if len(reader.picks) else load(rows, first, 8)


@inline
def _label_tile(
    state: HamerlyFloat32, tile: Singles, metric: int, by_products: bool, labels: Labels, at: int
) -> Vector:
    """Store the labels, and return their slack. Where that is 0, the label is a guess."""
    n_features, out = state.panels.shape[1], pointer(labels, at)
    sq_norms = _sq_norms(tile, n_features, metric)
    # Each call has constant arguments, so that no inner loop tests them.
    if metric == MANHATTAN:
        best, second = unpack_top_two(_find_top_two(state, tile, sq_norms, MANHATTAN, False), out)
    elif not by_products:
        best, second = unpack_top_two(_find_top_two(state, tile, sq_norms, EUCLIDEAN, False), out)
    else:
        best, second = unpack_top_two(_find_top_two(state, tile, sq_norms * 0.5, EUCLIDEAN, True), out)
        # Products also err in proportion to the row's squared norm, however near the centre is.
        error = sq_norms * (8 * (n_features + 4) * ROUNDING) + TINY * TINY
        best, second = maximum(best, 0) * 2 + error, maximum(second * 2 - error, 0)
    return _slack(_root(best, metric), _root(second, metric), _root(sq_norms, metric), n_features)


@inline
def _find_top_two(state: HamerlyFloat32, tile: Singles, half_sq_norms: Vector, metric: int, products: bool) -> TopTwo:
    """Dot products give half of each squared distance, for half the work, but err more far from the origin."""
    n_panels, n_features, _ = state.panels.shape
    sq_dists, top = stack(np.float32, 128), new_top_two(n_panels * PANEL)
    for panel in range(n_panels):
        center_terms = pointer(state.half_sq_norms, panel * PANEL)
        for slot in range(PANEL):
            store(sq_dists, slot * TILE, half_sq_norms + center_terms[slot] if products else splat(_ZERO, TILE))
        for column in range(n_features):
            values = load(tile, column * TILE, TILE)
            centers = pointer(state.panels, (panel * n_features + column) * PANEL)
            for slot in range(PANEL):
                so_far = load(sq_dists, slot * TILE, TILE)
                if products:
                    store(sq_dists, slot * TILE, multiply_add(values * -1, centers[slot], so_far))
                else:
                    store(sq_dists, slot * TILE, add_difference(so_far, values - centers[slot], metric))
        numbers = pointer(state.bounds.all_centers, panel * PANEL)
        for slot in range(PANEL):
            top = update_top_two(top, load(sq_dists, slot * TILE, TILE), numbers[slot])
    return top


@inline
def _sq_norms(tile: Singles, n_features: int, metric: int) -> Vector:
    sq_norms = splat(_ZERO, TILE)
    for column in range(n_features):
        sq_norms = add_difference(sq_norms, load(tile, column * TILE, TILE), metric)
    return sq_norms


@inline
def _root(sq_dists: Vector, metric: int) -> Vector:
    return sq_dists if metric == MANHATTAN else square_root(sq_dists)


@inline
def _summing_error(n_features: int) -> Single:
    """Return the error of a float32 distance, as a share of it."""
    return np.float32((n_features + 12) * ROUNDING)


@inline
def _slack(best: Vector, second: Vector, norms: Vector, n_features: int) -> Vector:
    """The arguments are distances. The term in `norms` covers the transform's rounding of the row and the centres."""
    error = _summing_error(n_features)
    return maximum(second * (1 - error) - best * (1 + error) - norms * (5 * ROUNDING) - TINY, 0)


# Neighbour lists.


@inline
def _make_lists(state: HamerlyFloat32, current: Pass, sq_dists: Singles) -> bool:
    """Make any lists that no thread has begun yet, and return whether all are ready for use."""
    neighbours = state.neighbours
    if len(neighbours.lists) == 0 or current.fresh or state.stats[0].paused_passes:
        return False
    part = first_part(neighbours.parts)
    while part >= 0:
        start, stop = rows_of_part(neighbours.parts, part)
        for center in range(start, stop):
            _make_list(neighbours, current.centers.transformed, center, current.metric, sq_dists)
        part = next_part(neighbours.parts)
    return may_reopen(neighbours.parts)


@inline
def _make_list(neighbours: Neighbours, centers: Singles, center: int, metric: int, sq_dists: Singles) -> None:
    n_features, stride = neighbours.columns.shape
    for first in range(0, stride, 64):
        sums = splat(_ZERO, 64)
        for column in range(n_features):
            others = load(neighbours.columns, column * stride + first, 64)
            sums = add_difference(sums, others - centers[center, column], metric)
        store(sq_dists, first, sums)
    sq_dists[center] = INFINITY
    neighbours.sq_radii[center] = sq_radius = _find_sq_radius(sq_dists, neighbours.sq_radii[center])

    listed, n_listed = pointer(neighbours.lists, center * _LIST_SIZE), 1
    store(listed, 0, splat(np.int32(center), _LIST_SIZE))
    for first in range(0, stride, 64):
        n_listed = list_bits(bits(load(sq_dists, first, 64) < sq_radius), first, listed, n_listed)
    for column in range(n_features):
        values = pointer(neighbours.values, (center * n_features + column) * _LIST_SIZE)
        store(values, 0, splat(_FAR, _LIST_SIZE))
        for slot in range(n_listed):
            values[slot] = pointer(neighbours.columns, column * stride)[listed[slot]]


@inline
def _find_sq_radius(sq_dists: Singles, guess: Single) -> Single:
    """Find a value with nearly a full list below it. Probes stride from the guess until they pass it, then bisect."""
    low, high, probe, stride = 0.0, math.inf, float(guess if guess > 0 else _FAR), 1.1
    for _ in range(_MAX_RADIUS_PROBES):
        counts = splat(np.int32(0), 32)
        for first in range(0, len(sq_dists), 32):
            counts += where(load(sq_dists, first, 32) < probe, splat(np.int32(1), 32), 0)
        if _MIN_LISTED <= total(counts) < _LIST_SIZE:
            return np.float32(probe)
        low, high = (probe, high) if total(counts) < _LIST_SIZE else (low, probe)
        probe = probe * stride if high == math.inf else probe / stride if low == 0 else math.sqrt(low * high)
        stride = min(stride * stride, 1e4)
    return np.float32(low)


@inline
def _label_by_lists(state: HamerlyFloat32, current: Pass, scratch: Scratch, n_listed: int) -> int:
    """Put the rows that the lists do not decide in `scratch.undecided`, and return how many they are."""
    batch, undecided, n_left = scratch.batch, scratch.undecided, 0
    for first in range(0, n_listed, TILE):
        _load_tile(current.reader, current.transform, pointer(batch.rows, first), scratch.tile)
        slack = _label_tile_by_lists(state.neighbours, current, batch, first, scratch.tile)
        store(batch.slack, first, slack)
        ambiguous = bits(slack == 0) & first_bits(n_listed - first)
        n_left = list_bits(ambiguous, first, pointer(undecided.positions, 0), n_left)
    for at in range(n_left):
        undecided.rows[at] = batch.rows[undecided.positions[at]]
    hamerly.pad_batch(undecided, n_left)
    state.stats[0].n_tried_lists += n_listed
    state.stats[0].n_decided += n_listed - n_left
    return n_left


@inline
def _label_tile_by_lists(neighbours: Neighbours, current: Pass, batch: Batch, at: int, tile: Singles) -> Vector:
    """Store the labels of the tile at this position in the batch, and return their slack."""
    n_features, metric, old_labels = current.reader.n_features, current.metric, stack(np.int32, TILE)
    store(old_labels, 0, gather(pointer(current.labels, 0), load(batch.rows, at, TILE)))
    sq_dists, top = stack(np.float32, _LIST_BY_TILE), new_top_two(_LIST_SIZE)
    _measure_lists(neighbours, old_labels, tile, n_features, metric, sq_dists)
    for slot in range(_LIST_SIZE):
        top = update_top_two(top, load(sq_dists, slot * TILE, TILE), slot)
    best, second = unpack_top_two(top, pointer(batch.labels, at))
    slots = load(old_labels, 0, TILE) * _LIST_SIZE + load(batch.labels, at, TILE)
    store(batch.labels, at, gather(pointer(neighbours.lists, 0), slots))

    # No centre off the list is nearer than the list's radius, less the row's distance to its old centre.
    error, radii = _summing_error(n_features), gather(pointer(neighbours.sq_radii, 0), load(old_labels, 0, TILE))
    unlisted = _root(radii, metric) * (1 - error) - _root(load(sq_dists, 0, TILE), metric) * (1 + error)
    norms = _root(_sq_norms(tile, n_features, metric), metric)
    return _slack(_root(best, metric), minimum(_root(second, metric), unlisted), norms, n_features)


@inline
def _measure_lists(
    neighbours: Neighbours, labels: Memory, tile: Singles, n_features: int, metric: int, sq_dists: Memory
) -> None:
    """Compare each row with its centre's list in one vector, and transpose the results to (_LIST_SIZE, TILE)."""
    of_row, squares = stack(np.float32, _LIST_SIZE), stack(np.float32, _LIST_BY_EIGHT)
    for first in range(0, TILE, 8):
        for lane in range(8):
            values = pointer(neighbours.values, labels[first + lane] * n_features * _LIST_SIZE)
            sums = splat(_ZERO, _LIST_SIZE)
            for column in range(n_features):
                coordinate = pointer(tile, first + lane)[column * TILE]
                sums = add_difference(sums, load(values, column * _LIST_SIZE, _LIST_SIZE) - coordinate, metric)
            store(of_row, 0, sums)
            for slot in range(0, _LIST_SIZE, 8):
                store(squares, 8 * (slot + lane), load(of_row, slot, 8))
        for slot in range(0, _LIST_SIZE, 8):
            transpose(squares, 8 * slot, sq_dists, slot * TILE + first, TILE)
