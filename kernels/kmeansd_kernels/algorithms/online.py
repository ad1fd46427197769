"""Online k-means. J. MacQueen, "Some methods for classification and analysis of multivariate observations", 1967."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.lloyd import move_to_means, run_lloyd
from kmeansd_kernels.algorithms.members import find_nearest_members
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.host import open_reader
from kmeansd_kernels.backends.interface import UNIT_ROUNDING, Totals
from kmeansd_kernels.backends.small import is_small
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.native.reader import CACHE_LINE, Reader, read_row, round_up, weight_of
from kmeansd_kernels.native.simd import bits, least, load, lowest_bit, multiply_add, splat, stack, store, total
from kmeansd_kernels.native.sums import count_labels

_LANES, _MANY_COLUMNS = 16, 48
_BLOCK_ROWS = 4  # At 1,000 columns, they fill a cache of 32 KB.
_PAIR_LANES = 2 * 8 * _BLOCK_ROWS
_WORK_BETWEEN_CHECKS = 1 << 26
_NO_CLUSTER = -1
_MIN_ROWS_PER_CLUSTER_TO_WARN = 20  # With fewer, clusters of one row are no surprise.


def run_online(context: FitContext, centers: Floats) -> Solution:
    """An iteration is a pass over the rows, in order, in which centres follow each row at once."""
    if context.config.init_weights is not None:  # A model's cluster still has its old rows, so it is never empty.
        context = context.with_config(empty="keep")
    solution = run_lloyd(context, centers, _OnlineUpdate())
    if context.config.init_weights is None:
        solution.warnings += _warn_of_single_rows(count_labels(solution.labels, len(solution.centers)))
    return solution


def _warn_of_single_rows(sizes: Indices) -> list[str]:
    """In many noisy columns, a mean is nearer to most rows than any one row is, so the first mean takes them all."""
    n_single = np.count_nonzero(sizes == 1)
    if 2 * n_single < len(sizes) or sizes.sum() < _MIN_ROWS_PER_CLUSTER_TO_WARN * len(sizes):
        return []
    return [
        f"A single row makes up {n_single:,} of the {len(sizes):,} clusters. With algorithm=online, the first centre "
        "to move can take nearly all the rows. Try algorithm=auto, and update its model with 'start_from'."
    ]


class _RunningSums(NamedTuple):
    members: Labels  # (rows,): the cluster in whose sums each row is counted
    sums: Floats  # (k, padded n_features)
    origins: Floats  # the same: what the sums are about
    weights: Floats  # (k,)
    spherical: bool


class _OnlineUpdate:
    """An update rule for `run_lloyd`, whose assignment shows which rows a pass has to visit."""

    _clusters: _RunningSums
    _start: Floats
    _centers: Floats | None = None

    def __call__(self, context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
        if self._centers is None:
            moved, finished = _run_pass(context, self._begin(context, centers), centers, self._list_unassigned())
        elif np.array_equal(centers, self._centers):
            moved, finished = _run_pass(context, self._clusters, centers, self._list_misassigned(context))
        else:  # The `empty` policy has replaced some centres.
            moved, finished = 0, True
        if finished and not moved:
            self._adopt_totals(context, centers, totals)
        self._centers, shift = move_to_means(context, centers, self._convert_to_totals(context, centers))
        if not finished:
            return self._centers, math.inf
        summed = np.abs(centers - origins_of(centers, context.matrix.origin_spacing))
        only_rounding = np.abs(self._centers - centers) <= 1e-15 * summed.max(axis=1, keepdims=True)
        return self._centers, 0.0 if not moved and only_rounding.all() else shift

    def _begin(self, context: FitContext, centers: Floats) -> _RunningSums:
        rows, old_weights = context.rows, context.config.init_weights
        members = np.full(context.matrix.n_rows, _NO_CLUSTER, np.int32)
        weights = np.zeros(len(centers)) if old_weights is None else np.array(old_weights, np.float64)
        self._start = centers
        if old_weights is None:  # A row that served as a centre is a member already.
            labels, distances = rows.labels(), rows.distances()
            nearest = find_nearest_members(labels, distances, context.matrix.weights)
            served = nearest[distances[nearest] <= (UNIT_ROUNDING if context.rows.metric.spherical else 0)]
            members[served] = labels[served]
            weights[labels[served]] = 1 if context.matrix.weights is None else context.matrix.weights[served]
        origins = origins_of(centers, context.matrix.origin_spacing)
        self._store(context, members, (centers - origins) * weights[:, None], origins, weights)
        return self._clusters

    def _list_unassigned(self) -> Indices:
        return np.flatnonzero(self._clusters.members == _NO_CLUSTER)

    def _list_misassigned(self, context: FitContext) -> Indices:
        """On large inputs, a row that comes nearer another centre only during this pass waits for the next."""
        matrix = context.matrix
        if is_small(matrix.n_rows, matrix.n_features, len(self._clusters.weights)):
            return np.arange(matrix.n_rows)
        differs = context.rows.labels() != self._clusters.members
        return np.flatnonzero(differs if matrix.weights is None else differs & (matrix.weights > 0))

    def _adopt_totals(self, context: FitContext, centers: Floats, totals: Totals) -> None:
        """Take the back end's sums, which have none of the rounding that rows leave as they come and go."""
        sums, weights, origins = totals.sums, totals.weights.copy(), origins_of(centers, totals.origin_spacing)
        if (old_weights := context.config.init_weights) is not None:
            sums, weights = sums + (self._start - origins) * old_weights[:, None], weights + old_weights
        self._store(context, context.rows.labels().copy(), sums, origins, weights)

    def _store(self, context: FitContext, members: Labels, sums: Floats, origins: Floats, weights: Floats) -> None:
        self._clusters = _RunningSums(members, _align(sums), _align(origins), weights, context.rows.metric.spherical)

    def _convert_to_totals(self, context: FitContext, centers: Floats) -> Totals:
        """Return the running sums, moved to the origins that go with these centres."""
        _, sums, origins, weights, _ = self._clusters
        spacing, n_features = context.matrix.origin_spacing, centers.shape[1]
        shifts = origins[:, :n_features] - origins_of(centers, spacing)
        return Totals(sums[:, :n_features] + shifts * weights[:, None], weights, 0, 0, spacing)


