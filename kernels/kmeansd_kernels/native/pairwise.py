"""Distances among a set of points, a block at a time.

With few columns they are direct float64 differences. With many, float32 dot products are several times quicker, and
good to about six digits; a pair too close together for that is measured directly.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from kmeansd_kernels.arrays import Floats, Indices, Numbers, Singles
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN, MetricName
from kmeansd_kernels.native.distances import KINDS, add_difference, distance_from, distances_from, zero_padded
from kmeansd_kernels.native.jit import allocating, inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.simd import (
    Call,
    Vector,
    VectorType,
    bits,
    convert,
    load,
    lowest_bit,
    multiply_add,
    operation,
    pointer,
    splat,
    square_root,
    store,
    total,
)

# A block of points meets a group of others, one tile at a time: eight accumulators on AVX2.
BLOCK, GROUP = 64, 4
_DOUBLES, _SINGLES = 8, 16  # in a tile
_MANY_COLUMNS = 32
_CLOSE = np.float32(1 / 64)  # a squared distance, against the squares of the two lengths
_WIDEST_RANGE = 1e12  # from the point nearest the middle to the farthest, for float32 to hold the squares of both
_TABLE_ROWS, _TABLE_WORK = 6400, 256  # columns × uses
_NONE = np.empty((0, 0), np.float32)


class Pairwise(NamedTuple):
    points: Floats  # (rows, width rounded up to 4)
    n_features: int
    kind: int
    unit: float  # what 1 stands for in float32
    singles: Singles  # the points, about their middle; or empty
    squares: Singles  # (rows,): of their lengths
    table: Singles  # (rows, rows): every distance; or empty


class Block(NamedTuple):
    """Some points, laid out so that one load takes the same column of several."""

    rows: Indices  # (BLOCK,)
    doubles: Floats  # (tiles, columns, lanes)
    singles: Singles  # the same, of the cloud's table or else of its singles
    squares: Singles
    distances: Floats  # (GROUP, BLOCK): what `measure_group` found


def prepare_pairwise(points: Floats, metric: MetricName) -> Pairwise:
    count, n_features = points.shape
    pairwise = Pairwise(zero_padded(points, columns=4), n_features, KINDS[metric], 0.0, _NONE, _NONE.ravel(), _NONE)
    if n_features < _MANY_COLUMNS:
        return pairwise
    middle = np.median(pairwise.points[:: count // 16 + 1], axis=0)
    reaches = _reaches(pairwise.points, middle)
    unit = float(reaches.max())
    if not unit or unit > _WIDEST_RANGE * reaches[reaches > 0].min():
        return pairwise
    if metric == "manhattan":
        return pairwise._replace(unit=unit)
    singles, squares = _narrowed(pairwise.points, middle, unit)
    return pairwise._replace(unit=unit, singles=singles, squares=squares)


def table_bytes(count: int, n_features: int, uses: int) -> int:
    """At most, for any number of points up to `count`."""
    return 4 * min(count, _TABLE_ROWS) ** 2 if n_features * uses >= _TABLE_WORK else 0


def tabulated(pairwise: Pairwise, uses: int, control: Control) -> Pairwise:
    """Keep the distances, if they are dear and not too many. Each is found once, for both its ends and every use."""
    count = len(pairwise.points)
    if not pairwise.unit or pairwise.n_features * uses < _TABLE_WORK or count > _TABLE_ROWS:
        return pairwise
    table = np.empty((count, count), np.float32)
    run_parts(_tabulate, count, block_count(count), count**2 * pairwise.n_features / 16, control, pairwise, table)
    return pairwise._replace(table=table)


def block_count(count: int) -> int:
    return -(-count // BLOCK)


@operation(lambda vector: VectorType(types.float64, vector.lanes))
def _widened(call: Call) -> Any:
    return call.builder.fpext(call.values[0], call.llvm(call.result))


@kernel
def _reaches(points: Floats, middle: Floats) -> Floats:
    reaches = np.empty(len(points))
    for row in range(len(points)):
        sq_dists = splat(0.0, 4)
        for column in range(0, len(middle), 4):
            sq_dists += abs(load(points[row], column, 4) - load(middle, column, 4))
        reaches[row] = total(sq_dists)
    return reaches


@kernel
def _narrowed(points: Floats, middle: Floats, unit: float) -> tuple[Singles, Singles]:
    singles, squares = np.empty((len(points), len(middle)), np.float32), np.empty(len(points), np.float32)
    for row in range(len(points)):
        squared = splat(0.0, 4)
        for column in range(0, len(middle), 4):
            values = (load(points[row], column, 4) - load(middle, column, 4)) * (1 / unit)
            store(singles[row], column, convert(values, np.float32))
            squared = multiply_add(values, values, squared)
        squares[row] = total(squared)
    return singles, squares


@kernel
def _tabulate(parts: Parts, pairwise: Pairwise, table: Singles) -> None:
    block, rows = new_block(pairwise), np.arange(len(table))
    part = first_part(parts)
    while part >= 0:
        start = part * BLOCK
        fill_block(pairwise, block, rows[start:])
        for first in range(start, len(table), GROUP):
            measure_group(pairwise, block, first)
            for row in range(first, min(first + GROUP, len(table))):
                for lane in range(min(BLOCK, len(table) - start)):
                    table[row, start + lane] = table[start + lane, row] = (
                        block.distances[row - first, lane] / pairwise.unit
                    )
        part = next_part(parts)


@inline
def distance(pairwise: Pairwise, row: int, other: int) -> float:
    """It is quickest with `row` fixed."""
    if len(pairwise.table):
        return float(pairwise.table[row, other] * pairwise.unit)
    sq_dists, n_features = splat(0.0, 4), pairwise.points.shape[1]
    for column in range(0, n_features, 4):
        step = load(pairwise.points, row * n_features + column, 4) - load(
            pairwise.points, other * n_features + column, 4
        )
        sq_dists = add_difference(sq_dists, step, pairwise.kind)
    return distance_from(total(sq_dists), pairwise.kind)


@allocating
def new_block(pairwise: Pairwise) -> Block:
    columns = len(pairwise.table) or pairwise.singles.shape[1]
    doubles = np.empty((BLOCK // _DOUBLES, 0 if columns else pairwise.n_features, _DOUBLES))
    singles = np.empty((BLOCK // _SINGLES, columns, _SINGLES), np.float32)
    return Block(np.empty(BLOCK, np.int64), doubles, singles, np.empty(BLOCK, np.float32), np.empty((GROUP, BLOCK)))


@routine
def fill_block(pairwise: Pairwise, block: Block, rows: Indices) -> None:
    """With the first of these rows. The last one fills a short block."""
    for lane in range(BLOCK):
        block.rows[lane] = row = rows[min(lane, len(rows) - 1)]
        if len(pairwise.table):
            _fill_lane(block.singles, lane, pairwise.table[row])
        elif len(pairwise.singles):
            _fill_lane(block.singles, lane, pairwise.singles[row])
            block.squares[lane] = pairwise.squares[row]
        else:
            _fill_lane(block.doubles, lane, pairwise.points[row])


@inline
def _fill_lane(tiles: Numbers, lane: int, values: Numbers) -> None:
    _, columns, lanes = tiles.shape
    target = pointer(tiles, lane // lanes * columns * lanes + lane % lanes)
    for column in range(columns):
        target[column * lanes] = values[column]


@routine
def measure_group(pairwise: Pairwise, block: Block, first: int) -> None:
    """Set block.distances[i, j], from point first + i to the block's point j. The last point fills a short group."""
    last = len(pairwise.points) - 1
    group = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    if len(pairwise.table):
        for member, row in enumerate(group):
            for lane in range(0, BLOCK, _SINGLES):
                kept = load(block.singles, lane * len(pairwise.table) + row * _SINGLES, _SINGLES)
                store(block.distances, member * BLOCK + lane, _widened(kept) * pairwise.unit)
    elif len(pairwise.singles):
        _by_products(pairwise, block, group)
    elif pairwise.kind == MANHATTAN:
        _by_differences(pairwise, block, group, MANHATTAN)
    else:
        _by_differences(pairwise, block, group, EUCLIDEAN)


