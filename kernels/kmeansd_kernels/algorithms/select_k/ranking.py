"""The choice of k where the curve has no knee, as in most real tables: each k is rated, and close rivals are named."""

import math

from kmeansd_kernels.algorithms.select_k.sampling import restart_stream
from kmeansd_kernels.algorithms.select_k.sweep import Sweep
from kmeansd_kernels.algorithms.stability import measure_stability
from kmeansd_kernels.tuning import select_k as tuning


def rate_candidates(sweep: Sweep, ks: list[int]) -> dict[int, float]:
    """Rate each k by the curve's bend, the silhouette and its own size. Return them best first."""
    ks = [k for k in ks if _is_balanced(sweep, k)] or ks
    ratings = {
        k: math.log(min(max(sweep.curve.sharpness(k), tuning.LEAST_BEND), tuning.KNEE))
        + tuning.SILHOUETTE_WEIGHT * math.log(max(sweep.silhouettes[k], 0.01))
        - tuning.size_penalty(k, sweep.n_rows)
        for k in ks
    }
    return _sort_best_first(ratings)


def penalise_unsteady(sweep: Sweep, ratings: dict[int, float]) -> dict[int, float]:
    """Lower the rating of each k whose clusters recur poorly. Only those that could still win are resampled."""
    lowered: dict[int, float] = {}
    best_rating = max(ratings.values())
    contenders = [k for k in ratings if ratings[k] >= best_rating - tuning.MAX_UNSTEADY_PENALTY - tuning.TOSS_UP]
    for k in contenders[: tuning.MAX_CONTENDERS]:
        if len(contenders) > 1 and ratings[k] >= max(lowered.values(), default=-math.inf) - tuning.TOSS_UP:
            shortfall = max(tuning.STEADY - _measure_mean_stability(sweep, k), 0)
            lowered[k] = ratings[k] - min(tuning.STABILITY_WEIGHT * shortfall, tuning.MAX_UNSTEADY_PENALTY)
    unmeasured = {k: rating - tuning.MAX_UNSTEADY_PENALTY for k, rating in ratings.items()}
    return _sort_best_first(unmeasured | lowered)


def list_rivals(sweep: Sweep, ratings: dict[int, float]) -> list[int]:
    """Return the other values of k that serve about as well as the first.

    Any long cloud has two steady halves, so 2 without a knee always has rivals: the best of the finer divisions.
    """
    k, *others = ratings
    if not others:
        return []
    least = ratings[others[0]] - 3 * tuning.TOSS_UP if k == 2 else ratings[k] - tuning.TOSS_UP
    rivals = [other for other in others if ratings[other] >= least]
    clearly_better = tuning.CLEARLY_BETTER_SILHOUETTE * sweep.silhouettes[k]
    rivals += [other for other in others if 2 < other < k and sweep.silhouettes[other] > clearly_better]
    return sorted(list(dict.fromkeys(rivals))[:3])


def _sort_best_first(ratings: dict[int, float]) -> dict[int, float]:
    return dict(sorted(ratings.items(), key=lambda item: -item[1]))


def _is_balanced(sweep: Sweep, k: int) -> bool:
    weights = sweep.curve.minima[k].cluster_weights
    return bool(weights.max() <= tuning.MAX_CLUSTER_SHARE * weights.sum())


def _measure_mean_stability(sweep: Sweep, k: int) -> float:
    context = restart_stream(sweep.curve.context, 4).with_config(algorithm="auto")  # The curve is one of means.
    centers = sweep.curve.minima[k].centers
    weights = context.rows.assign(centers).weights
    stability = measure_stability(context, centers, context.rows.labels(), weights, tuning.RANKING_RESAMPLES)
    return 1.0 if stability is None else float(stability.mean())
