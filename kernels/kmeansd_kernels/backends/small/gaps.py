"""The gaps of small rows, which seeding draws by."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.small.tiles import ASSIGNED, SQ_DIST, TILE, WEIGHT, Tiles, method, sq_dists_to, tile_at
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.selection import first_above
from kmeansd_kernels.native.simd import (
    Vector,
    load,
    minimum,
    splat,
    store,
    total,
)


@inline
def _set_sq_dists(rows: Tiles, tile: int, sq_dists: Vector, running: float) -> float:
    store(rows.per_row, tile_at(rows, SQ_DIST, tile), sq_dists)
    running += float(total(sq_dists * load(rows.per_row, tile_at(rows, WEIGHT, tile), TILE)))
    rows.tile_costs[tile] = running
    return running


@method
def reset_sq_dists(rows: Tiles, assigned: bool) -> float:
    cost = 0.0
    for tile in range(len(rows.values)):
        sq_dists = load(rows.per_row, tile_at(rows, ASSIGNED, tile), TILE) if assigned else splat(math.inf, TILE)
        cost = _set_sq_dists(rows, tile, sq_dists, cost)
    return cost if assigned else math.inf


@inline
def _lowered(rows: Tiles, tile: int, sq_dists: Vector) -> Vector:
    return minimum(sq_dists, load(rows.per_row, tile_at(rows, SQ_DIST, tile), TILE))


@method
def candidate_costs(rows: Tiles, candidates: Floats) -> Floats:
    costs = np.empty(len(candidates))
    for first in range(0, len(candidates), 2):
        second = min(first + 1, len(candidates) - 1)
        first_cost = second_cost = splat(0.0, TILE)
        for tile in range(len(rows.values)):
            to_first, to_second = sq_dists_to(rows, tile, candidates, first, second)
            weights = load(rows.per_row, tile_at(rows, WEIGHT, tile), TILE)
            first_cost += _lowered(rows, tile, to_first) * weights
            second_cost += _lowered(rows, tile, to_second) * weights
        costs[first], costs[second] = total(first_cost), total(second_cost)
    return costs


@method
def add_center(rows: Tiles, center: Floats) -> float:
    added, cost = center.reshape(1, len(center)), 0.0
    for tile in range(len(rows.values)):
        cost = _set_sq_dists(rows, tile, _lowered(rows, tile, sq_dists_to(rows, tile, added, 0, 0)[0]), cost)
    return cost


@method
def draw(rows: Tiles, fractions: Floats) -> Indices:
    drawn = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        target = fractions[index] * rows.tile_costs[-1]
        tile = first_above(rows.tile_costs, target)
        running = rows.tile_costs[tile - 1] if tile else 0.0
        for row in range(tile * TILE, (tile + 1) * TILE):
            cost = rows.per_row[WEIGHT, row] * rows.per_row[SQ_DIST, row]
            if cost > 0 and running <= target:
                drawn[index] = row
            running += cost
    return drawn
