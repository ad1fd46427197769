"""Scores of a finished clustering, defined as in scikit-learn.

The silhouette (P. J. Rousseeuw, "Silhouettes", 1987) is in the fit's metric.
The other two are Euclidean, about the clusters' means.

Whole weights count repeats, so a score equals that of the repeated rows. Other weights only say how much each row
matters, and their scale changes nothing. Rows of weight 0, and clusters with no rows, are left out.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.stratified import sample_clusters
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.host import average_by_label, is_sparse, measure_between, measure_by_label
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS, Metric
from kmeansd_kernels.native.jit import kernel, routine
from kmeansd_kernels.native.origins import origins_of
from kmeansd_kernels.native.pairwise import (
    BLOCK,
    GROUP,
    Block,
    Pairwise,
    block_count,
    fill_block,
    measure_group,
    new_block,
    prepare_pairwise,
    tabulate,
)
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.simd import load, multiply_add, store
from kmeansd_kernels.result import Metrics
from kmeansd_kernels.tuning import algorithms as tuning
from kmeansd_kernels.tuning.scores import SILHOUETTE_ROWS_PER_CLUSTER, davies_bouldin_clusters

_LANES = 16
_SLOWDOWN_BY_ARCS = 5  # An arcsine takes several times as long as the rest of a pair's work.


def score_clustering(context: FitContext, labels: Labels, k: int) -> Metrics:
    matrix, control = context.matrix, context.rows.control
    control.report("scoring", 0, 1)
    means, weights = average_by_label(context.rows, labels, k)
    repeats = matrix.weights is None or not np.any(matrix.weights != np.rint(matrix.weights))
    n_weighted = matrix.n_rows if matrix.weights is None else int(np.count_nonzero(matrix.weights))
    n_rows, filled = float(weights.sum()) if repeats else n_weighted, weights > 0
    if not 1 < np.count_nonzero(filled) < n_rows:
        return Metrics(None, None, None, sampled=False, sample_size=n_weighted)

    distances = measure_by_label(context.rows, labels, means, METRICS["euclidean"])
    weighted = distances if matrix.weights is None else distances * matrix.weights
    spreads = np.bincount(labels, weighted, k)[filled] / weights[filled]
    within = float(np.einsum("i,i", weighted, distances))  # BLAS would sum differently on more threads.
    seconds = control.seconds_left / (_SLOWDOWN_BY_ARCS if context.rows.metric.name == "haversine" else 1)
    sampled = n_weighted > (limit := tuning.exact_silhouette_rows(matrix.n_features, seconds))
    if sampled:
        silhouette, size = _score_sample(context, labels, weights, limit // 2)
    else:
        silhouette, size = _score_all_rows(context, labels, repeats)
    n_compared = davies_bouldin_clusters(len(spreads), matrix.n_features, control.seconds_left)
    return Metrics(
        silhouette,
        _score_davies_bouldin(means[filled], spreads, n_compared, control),
        _score_variances(means[filled], weights[filled], within, n_rows, matrix.origin_spacing),
        sampled or n_compared < len(spreads),
        size,
    )


def calinski_harabasz(between: float, within: float, k: int, n_rows: float) -> float | None:
    """Return the score of Caliński and Harabasz (1974), from the sums of squares between and within k clusters."""
    score = between / within * (n_rows - k) / (k - 1) if within and 1 < k < n_rows else math.inf
    return score if math.isfinite(score) else None


def _score_variances(
    means: Floats, weights: Floats, within: float, n_rows: float, origin_spacing: float
) -> float | None:
    shifted = means - means[0]
    between = float((weights[:, None] * (shifted - np.average(shifted, 0, weights)) ** 2).sum())
    # Where each cluster is one point repeated, all that is left within them is the rounding of their means.
    summed = means - origins_of(means, origin_spacing)
    rounding = 16 * min(n_rows, 1e6) * float((weights[:, None] * np.spacing(summed) ** 2).sum())
    return calinski_harabasz(between, within if within > rounding else 0, len(means), n_rows)


def _score_all_rows(context: FitContext, labels: Labels, repeats: bool) -> tuple[float | None, int]:
    rows = context.list_positive_weight_rows()
    own_weights = np.ones(len(rows)) if repeats else None
    scores = score_rows(context.rows, rows, labels[None, rows], context.matrix.weights_of(rows), own_weights)
    return scores[0], len(rows)


def _score_sample(context: FitContext, labels: Labels, cluster_weights: Floats, size: int) -> tuple[float | None, int]:
    """Score the rows drawn against each other, and against a few more from each cluster that they hardly cover."""
    matrix = context.matrix
    drawn = (
        context.rng.choice(matrix.n_rows, size, replace=False) if matrix.weights is None else context.draw_rows(size)
    )
    scored, draws = np.unique(drawn, return_counts=True)
    is_thin = np.bincount(labels[scored], minlength=len(cluster_weights)) < SILHOUETTE_ROWS_PER_CLUSTER
    rows, counts = scored, draws.astype(np.float64)
    if is_thin.any():
        added = np.setdiff1d(sample_clusters(context, labels, is_thin * SILHOUETTE_ROWS_PER_CLUSTER)[0], scored)
        rows, counts = np.append(scored, added), np.append(counts, np.ones(len(added)))
    per_draw = cluster_weights[labels[rows]] / np.bincount(labels[rows], counts)[labels[rows]]
    scores = score_rows(context.rows, rows, labels[None, rows], counts * per_draw, per_draw, draws.astype(np.float64))
    return scores[0], len(scored)


def _score_davies_bouldin(means: Floats, spreads: Floats, n_scored: int, control: Control) -> float:
    """Return the score of Davies and Bouldin, "A cluster separation measure", 1979, over evenly spaced clusters."""
    k, n_features = means.shape
    scored_first = np.argsort(np.arange(k) * n_scored % k >= n_scored, kind="stable")
    pairwise, worst = prepare_pairwise(means[scored_first], "euclidean"), np.zeros(n_scored)
    cycles = n_scored * k * (n_features / 6 + 5)
    arguments = pairwise, spreads[scored_first], worst
    run_parts(_find_worst_overlaps, n_scored, block_count(n_scored), cycles, control, *arguments)
    return float(worst.mean())


@kernel
def _find_worst_overlaps(parts: Parts, pairwise: Pairwise, spreads: Floats, worst: Floats) -> None:
    block, clusters = new_block(pairwise), np.arange(len(worst))
    part = first_part(parts)
    while part >= 0:
        fill_block(pairwise, block, clusters[part * BLOCK :])
        for first in range(0, len(spreads), GROUP):
            measure_group(pairwise, block, first)
            for other in range(first, min(first + GROUP, len(spreads))):
                for lane, cluster in enumerate(block.rows):
                    distance = block.distances[other - first, lane]
                    if distance > 0:
                        worst[cluster] = max(worst[cluster], (spreads[cluster] + spreads[other]) / distance)
        part = next_part(parts)


class _Labelings(NamedTuple):
    """The clusters of all labelings are numbered in one sequence."""

    clusters: Indices  # (labelings, rows)
    starts: Indices  # (labelings + 1,): each labeling's first cluster
    cluster_weights: Floats
    weights: Floats  # (rows,)
    own_weights: Floats  # (rows,)
    in_arcs: bool  # The rows are places, whose chords are to become great-circle distances.


def score_rows(rows: Rows, picked: Indices, labelings: Numbers, *weights: Floats | None) -> list[float | None]:
    """Return what `compute_silhouettes` does for some of the rows."""
    points = rows.subset(picked, None) if is_sparse(rows) else rows.take(picked)
    return compute_silhouettes(points, labelings, rows.metric, rows.control, *weights)


def compute_silhouettes(
    points: Floats | Rows,
    labelings: Numbers,
    metric: Metric,
    control: Control,
    weights: Floats | None = None,
    own_weights: Floats | None = None,
    scored_weights: Floats | None = None,
) -> list[float | None]:
    """Return the mean silhouette under each row of `labelings`; every distance is computed once for them all.

    `own_weights` is the part of each row's weight that is the row itself, by default all; the rest are repeats.
    Given `scored_weights`, only that many of the first rows are scored, against all, and averaged by these.
    A score is None where there is one cluster, or no cluster of two.
    """
    n_rows = labelings.shape[1]
    weights = np.ones(n_rows) if weights is None else np.array(weights, np.float64)
    own_weights = weights if own_weights is None else np.array(own_weights, np.float64)
    scored_weights = weights if scored_weights is None else scored_weights
    n_scored = len(scored_weights)
    starts = np.append(0, np.cumsum(labelings.max(axis=1) + 1, dtype=np.int64))
    clusters = np.ascontiguousarray(labelings + starts[:-1, None], np.int64)
    cluster_weights = np.bincount(clusters.ravel(), np.tile(weights, len(clusters))).astype(np.float64)
    labeled = _Labelings(clusters, starts, cluster_weights, weights, own_weights, metric.name == "haversine")
    scores = np.zeros((len(clusters), n_scored))
    if isinstance(points, Rows):  # They are sparse.
        for start in range(0, n_scored, BLOCK):
            _score_measured(start, measure_between(points, np.arange(start, n_scored)[:BLOCK]), labeled, scores)
    else:
        pairwise = tabulate(prepare_pairwise(points, metric.name), 1, control)
        cycles = n_scored * n_rows * (points.shape[1] + 8 + len(clusters)) / 6
        run_parts(_score_parts, n_scored, block_count(n_scored), cycles, control, pairwise, labeled, scores)

    several = np.add.reduceat(cluster_weights > 0, starts[:-1]) > 1
    shared = ((cluster_weights[clusters] > own_weights) & (weights > 0)).any(axis=1)
    means = (scores * scored_weights).sum(axis=1) / scored_weights.sum()
    return [float(mean) if defined else None for mean, defined in zip(means, several & shared, strict=True)]


@kernel
def _score_measured(start: int, distances: Floats, labeled: _Labelings, scores: Floats) -> None:
    """Score a block of rows, given the distance from every row to each of them."""
    sums = np.zeros((labeled.starts[-1], BLOCK))
    for labeling in range(len(scores)):
        for row, cluster in enumerate(labeled.clusters[labeling]):
            for lane in range(distances.shape[1]):
                sums[cluster, lane] += labeled.weights[row] * distances[row, lane]
    _score_block(start, labeled, sums, scores)


@kernel
def _score_parts(parts: Parts, pairwise: Pairwise, labeled: _Labelings, scores: Floats) -> None:
    block, rows, sums = new_block(pairwise), np.arange(parts.rows), np.empty((labeled.starts[-1], BLOCK))
    part = first_part(parts)
    while part >= 0:
        fill_block(pairwise, block, rows[part * BLOCK :])
        _sum_by_cluster(pairwise, block, labeled, sums)
        _score_block(part * BLOCK, labeled, sums, scores)
        part = next_part(parts)


@routine
def _sum_by_cluster(pairwise: Pairwise, block: Block, labeled: _Labelings, sums: Floats) -> None:
    """sums[c, i] is the weighted sum of the distances from row i of the block to the rows of cluster c."""
    for cluster in range(len(sums)):
        for lane in range(BLOCK):
            sums[cluster, lane] = 0
    for first in range(0, len(pairwise.points), GROUP):
        measure_group(pairwise, block, first)
        for member in range(min(GROUP, len(pairwise.points) - first)):
            weight = labeled.weights[first + member]
            for lane in range(BLOCK if labeled.in_arcs else 0):
                block.distances[member, lane] = math.asin(min(block.distances[member, lane] / 2, 1.0))
            for labeling in range(len(labeled.clusters)):
                at = labeled.clusters[labeling, first + member] * BLOCK
                for lane in range(0, BLOCK, _LANES):
                    added = load(block.distances, member * BLOCK + lane, _LANES)
                    store(sums, at + lane, multiply_add(added, weight, load(sums, at + lane, _LANES)))


@routine
def _score_block(start: int, labeled: _Labelings, sums: Floats, scores: Floats) -> None:
    for labeling in range(len(scores)):
        for row in range(start, min(start + BLOCK, scores.shape[1])):
            own_cluster, lane, outside = labeled.clusters[labeling, row], row - start, math.inf
            for cluster in range(labeled.starts[labeling], labeled.starts[labeling + 1]):
                if cluster != own_cluster and labeled.cluster_weights[cluster] > 0:
                    outside = min(outside, sums[cluster, lane] / labeled.cluster_weights[cluster])
            others_weight = labeled.cluster_weights[own_cluster] - labeled.own_weights[row]
            if others_weight > 0 and outside < math.inf:
                inside = sums[own_cluster, lane] / others_weight
                scores[labeling, row] = (outside - inside) / max(inside, outside) if inside != outside else 0.0
