"""Starting centres. A start has fewer than k only where the data has fewer than k distinct rows."""

from collections.abc import Callable

import numpy as np

from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.members import distinct_points
from kmeansd_kernels.algorithms.plus_plus import only_center, plus_plus, topped_up
from kmeansd_kernels.algorithms.sampling import farthest_rows, stand_in
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.native.cloud import Cloud, cloud_of, distance
from kmeansd_kernels.native.columns import column_moments
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.sums import means_by_label
from kmeansd_kernels.plan import Start

_SAMPLE_ROWS_PER_CENTER = 24
_LEAST_SAMPLE = 4096
_EXACT_PAIR_WORK = 1 << 25


def starting_centers(job: Job, k: int) -> Floats:
    init = job.plan.init
    job.rows.watch.report("seeding", 0, k)
    centers = _STARTS[init](job, k) if isinstance(init, str) else job.rows.points.scaled(init)
    if not job.spherical:
        return centers
    lengths = np.linalg.norm(centers, axis=1, keepdims=True)
    if not isinstance(init, str) and not lengths.all():
        raise BadDataError(f"Row {lengths.argmin()} of init has zero length, so it has no direction for metric=cosine.")
    unit = job.rows.take(job.random_rows(len(centers)))  # for a centre with no direction
    np.divide(centers, lengths, out=unit, where=lengths > 0)
    return unit


def _sampled_plus_plus(job: Job, k: int) -> Floats:
    sample = stand_in(job, max(_LEAST_SAMPLE, _SAMPLE_ROWS_PER_CENTER * k), k)
    return topped_up(job, plus_plus(sample, k), k)


def _distinct_rows(job: Job, k: int) -> Floats:
    points = job.rows.points
    pool = points.count if points.weights is None else np.flatnonzero(points.weights)
    centers = points.take(job.rng.choice(pool, min(k, pool if isinstance(pool, int) else len(pool)), replace=False))
    return topped_up(job, distinct_points(centers), k)


def _uniform(job: Job, k: int) -> Floats:
    points = job.rows.points
    if job.plan.init_range:
        low, high = points.scaled(np.outer(job.plan.init_range, np.ones(points.width)))
    else:
        low, high, _, _ = column_moments(points, job.rows.watch)
    return job.rng.uniform(low, high, (k, points.width))


def _partition(job: Job, k: int) -> Floats:
    points = job.rows.points
    means, weights = means_by_label(points, job.rng.integers(k, size=points.count, dtype=np.int32), k, job.rows.watch)
    return np.where(weights[:, None] > 0, means, points.take(job.random_rows(k)))


def _farthest(job: Job, k: int) -> Floats:
    first = job.rows.take(np.array([_end_of_widest_pair(job)]))
    only_center(job.rows, first[0])
    return topped_up(job, np.vstack([first, farthest_rows(job.rows, k - 1)]), k)


def _end_of_widest_pair(job: Job) -> int:
    """The earlier of the two rows farthest apart. On large inputs, of two rows that are each other's farthest."""
    rows, points = job.rows, job.rows.points

    def pair_from(row: int) -> tuple[float, int, int]:
        only_center(rows, rows.take(np.array([row]))[0])
        other, gap = rows.farthest()
        return gap, -min(row, other), other

    best = pair_from(int(job.rows_at(np.zeros(1))[0]))
    while (pair := pair_from(best[2]))[0] > best[0]:
        best = pair
    if points.count**2 * points.width <= _EXACT_PAIR_WORK:
        # One end of a wider pair lies at least half its length from any point, which rules most rows out.
        only_center(rows, (points.low + points.high) / 2)
        pool = np.arange(points.count) if points.weights is None else np.flatnonzero(points.weights)
        outer = np.flatnonzero(rows.gaps_at(pool) * 2**rows.norm >= best[0] * (1 - 1e-9))
        return int(pool[_first_end(cloud_of(rows.take(pool), job.plan.metric), outer)])
    return -best[1]


@kernel
def _first_end(cloud: Cloud, outer: Indices) -> int:
    widest, first = -1.0, 0
    for row in outer:
        for other in range(len(cloud.points)):
            apart = distance(cloud, row, other)
            if apart > widest or (apart == widest and min(row, other) < first):
                widest, first = apart, min(row, other)
    return first


_STARTS: dict[Start, Callable[[Job, int], Floats]] = {
    "k-means++": _sampled_plus_plus,
    "rows": _distinct_rows,
    "uniform": _uniform,
    "partition": _partition,
    "farthest": _farthest,
}
