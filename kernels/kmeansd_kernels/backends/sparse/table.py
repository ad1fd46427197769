"""The centres as a float32 table of slots × k, so that each value of a row is one vector update of k dot products."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Singles
from kmeansd_kernels.backends.sparse.vectors import Centers, Points, scatter_to_slots
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.reader import CACHE_LINE, prefetch
from kmeansd_kernels.native.simd import (
    LANES,
    Single,
    address_of,
    bits,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    pointer,
    splat,
    stack,
    store,
    where,
    zeros,
)

FAR = 2.0**100  # A centre with a greater squared length is left out, since its products could overflow.
_LINE = 16  # float32s in a cache line
_VALUES_AHEAD = 24  # Prefetching the entries for rare columns gains with many centres, and loses a fifth with few.
_MAX_SUMS = 8 * LANES


class Table(NamedTuple):
    k: int
    stride: int  # k, rounded up to whole vectors
    entries: Singles  # (slots × stride,)
    sq_lengths: Singles  # (stride,): up to FAR, and infinite in the padding
    longest: Floats  # (1,): the greatest length


def new_table(points: Points, k: int) -> Table:
    stride = -(-k // LANES) * LANES
    entries = np.zeros(len(points.column_of) * stride + _LINE, np.float32)
    aligned = entries[-entries.ctypes.data // 4 % _LINE :]
    return Table(k, stride, aligned, np.full(stride, np.inf, np.float32), np.zeros(1))


def fill_table(points: Points, table: Table, old: Centers | None, new: Centers, control: Control) -> None:
    """Replace the centres that the table holds. A thread takes the centres of one cache line."""
    old = old or new._replace(stops=new.starts)
    run_parts(_fill, table.k, -(-table.k // _LINE), 20 * len(new.values), control, points, table, old, new)
    table.longest[0] = math.sqrt(table.sq_lengths[: table.k].max())


@kernel
def _fill(parts: Parts, points: Points, table: Table, old: Centers, new: Centers) -> None:
    part = first_part(parts)
    while part >= 0:
        for center in range(part * _LINE, min((part + 1) * _LINE, table.k)):
            scatter_to_slots(points, old, center, 0.0, pointer(table.entries, center), table.stride)
            _write_center(points, table, new, center)
        part = next_part(parts)


@routine
def _write_center(points: Points, table: Table, centers: Centers, center: int) -> None:
    entries, origin, sq_length = pointer(table.entries, center), pointer(points.origin, 0), 0.0
    for slot in points.centered:
        entries[slot * table.stride] = -origin[slot] * points.gain
    for at in range(centers.starts[center], centers.stops[center]):
        slot, value = pointer(points.slot_of, 0)[pointer(centers.columns, 0)[at]], pointer(centers.values, 0)[at]
        if slot >= 0:
            entries[slot * table.stride] = (value - origin[slot]) * points.gain
        if slot < 0 or origin[slot] == 0:
            sq_length += (value * points.gain) ** 2
    for slot in points.centered:
        sq_length += np.float64(entries[slot * table.stride]) ** 2
    table.sq_lengths[center] = min(sq_length, FAR)
    if sq_length > FAR:
        scatter_to_slots(points, centers, center, 0.0, entries, table.stride)


@inline
def multiply_row(points: Points, table: Table, row: int, products: Singles) -> None:
    """Find a row's dot product with every centre."""
    first = 0
    while table.stride - first >= _MAX_SUMS:
        first = _multiply_vectors(points, table, row, first, 8, products)
    if table.stride - first >= 4 * LANES:
        first = _multiply_vectors(points, table, row, first, 4, products)
    if table.stride - first == 3 * LANES:
        _multiply_vectors(points, table, row, first, 3, products)
    elif table.stride - first == 2 * LANES:
        _multiply_vectors(points, table, row, first, 2, products)
    elif table.stride - first == LANES:
        _multiply_vectors(points, table, row, first, 1, products)


@inline
def _multiply_vectors(points: Points, table: Table, row: int, first: int, n_vectors: int, products: Singles) -> int:
    """Multiply by the centres from `first` on, and return where they end. A constant count keeps sums in registers."""
    sums, slots, singles = stack(np.float32, _MAX_SUMS), pointer(points.slots, 0), pointer(points.singles, 0)
    for vector in range(n_vectors):
        store(sums, vector * LANES, zeros(sums, LANES))
    last = len(points.slots) - 1
    for at in range(pointer(points.indptr, row)[0], pointer(points.indptr, row)[1]):
        ahead = address_of(pointer(table.entries, slots[min(at + _VALUES_AHEAD, last)] * table.stride + first))
        for line in range(n_vectors * LANES // _LINE if n_vectors >= 4 else 0):
            prefetch(ahead + CACHE_LINE * line)
        entries, value = pointer(table.entries, slots[at] * table.stride + first), singles[at]
        for vector in range(n_vectors):
            lane = vector * LANES
            store(sums, lane, multiply_add(load(entries, lane, LANES), value, load(sums, lane, LANES)))
    for vector in range(n_vectors):
        store(products, first + vector * LANES, load(sums, vector * LANES, LANES))
    return first + n_vectors * LANES


@inline
def find_least_two(scores: Singles, stride: int) -> tuple[int, Single, Single]:
    """Return where the least score is, that score, and the next. It has no branch for the scores to mispredict."""
    first = second = splat(np.float32(np.inf), LANES)
    starts, lanes = splat(np.int32(0), LANES), stack(np.int32, LANES)
    for start in range(0, stride, LANES):
        some = load(scores, start, LANES)
        starts = where(some < first, np.int32(start), starts)
        second = minimum(maximum(first, some), second)
        first = minimum(some, first)
    lowest = least(first)
    mask = bits(first == lowest)
    store(lanes, 0, starts)
    runner_up = lowest if mask & (mask - 1) else least(where(first == lowest, second, first))
    return lanes[lowest_bit(mask)] + lowest_bit(mask), lowest, runner_up
