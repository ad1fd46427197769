"""From a solution to what the caller gets: units, errors and the optional extras."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job, Solution, Waypoint, distances_of
from kmeansd_kernels.algorithms.metrics import metrics_of
from kmeansd_kernels.algorithms.numbering import numbered
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.fit import Fit, Step
from kmeansd_kernels.plan import Scaling


def describe(job: Job, solution: Solution, scaling: Scaling | None, device: str) -> Fit:
    rows, plan = job.rows, job.plan
    weight = float(solution.totals.weights.sum())
    path_errors = [_distance_at(job, waypoint) / weight for waypoint in job.path]
    if job.path:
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
    if job.path:
        path = [_unscaled(waypoint.centers, scaling) for waypoint in job.path]
        fit.start, *fit.history = map(Step, path, path_errors)
    return fit


def _distance_at(job: Job, waypoint: Waypoint) -> float:
    if waypoint.distance is not None:
        return waypoint.distance
    job.rows.assign(waypoint.centers)
    return job.summed_distances()[0]


def _unscaled(centers: Floats, scaling: Scaling | None) -> Floats:
    return centers * scaling.scale + scaling.offset if scaling else centers.copy()
