"""Small rows as compiled code holds them, with the methods of `Rows`: float64, a tile of rows to a vector."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload_method

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Costs, Totals
from kmeansd_kernels.native.jit import Function, inline, kernel
from kmeansd_kernels.native.selection import first_above
from kmeansd_kernels.native.steps import add_deciding_step
from kmeansd_kernels.native.sums import MOST_CANCELLATION
from kmeansd_kernels.native.vectors import (
    Vector,
    bits,
    convert,
    load,
    lowest_bit,
    minimum,
    pointer,
    splat,
    stack,
    store,
    total,
    where,
)

TILE = 16
_KEPT_SUMS = 64  # with more centres, adding up afresh is a small part of the work
WEIGHT, ASSIGNED, GAP = range(3)


class Tiles(NamedTuple):
    """Rows are padded to whole tiles, with weight 0."""

    rows: int
    norm: int
    values: Floats  # (tiles, width, TILE)
    addends: Floats  # (rows, width + 2 rounded up to 4): the weighted point, its weight, and its absolute sum
    sums: Floats  # (_KEPT_SUMS, the same): of the addends, for each cluster
    peaks: Floats  # (_KEPT_SUMS, 2): the most that each cluster's last two sums have been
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


def _method(function: Function) -> Function:
    compiled = kernel(function)
    bind_to_tiles(compiled, overload_method(types.BaseNamedTuple, function.__name__, strict=False))
    return compiled


@kernel
def lay_out(
    points: Floats, offset: Floats, gain: Floats, row_gain: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Labels]:
    count, width = points.shape
    tiles, stride = -(-count // TILE), (width + 5) // 4 * 4
    values, addends = np.zeros((tiles, width, TILE)), np.zeros((count, stride))
    per_row = np.zeros((3, tiles * TILE))
    for row in range(count):
        per_row[WEIGHT, row] = addends[row, width] = weight = weights[row] if len(weights) else 1.0
        point, mass = pointer(points, row * width), 0.0
        lane, addend = pointer(values, row // TILE * width * TILE + row % TILE), pointer(addends, row * stride)
        for column in range(width):
            value = (point[column] - offset[column]) * gain[column] * (row_gain[row] if len(row_gain) else 1.0)
            lane[column * TILE], addend[column] = value, value * weight
            mass += abs(value)
        addend[width + 1] = mass * weight
    sums, peaks = np.empty((_KEPT_SUMS, stride)), np.empty((_KEPT_SUMS, 2))
    return values, addends, sums, peaks, per_row, np.zeros(tiles), np.zeros(tiles * TILE + 1, np.int32)


@inline
def _gaps(rows: Tiles, tile: int, centers: Floats, first: int, second: int) -> tuple[Vector, Vector]:
    """To two centres at once, which keeps enough sums in flight. The compiler drops one that goes unused."""
    width = rows.values.shape[1]
    to_first = to_second = splat(0.0, TILE)
    for column in range(width):
        values = load(rows.values, (tile * width + column) * TILE, TILE)
        to_first = add_deciding_step(to_first, values - pointer(centers, first * width)[column], rows.norm, width)
        to_second = add_deciding_step(to_second, values - pointer(centers, second * width)[column], rows.norm, width)
    return to_first, to_second


@inline
def _at(rows: Tiles, field: int, tile: int) -> int:
    return int(field * rows.per_row.shape[1] + tile * TILE)


@inline
def _label_rows(rows: Tiles, centers: Floats, sums: Floats, renewed: bool) -> int:
    """Unless `renewed`, `sums` are kept up to date."""
    old, moved = stack(np.int32, TILE), 0
    for tile in range(len(rows.values)):
        best, label = splat(math.inf, TILE), splat(0.0, TILE)
        for center in range(0, len(centers), 2):
            first, second = _gaps(rows, tile, centers, center, min(center + 1, len(centers) - 1))
            nearer = where(second < first, center + 1, splat(float(center), TILE))
            gaps = minimum(first, second)
            label, best = where(gaps < best, nearer, label), minimum(gaps, best)
        store(rows.per_row, _at(rows, ASSIGNED, tile), best)
        store(old, 0, load(rows.label_of, tile * TILE, TILE))
        store(rows.label_of, tile * TILE, convert(label, np.int32))
        weighty = bits(load(rows.per_row, _at(rows, WEIGHT, tile), TILE) != 0)
        changed = 0 if renewed else weighty & bits(convert(label, np.int32) != load(old, 0, TILE))
        while changed:
            lane = lowest_bit(changed)
            _add_row(rows, tile * TILE + lane, sums, old[lane], -1.0)
            _add_row(rows, tile * TILE + lane, sums, rows.label_of[tile * TILE + lane], 1.0)
            moved, changed = moved + 1, changed & changed - 1
    return moved


@inline
def _add_row(rows: Tiles, row: int, sums: Floats, cluster: int, sign: float) -> None:
    stride = sums.shape[1]
    for column in range(0, stride, 4):
        at = cluster * stride + column
        store(sums, at, load(sums, at, 4) + load(rows.addends, row * stride + column, 4) * sign)


@inline
def _spoiled(rows: Tiles, k: int) -> bool:
    """Whether a sum has shrunk so far that rounding has taken its low digits."""
    spoiled = False
    for cluster in range(k):
        for field in range(2):
            amount = rows.sums[cluster, rows.values.shape[1] + field]
            spoiled |= amount * MOST_CANCELLATION < rows.peaks[cluster, field]
            rows.peaks[cluster, field] = max(rows.peaks[cluster, field], amount)
    return spoiled


@inline
def _update(rows: Tiles, centers: Floats, sums: Floats) -> int:
    k, renewed = len(centers), rows.label_of[-1] != len(centers)
    rows.label_of[-1] = k
    moved = _label_rows(rows, centers, sums, renewed)
    if renewed or k > _KEPT_SUMS or _spoiled(rows, k):
        for at in range(0, k * sums.shape[1], 4):
            store(sums, at, splat(0.0, 4))
        for row in range(rows.rows):
            _add_row(rows, row, sums, pointer(rows.label_of, 0)[row], 1.0)
            moved += renewed & (pointer(rows.per_row, 0)[row] > 0)
        for cluster in range(min(k, _KEPT_SUMS)):
            store(rows.peaks, 2 * cluster, load(sums, cluster * sums.shape[1] + centers.shape[1], 2))
    return moved


@_method
def assign(rows: Tiles, centers: Floats) -> Totals:
    k, width = centers.shape
    padded = rows.sums if k <= _KEPT_SUMS else np.zeros((k, rows.sums.shape[1]))
    moved = _update(rows, centers, padded)
    sums, weights = np.empty((k, width)), np.empty(k)
    for center in range(k):
        weights[center] = padded[center, width]
        for column in range(width):
            sums[center, column] = padded[center, column]
    return Totals(sums, weights, moved, 1)  # assigning again costs less than looking for ties


@_method
def measure(rows: Tiles) -> Costs:
    costs = Costs(np.zeros(rows.label_of[-1]), np.zeros(rows.label_of[-1]))
    for row in range(rows.rows):
        weight, gap = rows.per_row[WEIGHT, row], rows.per_row[ASSIGNED, row]
        costs.distance[rows.label_of[row]] += weight * (gap if rows.norm == 1 else math.sqrt(gap))
        costs.squared[rows.label_of[row]] += weight * (gap * gap if rows.norm == 1 else gap)
    return costs


@inline
def _set_gaps(rows: Tiles, tile: int, gaps: Vector, running: float) -> float:
    store(rows.per_row, _at(rows, GAP, tile), gaps)
    running += float(total(gaps * load(rows.per_row, _at(rows, WEIGHT, tile), TILE)))
    rows.tile_costs[tile] = running
    return running


@_method
def reset_gaps(rows: Tiles, assigned: bool) -> float:
    cost = 0.0
    for tile in range(len(rows.values)):
        gaps = load(rows.per_row, _at(rows, ASSIGNED, tile), TILE) if assigned else splat(math.inf, TILE)
        cost = _set_gaps(rows, tile, gaps, cost)
    return cost if assigned else math.inf


@inline
def _lowered(rows: Tiles, tile: int, gaps: Vector) -> Vector:
    return minimum(gaps, load(rows.per_row, _at(rows, GAP, tile), TILE))


@_method
def trial_costs(rows: Tiles, candidates: Floats) -> Floats:
    costs = np.empty(len(candidates))
    for first in range(0, len(candidates), 2):
        second = min(first + 1, len(candidates) - 1)
        first_cost = second_cost = splat(0.0, TILE)
        for tile in range(len(rows.values)):
            to_first, to_second = _gaps(rows, tile, candidates, first, second)
            weights = load(rows.per_row, _at(rows, WEIGHT, tile), TILE)
            first_cost += _lowered(rows, tile, to_first) * weights
            second_cost += _lowered(rows, tile, to_second) * weights
        costs[first], costs[second] = total(first_cost), total(second_cost)
    return costs


@_method
def add_center(rows: Tiles, center: Floats) -> float:
    added, cost = center.reshape(1, len(center)), 0.0
    for tile in range(len(rows.values)):
        cost = _set_gaps(rows, tile, _lowered(rows, tile, _gaps(rows, tile, added, 0, 0)[0]), cost)
    return cost


@_method
def draw(rows: Tiles, fractions: Floats) -> Indices:
    drawn = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        target = fractions[index] * rows.tile_costs[-1]
        tile = first_above(rows.tile_costs, target)
        running = rows.tile_costs[tile - 1] if tile else 0.0
        for row in range(tile * TILE, (tile + 1) * TILE):
            cost = rows.per_row[WEIGHT, row] * rows.per_row[GAP, row]
            if cost > 0 and running <= target:
                drawn[index] = row
            running += cost
    return drawn


@_method
def take(rows: Tiles, indices: Indices) -> Floats:
    taken = np.empty((len(indices), rows.values.shape[1]))
    for index, row in enumerate(indices):
        for column in range(taken.shape[1]):
            taken[index, column] = rows.values[row // TILE, column, row % TILE]
    return taken


@_method
def has_time(rows: Tiles) -> bool:
    return True  # a whole compiled algorithm takes milliseconds
