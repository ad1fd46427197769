"""Starting centres. A start has fewer than k only where the data has fewer than k distinct rows."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.sampling import covering_sample, even_sample, farthest_rows
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import portable
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.native.columns import column_moments
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.sums import sums_by_label
from kmeansd_kernels.plan import Start

_SAMPLE_ROWS_PER_CENTER = 24
_LEAST_SAMPLE = 4096
_ROUGH_CENTERS = 32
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


def trial_count(k: int) -> int:
    return min(2 + int(math.log(k)), 8)


@kernel
def put_rows(target: Floats, start: int, source: Floats) -> int:
    """Slice assignment, which would take Numba seconds to compile. Returns the end."""
    for row in range(len(source)):
        for column in range(source.shape[1]):
            target[start + row, column] = source[row, column]
    return start + len(source)


@kernel
def _first_least(costs: Floats) -> int:
    """Costs that differ only by rounding count as equal, so that every back end chooses alike."""
    best = 0
    for index in range(1, len(costs)):
        if costs[index] < costs[best] * (1 - 1e-11):
            best = index
    return best


@portable
def add_greedily(rows: Rows, centers: Floats, cost: float, fractions: Floats) -> Floats:
    """Add a centre for each row of `fractions`: the best of that row's draws by cost.

    Arthur and Vassilvitskii, "k-means++", 2007. The rows' gaps must be those of `centers`, with this total cost.
    """
    grown = np.empty((len(centers) + len(fractions), centers.shape[1]))
    count = put_rows(grown, 0, centers)
    while count < len(grown) and cost > 0 and rows.has_time():
        candidates = rows.take(rows.draw(fractions[count - len(centers)]))
        best = _first_least(rows.trial_costs(candidates)) if len(candidates) > 1 else 0
        count = put_rows(grown, count, candidates[best : best + 1])
        cost = rows.add_center(candidates[best])
    return grown[:count]


def plus_plus(job: Job, k: int) -> Floats:
    """Greedy k-means++ on all of this job's rows."""
    first = job.rows.take(job.random_rows(1))
    return add_greedily(job.rows, first, _only_center(job.rows, first[0]), job.rng.random((k - 1, trial_count(k))))


def stand_in(job: Job, size: int, k: int) -> Job:
    """The same job on about `size` weighted rows, or on all of them where sampling would save little."""
    if job.rows.points.count <= 2 * size:
        return replace(job, rows=job.rows.at_hand())
    rough_count = min(k, _ROUGH_CENTERS)
    rough = plus_plus(replace(job, rows=even_sample(job, 32 * rough_count, rough_count)), rough_count)
    return replace(job, rows=covering_sample(job, rough, size, k))


def _only_center(rows: Rows, center: Floats) -> float:
    rows.reset_gaps(False)
    return rows.add_center(center)


def topped_up(job: Job, centers: Floats, k: int) -> Floats:
    """A sample can run out of distinct rows before the data does, and seeding can run out of time."""
    if len(centers) < k and job.rows.has_time():
        job.rows.assign(centers)
        centers = add_greedily(job.rows, centers, job.rows.reset_gaps(True), job.rng.random((k - len(centers), 1)))
    if len(centers) < k and not job.rows.has_time():
        return np.vstack([centers, job.rows.take(job.random_rows(k - len(centers)))])
    return centers


def _sampled_plus_plus(job: Job, k: int) -> Floats:
    sample = stand_in(job, max(_LEAST_SAMPLE, _SAMPLE_ROWS_PER_CENTER * k), k)
    return topped_up(job, plus_plus(sample, k), k)


def _distinct_rows(job: Job, k: int) -> Floats:
    points = job.rows.points
    pool = points.count if points.weights is None else np.flatnonzero(points.weights)
    centers = points.take(job.rng.choice(pool, min(k, pool if isinstance(pool, int) else len(pool)), replace=False))
    firsts = {(center + 0.0).tobytes(): center for center in centers}  # adding 0 turns -0 into 0
    return topped_up(job, np.array(list(firsts.values())), k)


def _uniform(job: Job, k: int) -> Floats:
    points = job.rows.points
    if job.plan.init_range:
        low, high = points.scaled(np.outer(job.plan.init_range, np.ones(points.width)))
    else:
        low, high, _, _ = column_moments(points, job.rows.watch)
    return job.rng.uniform(low, high, (k, points.width))


def _partition(job: Job, k: int) -> Floats:
    points = job.rows.points
    sums, weights = sums_by_label(points, job.rng.integers(k, size=points.count, dtype=np.int32), k, job.rows.watch)
    return np.divide(sums, weights[:, None], out=points.take(job.random_rows(k)), where=weights[:, None] > 0)


def _farthest(job: Job, k: int) -> Floats:
    rows = job.rows
    centers = [rows.take(np.array([_end_of_widest_pair(job)]))[0]]
    _only_center(rows, centers[0])
    while len(centers) < k and rows.has_time() and len(found := farthest_rows(rows, 1)):
        centers.extend(found)
    return topped_up(job, np.array(centers), k)


def _end_of_widest_pair(job: Job) -> int:
    """The earlier of the two rows farthest apart. On large inputs, of two rows that are each other's farthest."""
    rows, points = job.rows, job.rows.points

    def pair_from(row: int) -> tuple[float, int, int]:
        _only_center(rows, rows.take(np.array([row]))[0])
        other, gap = rows.farthest()
        return gap, -min(row, other), other

    best = pair_from(int(job.rows_at(np.zeros(1))[0]))
    while (pair := pair_from(best[2]))[0] > best[0]:
        best = pair
    if points.count**2 * points.width <= _EXACT_PAIR_WORK:
        # One end of a wider pair lies at least half its length from any point, which rules most rows out.
        _only_center(rows, (points.low + points.high) / 2)
        pool = np.arange(points.count) if points.weights is None else np.flatnonzero(points.weights)
        outer = pool[rows.gaps_at(pool) * 2**rows.norm >= best[0] * (1 - 1e-9)]
        best = max([best, *(pair_from(int(row)) for row in outer)])
    return -best[1]


_STARTS: dict[Start, Callable[[Job, int], Floats]] = {
    "k-means++": _sampled_plus_plus,
    "rows": _distinct_rows,
    "uniform": _uniform,
    "partition": _partition,
    "farthest": _farthest,
}