def _run_pass(context: FitContext, clusters: _RunningSums, centers: Floats, rows: Indices) -> tuple[int, bool]:
    """Move each row to its nearest centre. Return how many moved, and whether there was time for them all."""
    reader, tiles = open_reader(context.rows), _tile_centers(centers)
    points = _align(np.zeros((_BLOCK_ROWS, reader.n_features)))
    step, moved = max(1, _WORK_BETWEEN_CHECKS // (tiles.size + 256)), 0
    for start in range(0, len(rows), step):
        if start and not context.rows.has_time():
            return moved, False
        moved += _move_rows(reader, clusters, tiles, rows[start : start + step], points)
    return moved, True


def _tile_centers(centers: Floats) -> Floats:
    """Return (tiles, n_features, lanes). A vector holds a column of many centres, or many columns of a wide one."""
    k, n_features = centers.shape
    if n_features >= _MANY_COLUMNS:
        return _align(centers).reshape(k, -1, 1)
    lanes = np.full((round_up(k, _LANES), n_features), math.inf)
    lanes[:k] = centers
    return np.ascontiguousarray(lanes.reshape(-1, _LANES, n_features).transpose(0, 2, 1))


def _align(points: Floats) -> Floats:
    """Return a copy, padded with zeros, whose rows start on cache lines. A load across two lines costs double."""
    shape = len(points), round_up(points.shape[1], 8)
    space = np.zeros(math.prod(shape) + 8)
    aligned = space[-space.ctypes.data % CACHE_LINE // 8 :][: math.prod(shape)].reshape(shape)
    aligned[:, : points.shape[1]] = points
    return aligned


@kernel
def _move_rows(reader: Reader, clusters: _RunningSums, tiles: Floats, rows: Indices, points: Floats) -> int:
    return _move_blocks(reader, clusters, tiles, rows, points, np.empty((_BLOCK_ROWS, len(tiles))))


@routine
def _move_blocks(
    reader: Reader, clusters: _RunningSums, tiles: Floats, rows: Indices, points: Floats, sq_dists: Floats
) -> int:
    moved = 0
    for start in range(0, len(rows), _BLOCK_ROWS):
        moved += _move_block(reader, clusters, tiles, rows, start, points, sq_dists)
    return moved


@inline
def _move_block(
    reader: Reader, clusters: _RunningSums, tiles: Floats, rows: Indices, start: int, points: Floats, sq_dists: Floats
) -> int:
    """Wide centres do not fit the nearest cache, so each is measured against a block of rows, and again if it moves."""
    n_rows, is_wide, moved = min(_BLOCK_ROWS, len(rows) - start), tiles.shape[2] == 1, 0
    for at in range(n_rows):
        read_row(reader, rows[start + at], points[at])
    for first in range(0, len(tiles) if is_wide else 0, 2):
        _measure_pair(tiles, first, min(first + 1, len(tiles) - 1), points, sq_dists)
    for at in range(n_rows):
        row, point = rows[start + at], points[at]
        weight, old = weight_of(reader, row), clusters.members[row]
        # A cluster's last row is its centre, and only rounding could make it leave.
        if weight == 0 or (old != _NO_CLUSTER and weight >= clusters.weights[old] * (1 - 1e-9)):
            continue
        new = _find_least(sq_dists[at]) if is_wide else _find_nearest_narrow(tiles, point)
        if new != old:
            if old != _NO_CLUSTER:
                _add_to_cluster(clusters, tiles, old, point, -weight)
            _add_to_cluster(clusters, tiles, new, point, weight)
            clusters.members[row] = new
            moved += 1
            if is_wide and at + 1 < n_rows:
                _measure_pair(tiles, new, new if old == _NO_CLUSTER else old, points, sq_dists)
    return moved


@inline
def _find_nearest_narrow(tiles: Floats, point: Floats) -> int:
    nearest, best, n_features = 0, math.inf, tiles.shape[1]
    for tile in range(len(tiles)):
        sq_dists = splat(0.0, _LANES)
        for column in range(n_features):
            step = load(tiles, (tile * n_features + column) * _LANES, _LANES) - point[column]
            sq_dists = multiply_add(step, step, sq_dists)
        sq_dist = least(sq_dists)
        if sq_dist < best:
            nearest, best = tile * _LANES + lowest_bit(bits(sq_dists == sq_dist)), sq_dist
    return nearest


@inline
def _find_least(sq_dists: Floats) -> int:
    nearest, best = 0, math.inf
    for center in range(len(sq_dists)):
        if sq_dists[center] < best:
            nearest, best = center, sq_dists[center]
    return nearest


@inline
def _measure_pair(tiles: Floats, first: int, second: int, points: Floats, sq_dists: Floats) -> None:
    """Measure two wide centres against a block's rows, which keeps enough sums in flight."""
    n_features, sums = points.shape[1], stack(np.float64, _PAIR_LANES)
    for at in range(0, _PAIR_LANES, 8):
        store(sums, at, splat(0.0, 8))
    for column in range(0, n_features, 8):
        pair = load(tiles, first * n_features + column, 8), load(tiles, second * n_features + column, 8)
        for row in range(_BLOCK_ROWS):
            for side in range(2):
                step, at = pair[side] - load(points, row * n_features + column, 8), 16 * row + 8 * side
                store(sums, at, multiply_add(step, step, load(sums, at, 8)))
    for row in range(_BLOCK_ROWS):
        sq_dists[row, first], sq_dists[row, second] = total(load(sums, 16 * row, 8)), total(load(sums, 16 * row + 8, 8))


@inline
def _add_to_cluster(clusters: _RunningSums, tiles: Floats, cluster: int, point: Floats, weight: float) -> None:
    sums, origin, squares = clusters.sums[cluster], clusters.origins[cluster], splat(0.0, 8)
    for column in range(0, len(sums), 8):
        added = load(sums, column, 8) + (load(point, column, 8) - load(origin, column, 8)) * weight
        store(sums, column, added)
        if clusters.spherical:
            squares = multiply_add(added, added, squares)
    clusters.weights[cluster] += weight
    divisor = math.sqrt(total(squares)) if clusters.spherical else clusters.weights[cluster]
    if divisor <= clusters.weights[cluster] * 1e-12:  # The directions cancel, so the centre stays.
        return
    share = 1 / divisor
    if tiles.shape[2] == 1:
        for column in range(0, len(sums), 8):
            store(tiles, cluster * len(sums) + column, load(sums, column, 8) * share + load(origin, column, 8))
    else:
        center = tiles[cluster // _LANES, :, cluster % _LANES]
        for column in range(len(center)):
            center[column] = sums[column] * share + origin[column]
