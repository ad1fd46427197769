"""How well each cluster recurs when the rows are resampled.

After C. Hennig, "Cluster-wise assessment of cluster stability", 2007: each bootstrap resample is clustered, and each
cluster is scored by its mean Jaccard overlap with the most similar cluster found there.
"""

from collections.abc import Callable

import numpy as np

from kmeansd_kernels.algorithms.auto.breathing import BreathingBudget, breathe, descend, pick_best_start
from kmeansd_kernels.algorithms.auto.pca import project
from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import seed_plus_plus
from kmeansd_kernels.algorithms.medians import run_medians
from kmeansd_kernels.algorithms.medoids import run_medoids
from kmeansd_kernels.algorithms.sparse_auto import refit_sample
from kmeansd_kernels.algorithms.stratified import sample_clusters
from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.host import average_by_label, is_sparse, load_subset
from kmeansd_kernels.config import Algorithm
from kmeansd_kernels.tuning import scores as tuning

# It takes the sample, a resample of it and the fit's centres. It fits the resample, and labels the sample by that fit.
Relabel = Callable[[FitContext, FitContext, Floats], Labels]

# The other algorithms all lower the inertia, so Lloyd's stands for them.
_WITHOUT_MEANS: dict[Algorithm, Callable[[FitContext, Floats], Solution]] = {
    "medians": run_medians,
    "medoids": run_medoids,
}


def measure_stability(
    context: FitContext,
    centers: Floats,
    labels: Labels,
    cluster_weights: Floats,
    n_resamples: int = tuning.RESAMPLES,
    relabel: Relabel | None = None,
) -> Floats | None:
    """Return each cluster's stability, which is 0 if it has no rows. Return None if no resample is fitted in time."""
    rows, k = context.rows, len(centers)
    if k == 1:
        return np.ones(1)
    if not rows.has_time():
        return None
    shares = cluster_weights / cluster_weights.sum()
    quotas = np.ceil(shares * tuning.STABILITY_ROWS).astype(np.int64).clip(min=tuning.STABILITY_ROWS_PER_CLUSTER)
    picked, weights = sample_clusters(context, labels, quotas)
    labels = labels[picked]
    sample = context.with_rows(load_subset(rows, picked, weights, k).localize())
    sample = sample.with_config(empty="reseed", history=False, max_snapshots=0, init_weights=None, max_iter=None)
    if not relabel and context.config.algorithm not in _WITHOUT_MEANS and not is_sparse(rows):
        sample, centers = _reduce_columns(sample, labels, centers)
    overlaps: list[Floats] = []
    while len(overlaps) < n_resamples and rows.has_time():
        rows.control.report("resampling", len(overlaps), n_resamples)
        others = (relabel or _relabel_freely)(sample, _draw_resample(sample, k), centers)
        if rows.has_time():  # A fit that was cut short is still at its start, which would pass for stability.
            overlaps.append(_find_best_overlaps(labels, others, weights, k))
    return np.mean(overlaps, axis=0) if overlaps else None


def warn_of_unsteady(stability: Floats) -> list[str]:
    unsteady = np.flatnonzero(stability < tuning.UNSTEADY).tolist()
    if not unsteady:
        return []
    named = ", ".join(map(str, unsteady[:8])) + (f" and {len(unsteady) - 8:,} more" if len(unsteady) > 8 else "")
    subject = f"Cluster {named} is" if len(unsteady) == 1 else f"Clusters {named} are"
    return [
        f"{subject} unsteady: another sample of such rows would be divided differently there "
        f"(stability as low as {stability.min():.2f}, where under {tuning.UNSTEADY} is unsteady)."
    ]


def _draw_resample(sample: FitContext, k: int) -> FitContext:
    """Draw a Poisson bootstrap resample. A heavy row stands for several, so its weight varies less."""
    weights = sample.matrix.weights if sample.matrix.weights is not None else np.ones(sample.matrix.n_rows)
    unit = weights.sum() / len(weights)
    if sample.config.weights_are_counts:
        unit = max(weights.sum() / tuning.STABILITY_ROWS, 1)
    expected = np.maximum(weights / unit, 1)
    drawn = sample.rng.poisson(expected) / expected * weights
    if not drawn.any():
        return sample
    kept = np.flatnonzero(drawn)
    return sample.with_rows(load_subset(sample.rows, kept, drawn[kept], k))


def _find_best_overlaps(labels: Labels, others: Labels, weights: Floats | None, k: int) -> Floats:
    """Return each of k clusters' greatest Jaccard overlap with a cluster of the other labelling, which has up to k."""
    pairs, places = np.unique(labels.astype(np.int64) * k + others, return_inverse=True)
    own, other, shared = pairs // k, pairs % k, np.bincount(places, weights)
    united = np.bincount(own, shared)[own] + np.bincount(other, shared)[other] - shared
    best = np.zeros(k)
    np.maximum.at(best, own, np.divide(shared, united, out=np.zeros(len(pairs)), where=united > 0))
    return best.clip(max=1)


def _reduce_columns(sample: FitContext, labels: Labels, centers: Floats) -> tuple[FitContext, Floats]:
    """Return wide rows and their centres along the principal components, if those show the clusters."""
    projection = project(sample, len(centers))
    if projection.components is not None:
        rows = projection.context.rows
        means, weights = average_by_label(rows, labels, len(centers))
        if not projection.may_hide_clusters(found := descend(rows, means[weights > 0], 1, 0.0, rows.metric.code)):
            return projection.context, found.centers
    return sample, centers


def _relabel_freely(sample: FitContext, resample: FitContext, centers: Floats) -> Labels:
    sample.rows.assign(_refit(resample, centers))
    return sample.rows.labels()


def _refit(resample: FitContext, centers: Floats) -> Floats:
    """Return the better of the minima from the fit's centres and from a fresh start.

    The first alone would miss rival clusterings. The second alone would blame the clusters for a poor start.
    """
    rows, k = resample.rows, len(centers)
    starts_afresh = k <= tuning.MAX_K_FOR_FRESH_STARTS
    if is_sparse(rows):
        return refit_sample(resample, centers, starts_afresh)
    if run := _WITHOUT_MEANS.get(resample.config.algorithm):
        starts = [centers, seed_plus_plus(resample, k)] if starts_afresh else [centers]
        minima = [(run(resample, start).centers, resample.measure_cost()) for start in starts]
        return min(minima, key=lambda minimum: minimum[1])[0]
    found = descend(rows, centers, 1, 0.0, rows.metric.code)
    found = descend(rows, found.centers, tuning.RESAMPLE_STEPS, found.cost, rows.metric.code)
    if starts_afresh and (fresh := pick_best_start(resample, k, 1)).cost < found.cost:
        found = descend(rows, fresh.centers, tuning.RESAMPLE_STEPS, found.cost, rows.metric.code)
    return breathe(
        resample, found, BreathingBudget(tuning.RESAMPLE_ROUNDS, min(k + 1, 6), tuning.RESAMPLE_ROUNDS)
    ).centers
