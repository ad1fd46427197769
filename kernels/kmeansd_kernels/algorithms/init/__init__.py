"""The starts that `init` names. A start has fewer than k only where the data has fewer than k distinct rows."""

from collections.abc import Callable

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.init.coreset import build_coreset
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import add_missing_centers, measure_from, seed_plus_plus
from kmeansd_kernels.algorithms.members import drop_duplicates, pick_farthest
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import average_by_label, summarize_columns
from kmeansd_kernels.config import Start
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.pairwise import Pairwise, distance, prepare_pairwise
from kmeansd_kernels.tuning import algorithms as tuning


def init_centers(context: FitContext, k: int) -> Floats:
    init = context.config.init
    context.rows.control.report("seeding", 0, k)
    centers = _STARTS[init](context, k) if isinstance(init, str) else context.matrix.scaled(init)
    if not context.rows.metric.spherical:
        return centers
    lengths = np.linalg.norm(centers, axis=1, keepdims=True)
    if not isinstance(init, str) and not lengths.all():
        raise BadDataError(f"Row {lengths.argmin()} of init has zero length, so it has no direction for metric=cosine.")
    unit = context.rows.take(context.draw_rows(len(centers)))  # These replace any centre with no direction.
    np.divide(centers, lengths, out=unit, where=lengths > 0)
    return unit


def _seed_on_coreset(context: FitContext, k: int) -> Floats:
    coreset = build_coreset(context, max(tuning.MIN_SEEDING_ROWS, tuning.SEEDING_ROWS_PER_CENTER * k), k)
    return add_missing_centers(context, seed_plus_plus(coreset, k), k)


def _draw_distinct_rows(context: FitContext, k: int) -> Floats:
    matrix = context.matrix
    pool = (
        matrix.n_rows if matrix.weights is None else context.list_positive_weight_rows()
    )  # A number stands for all rows.
    centers = matrix.take(context.rng.choice(pool, min(k, pool if isinstance(pool, int) else len(pool)), replace=False))
    return add_missing_centers(context, drop_duplicates(centers), k)


def _draw_uniform(context: FitContext, k: int) -> Floats:
    matrix = context.matrix
    if context.config.init_range:
        low, high = matrix.scaled(np.outer(context.config.init_range, np.ones(matrix.n_features)))
    else:
        low, high, _, _ = summarize_columns(context.rows)
    return context.rng.uniform(low, high, (k, matrix.n_features))


def _partition_randomly(context: FitContext, k: int) -> Floats:
    labels = context.rng.integers(k, size=context.matrix.n_rows, dtype=np.int32)
    means, weights = average_by_label(context.rows, labels, k)
    return np.where(weights[:, None] > 0, means, context.matrix.take(context.draw_rows(k)))


def _pick_farthest_first(context: FitContext, k: int) -> Floats:
    first = context.rows.take(np.array([_find_widest_pair(context)]))
    measure_from(context.rows, first[0])
    return add_missing_centers(context, np.vstack([first, pick_farthest(context.rows, k - 1)]), k)


def _find_widest_pair(context: FitContext) -> int:
    """Return the earlier of the two rows farthest apart or, on large inputs, of two that are each other's farthest."""
    rows, matrix = context.rows, context.matrix

    def find_pair(row: int) -> tuple[float, int, int]:
        """Return the squared distance to the farthest row, the earlier of the two rows, and that farthest row."""
        measure_from(rows, rows.take(np.array([row]))[0])
        other, sq_dist = rows.farthest()
        return sq_dist, min(row, other), other

    best = find_pair(int(context.find_rows_at(np.zeros(1))[0]))
    while (pair := find_pair(best[2]))[0] > best[0]:
        best = pair
    if matrix.n_rows**2 * matrix.n_features <= tuning.MAX_EXACT_PAIR_WORK:
        # One end of a wider pair lies at least half its length from any point, which rules most rows out.
        measure_from(rows, (matrix.low + matrix.high) / 2)
        pool = context.list_positive_weight_rows()
        outer = np.flatnonzero(rows.sq_dists_at(pool) * 2**rows.metric.norm >= best[0] * (1 - 1e-9))
        return int(pool[_compare_all_pairs(prepare_pairwise(rows.take(pool), context.config.metric), outer)])
    return best[1]


@kernel
def _compare_all_pairs(pairwise: Pairwise, outer: Indices) -> int:
    widest, first = -1.0, 0
    for row in outer:
        for other in range(len(pairwise.points)):
            apart = distance(pairwise, row, other)
            if apart > widest or (apart == widest and min(row, other) < first):
                widest, first = apart, min(row, other)
    return first


_STARTS: dict[Start, Callable[[FitContext, int], Floats]] = {
    "k-means++": _seed_on_coreset,
    "rows": _draw_distinct_rows,
    "uniform": _draw_uniform,
    "partition": _partition_randomly,
    "farthest": _pick_farthest_first,
}
