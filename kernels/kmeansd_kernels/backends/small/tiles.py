"""Small rows as compiled code holds them: float64, a tile of rows to a vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload_method

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.native.distances import add_difference_in_order
from kmeansd_kernels.native.jit import Function, inline, kernel
from kmeansd_kernels.native.simd import (
    Vector,
    load,
    pointer,
    splat,
)

TILE = 16
KEPT_SUMS = 64  # with more centres, adding up afresh is a small part of the work
WEIGHT, ASSIGNED, SQ_DIST = range(3)


class Tiles(NamedTuple):
    """Rows are padded to whole tiles, with weight 0."""

    rows: int
    metric: int  # `Metric.code`
    origin_spacing: float
    values: Floats  # (tiles, width, TILE)
    addends: Floats  # (rows, width + 2 rounded up to 4): the weighted point, its weight, and its absolute sum
    sums: Floats  # (KEPT_SUMS, the same): of the addends, for each cluster
    peaks: Floats  # (KEPT_SUMS, 2): the most that each cluster's last two sums have been
    per_row: Floats  # (3, tiles * TILE): weight, gap to the assigned centre, gap
    tile_costs: Floats  # (tiles,): running totals
    label_of: Labels  # (tiles * TILE + 1,); the last entry is k


def bind_to_tiles(compiled: Any, register: Callable[[Any], Any]) -> None:
    """Have Numba resolve a call whose first argument is `Tiles` to `compiled`."""

    def resolve(rows: Any, *arguments: Any) -> Any:
        if getattr(rows, "instance_class", None) is Tiles:
            return lambda rows, *arguments: compiled(rows, *arguments)
        return None

    register(resolve)


def method(function: Function) -> Function:
    """A kernel that compiled code can also call as the method of `Rows` with its name."""
    compiled = kernel(function)
    bind_to_tiles(compiled, overload_method(types.BaseNamedTuple, function.__name__, strict=False))
    return compiled


@kernel
def lay_out(
    points: Floats, offset: Floats, gain: Floats, row_gain: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Labels]:
    count, n_features = points.shape
    tiles, stride = -(-count // TILE), (n_features + 5) // 4 * 4
    values, addends = np.zeros((tiles, n_features, TILE)), np.zeros((count, stride))
    per_row = np.zeros((3, tiles * TILE))
    for row in range(count):
        per_row[WEIGHT, row] = addends[row, n_features] = weight = weights[row] if len(weights) else 1.0
        point, mass = pointer(points, row * n_features), 0.0
        lane, addend = pointer(values, row // TILE * n_features * TILE + row % TILE), pointer(addends, row * stride)
        for column in range(n_features):
            value = (point[column] - offset[column]) * gain[column] * (row_gain[row] if len(row_gain) else 1.0)
            lane[column * TILE], addend[column] = value, value * weight
            mass += abs(value)
        addend[n_features + 1] = mass * weight
    sums, peaks = np.empty((KEPT_SUMS, stride)), np.empty((KEPT_SUMS, 2))
    return values, addends, sums, peaks, per_row, np.zeros(tiles), np.zeros(tiles * TILE + 1, np.int32)


@inline
def sq_dists_to(rows: Tiles, tile: int, centers: Floats, first: int, second: int) -> tuple[Vector, Vector]:
    """To two centres at once, which keeps enough sums in flight. The compiler drops one that goes unused."""
    n_features = rows.values.shape[1]
    to_first = to_second = splat(0.0, TILE)
    for column in range(n_features):
        values = load(rows.values, (tile * n_features + column) * TILE, TILE)
        to_first = add_difference_in_order(
            to_first, values - pointer(centers, first * n_features)[column], rows.metric, n_features
        )
        to_second = add_difference_in_order(
            to_second, values - pointer(centers, second * n_features)[column], rows.metric, n_features
        )
    return to_first, to_second


@inline
def tile_at(rows: Tiles, field: int, tile: int) -> int:
    return int(field * rows.per_row.shape[1] + tile * TILE)


@method
def take(rows: Tiles, indices: Indices) -> Floats:
    taken = np.empty((len(indices), rows.values.shape[1]))
    for index, row in enumerate(indices):
        for column in range(taken.shape[1]):
            taken[index, column] = rows.values[row // TILE, column, row % TILE]
    return taken


@method
def has_time(rows: Tiles) -> bool:
    return True  # a whole compiled algorithm takes milliseconds