@inline
def _by_differences(pairwise: Pairwise, block: Block, group: tuple[int, int, int, int], norm: int) -> None:
    one, two, three, four = _rows_of(pairwise.points, group)
    for lane in range(0, BLOCK, _DOUBLES):
        a = b = c = d = splat(0.0, _DOUBLES)
        for column in range(pairwise.n_features):
            values = load(block.doubles, lane * pairwise.n_features + column * _DOUBLES, _DOUBLES)
            a, b = add_difference(a, values - one[column], norm), add_difference(b, values - two[column], norm)
            c, d = add_difference(c, values - three[column], norm), add_difference(d, values - four[column], norm)
        store(block.distances, lane, distances_from(a, pairwise.kind))
        store(block.distances, lane + BLOCK, distances_from(b, pairwise.kind))
        store(block.distances, lane + 2 * BLOCK, distances_from(c, pairwise.kind))
        store(block.distances, lane + 3 * BLOCK, distances_from(d, pairwise.kind))


@inline
def _by_products(pairwise: Pairwise, block: Block, group: tuple[int, int, int, int]) -> None:
    one, two, three, four = _rows_of(pairwise.singles, group)
    n_features = pairwise.singles.shape[1]
    for lane in range(0, BLOCK, _SINGLES):
        a = b = c = d = splat(np.float32(0), _SINGLES)
        for column in range(n_features):
            values = load(block.singles, lane * n_features + column * _SINGLES, _SINGLES)
            a, b = multiply_add(values, one[column], a), multiply_add(values, two[column], b)
            c, d = multiply_add(values, three[column], c), multiply_add(values, four[column], d)
        _from_products(pairwise, block, 0, group[0], lane, a)
        _from_products(pairwise, block, 1, group[1], lane, b)
        _from_products(pairwise, block, 2, group[2], lane, c)
        _from_products(pairwise, block, 3, group[3], lane, d)


@inline
def _from_products(pairwise: Pairwise, block: Block, member: int, row: int, lane: int, products: Vector) -> None:
    squares = load(block.squares, lane, _SINGLES) + pairwise.squares[row]
    sq_dists = multiply_add(products, -2, squares)
    if pairwise.kind == EUCLIDEAN:
        found = _widened(square_root(sq_dists)) * pairwise.unit
    else:
        found = distances_from(_widened(sq_dists) * (pairwise.unit * pairwise.unit), pairwise.kind)
    store(block.distances, member * BLOCK + lane, found)
    close = bits(sq_dists < squares * _CLOSE)
    while close:
        at = lane + lowest_bit(close)
        block.distances[member, at], close = distance(pairwise, row, block.rows[at]), close & close - 1


@inline
def _rows_of(points: Numbers, group: tuple[int, int, int, int]) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    return points[group[0]], points[group[1]], points[group[2]], points[group[3]]
