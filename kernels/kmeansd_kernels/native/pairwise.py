"""Distances among a set of points, a block at a time.

With few columns they are direct float64 differences. With many, float32 dot products are several times quicker, and
good to about six digits; a pair too close together for that is measured directly.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Numbers, Singles
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN, METRICS, MetricName
from kmeansd_kernels.native.distances import add_difference, sq_dist_between, to_distance, to_distances, zero_padded
from kmeansd_kernels.native.jit import allocating, inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.simd import (
    Vector,
    bits,
    convert,
    load,
    lowest_bit,
    multiply_add,
    pointer,
    splat,
    square_root,
    store,
    total,
)
from kmeansd_kernels.tuning.cpu import MAX_TABLE_ROWS, MIN_FEATURES_FOR_PAIRWISE_PRODUCTS, MIN_TABLE_WORK

# A block of points is measured against a group of others, a tile at a time. That takes eight registers on AVX2.
BLOCK, GROUP = 64, 4
_DOUBLES, _SINGLES = 8, 16  # in a tile
_CLOSE = np.float32(1 / 64)  # Products are not trusted for a squared distance below this share of the squared norms.
_MAX_RANGE = 1e12  # from the point nearest the middle to the farthest, for float32 to hold the squares of both
_NONE = np.empty((0, 0), np.float32)


class Pairwise(NamedTuple):
    points: Floats  # (rows, n_features rounded up to 4)
    n_features: int
    metric: int
    unit: float  # what 1 stands for in float32
    singles: Singles  # the points, about their middle; or empty
    sq_norms: Singles  # (rows,)
    table: Singles  # (rows, rows): every distance; or empty


class Block(NamedTuple):
    """A block holds some points, laid out so that one load takes the same column of several."""

    rows: Indices  # (BLOCK,)
    doubles: Floats  # (tiles, columns, lanes)
    singles: Singles  # the same, of `Pairwise.table` or else of `Pairwise.singles`
    sq_norms: Singles
    distances: Floats  # (GROUP, BLOCK): what `measure_group` found


def prepare_pairwise(points: Floats, metric: MetricName) -> Pairwise:
    n_rows, n_features = points.shape
    pairwise = Pairwise(
        zero_padded(points, columns=4), n_features, METRICS[metric].distance_code, 0.0, _NONE, _NONE.ravel(), _NONE
    )
    if n_features < MIN_FEATURES_FOR_PAIRWISE_PRODUCTS:
        return pairwise
    middle = np.median(pairwise.points[:: n_rows // 16 + 1], axis=0)
    from_middle = _measure_from_middle(pairwise.points, middle)
    unit = float(from_middle.max())
    if not unit or unit > _MAX_RANGE * from_middle[from_middle > 0].min():
        return pairwise
    if metric == "manhattan":
        return pairwise._replace(unit=unit)
    singles, sq_norms = _to_float32(pairwise.points, middle, unit)
    return pairwise._replace(unit=unit, singles=singles, sq_norms=sq_norms)


def table_bytes(n_rows: int, n_features: int, uses: int) -> int:
    """Return the most that a table takes, for any number of points up to `n_rows`."""
    return 4 * min(n_rows, MAX_TABLE_ROWS) ** 2 if n_features * uses >= MIN_TABLE_WORK else 0


def tabulate(pairwise: Pairwise, uses: int, control: Control) -> Pairwise:
    """Store the distances if they are costly and not too many. Each is computed once, for both ends and every use."""
    n_rows = len(pairwise.points)
    if not pairwise.unit or pairwise.n_features * uses < MIN_TABLE_WORK or n_rows > MAX_TABLE_ROWS:
        return pairwise
    table = np.empty((n_rows, n_rows), np.float32)
    run_parts(_fill_table, n_rows, block_count(n_rows), n_rows**2 * pairwise.n_features / 16, control, pairwise, table)
    return pairwise._replace(table=table)


def block_count(n_rows: int) -> int:
    return -(-n_rows // BLOCK)


@kernel
def _measure_from_middle(points: Floats, middle: Floats) -> Floats:
    distances, size = np.empty(len(points)), len(middle)
    for row in range(len(points)):
        distances[row] = sq_dist_between(points, row * size, middle, 0, size, 4, MANHATTAN)
    return distances


@kernel
def _to_float32(points: Floats, middle: Floats, unit: float) -> tuple[Singles, Singles]:
    singles, sq_norms = np.empty((len(points), len(middle)), np.float32), np.empty(len(points), np.float32)
    for row in range(len(points)):
        squared = splat(0.0, 4)
        for column in range(0, len(middle), 4):
            values = (load(points[row], column, 4) - load(middle, column, 4)) * (1 / unit)
            store(singles[row], column, convert(values, np.float32))
            squared = multiply_add(values, values, squared)
        sq_norms[row] = total(squared)
    return singles, sq_norms


@kernel
def _fill_table(parts: Parts, pairwise: Pairwise, table: Singles) -> None:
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
    """Return one distance. A run of calls is quickest with `row` fixed."""
    if len(pairwise.table):
        return float(pairwise.table[row, other] * pairwise.unit)
    points, size = pairwise.points, pairwise.points.shape[1]
    return to_distance(
        sq_dist_between(points, row * size, points, other * size, size, 4, pairwise.metric), pairwise.metric
    )


@allocating
def new_block(pairwise: Pairwise) -> Block:
    columns = len(pairwise.table) or pairwise.singles.shape[1]
    doubles = np.empty((BLOCK // _DOUBLES, 0 if columns else pairwise.n_features, _DOUBLES))
    singles = np.empty((BLOCK // _SINGLES, columns, _SINGLES), np.float32)
    return Block(np.empty(BLOCK, np.int64), doubles, singles, np.empty(BLOCK, np.float32), np.empty((GROUP, BLOCK)))


@routine
def fill_block(pairwise: Pairwise, block: Block, rows: Indices) -> None:
    """Fill the block with the first of these rows. The last one fills a short block."""
    for lane in range(BLOCK):
        block.rows[lane] = row = rows[min(lane, len(rows) - 1)]
        if len(pairwise.table):
            _fill_lane(block.singles, lane, pairwise.table[row])
        elif len(pairwise.singles):
            _fill_lane(block.singles, lane, pairwise.singles[row])
            block.sq_norms[lane] = pairwise.sq_norms[row]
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
                stored = load(block.singles, lane * len(pairwise.table) + row * _SINGLES, _SINGLES)
                store(block.distances, member * BLOCK + lane, convert(stored, np.float64) * pairwise.unit)
    elif len(pairwise.singles):
        _measure_by_products(pairwise, block, group)
    elif pairwise.metric == MANHATTAN:
        _measure_by_differences(pairwise, block, group, MANHATTAN)
    else:
        _measure_by_differences(pairwise, block, group, EUCLIDEAN)


@inline
def _measure_by_differences(pairwise: Pairwise, block: Block, group: tuple[int, int, int, int], metric: int) -> None:
    one, two, three, four = _rows_of(pairwise.points, group)
    for lane in range(0, BLOCK, _DOUBLES):
        a = b = c = d = splat(0.0, _DOUBLES)
        for column in range(pairwise.n_features):
            values = load(block.doubles, lane * pairwise.n_features + column * _DOUBLES, _DOUBLES)
            a, b = add_difference(a, values - one[column], metric), add_difference(b, values - two[column], metric)
            c, d = add_difference(c, values - three[column], metric), add_difference(d, values - four[column], metric)
        store(block.distances, lane, to_distances(a, pairwise.metric))
        store(block.distances, lane + BLOCK, to_distances(b, pairwise.metric))
        store(block.distances, lane + 2 * BLOCK, to_distances(c, pairwise.metric))
        store(block.distances, lane + 3 * BLOCK, to_distances(d, pairwise.metric))


@inline
def _measure_by_products(pairwise: Pairwise, block: Block, group: tuple[int, int, int, int]) -> None:
    one, two, three, four = _rows_of(pairwise.singles, group)
    n_features = pairwise.singles.shape[1]
    for lane in range(0, BLOCK, _SINGLES):
        a = b = c = d = splat(np.float32(0), _SINGLES)
        for column in range(n_features):
            values = load(block.singles, lane * n_features + column * _SINGLES, _SINGLES)
            a, b = multiply_add(values, one[column], a), multiply_add(values, two[column], b)
            c, d = multiply_add(values, three[column], c), multiply_add(values, four[column], d)
        _store_from_products(pairwise, block, 0, group[0], lane, a)
        _store_from_products(pairwise, block, 1, group[1], lane, b)
        _store_from_products(pairwise, block, 2, group[2], lane, c)
        _store_from_products(pairwise, block, 3, group[3], lane, d)


@inline
def _store_from_products(pairwise: Pairwise, block: Block, member: int, row: int, lane: int, products: Vector) -> None:
    sq_norms = load(block.sq_norms, lane, _SINGLES) + pairwise.sq_norms[row]
    sq_dists = multiply_add(products, -2, sq_norms)
    if pairwise.metric == EUCLIDEAN:
        found = convert(square_root(sq_dists), np.float64) * pairwise.unit
    else:
        found = to_distances(convert(sq_dists, np.float64) * (pairwise.unit * pairwise.unit), pairwise.metric)
    store(block.distances, member * BLOCK + lane, found)
    close = bits(sq_dists < sq_norms * _CLOSE)
    while close:
        at = lane + lowest_bit(close)
        block.distances[member, at] = distance(pairwise, row, block.rows[at])
        close &= close - 1


@inline
def _rows_of(points: Numbers, group: tuple[int, int, int, int]) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    return points[group[0]], points[group[1]], points[group[2]], points[group[3]]
