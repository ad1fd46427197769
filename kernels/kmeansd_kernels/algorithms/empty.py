"""What becomes of a cluster with no rows."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.seeding import farthest_rows
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Rows, Totals
from kmeansd_kernels.errors import BadDataError

_CANDIDATES_PER_CENTER = 8


def assign_all(job: Job, centers: Floats) -> tuple[Floats, Totals]:
    """Assign the rows and apply the `empty` policy. Under `reseed`, centres are lost only if distinct rows run out."""
    while True:
        totals = job.rows.assign(centers)
        if job.plan.empty == "keep" or np.count_nonzero(totals.weights) == len(centers):
            return centers, totals
        empty = np.flatnonzero(totals.weights == 0)
        if job.plan.empty == "error":
            raise BadDataError(f"Cluster {empty[0]} has no rows, and empty=error. Try empty=reseed or another start.")
        found = _far_points(job.rows, centers, len(empty)) if job.plan.empty == "reseed" else centers[:0]
        centers = centers.copy()
        centers[empty[: len(found)]] = found
        if job.plan.empty == "drop" or not len(found):
            centers = np.delete(centers, empty, axis=0)


def _far_points(rows: Rows, centers: Floats, count: int) -> Floats:
    if rows.reset_gaps(assigned=True) == 0:
        return centers[:0]
    # Each pick costs a pass, so all but the first are made among a few rows drawn by cost.
    draws = count * _CANDIDATES_PER_CENTER
    pool = rows.subset(np.append(rows.farthest()[0], rows.draw((np.arange(draws) + 0.5) / draws)), None)
    pool.assign(centers)
    pool.reset_gaps(assigned=True)
    return farthest_rows(pool, count)
