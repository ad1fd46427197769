"""What becomes of a cluster with no rows."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.sampling import distinct_points, farthest_rows, with_gaps
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import UNIT_ROUNDING, Totals
from kmeansd_kernels.errors import BadDataError

_CANDIDATES_PER_CENTER = 8


def assign_all(job: Job, centers: Floats) -> tuple[Floats, Totals]:
    """Assign the rows and apply the `empty` policy. Under `reseed`, centres are lost only if distinct rows run out."""
    if job.spherical:
        centers = _twins_made_equal(centers)
    while True:
        totals = job.rows.assign(centers)
        if job.plan.empty == "keep" or np.count_nonzero(totals.weights) == len(centers):
            return centers, totals
        empty = np.flatnonzero(totals.weights == 0)
        if job.plan.empty == "error":
            raise BadDataError(f"Cluster {empty[0]} has no rows, and empty=error. Try empty=reseed or another start.")
        found = _far_points(job, centers, len(empty)) if job.plan.empty == "reseed" else centers[:0]
        centers = centers.copy()
        centers[empty[: len(found)]] = found
        if job.plan.empty == "drop" or not len(found):
            centers = np.delete(centers, empty, axis=0)


def _far_points(job: Job, centers: Floats, count: int) -> Floats:
    rows = job.rows
    if rows.reset_gaps(assigned=True) == 0:
        return centers[:0]
    # Each pick costs a pass, so all but the first are made among a few rows drawn by cost.
    draws = count * _CANDIDATES_PER_CENTER
    pool = with_gaps(rows, np.append(rows.farthest()[0], rows.draw((np.arange(draws) + 0.5) / draws)), centers)
    beyond = UNIT_ROUNDING**2 if job.spherical else 0.0
    found = farthest_rows(pool, count, beyond)
    if len(found) == count or rows.has_time():
        return found
    gaps = pool.gaps_at(np.arange(pool.points.count))  # the rest all at once, though they may lie close together
    widest = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps > beyond)]
    return np.vstack([found, distinct_points(pool.take(widest))])[:count]


def _twins_made_equal(centers: Floats) -> Floats:
    """Rows of one direction differ by rounding at unit length. Two centres must not share them out between them."""
    shadows = np.einsum("ij,j", centers, np.sin(np.arange(1, centers.shape[1] + 1)))  # on a line that favours no column
    order = shadows.argsort()
    close, centers = np.flatnonzero(np.diff(shadows[order]) <= UNIT_ROUNDING * centers.shape[1]), centers.copy()
    for first, second in zip(order[close], order[close + 1], strict=True):
        if np.linalg.norm(centers[first] - centers[second]) <= UNIT_ROUNDING:
            centers[second] = centers[first]
    return centers
