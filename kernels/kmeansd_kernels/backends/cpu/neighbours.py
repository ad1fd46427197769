"""With many centres in few columns, a row need meet only those near its last one.

No other centre is nearer than the reach of that list, less the row's distance from its own. A row that this does not
settle meets every centre.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.frame import INFINITY
from kmeansd_kernels.backends.cpu.leads import TILE, Batch, new_ranking, ranked, two_nearest
from kmeansd_kernels.backends.cpu.passes import Pass, list_bits
from kmeansd_kernels.backends.cpu.tile import FAR, as_distances, lead_of, lengths_of, summing_error
from kmeansd_kernels.native.distances import add_difference
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.parallel import Parts, first_part, may_reopen, next_part, reopen, rows_of_part
from kmeansd_kernels.native.reader import round_up
from kmeansd_kernels.native.simd import (
    Memory,
    Single,
    Vector,
    bits,
    gather,
    load,
    minimum,
    pointer,
    splat,
    stack,
    store,
    total,
    transpose,
    where,
)

LISTED = 32  # centres in a list
_ENOUGH = 27
_TILE_OF_SQ_DISTS = LISTED * TILE
_SQUARE_OF_SQ_DISTS = LISTED * 8
_MAX_PROBES = 24
_RESTING_PASSES = 12  # after one in which most rows were not settled
TRIED, SETTLED, _RESTING = range(3)
_ZERO = np.float32(0)


class Neighbours(NamedTuple):
    numbers: Labels  # (k, LISTED): each centre itself, and then those near it
    values: Singles  # (k, width, LISTED)
    reach: Singles  # (k,): no centre off the list has a lesser gap
    columns: Singles  # (width, k rounded up to 64): all the centres
    parts: Parts  # of the centres, whose lists the threads make at the start of a pass
    tally: Indices  # of rows in the last pass. Threads may lose counts, which decide only the speed


def neighbour_bytes(rows: int, n_features: int, k: int) -> int:
    """0 where the lists cannot pay for their making."""
    return 4 * k * (LISTED + 1) * (n_features + 2) if n_features < LISTED and 3 * LISTED <= k <= rows // 16 else 0


def new_neighbours(rows: int, n_features: int, k: int) -> Neighbours:
    k = k if neighbour_bytes(rows, n_features, k) else 0
    return Neighbours(
        np.empty((k, LISTED), np.int32),
        np.empty((k, n_features, LISTED), np.float32),
        np.full(k, FAR),
        np.full((n_features, round_up(k, 64)), FAR),
        Parts(-(-k // 16), 16, k, np.zeros(3, np.int64), np.zeros(1, np.uint8), np.zeros(1, np.int64), False),
        np.zeros(3, np.int64),
    )


@inline
def renew(neighbours: Neighbours, centers: Singles) -> None:
    """The centres have moved."""
    tally, (k, n_features, _) = neighbours.tally, neighbours.values.shape
    tally[_RESTING] = _RESTING_PASSES if 3 * tally[SETTLED] < tally[TRIED] else max(tally[_RESTING] - 1, 0)
    tally[TRIED] = tally[SETTLED] = 0
    for center in range(k):
        for column in range(n_features):
            neighbours.columns[column, center] = centers[center, column]
    reopen(neighbours.parts)


@inline
def lists_ready(current: Pass, neighbours: Neighbours, sq_dists: Singles) -> bool:
    """Whether to use them in this pass, after this thread has made its share. `gaps` is scratch space."""
    if len(neighbours.reach) == 0 or current.fresh or neighbours.tally[_RESTING]:
        return False
    part = first_part(neighbours.parts)
    while part >= 0:
        start, stop = rows_of_part(neighbours.parts, part)
        for center in range(start, stop):
            _copy_listed(
                neighbours, center, _list_near(neighbours, current.centers.framed, center, current.norm, sq_dists)
            )
        part = next_part(neighbours.parts)
    return may_reopen(neighbours.parts)


@inline
def _copy_listed(neighbours: Neighbours, center: int, count: int) -> None:
    (n_features, stride), numbers = neighbours.columns.shape, pointer(neighbours.numbers, center * LISTED)
    for column in range(n_features):
        values = pointer(neighbours.values, (center * n_features + column) * LISTED)
        store(values, 0, splat(FAR, LISTED))
        for slot in range(count):
            values[slot] = pointer(neighbours.columns, column * stride)[numbers[slot]]


@inline
def _list_near(neighbours: Neighbours, centers: Singles, center: int, norm: int, sq_dists: Singles) -> int:
    numbers, count = pointer(neighbours.numbers, center * LISTED), 1
    for first in range(0, len(sq_dists), 64):
        some = splat(_ZERO, 64)
        for column in range(len(neighbours.columns)):
            step = load(neighbours.columns, column * len(sq_dists) + first, 64) - centers[center, column]
            some = add_difference(some, step, norm)
        store(sq_dists, first, some)
    sq_dists[center] = INFINITY
    neighbours.reach[center] = reach = _widest_reach(sq_dists, neighbours.reach[center])
    store(numbers, 0, splat(np.int32(center), LISTED))
    for first in range(0, len(sq_dists), 64):
        count = list_bits(bits(load(sq_dists, first, 64) < reach), first, numbers, count)
    return count


@inline
def _widest_reach(sq_dists: Singles, guess: Single) -> Single:
    """A gap that leaves nearly a list's worth below it: strides from the guess grow until they pass it, then halve."""
    low, high, probe, stride = 0.0, math.inf, float(guess if guess > 0 else FAR), 1.1
    for _ in range(_MAX_PROBES):
        counts = splat(np.int32(0), 32)
        for first in range(0, len(sq_dists), 32):
            counts += where(load(sq_dists, first, 32) < probe, splat(np.int32(1), 32), 0)
        if _ENOUGH <= total(counts) < LISTED:
            return np.float32(probe)
        low, high = (probe, high) if total(counts) < LISTED else (low, probe)
        probe = probe * stride if high == math.inf else probe / stride if low == 0 else math.sqrt(low * high)
        stride = min(stride * stride, 1e4)
    return np.float32(low)


