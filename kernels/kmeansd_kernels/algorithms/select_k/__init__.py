"""Choosing k: at a knee (elbow) of the inertia curve where there is one, otherwise by silhouette, and 1 for noise."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.auto.pca import Projection, project
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.init.coreset import build_coreset
from kmeansd_kernels.algorithms.scores import compute_silhouettes
from kmeansd_kernels.algorithms.select_k.curve import InertiaCurve
from kmeansd_kernels.algorithms.select_k.gap_statistic import NoiseShape, match_noise
from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.backends.host import load_subset
from kmeansd_kernels.result import KScore
from kmeansd_kernels.tuning import select_k as tuning

NoiseTest = Callable[[int | None], NoiseShape | None]


class Selection(NamedTuple):
    k: int
    scores: list[KScore]
    warnings: list[str]


def select_k(context: FitContext) -> Selection:
    """It draws from random streams of its own, so the fit is the same as if k had been given."""
    config, control, n_rows = context.config, context.rows.control, _count_observations(context)
    k_min = config.k_min or min(2, config.k_max or 2)
    default_k_max = max(k_min, min(max(tuning.USUAL_K_MAX, 2 * k_min), int(n_rows) // 2))
    usual_k_max = min(config.k_max or default_k_max, context.matrix.n_rows)
    test_for_noise = functools.cache(functools.partial(_test_for_noise, context))  # Clear clusters are spared it.
    with control.reserving(control.seconds_left / 2):
        own_stream = replace(context, rng=np.random.default_rng([config.seed, 1]))
        curve, k_max = _trace_curve(own_stream, k_min, usual_k_max, test_for_noise)
    tried = [k for k in curve.ks if max(k_min, 2) <= k <= k_max and not curve.is_exact(1)]
    silhouettes = _score_silhouettes(curve, tried, n_rows)
    listed = [1, *tried] if k_min == 1 or not tried else tried
    scores = [KScore(k, curve.inertia(k), curve.calinski_harabasz(k, n_rows), silhouettes.get(k)) for k in listed]
    if not tried:
        all_same = curve.is_exact(1) and k_max > 1 and not config.k_min
        return Selection(config.k_min or 1, scores, ["All the rows are the same, so k is 1."] if all_same else [])

    min_silhouette = tuning.KNEE_SILHOUETTE_SHARE * max(silhouettes.values())
    if knees := [k for k in tried if curve.sharpness(k) >= tuning.KNEE and silhouettes[k] >= min_silhouette]:
        k = max(knees, key=lambda k: math.inf if curve.is_exact(k) else curve.calinski_harabasz(k, n_rows) or 0)
    else:
        k = _pick_by_silhouette(curve, silhouettes, usual_k_max)
        if usual_k_max < k_max and silhouettes.get(k_max, 0) > max(2 * silhouettes[k], tuning.NO_SEPARATION):
            return Selection(k, scores, [f"There may be more than {k_max} small clusters. Set k_max to look further."])
    k, warnings = _check_structure(context, k, silhouettes[k], curve.sharpness(k), test_for_noise)
    return Selection(k, scores, warnings)


def _pick_by_silhouette(curve: InertiaCurve, silhouettes: dict[int, float], usual_k_max: int) -> int:
    """Prefer a usual k, and then a balanced one. Between scores that differ only by chance, the sharper bend wins."""
    rank = {k: (k <= usual_k_max, _is_balanced(curve, k)) for k in silhouettes}
    best = max(silhouettes, key=lambda k: (rank[k], silhouettes[k]))
    least = silhouettes[best] - tuning.TIED_SILHOUETTE * abs(silhouettes[best])
    return max((k for k in silhouettes if rank[k] == rank[best] and silhouettes[k] >= least), key=curve.sharpness)


def _is_balanced(curve: InertiaCurve, k: int) -> bool:
    weights = curve.minima[k].cluster_weights
    return bool(weights.max() <= tuning.MAX_CLUSTER_SHARE * weights.sum())


def _check_structure(
    context: FitContext, k: int, silhouette: float, sharpness: float, test_for_noise: NoiseTest
) -> tuple[int, list[str]]:
    """Return k and any warning that it is not a good one. Where the data is noise, return 1 instead."""
    beyond_noise = tuning.BEYOND_NOISE
    if context.rows.metric.spherical:  # 1 - cos is a squared distance.
        beyond_noise = 1 - (1 - beyond_noise) ** 2
    knee = k if sharpness >= tuning.POSSIBLE_KNEE else None
    if silhouette < beyond_noise and sharpness < tuning.NOISE_KNEE and (shape := test_for_noise(knee)):
        verdict = f"The data has no cluster structure: it looks like one {shape}"
        if (context.config.k_min or 1) == 1:
            return 1, [f"{verdict}, so k is 1. Set k or k_min to divide it anyway."]
        return k, [f"{verdict}. The {k} segments divide it at arbitrary borders."]
    wanted_silhouette = tuning.CLEAR_SEPARATION if sharpness < tuning.KNEE else tuning.WEAK_SEPARATION
    if sharpness < 2 * tuning.KNEE and silhouette < wanted_silhouette:
        return k, [
            f"The cluster structure is weak (silhouette {silhouette:.2f}, where {tuning.CLEAR_SEPARATION} is clear): "
            f"the {k} segments overlap, and another k may serve as well. See k_scores."
        ]
    return k, []


def _trace_curve(context: FitContext, k_min: int, k_max: int, test_for_noise: NoiseTest) -> tuple[InertiaCurve, int]:
    """Return the curve, and the k up to which it can be trusted. Unless the user set it, `k_max` grows on evidence."""
    n_rows = min(context.matrix.n_rows, int(_count_observations(context)))
    k_limit = k_max if context.config.k_max else min(tuning.EXTENDED_K_MAX, n_rows // tuning.MIN_ROWS_PER_CLUSTER)
    while True:
        coreset = build_coreset(context, tuning.curve_rows(k_max, context.matrix.n_features), k_max)
        curve = _trace_on_coreset(coreset, k_min, k_max)
        if k_max >= k_limit or not _suggests_more_clusters(curve, k_max, test_for_noise) or not context.rows.has_time():
            break
        k_max = min(k_limit, 3 * k_max)
    # Past the usual range the curve skips values of k, so its two sharpest bends there get a closer look.
    bends = [(curve.sharpness(k), k) for k in curve.ks if max(k_min, tuning.USUAL_K_MAX + 1) <= k <= k_max]
    for sharpness, k in sorted(bends)[-2:]:
        if sharpness >= max(tuning.POSSIBLE_KNEE, max(bends)[0] / 3):
            curve.refine_around(k)
    return curve, k_max


def _trace_on_coreset(coreset: FitContext, k_min: int, k_max: int) -> InertiaCurve:
    """Trace the curve after PCA, unless that may hide clusters and all the columns show a sharper knee."""
    reduced = InertiaCurve(coreset, project(coreset, k_max, with_residual=True), k_min, k_max)
    sharpness, k = reduced.find_sharpest(k_max)
    early_k = reduced.ks[: min(k // 2 + 1, 6)][-1]  # Later centres may gain little on any data.
    if not reduced.projection.may_hide_clusters(reduced.minima[early_k]) or not coreset.rows.has_time():
        return reduced
    full = InertiaCurve(coreset, Projection(coreset), k_min, k_max)
    return full if full.find_sharpest(k_max)[0] > max(sharpness, tuning.NOISE_KNEE) else reduced


def _suggests_more_clusters(curve: InertiaCurve, k_max: int, test_for_noise: NoiseTest) -> bool:
    """More clusters may lie beyond `k_max` if each new centre gains more than the last, or the gain stays high."""
    if k_max not in curve.minima or curve.is_exact(k_max):
        return False
    early, middle, late = (max(k for k in curve.ks if k <= k_max * share) for share in (0.25, 0.5, 0.75))
    knees = [k for k in curve.ks[1:] if k <= k_max and curve.sharpness(k) >= 1.2 * tuning.KNEE]
    if knees:  # Past a knee, the only sign of more is a slope well above the 1 of a featureless plane.
        return curve.slope(knees[-1], curve.ks[-1]) >= 1.5
    steepens = curve.slope(late, k_max) > 1.3 * curve.slope(early, middle)
    return steepens or (curve.slope(middle, k_max) > 0.9 and not test_for_noise(None))


def _test_for_noise(context: FitContext, knee: int | None) -> NoiseShape | None:
    context = replace(context, rng=np.random.default_rng([context.config.seed, 2]))
    size, n_rows = max(2000, 10_000 // context.matrix.n_features), _count_observations(context)
    # A thin, even sample of sorted rows would take one from each small cluster, and so hide them all.
    picked = context.draw_rows(size) if n_rows > 4 * size else _sample_evenly(context, size, n_rows)
    with context.rows.control.reserving(context.rows.control.seconds_left / 2):
        return match_noise(context, picked, knee)


def _count_observations(context: FitContext) -> float:
    weights = context.matrix.weights
    if weights is None:
        return context.matrix.n_rows
    return float(weights.sum()) if context.config.weights_are_counts else int(np.count_nonzero(weights))


def _sample_evenly(context: FitContext, size: int, n_rows: float) -> Indices:
    """Return rows that need no weights to stand for the context's, which themselves stand for `n_rows`."""
    weights = context.matrix.weights
    if weights is None:
        if context.matrix.n_rows <= size:
            return np.arange(context.matrix.n_rows)
    elif n_rows == len(weighted_rows := np.flatnonzero(weights)) <= size and np.ptp(weights[weighted_rows]) == 0:
        return weighted_rows
    size = min(size, int(n_rows))
    return context.find_rows_at((np.arange(size) + context.rng.random(size) * (1 - 1e-9)) / size)


def _score_silhouettes(curve: InertiaCurve, ks: list[int], n_rows: float) -> dict[int, float]:
    if not ks:
        return {}
    picked = _sample_evenly(curve.context, min(max(10 * ks[-1], 400), 2000), n_rows)
    rows = load_subset(curve.context.rows, picked, None, ks[-1])
    labelings = np.empty((len(ks), len(picked)), np.int64)
    for labels, k in zip(labelings, ks, strict=True):
        rows.assign(curve.minima[k].centers)
        labels[:] = rows.labels()
    scores = compute_silhouettes(curve.coreset.rows.take(picked), labelings, rows.metric, rows.control)
    return {k: score or 0.0 for k, score in zip(ks, scores, strict=True)}
