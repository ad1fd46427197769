"""Choosing k: at a knee (elbow) of the inertia curve where there is one, otherwise by a rating, and 1 for noise.

The usual range of k is swept in the same way whatever `k_max` is, which then only rules candidates out or adds more.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.select_k.gap_statistic import NoiseShape, match_noise
from kmeansd_kernels.algorithms.select_k.ranking import list_rivals, penalise_unsteady, rate_candidates
from kmeansd_kernels.algorithms.select_k.sampling import count_observations, order_rows, restart_stream, sample_evenly
from kmeansd_kernels.algorithms.select_k.sweep import Sweep
from kmeansd_kernels.result import KScore
from kmeansd_kernels.tuning import select_k as tuning

NoiseTest = Callable[[int | None], NoiseShape | None]


class Selection(NamedTuple):
    k: int
    scores: list[KScore] | None
    warnings: list[str]
    may_be_unsteady: bool = False  # The clusters overlap, so the fit's stability must be checked.


def select_k(context: FitContext) -> Selection:
    """It draws from random streams of its own, so the fit is the same as if k had been given."""
    control = context.rows.control
    with control.reserving(control.seconds_left / 2):
        return _select(order_rows(context))


def _select(context: FitContext) -> Selection:
    config, n_rows = context.config, context.matrix.n_rows
    k_min, k_max = config.k_min or min(2, config.k_max or 2), min(config.k_max or n_rows, n_rows)
    usual_k_max = max(k_min, min(max(tuning.USUAL_K_MAX, 2 * k_min), int(count_observations(context)) // 2))
    if config.k_max and k_min > tuning.USUAL_K_MAX:
        usual_k_max = k_max
    test_for_noise = functools.cache(functools.partial(_test_for_noise, context))  # Clear clusters are spared it.
    usual = Sweep(context, k_min, min(usual_k_max, n_rows))
    usual.refine_far_bends()
    wide, far_knee = _look_further(context, usual, test_for_noise)
    if not far_knee and not usual.list_knees(tuning.SURE_KNEE):
        usual = usual.refine(context)
    tried = [k for k in usual.ks if k <= k_max]
    scores = [usual.score(k) for k in ([1, *tried] if k_min == 1 or not tried else tried)]
    scores += [wide.score(k) for k in wide.ks if k > usual.k_max]
    if not tried:
        all_same = usual.curve.is_exact(1) and min(k_max, usual.k_max) > 1 and not config.k_min
        return Selection(config.k_min or 1, scores, ["All the rows are the same, so k is 1."] if all_same else [])

    knees = [far_knee] if far_knee else [k for k in usual.list_knees() if k <= k_max]
    ratings = {knees[0]: 0.0} if knees else rate_candidates(usual, tried)
    k, sweep = next(iter(ratings)), wide if far_knee else usual
    last_silhouette = wide.silhouettes.get(wide.k_max, 0) if wide.k_max > usual.k_max and not config.k_max else 0
    if not knees and last_silhouette > max(2 * usual.best_silhouette, tuning.NO_SEPARATION):
        return Selection(k, scores, [f"There may be more than {wide.k_max} small clusters. Set k_max to look further."])
    if shape := _find_noise_shape(sweep, k, test_for_noise):
        verdict = f"The data has no cluster structure: it looks like one {shape}"
        if (config.k_min or 1) == 1:
            return Selection(1, scores, [f"{verdict}, so k is 1. Set k or k_min to divide it anyway."])
        return Selection(k, scores, [f"{verdict}. The {k} segments divide it at arbitrary borders."])
    if knees:
        return Selection(k, scores, [])
    ratings = penalise_unsteady(usual, ratings)
    k = next(iter(ratings))
    return Selection(k, scores, _warn_of_toss_up(k, list_rivals(usual, ratings)), may_be_unsteady=True)


def _warn_of_toss_up(k: int, rivals: list[int]) -> list[str]:
    if not rivals:
        return []
    *firsts, last = map(str, rivals)
    named = f"{', '.join(firsts)} or {last}" if firsts else last
    return [f"The choice of k is a toss-up: {named} may serve as well as {k}. Set k to compare them."]


def _find_noise_shape(sweep: Sweep, k: int, test_for_noise: NoiseTest) -> NoiseShape | None:
    """Compare the rows with noise, unless the clusters at k are plainly more than noise would give."""
    sharpness, silhouette = sweep.curve.sharpness(k), sweep.silhouettes[k]
    is_bent = sharpness >= tuning.POSSIBLE_KNEE
    is_few = sweep.n_rows < tuning.AMPLE_ROWS
    beyond_noise = tuning.BEYOND_NOISE_IN_FEW_ROWS if is_few and is_bent else tuning.BEYOND_NOISE
    if sweep.curve.context.rows.metric.name == "cosine":  # 1 - cos is a squared distance.
        beyond_noise = 1 - (1 - beyond_noise) ** 2
    if silhouette >= beyond_noise or sharpness >= tuning.NOISE_KNEE:
        return None
    return test_for_noise(k if is_bent else None)


def _look_further(context: FitContext, usual: Sweep, test_for_noise: NoiseTest) -> tuple[Sweep, int | None]:
    """Sweep up to `k_max` or, if it is unset, while there seem to be more clusters. Return any knee that wins there."""
    k_max, n_rows = context.config.k_max, context.matrix.n_rows
    most_clusters = min(n_rows, int(usual.n_rows)) // tuning.MIN_ROWS_PER_CLUSTER
    k_limit = min(k_max, n_rows) if k_max else min(tuning.EXTENDED_K_MAX, most_clusters)
    wide, seems_more = usual, False
    while wide.k_max < k_limit and context.rows.has_time():
        if _suggests_more_clusters(wide, test_for_noise):
            seems_more = True
        elif not k_max:
            break
        wide = Sweep(context, usual.k_min, k_limit if k_max else min(k_limit, 3 * wide.k_max))
    if wide is usual:
        return wide, None
    wide.refine_far_bends()
    # A wide search meets knees by chance. With no earlier sign of them, a high k_max must not change the answer.
    knees = wide.list_knees() if seems_more else [k for k in wide.list_knees(tuning.SURE_KNEE) if k <= most_clusters]
    return wide, knees[0] if knees and knees[0] > usual.k_max else None


def _suggests_more_clusters(sweep: Sweep, test_for_noise: NoiseTest) -> bool:
    """More clusters may lie beyond the sweep if each new centre gains more than the last, or the gain stays high."""
    curve, k_max = sweep.curve, sweep.k_max
    if k_max not in curve.minima or curve.is_exact(k_max) or k_max < 4:
        return False
    early, middle, late = (max(k for k in curve.ks if k <= k_max * share) for share in (0.25, 0.5, 0.75))
    knees = [k for k in curve.ks[1:] if k <= k_max and curve.sharpness(k) >= 1.2 * tuning.KNEE]
    if knees:  # Past a knee, the only sign of more is a slope well above the 1 of a featureless plane.
        return curve.slope(knees[-1], curve.ks[-1]) >= 1.5
    steepens = curve.slope(late, k_max) > 1.3 * curve.slope(early, middle)
    return steepens or (curve.slope(middle, k_max) > 0.9 and not test_for_noise(None))


def _test_for_noise(context: FitContext, knee: int | None) -> NoiseShape | None:
    context = restart_stream(context, 3)
    size, n_rows = max(2000, 10_000 // context.matrix.n_features), count_observations(context)
    # A thin, even sample of sorted rows would take one from each small cluster, and so hide them all.
    picked = context.draw_rows(size) if n_rows > 4 * size else sample_evenly(context, size, n_rows)
    with context.rows.control.reserving(context.rows.control.seconds_left / 2):
        return match_noise(context, picked, knee)
