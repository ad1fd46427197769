"""k-medoids: the centres are rows. Large inputs search on a sample, then adjust each medoid on all the rows."""

import math
import time
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.empty import assign_all
from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd, to_means
from kmeansd_kernels.algorithms.medians import ToMedians
from kmeansd_kernels.algorithms.members import nearest_members
from kmeansd_kernels.algorithms.sampling import stand_in
from kmeansd_kernels.algorithms.swaps import Swaps
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows, Totals
from kmeansd_kernels.native.pairs import distances_by_label
from kmeansd_kernels.native.sums import sums_by_label

_SAMPLE_ROWS = 10_000  # inputs of up to twice the sample are searched whole
_SAMPLE_WORK = 8e9  # pairs × (columns + 8), which makes the sample smaller beyond 72 columns
_LEAST_ROWS_PER_MEDOID = 8


def k_medoids(job: Job, centers: Floats) -> Solution:
    if job.plan.empty == "keep":  # a medoid is a row, so it cannot be kept where there is none
        job = replace(job, plan=replace(job.plan, empty="reseed"))
    began = time.monotonic()
    centers, totals = assign_all(job, centers)
    medoids = _central_rows(job.rows)
    if not job.rows.watch.has_time(time.monotonic() - began):  # Swaps are of no use without another pass.
        if not np.array_equal(centers, on_rows := job.rows.take(medoids)):
            centers, totals = assign_all(job, on_rows)
        return Solution(centers, totals, 0, "time_limit", _central_rows(job.rows))
    sample = stand_in(job, sample_size(len(medoids), centers.shape[1]), len(medoids))
    solution = lloyd(job, job.rows.take(medoids), _swaps_among(sample, job, medoids))
    if sample.rows.points.count < job.rows.points.count and solution.stopped != "time_limit":
        if solution.iterations < job.plan.iteration_limit:
            solution = lloyd(job, solution.centers, _recentered, solution.iterations)
        else:
            solution.stopped = "max_iter"
    solution.medoids = _central_rows(job.rows)
    return solution


def sample_size(k: int, width: int) -> int:
    return max(min(_SAMPLE_ROWS, math.isqrt(int(_SAMPLE_WORK / (width + 8)))), _LEAST_ROWS_PER_MEDOID * k)


def _central_rows(rows: Rows) -> Indices:
    return nearest_members(rows.labels(), rows.distances(), rows.points.weights)


def _swaps_among(sample: Job, job: Job, medoids: Indices) -> Swaps:
    """The starting medoids join the sample at no weight, since it may not hold them."""
    points = sample.rows.points
    weights = np.ones(points.count) if points.weights is None else points.weights
    weighty = np.flatnonzero(weights)
    pool = np.vstack([job.rows.take(medoids), points.take(weighty)])
    return Swaps(job, pool, np.append(np.zeros(len(medoids)), weights[weighty]), np.arange(len(medoids)))


def _recentered(job: Job, medoids: Floats, totals: Totals) -> tuple[Floats, float]:
    """Each medoid gives way to the member nearest its cluster's middle, if that lowers the cluster's loss."""
    if not job.rows.has_time():
        return medoids, math.inf
    rows, points, labels = job.rows, job.rows.points, job.rows.labels()

    def distances_to(centers: Floats) -> Floats:
        return distances_by_label(points, labels, centers, job.plan.metric, rows.watch)

    def losses(distances: Floats) -> Floats:
        return np.asarray(np.bincount(labels, distances if points.weights is None else distances * points.weights))

    distances = distances_to(medoids)
    middles = _middles(job, medoids, totals, distances)
    rivals = rows.take(nearest_members(labels, distances_to(middles), points.weights))
    before = losses(distances)
    gains = before - losses(distances_to(rivals))
    better = gains > before * 1e-12
    return np.where(better[:, None], rivals, medoids), float(gains[better].sum())


def _middles(job: Job, medoids: Floats, totals: Totals, distances: Floats) -> Floats:
    """Where each centre would best lie if it need not be a row."""
    if job.plan.metric == "manhattan":
        return ToMedians()(job, medoids, totals)[0]
    if job.plan.metric == "euclidean":  # one step of Weiszfeld's iteration for the geometric median
        points = job.rows.points
        weights = 1 if points.weights is None else points.weights
        pulls = np.divide(weights, distances, out=np.zeros(points.count), where=distances > 0)
        pulled = sums_by_label(points.subset(slice(None), pulls), job.rows.labels(), medoids, job.rows.watch)
        totals = Totals(*pulled, 0, 0, points.origin_spacing)
    return to_means(job, medoids, totals)[0]
