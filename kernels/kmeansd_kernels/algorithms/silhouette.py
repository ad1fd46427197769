"""The silhouette. P. J. Rousseeuw, "Silhouettes: a graphical aid to the interpretation of cluster analysis", 1987."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import MetricName
from kmeansd_kernels.native.jit import kernel, routine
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
    tabulated,
)
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.simd import load, multiply_add, store

_LANES = 16


class _Labelings(NamedTuple):
    """The clusters of all labelings are numbered in one sequence."""

    clusters: Indices  # (labelings, rows)
    starts: Indices  # (labelings + 1,): each labeling's first cluster
    cluster_weights: Floats
    weights: Floats  # (rows,)
    own: Floats  # (rows,)


def silhouettes(
    points: Floats,
    labelings: Numbers,
    metric: MetricName,
    control: Control,
    weights: Floats | None = None,
    own: Floats | None = None,
) -> list[float | None]:
    """The mean silhouette under each row of `labelings`; every distance is computed once for them all.

    `own` is the part of each row's weight that is the row itself, by default all of it; the rest are its repeats.
    A score is None where there is one cluster, or no cluster of two.
    """
    count, n_features = points.shape
    weights = np.ones(count) if weights is None else np.array(weights, np.float64)
    own = weights if own is None else np.array(own, np.float64)
    starts = np.append(0, np.cumsum(labelings.max(axis=1) + 1, dtype=np.int64))
    clusters = np.ascontiguousarray(labelings + starts[:-1, None], np.int64)
    cluster_weights = np.bincount(clusters.ravel(), np.tile(weights, len(clusters))).astype(np.float64)
    pairwise, scores = tabulated(prepare_pairwise(points, metric), 1, control), np.zeros(clusters.shape)
    known = _Labelings(clusters, starts, cluster_weights, weights, own)
    cycles = count**2 * (n_features + 8 + len(clusters)) / 6
    run_parts(_score_rows, count, block_count(count), cycles, control, pairwise, known, scores)

    several = np.add.reduceat(cluster_weights > 0, starts[:-1]) > 1
    shared = ((cluster_weights[clusters] > own) & (weights > 0)).any(axis=1)
    means = (scores * weights).sum(axis=1) / weights.sum()
    return [float(mean) if defined else None for mean, defined in zip(means, several & shared, strict=True)]


@kernel
def _score_rows(parts: Parts, pairwise: Pairwise, known: _Labelings, scores: Floats) -> None:
    block, rows, sums = new_block(pairwise), np.arange(parts.rows), np.empty((known.starts[-1], BLOCK))
    part = first_part(parts)
    while part >= 0:
        fill_block(pairwise, block, rows[part * BLOCK :])
        _sum_by_cluster(pairwise, block, known, sums)
        _score_block(part * BLOCK, known, sums, scores)
        part = next_part(parts)


@routine
def _sum_by_cluster(pairwise: Pairwise, block: Block, known: _Labelings, sums: Floats) -> None:
    """sums[c, i] is the weighted sum of the distances from row i of the block to the rows of cluster c."""
    for cluster in range(len(sums)):
        for lane in range(BLOCK):
            sums[cluster, lane] = 0
    for first in range(0, len(pairwise.points), GROUP):
        measure_group(pairwise, block, first)
        for member in range(min(GROUP, len(pairwise.points) - first)):
            weight = known.weights[first + member]
            for labeling in range(len(known.clusters)):
                at = known.clusters[labeling, first + member] * BLOCK
                for lane in range(0, BLOCK, _LANES):
                    added = load(block.distances, member * BLOCK + lane, _LANES)
                    store(sums, at + lane, multiply_add(added, weight, load(sums, at + lane, _LANES)))


@routine
def _score_block(start: int, known: _Labelings, sums: Floats, scores: Floats) -> None:
    for labeling in range(len(scores)):
        for row in range(start, min(start + BLOCK, scores.shape[1])):
            home, lane, outside = known.clusters[labeling, row], row - start, math.inf
            for cluster in range(known.starts[labeling], known.starts[labeling + 1]):
                if cluster != home and known.cluster_weights[cluster] > 0:
                    outside = min(outside, sums[cluster, lane] / known.cluster_weights[cluster])
            companions = known.cluster_weights[home] - known.own[row]
            if companions > 0 and outside < math.inf:
                inside = sums[home, lane] / companions
                scores[labeling, row] = (outside - inside) / max(inside, outside) if inside != outside else 0.0
