"""From a solution to what the caller gets: units, errors and the optional extras."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job, Solution, distances_of
from kmeansd_kernels.algorithms.metrics import metrics_of
from kmeansd_kernels.algorithms.numbering import numbered
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.fit import Fit, Snapshot
from kmeansd_kernels.plan import Scaling


def describe(job: Job, solution: Solution, scaling: Scaling | None, device: str) -> Fit:
    rows, plan = job.rows, job.plan
    weight = float(solution.totals.weights.sum())
    if plan.history and (start := job.path.waypoints[0]).distance is None:
        rows.assign(start.centers)
        start.distance = job.summed_distances()[0]
        rows.assign(solution.centers)
    distance, inertia = job.summed_distances()
    distances = distances_of(rows, plan.metric) if plan.distances else None
    solution, labels, sizes = numbered(job, solution)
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
        warnings=job.warnings,
        k_scores=job.k_scores,
        distances=distances,
        metrics=metrics_of(job, labels, len(centers)) if plan.metrics else None,
    )
    if plan.init_weights is not None:
        fit.cluster_weights = cluster_weights + plan.init_weights
    if solution.medoids is not None:
        fit.medoids = solution.medoids
        if not job.spherical:
            fit.centroids = rows.points.values[fit.medoids].astype(np.float64)  # unscaling would round them
    for waypoint in job.path.waypoints:
        rows.watch.check()
        waypoint.centers = _unscaled(waypoint.centers, scaling)  # replaced, so that the path is never held twice
        error = None if waypoint.distance is None else waypoint.distance / weight
        fit.path.append(Snapshot(waypoint.iteration, waypoint.centers, error))
    return fit


def _unscaled(centers: Floats, scaling: Scaling | None) -> Floats:
    return centers * scaling.scale + scaling.offset if scaling else centers.copy()
