"""Hartigan's method on dense rows: a row moves if that lowers the inertia, once both means have followed it.

Lloyd's algorithm overlooks a row's pull on its own mean, so it stalls where a few rows make up a cluster's cost.
J. A. Hartigan, "Clustering Algorithms", 1975; M. Telgarsky and A. Vattani, "Hartigan's method", 2010.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.host import open_reader
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import zero_padded
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.nearest import find_nearest
from kmeansd_kernels.native.reader import Reader, read_row, weight_of
from kmeansd_kernels.native.simd import Vector, load, multiply_add, splat, store, total

N_CANDIDATES, N_SWEEPS = 8, 3  # Two more searches, with their sweeps, lowered the inertia by under 0.5%.
_RUN_WORK = 2e9  # between two looks at the clock: about 50 ms
_MIN_WEIGHT_LEFT = 1e-6  # A row that leaves less than this share of its cluster would leave a mean of rounding errors.


class Partition(NamedTuple):
    means: Floats  # (k, n_features)
    weights: Floats  # (k,)
    cost: float  # about these means, which under cosine are not of unit length
    row_costs: Floats  # (n_rows,), under the centres that the descent began from


class _Clusters(NamedTuple):
    origins: Floats  # (k, padded): the centres at the start
    offsets: Floats  # of the means from those. Far from zero, a mean itself would lose the step that one row makes.
    weights: Floats
    labels: Labels  # (n_rows,)
    candidates: Labels  # (n_rows, N_CANDIDATES): the centres that were nearest at the start


def descend_by_hartigan(rows: Rows, centers: Floats) -> Partition | None:
    """Assign the rows, on the host, and then sweep over them a few times. Return None if time runs out."""
    matrix, reader, k = rows.matrix, open_reader(rows), len(centers)
    candidates = np.empty((matrix.n_rows, min(N_CANDIDATES, k)), np.int32)
    origins, labels = zero_padded(centers, columns=8), np.empty(matrix.n_rows, np.int32)
    clusters = _Clusters(origins, np.zeros(origins.shape), np.zeros(k), labels, candidates)
    run_rows = max(int(_RUN_WORK * matrix.n_rows / matrix.pass_work(k)), 1024)
    runs = [slice(start, min(start + run_rows, matrix.n_rows)) for start in range(0, matrix.n_rows, run_rows)]
    cost, row_costs = 0.0, np.empty(matrix.n_rows)
    for run in runs:
        if not rows.has_time():
            return None
        points = matrix.subset(run, None)
        candidates[run], distances = find_nearest(points, centers, candidates.shape[1], EUCLIDEAN, rows.control)
        row_costs[run] = distances[:, 0] ** 2 * (1 if matrix.weights is None else matrix.weights[run])
        cost += _add_rows(reader, clusters, run.start, run.stop)
    for run in runs * N_SWEEPS:
        if rows.has_time():
            cost -= _move_rows(reader, clusters, run.start, run.stop)
    return Partition(centers + clusters.offsets[:, : matrix.n_features], clusters.weights, max(cost, 0.0), row_costs)


@kernel
def _add_rows(reader: Reader, clusters: _Clusters, start: int, stop: int) -> float:
    """Put each row into its nearest cluster, and return how much the cost rises. This is Welford's update."""
    point, cost = np.empty(reader.padded), 0.0
    for row in range(start, stop):
        label, weight = clusters.candidates[row, 0], weight_of(reader, row)
        clusters.labels[row] = label
        if weight > 0:
            read_row(reader, row, point)
            cost += weight * _measure_change(clusters, label, point, weight)
            _shift_mean(clusters, label, point, weight)
    return cost


@kernel
def _move_rows(reader: Reader, clusters: _Clusters, start: int, stop: int) -> float:
    """Move each row to its best candidate, and return how much the cost falls."""
    point, gain = np.empty(reader.padded), 0.0
    for row in range(start, stop):
        own, weight = clusters.labels[row], weight_of(reader, row)
        if not 0 < weight < (1 - _MIN_WEIGHT_LEFT) * clusters.weights[own]:
            continue
        read_row(reader, row, point)
        saved = least = _measure_change(clusters, own, point, -weight)
        best = own
        for slot in range(clusters.candidates.shape[1]):
            other = clusters.candidates[row, slot]
            added = _measure_change(clusters, other, point, weight)
            if added < least and other != own:
                least, best = added, other
        if best != own:
            _shift_mean(clusters, own, point, -weight)
            _shift_mean(clusters, best, point, weight)
            clusters.labels[row] = best
            gain += weight * (saved - least)
    return gain


@inline
def _measure_change(clusters: _Clusters, label: int, point: Floats, weight: float) -> float:
    """Return how a cluster's cost changes, for each unit of weight, as this weight at the point is added to it."""
    squares = splat(0.0, 8)
    for column in range(0, len(point), 8):
        step = _subtract_mean(clusters, label, point, column)
        squares = multiply_add(step, step, squares)
    return float(total(squares) * (clusters.weights[label] / (clusters.weights[label] + weight)))


@inline
def _shift_mean(clusters: _Clusters, label: int, point: Floats, weight: float) -> None:
    """Add this weight at the point to a cluster. A negative weight takes it out."""
    clusters.weights[label] += weight
    share = weight / clusters.weights[label]
    for column in range(0, len(point), 8):
        at, step = label * len(point) + column, _subtract_mean(clusters, label, point, column)
        store(clusters.offsets, at, multiply_add(step, share, load(clusters.offsets, at, 8)))


@inline
def _subtract_mean(clusters: _Clusters, label: int, point: Floats, column: int) -> Vector:
    """Return eight columns of the point, less a cluster's mean."""
    at = label * len(point) + column
    return (load(point, column, 8) - load(clusters.origins, at, 8)) - load(clusters.offsets, at, 8)
