"""From a solution to what the caller gets: numbering, units, errors and the optional extras."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.metrics import metrics_of
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Rows, Totals
from kmeansd_kernels.fit import Fit, Step
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.plan import Metric, Scaling


def describe(job: Job, solution: Solution, scaling: Scaling | None, device: str) -> Fit:
    rows, plan = job.rows, job.plan
    weight = float(solution.totals.weights.sum())
    path_errors = [_error_at(job, centers, weight) for centers in job.path]
    if job.path:
        rows.assign(solution.centers)
    distance, inertia = _summed_distances(job)
    distances = distances_of(rows, plan.metric) if plan.distances else None
    order, labels, sizes, cluster_weights = _numbered(job, solution)
    centers = solution.centers[order]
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
        fit.medoids = solution.medoids[order]
        if not job.spherical:
            fit.centroids = rows.points.values[fit.medoids].astype(np.float64)  # unscaling would round them
    if job.path:
        path = [_unscaled(step[order] if len(step) == len(order) else step, scaling) for step in job.path]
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


def _numbered(job: Job, solution: Solution) -> tuple[Indices, Labels, Indices, Floats]:
    """The clusters' order (largest first, unless the caller gave the centres), and their labels, sizes and weights."""
    rows, totals = job.rows, solution.totals
    order, sizes = np.arange(len(solution.centers)), _sizes(job, totals)
    while isinstance(job.plan.init, str) and (sizes[1:] > sizes[:-1]).any():
        by_size = (-sizes).argsort(kind="stable")
        if not totals.tied:
            labels = rows.labels()  # perhaps the rows' own, which are then of no further use
            _renumber(labels, by_size.argsort())
            return order[by_size], labels, sizes[by_size], totals.weights[by_size]
        # A tie goes to the lowest number, so renumbering can move rows, which can change the order again.
        order = order[by_size]
        totals = rows.assign(solution.centers[order])
        sizes = _sizes(job, totals)
    return order, rows.labels(), sizes, totals.weights


def _sizes(job: Job, totals: Totals) -> Indices:
    if job.rows.points.weights is None or job.plan.weights_are_counts:
        return totals.weights.round().astype(np.int64)
    return _count(job.rows.labels(), len(totals.weights))


# NumPy would copy the labels to 64 bits for each of these.


@kernel
def _renumber(labels: Labels, numbers: Indices) -> None:
    for row in range(len(labels)):
        labels[row] = numbers[labels[row]]


@kernel
def _count(labels: Labels, k: int) -> Indices:
    counts = np.zeros(k, np.int64)
    for label in labels:
        counts[label] += 1
    return counts
