"""The back end for small jobs and samples, where Python's overhead would outweigh the arithmetic.

It compares every row with every centre in float64, on one thread. Its methods exist in compiled form too, so an
algorithm marked `portable` runs on it with no Python between the steps.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numba import types
from numba.extending import overload, overload_method

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Totals
from kmeansd_kernels.native.jit import Function, inline, kernel
from kmeansd_kernels.native.vectors import Vector, convert, load, minimum, splat, stack, store, total, where
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

TILE = 16
MOST_WORK = 1_500_000  # rows × centres × (columns + 2): a pass then takes about a tenth of a millisecond
_WEIGHT, _ASSIGNED, _GAP = range(3)


def is_small(count: int, width: int, k: int) -> bool:
    return count * (k + 4) * (width + 2) <= MOST_WORK


class Tiles(NamedTuple):
    """Rows are padded to whole tiles, with weight 0."""

    rows: int
    norm: int
    values: Floats  # (tiles, width, TILE)
    addends: Floats  # (rows, width + 1 rounded up to 4): the weighted point, then its weight
    per_row: Floats  # (3, tiles * TILE): weight, gap to the assigned centre, gap
    tile_costs: Floats  # (tiles,): running totals
    label_of: Labels  # (tiles * TILE + 1,); the last entry is k


class SmallBackend(Backend):
    device = "cpu"

    def load(self, points: Points, norm: int, watch: Watch) -> Rows:
        return SmallRows(points, norm, watch)


class SmallRows(Rows):
    def __init__(self, points: Points, norm: int, watch: Watch) -> None:
        super().__init__(points, norm, watch)
        weights = np.ones(points.count) if points.weights is None else np.array(points.weights)
        self.compiled: Tiles = Tiles(points.count, norm, *_lay_out(points.take(slice(None)), weights))

    def assign(self, centers: Floats) -> Totals:
        self.watch.check()
        return assign(self.compiled, np.array(centers, order="C"))

    def measure(self) -> Costs:
        return measure(self.compiled)

    def labels(self) -> Labels:
        return self.compiled.label_of[: self.points.count]

    def distances(self) -> Floats:
        gaps = self.compiled.per_row[_ASSIGNED, : self.points.count]
        return gaps.copy() if self.norm == 1 else np.sqrt(gaps)

    def reset_gaps(self, assigned: bool) -> float:
        return reset_gaps(self.compiled, assigned)

    def trial_costs(self, candidates: Floats) -> Floats:
        return trial_costs(self.compiled, np.array(candidates, order="C"))

    def add_center(self, center: Floats) -> float:
        return add_center(self.compiled, np.array(center))

    def draw(self, fractions: Floats) -> Indices:
        return draw(self.compiled, np.array(fractions))

    def gaps_at(self, indices: Indices) -> Floats:
        return self.compiled.per_row[_GAP, indices]

    def farthest(self) -> tuple[int, float]:
        weights, _, gaps = self.compiled.per_row
        row = int(np.where(weights > 0, gaps, -1).argmax())
        return row, float(gaps[row])


def portable(algorithm: Function) -> Function:
    """For a function of `Rows` that keeps to what Numba compiles: it runs compiled on small rows, else as Python."""
    compiled = kernel(algorithm)

    @functools.wraps(algorithm)
    def run(rows: Rows, *arguments: Any) -> Any:
        return algorithm(rows, *arguments) if rows.compiled is None else compiled(rows.compiled, *arguments)

    _calls(compiled, overload(run, strict=False))
    return cast(Function, run)


def _calls(compiled: Any, register: Callable[[Any], Any]) -> None:
    def resolve(rows: Any, *arguments: Any) -> Any:
        if getattr(rows, "instance_class", None) is Tiles:
            return lambda rows, *arguments: compiled(rows, *arguments)
        return None

    register(resolve)


def _method(function: Function) -> Function:
    compiled = kernel(function)
    _calls(compiled, overload_method(types.BaseNamedTuple, function.__name__, strict=False))
    return compiled


@kernel
def _lay_out(points: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, Floats, Labels]:
    count, width = points.shape
    tiles = -(-count // TILE)
    values, addends = np.zeros((tiles, width, TILE)), np.zeros((count, width // 4 * 4 + 4))
    per_row = np.zeros((3, tiles * TILE))
    for row in range(count):
        per_row[_WEIGHT, row] = addends[row, width] = weights[row]
        for column in range(width):
            values[row // TILE, column, row % TILE] = points[row, column]
            addends[row, column] = points[row, column] * weights[row]
    return values, addends, per_row, np.zeros(tiles), np.zeros(tiles * TILE + 1, np.int32)


@inline
def _gaps(rows: Tiles, tile: int, centers: Floats, center: int) -> Vector:
    width = rows.values.shape[1]
    gaps = splat(0.0, TILE)
    for column in range(width):
        step = load(rows.values, (tile * width + column) * TILE, TILE) - centers[center, column]
        gaps += abs(step) if rows.norm == 1 else step * step
    return gaps


@inline
def _at(rows: Tiles, field: int, tile: int) -> int:
    return int(field * rows.per_row.shape[1] + tile * TILE)


@inline
def _label_rows(rows: Tiles, centers: Floats, sums: Floats) -> int:
    labels, stride, moved = stack(np.int32, TILE), sums.shape[1], 0
    renewed = rows.label_of[-1] != len(centers)
    rows.label_of[-1] = len(centers)
    for tile in range(len(rows.values)):
        best, label = _gaps(rows, tile, centers, 0), splat(0.0, TILE)
        for center in range(1, len(centers)):
            gaps = _gaps(rows, tile, centers, center)
            label, best = where(gaps < best, center, label), minimum(gaps, best)
        store(rows.per_row, _at(rows, _ASSIGNED, tile), best)
        store(labels, 0, convert(label, np.int32))
        for lane in range(min(TILE, rows.rows - tile * TILE)):
            row = np.uintp(tile * TILE + lane)
            moved += (renewed | (labels[lane] != rows.label_of[row])) & (rows.per_row[_WEIGHT, row] > 0)
            rows.label_of[row] = labels[lane]
            for column in range(0, stride, 4):
                at = labels[lane] * stride + column
                store(sums, at, load(sums, at, 4) + load(rows.addends, (tile * TILE + lane) * stride + column, 4))
    return moved


@_method
def assign(rows: Tiles, centers: Floats) -> Totals:
    k, width = centers.shape
    padded, sums, weights = np.zeros((k, rows.addends.shape[1])), np.empty((k, width)), np.empty(k)
    moved = _label_rows(rows, centers, padded)
    for center in range(k):
        weights[center] = padded[center, width]
        for column in range(width):
            sums[center, column] = padded[center, column]
    return Totals(sums, weights, moved, 1)  # assigning again costs less than looking for ties


@_method
def measure(rows: Tiles) -> Costs:
    costs = Costs(np.zeros(rows.label_of[-1]), np.zeros(rows.label_of[-1]))
    for row in range(rows.rows):
        weight, gap = rows.per_row[_WEIGHT, row], rows.per_row[_ASSIGNED, row]
        costs.distance[rows.label_of[row]] += weight * (gap if rows.norm == 1 else math.sqrt(gap))
        costs.squared[rows.label_of[row]] += weight * (gap * gap if rows.norm == 1 else gap)
    return costs


@inline
def _set_gaps(rows: Tiles, tile: int, gaps: Vector, running: float) -> float:
    store(rows.per_row, _at(rows, _GAP, tile), gaps)
    running += total(gaps * load(rows.per_row, _at(rows, _WEIGHT, tile), TILE))
    rows.tile_costs[tile] = running
    return running


@_method
def reset_gaps(rows: Tiles, assigned: bool) -> float:
    cost = 0.0
    for tile in range(len(rows.values)):
        gaps = load(rows.per_row, _at(rows, _ASSIGNED, tile), TILE) if assigned else splat(math.inf, TILE)
        cost = _set_gaps(rows, tile, gaps, cost)
    return cost if assigned else math.inf


@inline
def _lowered(rows: Tiles, tile: int, centers: Floats, center: int) -> Vector:
    return minimum(_gaps(rows, tile, centers, center), load(rows.per_row, _at(rows, _GAP, tile), TILE))


@_method
def trial_costs(rows: Tiles, candidates: Floats) -> Floats:
    costs = np.empty(len(candidates))
    for candidate in range(len(candidates)):
        cost = splat(0.0, TILE)
        for tile in range(len(rows.values)):
            cost += _lowered(rows, tile, candidates, candidate) * load(rows.per_row, _at(rows, _WEIGHT, tile), TILE)
        costs[candidate] = total(cost)
    return costs


@_method
def add_center(rows: Tiles, center: Floats) -> float:
    added, cost = center.reshape(1, len(center)), 0.0
    for tile in range(len(rows.values)):
        cost = _set_gaps(rows, tile, _lowered(rows, tile, added, 0), cost)
    return cost


@inline
def first_above(running: Floats, target: float) -> int:
    """The first place where a running total passes the target, or else where it reaches its end."""
    low, high = 0, len(running) - 1
    while low < high:
        middle = (low + high) // 2
        if running[middle] > target or running[middle] == running[-1]:
            high = middle
        else:
            low = middle + 1
    return low


@_method
def draw(rows: Tiles, fractions: Floats) -> Indices:
    drawn = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        target = fractions[index] * rows.tile_costs[-1]
        tile = first_above(rows.tile_costs, target)
        running = rows.tile_costs[tile - 1] if tile else 0.0
        for row in range(tile * TILE, (tile + 1) * TILE):
            cost = rows.per_row[_WEIGHT, row] * rows.per_row[_GAP, row]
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
