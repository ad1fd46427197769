"""Scores of a finished clustering, defined as in scikit-learn.

The silhouette is in the job's metric. The other two are Euclidean, about the clusters' means.

Whole weights count repeats, so a score equals that of the repeated rows. Other weights only say how much each row
matters, and their scale changes nothing. Rows of weight 0, and clusters with no rows, are left out.
"""

import math

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.members import missed_members
from kmeansd_kernels.algorithms.silhouette import silhouettes
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.distances import distances_by_label
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.native.pairwise import (
    BLOCK,
    GROUP,
    Pairwise,
    block_count,
    fill_block,
    measure_group,
    new_block,
    prepare_pairwise,
)
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.sums import means_by_label
from kmeansd_kernels.result import Metrics

_EXACT_ROWS = 20_000
_EXACT_VALUES = 8_000_000
_MIN_EXACT_ROWS = 2_000
_STEPS_PER_SECOND = 5e9  # of pairs × (columns + 8), on one slow core


def metrics_of(context: FitContext, labels: Labels, k: int) -> Metrics:
    points, control = context.rows.matrix, context.rows.control
    control.report("scoring", 0, 1)
    means, weights = means_by_label(points, labels, k, control)
    repeats = points.weights is None or not np.any(points.weights != np.rint(points.weights))
    rows = points.n_rows if points.weights is None else int(np.count_nonzero(points.weights))
    count, filled = float(weights.sum()) if repeats else rows, weights > 0
    if not 1 < np.count_nonzero(filled) < count:
        return Metrics(None, None, None, sampled=False, sample_size=rows)

    distances = distances_by_label(points, labels, means, "euclidean", control)
    weighted = distances if points.weights is None else distances * points.weights
    spreads = np.bincount(labels, weighted, k)[filled] / weights[filled]
    within = float(np.einsum("i,i", weighted, distances))  # BLAS would sum differently on more threads
    sampled = rows > (limit := exact_limit(points.n_features, control.seconds_left))
    silhouette, size = (
        _sampled_silhouette(context, labels, weights, limit // 2) if sampled else _silhouette(context, labels, repeats)
    )
    return Metrics(
        silhouette,
        _davies_bouldin(means[filled], spreads, control),
        _variance_ratio(means[filled], weights[filled], within, count, points.origin_spacing),
        sampled,
        size,
    )


def calinski_harabasz(between: float, within: float, k: int, count: float) -> float | None:
    """Caliński and Harabasz, 1974, from the sums of squares between and within k clusters of `count` rows."""
    score = between / within * (count - k) / (k - 1) if within and 1 < k < count else math.inf
    return score if math.isfinite(score) else None


def _variance_ratio(means: Floats, weights: Floats, within: float, count: float, origin_spacing: float) -> float | None:
    shifted = means - means[0]
    between = float((weights[:, None] * (shifted - np.average(shifted, 0, weights)) ** 2).sum())
    # Where each cluster is one point repeated, all that is left within them is the rounding of their means.
    summed = means - origins_of(means, origin_spacing)
    rounding = 16 * min(count, 1e6) * float((weights[:, None] * np.spacing(summed) ** 2).sum())
    return calinski_harabasz(between, within if within > rounding else 0, len(means), count)


def exact_limit(n_features: int, seconds: float = math.inf) -> int:
    """The most rows whose silhouette is exact. Of more, half this many are sampled."""
    in_time = math.sqrt(max(seconds, 0) * _STEPS_PER_SECOND / (n_features + 8))
    return int(max(_MIN_EXACT_ROWS, min(_EXACT_ROWS, _EXACT_VALUES // n_features, in_time)))


def _silhouette(context: FitContext, labels: Labels, repeats: bool) -> tuple[float | None, int]:
    points = context.rows.matrix
    rows = np.arange(points.n_rows) if points.weights is None else np.flatnonzero(points.weights)
    return _silhouette_of(context, labels, rows, points.weights_of(rows), np.ones(len(rows)) if repeats else None)


def _sampled_silhouette(
    context: FitContext, labels: Labels, cluster_weights: Floats, size: int
) -> tuple[float | None, int]:
    """Every cluster is in the sample, at its true weight."""
    points = context.rows.matrix
    drawn = (
        context.rng.choice(points.n_rows, size, replace=False) if points.weights is None else context.random_rows(size)
    )
    drawn = np.append(drawn, missed_members(labels, drawn, cluster_weights, points.weights))
    rows, draws = np.unique(drawn, return_counts=True)
    per_draw = cluster_weights[labels[rows]] / np.bincount(labels[drawn])[labels[rows]]
    return _silhouette_of(context, labels, rows, draws * per_draw, per_draw)


def _silhouette_of(
    context: FitContext, labels: Labels, rows: Indices, weights: Floats | None, own: Floats | None
) -> tuple[float | None, int]:
    scores = silhouettes(
        context.rows.take(rows), labels[None, rows], context.config.metric, context.rows.control, weights, own
    )
    return scores[0], len(rows)


def _davies_bouldin(means: Floats, spreads: Floats, control: Control) -> float:
    """Davies and Bouldin, "A cluster separation measure", 1979."""
    k, n_features = means.shape
    pairwise, worst = prepare_pairwise(means, "euclidean"), np.zeros(k)
    run_parts(_worst_overlaps, k, block_count(k), k**2 * (n_features / 6 + 5), control, pairwise, spreads, worst)
    return float(worst.mean())


@kernel
def _worst_overlaps(parts: Parts, pairwise: Pairwise, spreads: Floats, worst: Floats) -> None:
    block, clusters = new_block(pairwise), np.arange(len(worst))
    part = first_part(parts)
    while part >= 0:
        fill_block(pairwise, block, clusters[part * BLOCK :])
        for first in range(0, len(worst), GROUP):
            measure_group(pairwise, block, first)
            for other in range(first, min(first + GROUP, len(worst))):
                for lane, cluster in enumerate(block.rows):
                    distance = block.distances[other - first, lane]
                    if distance > 0:
                        worst[cluster] = max(worst[cluster], (spreads[cluster] + spreads[other]) / distance)
        part = next_part(parts)
