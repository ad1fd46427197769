"""From a solution to what the caller gets: units, errors and the optional extras."""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution, distances_of
from kmeansd_kernels.algorithms.metrics import metrics_of
from kmeansd_kernels.algorithms.numbering import numbered
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Scaling
from kmeansd_kernels.result import Fit, Snapshot


def describe(context: FitContext, solution: Solution, scaling: Scaling | None, device: str) -> Fit:
    rows, config = context.rows, context.config
    weight = float(solution.totals.weights.sum())
    if config.history and (start := context.path.waypoints[0]).distance is None:
        rows.assign(start.centers)
        start.distance = context.summed_distances()[0]
        rows.assign(solution.centers)
    distance, inertia = context.summed_distances()
    distances = distances_of(rows, config.metric) if config.distances else None
    solution, labels, sizes = numbered(context, solution)
    centers, cluster_weights = solution.centers.copy(), solution.totals.weights.copy()
    fit = Fit(
        labels=labels,
        centroids=_unscaled(centers, scaling),
        centers=centers,
        sizes=sizes,
        cluster_weights=cluster_weights,
        error=distance / weight,
        inertia=inertia,
        iterations=solution.iterations,
        stopped=solution.stopped,
        device=device,
        scaling=scaling,
        warnings=context.warnings,
        k_scores=context.k_scores,
        distances=distances,
        metrics=metrics_of(context, labels, len(centers)) if config.metrics else None,
    )
    if config.init_weights is not None:
        fit.cluster_weights = cluster_weights + config.init_weights
    if solution.medoids is not None:
        fit.medoids = solution.medoids
        if not context.spherical:
            fit.centroids = rows.matrix.values[fit.medoids].astype(np.float64)  # unscaling would round them
    for waypoint in context.path.waypoints:
        rows.control.check()
        waypoint.centers = _unscaled(waypoint.centers, scaling)  # replaced, so that the path is never held twice
        error = None if waypoint.distance is None else waypoint.distance / weight
        fit.path.append(Snapshot(waypoint.iteration, waypoint.centers, error))
    return fit


def _unscaled(centers: Floats, scaling: Scaling | None) -> Floats:
    return centers * scaling.scale + scaling.offset if scaling else centers.copy()
