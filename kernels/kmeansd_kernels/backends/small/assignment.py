"""Labels, sums and costs of small rows."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Costs, Steps, Totals
from kmeansd_kernels.backends.means import cluster_means, leaves_empty
from kmeansd_kernels.backends.small.tiles import ASSIGNED, KEPT_SUMS, TILE, WEIGHT, Tiles, method, sq_dists_to, tile_at
from kmeansd_kernels.metric import COSINE, MANHATTAN
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.origins import origin_of
from kmeansd_kernels.native.simd import (
    bits,
    convert,
    load,
    lowest_bit,
    minimum,
    pointer,
    splat,
    stack,
    store,
    where,
)
from kmeansd_kernels.native.sums import MAX_CANCELLATION


@inline
def _label_rows(rows: Tiles, centers: Floats, sums: Floats, renewed: bool) -> int:
    """Unless `renewed`, `sums` are kept up to date."""
    old, moved = stack(np.int32, TILE), 0
    for tile in range(len(rows.values)):
        best, label = splat(math.inf, TILE), splat(0.0, TILE)
        for center in range(0, len(centers), 2):
            first, second = sq_dists_to(rows, tile, centers, center, min(center + 1, len(centers) - 1))
            nearer = where(second < first, center + 1, splat(float(center), TILE))
            sq_dists = minimum(first, second)
            label, best = where(sq_dists < best, nearer, label), minimum(sq_dists, best)
        store(rows.per_row, tile_at(rows, ASSIGNED, tile), best)
        store(old, 0, load(rows.label_of, tile * TILE, TILE))
        store(rows.label_of, tile * TILE, convert(label, np.int32))
        weighty = bits(load(rows.per_row, tile_at(rows, WEIGHT, tile), TILE) != 0)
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
            spoiled |= amount * MAX_CANCELLATION < rows.peaks[cluster, field]
            rows.peaks[cluster, field] = max(rows.peaks[cluster, field], amount)
    return spoiled


@inline
def _update(rows: Tiles, centers: Floats, sums: Floats) -> int:
    k, renewed = len(centers), rows.label_of[-1] != len(centers)
    rows.label_of[-1] = k
    moved = _label_rows(rows, centers, sums, renewed)
    if renewed or k > KEPT_SUMS or _spoiled(rows, k):
        for at in range(0, k * sums.shape[1], 4):
            store(sums, at, splat(0.0, 4))
        for row in range(rows.rows):
            _add_row(rows, row, sums, pointer(rows.label_of, 0)[row], 1.0)
            moved += renewed & (pointer(rows.per_row, 0)[row] > 0)
        for cluster in range(min(k, KEPT_SUMS)):
            store(rows.peaks, 2 * cluster, load(sums, cluster * sums.shape[1] + centers.shape[1], 2))
    return moved


@inline
def _sum_about_origins(rows: Tiles, centers: Floats, sums: Floats) -> None:
    for at in range(sums.size):
        pointer(sums, 0)[at] = 0.0
    for row in range(rows.rows):
        label, weight = rows.label_of[row], rows.per_row[WEIGHT, row]
        for column in range(centers.shape[1]):
            origin = origin_of(centers[label, column], rows.origin_spacing)
            sums[label, column] += weight * (rows.values[row // TILE, column, row % TILE] - origin)


@method
def assign(rows: Tiles, centers: Floats) -> Totals:
    k, n_features = centers.shape
    padded = rows.sums if k <= KEPT_SUMS else np.zeros((k, rows.sums.shape[1]))
    moved = _update(rows, centers, padded)
    sums, weights = np.empty((k, n_features)), np.empty(k)
    for center in range(k):
        weights[center] = padded[center, n_features]
        for column in range(n_features):
            sums[center, column] = padded[center, column]
    if rows.origin_spacing:
        _sum_about_origins(rows, centers, sums)
    return Totals(sums, weights, moved, 1, rows.origin_spacing)  # assigning again costs less than looking for ties


@method
def measure(rows: Tiles) -> Costs:
    costs = Costs(np.zeros(rows.label_of[-1]), np.zeros(rows.label_of[-1]))
    for row in range(rows.rows):
        weight, sq_dist = rows.per_row[WEIGHT, row], rows.per_row[ASSIGNED, row]
        costs.distance[rows.label_of[row]] += weight * (sq_dist if rows.metric == MANHATTAN else math.sqrt(sq_dist))
        costs.squared[rows.label_of[row]] += weight * (sq_dist * sq_dist if rows.metric == MANHATTAN else sq_dist)
    return costs


@method
def lloyd_steps(rows: Tiles, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
    """Under cosine it takes no step, since only the caller looks for duplicate centres."""
    affordable = max_seconds * 2e10 / (rows.rows * (len(centers) + 4) * (centers.shape[1] + 2))
    totals, n_steps = assign(rows, centers), 0
    while rows.metric != COSINE and n_steps + 1 <= min(max_steps, affordable) and not leaves_empty(totals):
        means, shift = cluster_means(centers, totals, False)
        if shift <= min_shift:
            break
        centers, totals, n_steps = means, assign(rows, means), n_steps + 1
    return Steps(centers, totals, n_steps)
