"""k-medoids, whose centres are rows. FasterPAM searches a coreset, and each medoid is then adjusted on all the rows."""

import math
import time

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, History, Solution
from kmeansd_kernels.algorithms.fasterpam import FasterPam
from kmeansd_kernels.algorithms.init.coreset import build_coreset
from kmeansd_kernels.algorithms.lloyd import assign_rows, move_to_means, run_lloyd
from kmeansd_kernels.algorithms.medians import MedianUpdate
from kmeansd_kernels.algorithms.members import find_nearest_members
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import measure_by_label, sum_by_label
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.tuning import algorithms as tuning


def run_medoids(context: FitContext, centers: Floats) -> Solution:
    if context.config.empty == "keep":  # A medoid is a row, so it cannot be kept where there is none.
        context = context.with_config(empty="reseed")
    rows, history, began = context.rows, History(context, centers), time.monotonic()
    centers, totals, _ = assign_rows(context, centers)
    start = rows.take(_find_central_rows(context))
    if not rows.control.has_time(time.monotonic() - began):  # Swaps are of no use without another pass.
        if not np.array_equal(centers, start):
            centers, totals, _ = assign_rows(context, start)
        return Solution(centers, totals, rows.labels(), history, "time_limit", _find_central_rows(context))
    coreset = build_coreset(context, tuning.medoid_search_rows(*start.shape), len(start))
    solution = run_lloyd(context, start, _prepare_swaps(coreset, start), history)
    if coreset.matrix.n_rows < context.matrix.n_rows and solution.stopped != "time_limit":
        solution = run_lloyd(context, solution.centers, _move_to_central_rows, history)
    solution.medoids = _find_central_rows(context)
    return solution


def _find_central_rows(context: FitContext) -> Indices:
    return find_nearest_members(context.rows.labels(), context.rows.distances(), context.matrix.weights)


def _prepare_swaps(coreset: FitContext, medoids: Floats) -> FasterPam:
    """The starting medoids join the coreset at no weight, since it may not hold them."""
    k, candidates = len(medoids), coreset.list_positive_weight_rows()
    weights = np.ones(len(candidates)) if coreset.matrix.weights is None else coreset.matrix.weights[candidates]
    points = np.vstack([medoids, coreset.matrix.take(candidates)])
    return FasterPam(coreset, points, np.append(np.zeros(k), weights), np.arange(k))


def _move_to_central_rows(context: FitContext, medoids: Floats, totals: Totals) -> tuple[Floats, float]:
    """Replace each medoid by the member nearest its cluster's ideal centre, if that lowers the cluster's loss."""
    if not context.rows.has_time():
        return medoids, math.inf
    rows, weights, labels = context.rows, context.matrix.weights, context.rows.labels()

    def measure(centers: Floats) -> Floats:
        return measure_by_label(rows, labels, centers, rows.metric)

    def sum_losses(distances: Floats) -> Floats:
        return np.asarray(np.bincount(labels, distances if weights is None else distances * weights))

    distances = measure(medoids)
    ideal_centers = _find_ideal_centers(context, medoids, totals, distances)
    candidates = rows.take(find_nearest_members(labels, measure(ideal_centers), weights))
    losses = sum_losses(distances)
    gains = losses - sum_losses(measure(candidates))
    better = gains > losses * 1e-12
    return np.where(better[:, None], candidates, medoids), float(gains[better].sum())


def _find_ideal_centers(context: FitContext, medoids: Floats, totals: Totals, distances: Floats) -> Floats:
    """Return where each centre would best lie if it need not be a row."""
    if context.rows.metric.name == "manhattan":
        return MedianUpdate()(context, medoids, totals)[0]
    if context.rows.metric.name != "cosine":  # This is one step of Weiszfeld's iteration for the geometric median.
        weights = 1 if context.matrix.weights is None else context.matrix.weights
        reweighted = np.divide(weights, distances, out=np.zeros(len(distances)), where=distances > 0)
        totals = sum_by_label(context.rows, context.rows.labels(), medoids, reweighted)
    return move_to_means(context, medoids, totals)[0]