@inline
def meet_neighbours(current: Pass, neighbours: Neighbours, batch: Batch, at: int, tile: Singles) -> Vector:
    """Put the labels of the tile at this place in the batch, and return their leads."""
    n_features, norm, owners = current.reader.n_features, current.norm, stack(np.int32, TILE)
    store(owners, 0, gather(pointer(current.labels, 0), load(batch.rows, at, TILE)))
    sq_dists, ranking = stack(np.float32, _TILE_OF_SQ_DISTS), new_ranking(LISTED)
    _sq_dists_to_listed(neighbours, owners, tile, n_features, norm, sq_dists)
    for slot in range(LISTED):
        ranking = ranked(ranking, load(sq_dists, slot * TILE, TILE), slot)
    best, second = two_nearest(ranking, pointer(batch.labels, at))
    listed = load(owners, 0, TILE) * LISTED + load(batch.labels, at, TILE)
    store(batch.labels, at, gather(pointer(neighbours.numbers, 0), listed))

    error, reach = summing_error(n_features), gather(pointer(neighbours.reach, 0), load(owners, 0, TILE))
    beyond = as_distances(reach, norm) * (1 - error) - as_distances(load(sq_dists, 0, TILE), norm) * (1 + error)
    second, length = minimum(as_distances(second, norm), beyond), as_distances(lengths_of(tile, n_features, norm), norm)
    return lead_of(as_distances(best, norm), second, length, n_features)


@inline
def _sq_dists_to_listed(
    neighbours: Neighbours, owners: Memory, tile: Singles, n_features: int, norm: int, sq_dists: Memory
) -> None:
    """Each row meets its owner's list in one vector. `gaps` gets them turned to (LISTED, TILE)."""
    row, squares = stack(np.float32, LISTED), stack(np.float32, _SQUARE_OF_SQ_DISTS)
    for first in range(0, TILE, 8):
        for lane in range(8):
            values, some = pointer(neighbours.values, owners[first + lane] * n_features * LISTED), splat(_ZERO, LISTED)
            for column in range(n_features):
                step = load(values, column * LISTED, LISTED) - pointer(tile, first + lane)[column * TILE]
                some = add_difference(some, step, norm)
            store(row, 0, some)
            for slot in range(0, LISTED, 8):
                store(squares, 8 * (slot + lane), load(row, slot, 8))
        for slot in range(0, LISTED, 8):
            transpose(squares, 8 * slot, sq_dists, slot * TILE + first, TILE)
