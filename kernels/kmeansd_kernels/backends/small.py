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

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, plain
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Steps, Totals
from kmeansd_kernels.backends.means import cluster_means, leaves_empty
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import COSINE, MANHATTAN, Metric
from kmeansd_kernels.native.distances import add_difference_in_order, cost_terms
from kmeansd_kernels.native.extent import plain_floats
from kmeansd_kernels.native.jit import Function, inline, kernel
from kmeansd_kernels.native.origins import origin_of
from kmeansd_kernels.native.selection import first_above
from kmeansd_kernels.native.simd import (
    LANES,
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
from kmeansd_kernels.native.sums import note_peaks
from kmeansd_kernels.tuning import cpu as tuning

TILE = 16  # rows that are measured together, one to a lane
_MAX_RUNNING_SUMS = 64  # With more centres, adding up afresh is a small part of the work.
_NONE = np.empty(0)


def is_small(n_rows: int, n_features: int, k: int, seeding: bool = True) -> bool:
    max_work = tuning.MAX_SMALL_WORK // (1 if seeding else tuning.SMALL_WORK_DIVISOR)
    return bool(tuning.pass_work(n_rows, n_features, k) <= max_work)


class Tiles(NamedTuple):
    """Small rows as compiled code holds them. They are padded to whole tiles with rows of weight 0."""

    n_rows: int
    metric: int
    origin_spacing: float
    values: Floats  # (tiles, n_features, TILE)
    weights: Floats  # (tiles × TILE,)
    addends: Floats  # (rows, n_features + 2 rounded up to 4): the weighted point, its weight and its mass
    sums: Floats  # (_MAX_RUNNING_SUMS, the same): of the addends, for each cluster
    peaks: Floats  # (_MAX_RUNNING_SUMS, 2): see `note_peaks`
    label_of: Labels  # (tiles × TILE + 1,): from the last assignment, followed by its k
    assigned_sq_dists: Floats  # (tiles × TILE,): from the last assignment
    sq_dists: Floats  # (tiles × TILE,): those that seeding draws by
    running_costs: Floats  # (tiles,)


class SmallBackend(Backend):
    device = "cpu"

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        return SmallRows(points, metric, control)


class SmallRows(Rows):
    def __init__(self, points: DenseMatrix, metric: Metric, control: Control) -> None:
        super().__init__(points, metric, control)
        weights = _NONE if points.weights is None else np.array(points.weights)
        row_gain = _NONE if points.row_gain is None else np.array(points.row_gain)
        values, offset, gain = plain_floats(points.values), plain(points.offset), plain(points.gain)
        self.compiled: Tiles = _make_tiles(values, offset, gain, row_gain, weights, metric.code, points.origin_spacing)

    def assign(self, centers: Floats) -> Totals:
        self.control.check()
        return assign(self.compiled, np.array(centers, order="C"))

    def lloyd_steps(self, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
        self.control.check()
        return lloyd_steps(self.compiled, np.array(centers, order="C"), max_steps, float(min_shift), float(max_seconds))

    def measure(self) -> Costs:
        return measure(self.compiled)

    def labels(self) -> Labels:
        return self.compiled.label_of[: self.matrix.n_rows]

    def distances(self) -> Floats:
        sq_dists = self.compiled.assigned_sq_dists[: self.matrix.n_rows]
        return sq_dists.copy() if self.metric.code == MANHATTAN else np.sqrt(sq_dists)

    def reset_sq_dists(self, assigned: bool) -> float:
        return reset_sq_dists(self.compiled, assigned)

    def candidate_costs(self, candidates: Floats) -> Floats:
        return candidate_costs(self.compiled, np.array(candidates, order="C"))

    def add_center(self, center: Floats) -> float:
        return add_center(self.compiled, np.array(center))

    def draw(self, fractions: Floats) -> Indices:
        return draw(self.compiled, np.array(fractions))

    def take(self, indices: Indices) -> Floats:
        return take(self.compiled, np.array(indices, np.int64))

    def sq_dists_at(self, indices: Indices) -> Floats:
        return np.take(self.compiled.sq_dists, indices)

    def farthest(self) -> tuple[int, float]:
        row = int(np.where(self.compiled.weights > 0, self.compiled.sq_dists, -1).argmax())
        return row, float(self.compiled.sq_dists[row])


def portable(algorithm: Function) -> Function:
    """Run a function of `Rows` compiled on small rows, and as Python on others. It must keep to what Numba compiles."""
    compiled = kernel(algorithm)

    @functools.wraps(algorithm)
    def run(rows: Rows, *arguments: Any) -> Any:
        return algorithm(rows, *arguments) if rows.compiled is None else compiled(rows.compiled, *arguments)

    _bind_to_tiles(compiled, overload(run, strict=False))
    return cast(Function, run)


def _method(function: Function) -> Function:
    """Make a kernel that `portable` code can also call on `Tiles`, as the method of `Rows` with the same name."""
    compiled = kernel(function)
    _bind_to_tiles(compiled, overload_method(types.BaseNamedTuple, function.__name__, strict=False))
    return compiled


def _bind_to_tiles(compiled: Any, register: Callable[[Any], Any]) -> None:
    """Have Numba resolve a call whose first argument is `Tiles` to `compiled`."""

    def resolve(rows: Any, *arguments: Any) -> Any:
        if getattr(rows, "instance_class", None) is Tiles:
            return lambda rows, *arguments: compiled(rows, *arguments)
        return None

    register(resolve)


@kernel
def _make_tiles(
    points: Numbers, offset: Floats, gain: Floats, row_gain: Floats, weights: Floats, metric: int, origin_spacing: float
) -> Tiles:
    n_rows, n_features = points.shape
    n_tiles, stride = -(-n_rows // TILE), (n_features + 5) // 4 * 4
    rows = Tiles(
        n_rows,
        metric,
        origin_spacing,
        values=np.empty((n_tiles, n_features, TILE)),
        weights=np.zeros(n_tiles * TILE),
        addends=np.empty((n_rows, stride)),
        sums=np.empty((_MAX_RUNNING_SUMS, stride)),
        peaks=np.empty((_MAX_RUNNING_SUMS, 2)),
        label_of=np.zeros(n_tiles * TILE + 1, np.int32),
        assigned_sq_dists=np.zeros(n_tiles * TILE),
        sq_dists=np.zeros(n_tiles * TILE),
        running_costs=np.zeros(n_tiles),
    )
    for at in range(max(n_tiles - 1, 0) * n_features * TILE, rows.values.size):
        pointer(rows.values, 0)[at] = 0.0
    for row in range(n_rows):
        store(rows.addends, (row + 1) * stride - 4, splat(0.0, 4))
        rows.weights[row] = weight = weights[row] if len(weights) else 1.0
        point, addend, mass = pointer(points, row * n_features), pointer(rows.addends, row * stride), 0.0
        lane = pointer(rows.values, row // TILE * n_features * TILE + row % TILE)
        for column in range(n_features):
            value = (point[column] - offset[column]) * gain[column] * (row_gain[row] if len(row_gain) else 1.0)
            lane[column * TILE], addend[column] = value, value * weight
            mass += abs(value)
        addend[n_features], addend[n_features + 1] = weight, mass * weight
    return rows


@_method
def take(rows: Tiles, indices: Indices) -> Floats:
    taken = np.empty((len(indices), rows.values.shape[1]))
    for index, row in enumerate(indices):
        for column in range(taken.shape[1]):
            taken[index, column] = rows.values[row // TILE, column, row % TILE]
    return taken


@_method
def has_time(rows: Tiles) -> bool:
    return True  # A whole compiled algorithm takes milliseconds.


@inline
def _sq_dists_to(rows: Tiles, tile: int, centers: Floats, first: int, second: int) -> tuple[Vector, Vector]:
    """Measure a tile against two centres, which keeps enough sums in flight. The compiler drops one that is unused."""
    n_features = rows.values.shape[1]
    first_center, second_center = pointer(centers, first * n_features), pointer(centers, second * n_features)
    to_first = to_second = splat(0.0, TILE)
    for column in range(n_features):
        values = load(rows.values, (tile * n_features + column) * TILE, TILE)
        to_first = add_difference_in_order(to_first, values - first_center[column], rows.metric, n_features)
        to_second = add_difference_in_order(to_second, values - second_center[column], rows.metric, n_features)
    return to_first, to_second


@inline
def _sq_dists_to_three(rows: Tiles, tile: int, centers: Floats, first: int) -> tuple[Vector, Vector, Vector]:
    """AVX-512 holds a tile in half as many registers, so it needs more sums in flight."""
    n_features = rows.values.shape[1]
    one, two = pointer(centers, first * n_features), pointer(centers, (first + 1) * n_features)
    three = pointer(centers, (first + 2) * n_features)
    to_one = to_two = to_three = splat(0.0, TILE)
    for column in range(n_features):
        values = load(rows.values, (tile * n_features + column) * TILE, TILE)
        to_one = add_difference_in_order(to_one, values - one[column], rows.metric, n_features)
        to_two = add_difference_in_order(to_two, values - two[column], rows.metric, n_features)
        to_three = add_difference_in_order(to_three, values - three[column], rows.metric, n_features)
    return to_one, to_two, to_three


# Assignment.


@_method
def assign(rows: Tiles, centers: Floats) -> Totals:
    k, n_features = centers.shape
    running = rows.sums if k <= _MAX_RUNNING_SUMS else np.zeros((k, rows.sums.shape[1]))
    n_moved = _label_and_sum(rows, centers, running)
    sums, weights = np.empty((k, n_features)), np.empty(k)
    for center in range(k):
        weights[center] = running[center, n_features]
        for column in range(n_features):
            sums[center, column] = running[center, column]
    if rows.origin_spacing:
        _sum_about_origins(rows, centers, sums)
    # It always reports a tie, since assigning again costs less than looking for one.
    return Totals(sums, weights, n_moved, 1, rows.origin_spacing)


@_method
def lloyd_steps(rows: Tiles, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
    """Under cosine it takes no step, since only the caller looks for duplicate centres."""
    work = tuning.pass_work(rows.n_rows, centers.shape[1], len(centers))
    limit = 0 if rows.metric == COSINE else tuning.limit_steps(max_steps, max_seconds, work)
    totals, n_steps = assign(rows, centers), 0
    while n_steps < limit and not leaves_empty(totals):
        means, shift = cluster_means(centers, totals, False)
        if shift <= min_shift:
            break
        centers, totals = means, assign(rows, means)
        n_steps += 1
    return Steps(centers, totals, n_steps)


@_method
def measure(rows: Tiles) -> Costs:
    k = rows.label_of[-1]
    costs = Costs(np.zeros(k), np.zeros(k))
    for row in range(rows.n_rows):
        distance, squared = cost_terms(rows.assigned_sq_dists[row], rows.metric)
        costs.distance[rows.label_of[row]] += rows.weights[row] * distance
        costs.squared[rows.label_of[row]] += rows.weights[row] * squared
    return costs


@inline
def _label_and_sum(rows: Tiles, centers: Floats, sums: Floats) -> int:
    """Return how many rows moved."""
    k, n_features = centers.shape
    fresh = rows.label_of[-1] != k
    rows.label_of[-1] = k
    n_moved = _label_rows(rows, centers, sums, fresh)
    must_recompute = fresh or k > _MAX_RUNNING_SUMS
    for cluster in range(0 if must_recompute else k):
        must_recompute |= note_peaks(rows.peaks, cluster, sums[cluster, n_features], sums[cluster, n_features + 1])
    if must_recompute:
        for at in range(0, k * sums.shape[1], 4):
            store(sums, at, splat(0.0, 4))
        for row in range(rows.n_rows):
            _add_row(rows, row, sums, pointer(rows.label_of, 0)[row], 1.0)
            n_moved += fresh & (pointer(rows.weights, 0)[row] > 0)
        for cluster in range(min(k, _MAX_RUNNING_SUMS)):
            store(rows.peaks, 2 * cluster, load(sums, cluster * sums.shape[1] + n_features, 2))
    return n_moved


@inline
def _label_rows(rows: Tiles, centers: Floats, sums: Floats, fresh: bool) -> int:
    """Unless the labels are fresh, also update `sums` for the rows that move, and return how many they are."""
    old_labels, n_moved = stack(np.int32, TILE), 0
    for tile in range(len(rows.values)):
        best, nearest = splat(math.inf, TILE), splat(0.0, TILE)
        center = 0
        while center < len(centers):
            if LANES == TILE and center + 3 <= len(centers) != center + 4:
                first, second, third = _sq_dists_to_three(rows, tile, centers, center)
                n_measured = 3
            else:
                first, second = _sq_dists_to(rows, tile, centers, center, min(center + 1, len(centers) - 1))
                third, n_measured = second, 2
            nearest, best = where(first < best, float(center), nearest), minimum(first, best)
            nearest, best = where(second < best, float(center + 1), nearest), minimum(second, best)
            nearest, best = where(third < best, float(center + 2), nearest), minimum(third, best)
            center += n_measured
        start, labels = tile * TILE, convert(nearest, np.int32)
        store(rows.assigned_sq_dists, start, best)
        store(old_labels, 0, load(rows.label_of, start, TILE))
        store(rows.label_of, start, labels)
        moving = 0 if fresh else bits(load(rows.weights, start, TILE) != 0) & bits(labels != load(old_labels, 0, TILE))
        while moving:
            lane = lowest_bit(moving)
            _add_row(rows, start + lane, sums, old_labels[lane], -1.0)
            _add_row(rows, start + lane, sums, rows.label_of[start + lane], 1.0)
            n_moved += 1
            moving &= moving - 1
    return n_moved


@inline
def _add_row(rows: Tiles, row: int, sums: Floats, cluster: int, sign: float) -> None:
    stride = sums.shape[1]
    for column in range(0, stride, 4):
        at = cluster * stride + column
        store(sums, at, load(sums, at, 4) + load(rows.addends, row * stride + column, 4) * sign)


@inline
def _sum_about_origins(rows: Tiles, centers: Floats, sums: Floats) -> None:
    for at in range(sums.size):
        pointer(sums, 0)[at] = 0.0
    for row in range(rows.n_rows):
        label = rows.label_of[row]
        for column in range(centers.shape[1]):
            origin = origin_of(centers[label, column], rows.origin_spacing)
            sums[label, column] += rows.weights[row] * (rows.values[row // TILE, column, row % TILE] - origin)


# Seeding.


@_method
def reset_sq_dists(rows: Tiles, assigned: bool) -> float:
    cost = 0.0
    for tile in range(len(rows.values)):
        sq_dists = load(rows.assigned_sq_dists, tile * TILE, TILE) if assigned else splat(math.inf, TILE)
        cost = _set_sq_dists(rows, tile, sq_dists, cost)
    return cost if assigned else math.inf


@_method
def candidate_costs(rows: Tiles, candidates: Floats) -> Floats:
    costs = np.empty(len(candidates))
    for first in range(0, len(candidates), 2):
        second = min(first + 1, len(candidates) - 1)
        first_cost = second_cost = splat(0.0, TILE)
        for tile in range(len(rows.values)):
            to_first, to_second = _sq_dists_to(rows, tile, candidates, first, second)
            old, weights = load(rows.sq_dists, tile * TILE, TILE), load(rows.weights, tile * TILE, TILE)
            first_cost += minimum(to_first, old) * weights
            second_cost += minimum(to_second, old) * weights
        costs[first], costs[second] = total(first_cost), total(second_cost)
    return costs


@_method
def add_center(rows: Tiles, center: Floats) -> float:
    added, cost = center.reshape(1, len(center)), 0.0
    for tile in range(len(rows.values)):
        to_added, _ = _sq_dists_to(rows, tile, added, 0, 0)
        cost = _set_sq_dists(rows, tile, minimum(to_added, load(rows.sq_dists, tile * TILE, TILE)), cost)
    return cost


@_method
def draw(rows: Tiles, fractions: Floats) -> Indices:
    drawn = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        target = fractions[index] * rows.running_costs[-1]
        tile = first_above(rows.running_costs, target)
        running = rows.running_costs[tile - 1] if tile else 0.0
        for row in range(tile * TILE, (tile + 1) * TILE):
            cost = rows.weights[row] * rows.sq_dists[row]
            if cost > 0 and running <= target:
                drawn[index] = row
            running += cost
    return drawn


@inline
def _set_sq_dists(rows: Tiles, tile: int, sq_dists: Vector, running_cost: float) -> float:
    """Return the running cost, with this tile's added."""
    store(rows.sq_dists, tile * TILE, sq_dists)
    running_cost += float(total(sq_dists * load(rows.weights, tile * TILE, TILE)))
    rows.running_costs[tile] = running_cost
    return running_cost
