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
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import add_difference, zero_padded
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.native.reader import Reader, read_row, round_up, weight_of
from kmeansd_kernels.native.simd import bits, least, load, lowest_bit, multiply_add, splat, store, total

_LANES, _MANY_COLUMNS = 16, 48
_WORK_BETWEEN_CHECKS = 1 << 26
_NO_CLUSTER = -1


def run_online(context: FitContext, centers: Floats) -> Solution:
    """An iteration is a pass over the rows, in order, in which centres follow each row at once."""
    if context.config.init_weights is not None:  # A model's cluster still has its old rows, so it is never empty.
        context = context.with_config(empty="keep")
    return run_lloyd(context, centers, _OnlineUpdate())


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
        padded = zero_padded(sums, columns=8), zero_padded(origins, columns=8)
        self._clusters = _RunningSums(members, *padded, weights, context.rows.metric.spherical)

    def _convert_to_totals(self, context: FitContext, centers: Floats) -> Totals:
        """Return the running sums, moved to the origins that go with these centres."""
        _, sums, origins, weights, _ = self._clusters
        spacing, n_features = context.matrix.origin_spacing, centers.shape[1]
        shifts = origins[:, :n_features] - origins_of(centers, spacing)
        return Totals(sums[:, :n_features] + shifts * weights[:, None], weights, 0, 0, spacing)


def _run_pass(context: FitContext, clusters: _RunningSums, centers: Floats, rows: Indices) -> tuple[int, bool]:
    """Move each row to its nearest centre. Return how many moved, and whether there was time for them all."""
    reader, tiles = open_reader(context.rows), _tile_centers(centers)
    step, moved = max(1, _WORK_BETWEEN_CHECKS // (tiles.size + 256)), 0
    for start in range(0, len(rows), step):
        if start and not context.rows.has_time():
            return moved, False
        moved += _move_rows(reader, clusters, tiles, rows[start : start + step], np.empty(reader.padded))
    return moved, True


def _tile_centers(centers: Floats) -> Floats:
    """Return (tiles, n_features, lanes). A vector holds a column of many centres, or many columns of a wide one."""
    k, n_features = centers.shape
    if n_features >= _MANY_COLUMNS:
        return zero_padded(centers, columns=8).reshape(k, -1, 1)
    lanes = np.full((round_up(k, _LANES), n_features), math.inf)
    lanes[:k] = centers
    return np.ascontiguousarray(lanes.reshape(-1, _LANES, n_features).transpose(0, 2, 1))


@kernel
def _move_rows(reader: Reader, clusters: _RunningSums, tiles: Floats, rows: Indices, point: Floats) -> int:
    return _move_each(reader, clusters, tiles, rows, point)


@routine
def _move_each(reader: Reader, clusters: _RunningSums, tiles: Floats, rows: Indices, point: Floats) -> int:
    moved = 0
    for row in rows:
        weight, old = weight_of(reader, row), clusters.members[row]
        # A cluster's last row is its centre, and only rounding could make it leave.
        if weight == 0 or (old != _NO_CLUSTER and weight >= clusters.weights[old] * (1 - 1e-9)):
            continue
        read_row(reader, row, point)
        new = _find_nearest_narrow(tiles, point) if tiles.shape[2] > 1 else _find_nearest_wide(tiles, point)
        if new != old:
            if old != _NO_CLUSTER:
                _add_to_cluster(clusters, tiles, old, point, -weight)
            _add_to_cluster(clusters, tiles, new, point, weight)
            clusters.members[row] = new
            moved += 1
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
def _find_nearest_wide(tiles: Floats, point: Floats) -> int:
    """Compare two centres at a time, which keeps enough sums in flight."""
    nearest, best, n_features = 0, math.inf, len(point)
    for first in range(0, len(tiles), 2):
        second = min(first + 1, len(tiles) - 1)
        to_first = to_second = splat(0.0, 8)
        for column in range(0, n_features, 8):
            values = load(point, column, 8)
            to_first = add_difference(to_first, load(tiles, first * n_features + column, 8) - values, EUCLIDEAN)
            to_second = add_difference(to_second, load(tiles, second * n_features + column, 8) - values, EUCLIDEAN)
        for center, sq_dist in ((first, total(to_first)), (second, total(to_second))):
            if sq_dist < best:
                nearest, best = center, sq_dist
    return nearest


@inline
def _add_to_cluster(clusters: _RunningSums, tiles: Floats, cluster: int, point: Floats, weight: float) -> None:
    sums, origin, squares = clusters.sums[cluster], clusters.origins[cluster], splat(0.0, 8)
    for column in range(0, len(sums), 8):
        added = load(sums, column, 8) + (load(point, column, 8) - load(origin, column, 8)) * weight
        store(sums, column, added)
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
