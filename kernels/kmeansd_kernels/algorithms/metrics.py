"""Scores of a finished clustering, defined as in scikit-learn.

The silhouette is in the job's metric. The other two are Euclidean, about the clusters' means.

Whole weights count repeats, so a score equals that of the repeated rows. Other weights only say how much each row
matters, and their scale changes nothing. Rows of weight 0, and clusters with no rows, are left out.
"""

import math

import numpy as np

from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.members import missed_members
from kmeansd_kernels.algorithms.silhouette import silhouettes
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.fit import Metrics
from kmeansd_kernels.native.cloud import (
    BLOCK,
    GROUP,
    Cloud,
    block_count,
    cloud_of,
    fill_block,
    measure_group,
    new_block,
)
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.native.pairs import distances_by_label
from kmeansd_kernels.native.sums import means_by_label
from kmeansd_kernels.native.threads import Parts, first_part, next_part, run_parts
from kmeansd_kernels.watch import Watch

_EXACT_ROWS = 20_000
_EXACT_VALUES = 8_000_000
_LEAST_EXACT_ROWS = 2_000
_STEPS_PER_SECOND = 5e9  # of pairs × (columns + 8), on one slow core


def metrics_of(job: Job, labels: Labels, k: int) -> Metrics:
    points, watch = job.rows.points, job.rows.watch
    watch.report("scoring", 0, 1)
    means, weights = means_by_label(points, labels, k, watch)
    repeats = points.weights is None or not np.any(points.weights != np.rint(points.weights))
    rows = points.count if points.weights is None else int(np.count_nonzero(points.weights))
    count, filled = float(weights.sum()) if repeats else rows, weights > 0
    if not 1 < np.count_nonzero(filled) < count:
        return Metrics(None, None, None, sampled=False, sample_size=rows)

    distances = distances_by_label(points, labels, means, "euclidean", watch)
    weighted = distances if points.weights is None else distances * points.weights
    spreads = np.bincount(labels, weighted, k)[filled] / weights[filled]
    within = float(np.einsum("i,i", weighted, distances))  # BLAS would sum differently on more threads
    sampled = rows > (limit := exact_limit(points.width, watch.seconds_left))
    silhouette, size = (
        _sampled_silhouette(job, labels, weights, limit // 2) if sampled else _silhouette(job, labels, repeats)
    )
    return Metrics(
        silhouette,
        _davies_bouldin(means[filled], spreads, watch),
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


def exact_limit(width: int, seconds: float = math.inf) -> int:
    """The most rows whose silhouette is exact. Of more, half this many are sampled."""
    in_time = math.sqrt(max(seconds, 0) * _STEPS_PER_SECOND / (width + 8))
    return int(max(_LEAST_EXACT_ROWS, min(_EXACT_ROWS, _EXACT_VALUES // width, in_time)))


def _silhouette(job: Job, labels: Labels, repeats: bool) -> tuple[float | None, int]:
    points = job.rows.points
    rows = np.arange(points.count) if points.weights is None else np.flatnonzero(points.weights)
    return _silhouette_of(job, labels, rows, points.weights_of(rows), np.ones(len(rows)) if repeats else None)


def _sampled_silhouette(job: Job, labels: Labels, cluster_weights: Floats, size: int) -> tuple[float | None, int]:
    """Every cluster is in the sample, at its true weight."""
    points = job.rows.points
    drawn = job.rng.choice(points.count, size, replace=False) if points.weights is None else job.random_rows(size)
    drawn = np.append(drawn, missed_members(labels, drawn, cluster_weights, points.weights))
    rows, draws = np.unique(drawn, return_counts=True)
    per_draw = cluster_weights[labels[rows]] / np.bincount(labels[drawn])[labels[rows]]
    return _silhouette_of(job, labels, rows, draws * per_draw, per_draw)


def _silhouette_of(
    job: Job, labels: Labels, rows: Indices, weights: Floats | None, own: Floats | None
) -> tuple[float | None, int]:
    scores = silhouettes(job.rows.take(rows), labels[None, rows], job.plan.metric, job.rows.watch, weights, own)
    return scores[0], len(rows)


def _davies_bouldin(means: Floats, spreads: Floats, watch: Watch) -> float:
    """Davies and Bouldin, "A cluster separation measure", 1979."""
    k, width = means.shape
    cloud, worst = cloud_of(means, "euclidean"), np.zeros(k)
    run_parts(_worst_overlaps, k, block_count(k), k**2 * (width / 6 + 5), watch, cloud, spreads, worst)
    return float(worst.mean())


@kernel
def _worst_overlaps(parts: Parts, cloud: Cloud, spreads: Floats, worst: Floats) -> None:
    block, clusters = new_block(cloud), np.arange(len(worst))
    part = first_part(parts)
    while part >= 0:
        fill_block(cloud, block, clusters[part * BLOCK :])
        for first in range(0, len(worst), GROUP):
            measure_group(cloud, block, first)
            for other in range(first, min(first + GROUP, len(worst))):
                for lane, cluster in enumerate(block.rows):
                    distance = block.distances[other - first, lane]
                    if distance > 0:
                        worst[cluster] = max(worst[cluster], (spreads[cluster] + spreads[other]) / distance)
        part = next_part(parts)
