"""From a solution to what the caller gets: units, errors and the optional extras."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.metrics import metrics_of
from kmeansd_kernels.algorithms.numbering import numbered
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.fit import Fit, Step
from kmeansd_kernels.plan import Metric, Scaling


def describe(job: Job, solution: Solution, scaling: Scaling | None, device: str) -> Fit:
    rows, plan = job.rows, job.plan
    weight = float(solution.totals.weights.sum())
    path_errors = [_error_at(job, centers, weight) for centers in job.path]
    if job.path:
        rows.assign(solution.centers)
    distance, inertia = _summed_distances(job)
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
        path = [_unscaled(step, scaling) for step in job.path]
        fit.start, *fit.history = map(Step, path, path_errors)
    return fit


def distances_of(rows: Rows, metric: Metric) -> Floats:
    distances = rows.distances()
    if metric == "cosine":  # between unit vectors, 1 - cos is half the squared distance
        distances *= distances
        distances /= 2
    return distances


def _summed_distances(job: Job) -> tuple[float, float]:
    """The weighted sums of the distances, in the job's metric, and of their squares."""
    if not job.spherical:
        costs = job.rows.measure()
        return float(costs.distance.sum()), float(costs.squared.sum())
    distances, weights = distances_of(job.rows, "cosine"), job.rows.points.weights
    weighted = distances if weights is None else distances * weights
    summed = float(weighted.sum())
    return summed, float(np.multiply(weighted, distances, out=distances).sum())


def _error_at(job: Job, centers: Floats, weight: float) -> float:
    job.rows.assign(centers)
    return _summed_distances(job)[0] / weight


def _unscaled(centers: Floats, scaling: Scaling | None) -> Floats:
    return centers * scaling.scale + scaling.offset if scaling else centers.copy()
