"""Searches a sample for up to a few hundred centres: several starts, and then rounds of breathing."""

from kmeansd_kernels.algorithms.breathing import (
    MAX_ROUNDS,
    ROUNDS_WORK,
    START_STEPS,
    Effort,
    Minimum,
    best_start,
    descend,
    improved,
)
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.plus_plus import topped_up
from kmeansd_kernels.algorithms.projection import projected
from kmeansd_kernels.algorithms.sampling import stand_in
from kmeansd_kernels.algorithms.seeding import starting_centers
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.small import is_small

_MAX_STARTS, _MAX_PATIENCE = 10, 12
_MAX_SCOUTS, _SCOUT_STARTS, _SCOUT_PATIENCE, _JUDGING_STEPS = 4, 2, 3, 3
_SPARE_WORK = 1e6  # in units of `FitContext.pass_work`: effort on tiny jobs is nearly free


def least_sample(k: int) -> int:
    return max(1500, 60 * k)


def searched(context: FitContext, k: int, reduction: int) -> Floats:
    """`reduction` is the rows for each one sampled: the more, the less a longer search adds to the whole fit."""
    patience = 3 + reduction
    if context.config.init != "k-means++":
        found = descend(context.rows, starting_centers(context, k), START_STEPS, 0.0, context.spherical)
        return _breathed(context, found, patience).centers
    # With few centres, minima differ throughout, and only a fresh start leads from one to another.
    starts = min(max(40 * min(reduction, 3) // k, 1), _MAX_STARTS)
    view, size = projected(context, k), least_sample(k)
    if starts > 1 and context.rows.matrix.n_rows > 3 * size and is_small(size, view.context.rows.matrix.n_features, k):
        found, patience = _scouted(view.context, k, min(starts, _MAX_SCOUTS)), min(patience, 1 + k // 5)
    else:
        found = best_start(view.context, k, starts)
    found = _breathed(view.context, found, patience)
    centers = view.lifted(found.centers)
    if not view.may_hide_better(found) or not context.rows.has_time():
        return centers
    lifted = descend(context.rows, centers, _JUDGING_STEPS, found.cost, context.spherical)
    return _best_of([lifted, _breathed(context, best_start(context, k, 1), patience)]).centers


def _scouted(context: FitContext, k: int, scouts: int) -> Minimum:
    """Each scout searches a few rows of its own, at little cost, and all the job's rows judge what it found."""
    judged: list[Minimum] = []
    while not judged or (len(judged) < scouts and context.rows.has_time()):
        scout = stand_in(context, least_sample(k), k, judged[-1].centers if judged else None)
        found = _breathed(scout, best_start(scout, k, _SCOUT_STARTS), _SCOUT_PATIENCE)
        judged.append(
            descend(context.rows, topped_up(context, found.centers, k), _JUDGING_STEPS, found.cost, context.spherical)
        )
    best = _best_of(judged)
    return descend(context.rows, best.centers, START_STEPS, best.cost, context.spherical)


def _best_of(minima: list[Minimum]) -> Minimum:
    """Of those that differ only by rounding, the first."""
    least = min(found.cost for found in minima)
    return next(found for found in minima if found.cost <= least * (1 + 1e-11))


def _breathed(context: FitContext, found: Minimum, patience: int) -> Minimum:
    k = len(found.centers)
    work = context.pass_work(k)
    rounds = min(max(int(ROUNDS_WORK / work), 2), MAX_ROUNDS)
    patience = min(max(int(_SPARE_WORK / work), patience), _MAX_PATIENCE)
    return improved(context, found, Effort(rounds, min(k + 1, 6 + k // 12), patience))
