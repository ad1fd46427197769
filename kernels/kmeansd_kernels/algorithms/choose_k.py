"""Chooses k: at a knee of the inertia curve where there is one, otherwise by silhouette, and 1 for noise."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.curve import Curve
from kmeansd_kernels.algorithms.noise import matching_noise, sample_rows
from kmeansd_kernels.algorithms.projection import Projection, projected
from kmeansd_kernels.algorithms.sampling import stand_in, subset_for
from kmeansd_kernels.algorithms.shapes import Shape
from kmeansd_kernels.algorithms.silhouette import silhouettes
from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.result import KScore

USUAL_K_MAX = 20
FURTHEST_K_MAX = 160
_MIN_ROWS_PER_CLUSTER = 15  # to search beyond the usual range
_EARLY_CENTERS = 6
_KNEE = 2.0
# Noise can have knees this sharp, at a small k, when a few columns are far wider than the rest.
_NOISE_KNEE = 5.0
# Silhouettes. Noise reaches 2/3 at most, on a line.
_NO_SEPARATION, _WEAK, _CLEAR, _BEYOND_NOISE = 0.08, 0.35, 0.5, 0.75
_TIED_SILHOUETTE = 0.03  # as a share: about the standard error on a few hundred rows
_MAX_IN_ONE_CLUSTER = 0.9
_MIN_SILHOUETTE_ROWS, _MAX_SILHOUETTE_ROWS = 400, 2000


def choose_k(context: FitContext) -> int:
    """Sets the job's `k_scores`. It draws from a stream of its own, so the fit is the same as if k had been given."""
    config, count = context.config, _row_count(context)
    trying = replace(context, rng=np.random.default_rng([config.seed, 1]))
    low = config.k_min or min(2, config.k_max or 2)
    usual = min(config.k_max or max(low, min(max(USUAL_K_MAX, 2 * low), int(count) // 2)), context.rows.matrix.n_rows)
    noise_shape = functools.cache(lambda: _noise_shape(context))  # only data without clear clusters pays for it
    with context.rows.control.reserving(context.rows.control.seconds_left / 2):
        curve, high = _traced(trying, low, usual, noise_shape)
    tried = [k for k in curve.ks if max(low, 2) <= k <= high and not curve.is_exact(1)]
    scores = _silhouettes(curve, tried, count)
    listed = [1] * (low == 1 or not tried) + tried
    context.k_scores = [KScore(k, curve.inertia(k), curve.calinski_harabasz(k, count), scores.get(k)) for k in listed]
    if not tried:
        if curve.is_exact(1) and high > 1 and not config.k_min:
            context.warnings.append("All the rows are the same, so k is 1.")
        return config.k_min or 1

    knees = [k for k in tried if curve.sharpness(k) >= _KNEE and scores[k] >= 0.6 * max(scores.values())]
    if knees:
        k = max(knees, key=lambda k: math.inf if curve.is_exact(k) else curve.calinski_harabasz(k, count) or 0)
    else:
        k = _best_by_silhouette(curve, scores, usual)
        if usual < high and scores.get(high, 0) > max(2 * scores[k], _NO_SEPARATION):
            context.warnings.append(f"There may be more than {high} small clusters. Set k_max to look further.")
            return k
    most_for_noise = (
        1 - (1 - _BEYOND_NOISE) ** 2 if context.spherical else _BEYOND_NOISE
    )  # 1 - cos is a squared distance
    beyond_noise = scores[k] >= most_for_noise or curve.sharpness(k) >= _NOISE_KNEE
    return _judged(context, k, scores[k], curve.sharpness(k), None if beyond_noise else noise_shape())


def _best_by_silhouette(curve: Curve, scores: dict[int, float], usual: int) -> int:
    """Between scores that differ by no more than chance, the sharper bend in the curve decides."""
    rank = {k: (k <= usual, _is_balanced(curve, k)) for k in scores}
    best = max(scores, key=lambda k: (rank[k], scores[k]))
    least = scores[best] - _TIED_SILHOUETTE * abs(scores[best])
    return max((k for k in scores if rank[k] == rank[best] and scores[k] >= least), key=curve.sharpness)


def _judged(context: FitContext, k: int, silhouette: float, sharpness: float, shape: Shape | None) -> int:
    """Warn where the best k is not a good one, and give it up where the data is noise."""
    if shape:
        finding = f"The data has no cluster structure: it looks like one {shape}"
        if (context.config.k_min or 1) == 1:
            context.warnings.append(f"{finding}, so k is 1. Set k or k_min to divide it anyway.")
            return 1
        context.warnings.append(f"{finding}. The {k} segments divide it at arbitrary borders.")
    elif sharpness < 2 * _KNEE and silhouette < (_CLEAR if sharpness < _KNEE else _WEAK):
        context.warnings.append(
            f"The cluster structure is weak (silhouette {silhouette:.2f}, where {_CLEAR} is clear): the {k} segments "
            "overlap, and another k may serve as well. See k_scores."
        )
    return k


def _traced(context: FitContext, low: int, high: int, noise_shape: Callable[[], Shape | None]) -> tuple[Curve, int]:
    """The curve, and the k up to which it can be trusted."""
    points = context.rows.matrix
    rows = min(points.n_rows, int(_row_count(context)))
    furthest = high if context.config.k_max else max(high, min(FURTHEST_K_MAX, rows // _MIN_ROWS_PER_CLUSTER))
    while True:
        curve = _curve_of(stand_in(context, sample_size(high, points.n_features), high), low, high)
        if high >= furthest or not _points_upward(curve, high, noise_shape) or not context.rows.has_time():
            break
        high = min(furthest, 3 * high)
    coarse = [k for k in curve.ks if max(low, USUAL_K_MAX + 1) <= k <= high and curve.sharpness(k) >= 1.4]
    knees = sorted((curve.sharpness(k), k) for k in coarse)[-2:]
    for sharpness, k in knees:
        if sharpness >= knees[-1][0] / 3:
            curve.refine_around(k)
    return curve, high


def _curve_of(sample: FitContext, low: int, high: int) -> Curve:
    """Along the main directions, unless they may hide clusters and all the columns show a sharper knee."""
    narrow = Curve(sample, projected(sample, high, with_leftover=True))
    narrow.extend_to(high, low)
    sharpness, k = narrow.sharpest(high)
    early = narrow.ks[: min(k // 2 + 1, _EARLY_CENTERS)][-1]  # later ones may gain little on any data
    if not narrow.view.may_hide_better(narrow.minima[early]) or not sample.rows.has_time():
        return narrow
    whole = Curve(sample, Projection(sample))
    whole.extend_to(high, low)
    return whole if whole.sharpest(high)[0] > max(sharpness, _NOISE_KNEE) else narrow


def sample_size(high: int, n_features: int) -> int:
    """Every k costs several passes, so hundreds of clusters make do with fewer rows each."""
    return max(1500, min(high * min(max(5 * n_features, 60), 100), max(16_000, high * 20)))


def _points_upward(curve: Curve, high: int, noise_shape: Callable[[], Shape | None]) -> bool:
    """Whether more clusters may lie beyond: each new centre gains more than the last, or the score is not falling."""
    if high not in curve.minima or curve.is_exact(high):
        return False
    early, middle, late = (max(k for k in curve.ks if k <= high * share) for share in (0.25, 0.5, 0.75))
    knees = [k for k in curve.ks[1:] if k <= high and curve.sharpness(k) >= 1.2 * _KNEE]
    if knees:  # past one, only a slope that no featureless plane has is a sign of more
        return curve.slope(knees[-1], curve.ks[-1]) >= 1.5
    steepens = curve.slope(late, high) > 1.3 * curve.slope(early, middle)
    return steepens or (curve.slope(middle, high) > 0.9 and not noise_shape())


def _noise_shape(context: FitContext) -> Shape | None:
    trying = replace(context, rng=np.random.default_rng([context.config.seed, 2]))
    size, count = sample_rows(context.rows.matrix.n_features), _row_count(context)
    # A thin, even sample of sorted rows would take one from each small cluster, and so hide them all.
    picked = trying.random_rows(size) if count > 4 * size else _some_rows(trying, size, count)
    with context.rows.control.reserving(context.rows.control.seconds_left / 2):
        return matching_noise(trying, picked)


def _row_count(context: FitContext) -> float:
    points = context.rows.matrix
    if points.weights is None:
        return points.n_rows
    return float(points.weights.sum()) if context.config.weights_are_counts else int(np.count_nonzero(points.weights))


def _some_rows(context: FitContext, size: int, count: float) -> Indices:
    """Rows that need no weights to stand for the job's, which themselves stand for `count`."""
    points = context.rows.matrix
    if points.weights is None:
        if points.n_rows <= size:
            return np.arange(points.n_rows)
    elif count == len(weighty := np.flatnonzero(points.weights)) <= size and np.ptp(points.weights[weighty]) == 0:
        return weighty
    size = min(size, int(count))
    return context.rows_at((np.arange(size) + context.rng.random(size) * (1 - 1e-9)) / size)


def _silhouettes(curve: Curve, ks: list[int], count: float) -> dict[int, float]:
    if not ks:
        return {}
    context = curve.context
    size = min(max(10 * ks[-1], _MIN_SILHOUETTE_ROWS), _MAX_SILHOUETTE_ROWS)
    picked = _some_rows(context, size, count)
    rows, labelings = subset_for(context.rows, picked, None, ks[-1]), np.empty((len(ks), len(picked)), np.int64)
    for labels, k in zip(labelings, ks, strict=True):
        rows.assign(curve.minima[k].centers)
        labels[:] = rows.labels()
    found = silhouettes(curve.sample.rows.take(picked), labelings, context.config.metric, context.rows.control)
    return {k: score or 0.0 for k, score in zip(ks, found, strict=True)}


def _is_balanced(curve: Curve, k: int) -> bool:
    """A few outliers against the rest has a fine silhouette, but is no segmentation."""
    weights = curve.minima[k].cluster_weights
    return bool(weights.max() <= _MAX_IN_ONE_CLUSTER * weights.sum())
