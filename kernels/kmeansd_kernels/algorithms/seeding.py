"""Starting centres. A start has fewer than k only where the data has fewer than k distinct rows."""

from collections.abc import Callable

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.members import distinct_points
from kmeansd_kernels.algorithms.plus_plus import only_center, plus_plus, topped_up
from kmeansd_kernels.algorithms.sampling import farthest_rows, stand_in
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.config import Start
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.native.columns import column_moments
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.pairwise import Pairwise, distance, prepare_pairwise
from kmeansd_kernels.native.sums import means_by_label

_SAMPLE_ROWS_PER_CENTER = 24
_MIN_SAMPLE = 4096
_EXACT_PAIR_WORK = 1 << 25


def starting_centers(context: FitContext, k: int) -> Floats:
    init = context.config.init
    context.rows.control.report("seeding", 0, k)
    centers = _STARTS[init](context, k) if isinstance(init, str) else context.rows.matrix.scaled(init)
    if not context.spherical:
        return centers
    lengths = np.linalg.norm(centers, axis=1, keepdims=True)
    if not isinstance(init, str) and not lengths.all():
        raise BadDataError(f"Row {lengths.argmin()} of init has zero length, so it has no direction for metric=cosine.")
    unit = context.rows.take(context.random_rows(len(centers)))  # for a centre with no direction
    np.divide(centers, lengths, out=unit, where=lengths > 0)
    return unit


def _sampled_plus_plus(context: FitContext, k: int) -> Floats:
    sample = stand_in(context, max(_MIN_SAMPLE, _SAMPLE_ROWS_PER_CENTER * k), k)
    return topped_up(context, plus_plus(sample, k), k)


def _distinct_rows(context: FitContext, k: int) -> Floats:
    points = context.rows.matrix
    pool = points.n_rows if points.weights is None else np.flatnonzero(points.weights)
    centers = points.take(context.rng.choice(pool, min(k, pool if isinstance(pool, int) else len(pool)), replace=False))
    return topped_up(context, distinct_points(centers), k)


def _uniform(context: FitContext, k: int) -> Floats:
    points = context.rows.matrix
    if context.config.init_range:
        low, high = points.scaled(np.outer(context.config.init_range, np.ones(points.n_features)))
    else:
        low, high, _, _ = column_moments(points, context.rows.control)
    return context.rng.uniform(low, high, (k, points.n_features))


def _partition(context: FitContext, k: int) -> Floats:
    points = context.rows.matrix
    means, weights = means_by_label(
        points, context.rng.integers(k, size=points.n_rows, dtype=np.int32), k, context.rows.control
    )
    return np.where(weights[:, None] > 0, means, points.take(context.random_rows(k)))


def _farthest(context: FitContext, k: int) -> Floats:
    first = context.rows.take(np.array([_end_of_widest_pair(context)]))
    only_center(context.rows, first[0])
    return topped_up(context, np.vstack([first, farthest_rows(context.rows, k - 1)]), k)


def _end_of_widest_pair(context: FitContext) -> int:
    """The earlier of the two rows farthest apart. On large inputs, of two rows that are each other's farthest."""
    rows, points = context.rows, context.rows.matrix

    def pair_from(row: int) -> tuple[float, int, int]:
        only_center(rows, rows.take(np.array([row]))[0])
        other, sq_dist = rows.farthest()
        return sq_dist, -min(row, other), other

    best = pair_from(int(context.rows_at(np.zeros(1))[0]))
    while (pair := pair_from(best[2]))[0] > best[0]:
        best = pair
    if points.n_rows**2 * points.n_features <= _EXACT_PAIR_WORK:
        # One end of a wider pair lies at least half its length from any point, which rules most rows out.
        only_center(rows, (points.low + points.high) / 2)
        pool = np.arange(points.n_rows) if points.weights is None else np.flatnonzero(points.weights)
        outer = np.flatnonzero(rows.sq_dists_at(pool) * 2**rows.metric.norm >= best[0] * (1 - 1e-9))
        return int(pool[_first_end(prepare_pairwise(rows.take(pool), context.config.metric), outer)])
    return -best[1]


@kernel
def _first_end(pairwise: Pairwise, outer: Indices) -> int:
    widest, first = -1.0, 0
    for row in outer:
        for other in range(len(pairwise.points)):
            apart = distance(pairwise, row, other)
            if apart > widest or (apart == widest and min(row, other) < first):
                widest, first = apart, min(row, other)
    return first


_STARTS: dict[Start, Callable[[FitContext, int], Floats]] = {
    "k-means++": _sampled_plus_plus,
    "rows": _distinct_rows,
    "uniform": _uniform,
    "partition": _partition,
    "farthest": _farthest,
}
