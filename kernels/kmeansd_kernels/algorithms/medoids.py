"""k-medoids: the centres are rows. Large inputs search on a sample, then adjust each medoid on all the rows."""

import math
import time
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.empty import assign_all
from kmeansd_kernels.algorithms.lloyd import lloyd, to_means
from kmeansd_kernels.algorithms.medians import ToMedians
from kmeansd_kernels.algorithms.members import nearest_members
from kmeansd_kernels.algorithms.sampling import stand_in
from kmeansd_kernels.algorithms.swaps import Swaps
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows, Totals
from kmeansd_kernels.native.distances import distances_by_label
from kmeansd_kernels.native.sums import sums_by_label

_SAMPLE_ROWS = 10_000  # inputs of up to twice the sample are searched whole
_SAMPLE_WORK = 8e9  # pairs × (columns + 8), which makes the sample smaller beyond 72 columns
_MIN_ROWS_PER_MEDOID = 8


def k_medoids(context: FitContext, centers: Floats) -> Solution:
    if context.config.empty == "keep":  # a medoid is a row, so it cannot be kept where there is none
        context = replace(context, config=replace(context.config, empty="reseed"))
    began = time.monotonic()
    centers, totals = assign_all(context, centers)
    medoids = _central_rows(context.rows)
    if not context.rows.control.has_time(time.monotonic() - began):  # Swaps are of no use without another pass.
        if not np.array_equal(centers, on_rows := context.rows.take(medoids)):
            centers, totals = assign_all(context, on_rows)
        return Solution(centers, totals, 0, "time_limit", _central_rows(context.rows))
    sample = stand_in(context, sample_size(len(medoids), centers.shape[1]), len(medoids))
    solution = lloyd(context, context.rows.take(medoids), _swaps_among(sample, context, medoids))
    if sample.rows.matrix.n_rows < context.rows.matrix.n_rows and solution.stopped != "time_limit":
        if solution.iterations < context.config.iteration_limit:
            solution = lloyd(context, solution.centers, _recentered, solution.iterations)
        else:
            solution.stopped = "max_iter"
    solution.medoids = _central_rows(context.rows)
    return solution


def sample_size(k: int, n_features: int) -> int:
    return max(min(_SAMPLE_ROWS, math.isqrt(int(_SAMPLE_WORK / (n_features + 8)))), _MIN_ROWS_PER_MEDOID * k)


def _central_rows(rows: Rows) -> Indices:
    return nearest_members(rows.labels(), rows.distances(), rows.matrix.weights)


def _swaps_among(sample: FitContext, context: FitContext, medoids: Indices) -> Swaps:
    """The starting medoids join the sample at no weight, since it may not hold them."""
    points = sample.rows.matrix
    weights = np.ones(points.n_rows) if points.weights is None else points.weights
    weighty = np.flatnonzero(weights)
    pool = np.vstack([context.rows.take(medoids), points.take(weighty)])
    return Swaps(context, pool, np.append(np.zeros(len(medoids)), weights[weighty]), np.arange(len(medoids)))


def _recentered(context: FitContext, medoids: Floats, totals: Totals) -> tuple[Floats, float]:
    """Each medoid gives way to the member nearest its cluster's middle, if that lowers the cluster's loss."""
    if not context.rows.has_time():
        return medoids, math.inf
    rows, points, labels = context.rows, context.rows.matrix, context.rows.labels()

    def distances_to(centers: Floats) -> Floats:
        return distances_by_label(points, labels, centers, context.config.metric, rows.control)

    def losses(distances: Floats) -> Floats:
        return np.asarray(np.bincount(labels, distances if points.weights is None else distances * points.weights))

    distances = distances_to(medoids)
    middles = _middles(context, medoids, totals, distances)
    rivals = rows.take(nearest_members(labels, distances_to(middles), points.weights))
    before = losses(distances)
    gains = before - losses(distances_to(rivals))
    better = gains > before * 1e-12
    return np.where(better[:, None], rivals, medoids), float(gains[better].sum())


def _middles(context: FitContext, medoids: Floats, totals: Totals, distances: Floats) -> Floats:
    """Where each centre would best lie if it need not be a row."""
    if context.config.metric == "manhattan":
        return ToMedians()(context, medoids, totals)[0]
    if context.config.metric == "euclidean":  # one step of Weiszfeld's iteration for the geometric median
        points = context.rows.matrix
        weights = 1 if points.weights is None else points.weights
        pulls = np.divide(weights, distances, out=np.zeros(points.n_rows), where=distances > 0)
        pulled = sums_by_label(points.subset(slice(None), pulls), context.rows.labels(), medoids, context.rows.control)
        totals = Totals(*pulled, 0, 0, points.origin_spacing)
    return to_means(context, medoids, totals)[0]
