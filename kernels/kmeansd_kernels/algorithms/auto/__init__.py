"""The default algorithm: search a small summary of the rows for good centres, and then run Lloyd on all the rows.

The summary is a coreset (a weighted sample), reduced by PCA if the rows are wide. The search takes the best of several
k-means++ starts, and improves it by breathing. From about a hundred clusters up, `many_clusters` takes over.
One column needs no search, since `one_column` finds its optimum.
"""

import time

from kmeansd_kernels.algorithms.auto.breathing import BreathingBudget, LocalMinimum, breathe, descend, pick_best_start
from kmeansd_kernels.algorithms.auto.many_clusters import has_many_clusters, run_many_clusters
from kmeansd_kernels.algorithms.auto.one_column import has_one_column, run_one_column
from kmeansd_kernels.algorithms.auto.pca import project
from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext, Solution
from kmeansd_kernels.algorithms.init import init_centers
from kmeansd_kernels.algorithms.init.coreset import build_coreset
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import add_missing_centers
from kmeansd_kernels.algorithms.lloyd import run_lloyd
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.small import is_small
from kmeansd_kernels.tuning import algorithms as tuning
from kmeansd_kernels.tuning import brief_search


def run_auto(context: FitContext, k: int) -> Solution:
    config = context.config
    if k > 1 and has_one_column(context.matrix.n_features, config) and (optimum := run_one_column(context, k)):
        return optimum
    if has_many_clusters(context.matrix.n_rows, context.matrix.n_features, k, config):
        return run_many_clusters(context, k)
    if k in (1, context.matrix.n_rows) or not isinstance(config.init, str):
        centers = init_centers(context, k)  # There is nothing to search for, or the caller gave the centres.
    else:
        centers = _build_and_search_coreset(context, k)
    return run_lloyd(context, centers, after_search=True)


def _build_and_search_coreset(context: FitContext, k: int) -> Floats:
    control, matrix = context.rows.control, context.matrix
    control.report("searching", 0, 1)
    began = time.monotonic()
    coreset = build_coreset(context, tuning.search_rows(matrix.n_rows, matrix.n_features, k), k)
    # One pass over all the rows must follow. Building the coreset took one with fewer centres, which predicts its time.
    with control.reserving((time.monotonic() - began) * (1 + k / tuning.ROUGH_CENTERS)):
        centers = _search(coreset, k, sampling_ratio=matrix.n_rows // coreset.matrix.n_rows)
    return add_missing_centers(context, centers, k)


def _search(coreset: FitContext, k: int, sampling_ratio: int) -> Floats:
    """Return the best centres found on the coreset.

    `sampling_ratio` is the data's rows for each one of the coreset's. The higher it is, the less a longer search adds.
    """
    rows, metric_code, patience = coreset.rows, coreset.rows.metric.code, tuning.MIN_PATIENCE + sampling_ratio
    if coreset.config.init != "k-means++":
        start = descend(rows, init_centers(coreset, k), tuning.START_STEPS, 0.0, metric_code)
        return _breathe_within_budget(coreset, start, patience).centers

    projection = project(coreset, k)
    reduced, n_starts = projection.context, tuning.search_starts(k, sampling_ratio)
    subsample_rows = tuning.min_search_rows(k)
    subsample_is_small = is_small(subsample_rows, reduced.matrix.n_features, k)
    if coreset.config.brief_search:
        start = pick_best_start(reduced, k, 1)
    elif n_starts > 1 and coreset.matrix.n_rows > tuning.MIN_SUBSAMPLE_RATIO * subsample_rows and subsample_is_small:
        start = _restart_on_subsamples(reduced, k, min(n_starts, tuning.MAX_SUBSAMPLES))
        patience = min(patience, tuning.patience_after_restarts(k))
    else:
        start = pick_best_start(reduced, k, n_starts)
    best = _breathe_within_budget(reduced, start, patience)
    centers = projection.inverse_transform(best.centers)
    if coreset.config.brief_search or not projection.may_hide_clusters(best) or not rows.has_time():
        return centers

    from_pca = descend(rows, centers, tuning.COMPARISON_STEPS, best.cost, metric_code)
    from_all_columns = _breathe_within_budget(coreset, pick_best_start(coreset, k, 1), patience)
    return _pick_least_cost([from_pca, from_all_columns]).centers


def _restart_on_subsamples(context: FitContext, k: int, n_restarts: int) -> LocalMinimum:
    """Search a small subsample for each restart, at little cost, and compare the results on all the context's rows."""
    rows, metric_code = context.rows, context.rows.metric.code
    minima: list[LocalMinimum] = []
    while not minima or (len(minima) < n_restarts and rows.has_time()):
        subsample = build_coreset(context, tuning.min_search_rows(k), k, minima[-1].centers if minima else None)
        found = _breathe_within_budget(
            subsample, pick_best_start(subsample, k, tuning.SUBSAMPLE_STARTS), tuning.SUBSAMPLE_PATIENCE
        )
        centers = add_missing_centers(context, found.centers, k)
        minima.append(descend(rows, centers, tuning.COMPARISON_STEPS, found.cost, metric_code))
    best = _pick_least_cost(minima)
    return descend(rows, best.centers, tuning.START_STEPS, best.cost, metric_code)


def _breathe_within_budget(context: FitContext, start: LocalMinimum, patience: int) -> LocalMinimum:
    """Breathe for as many rounds as these rows can afford, or until `patience` rounds in a row fail."""
    k = len(start.centers)
    work = context.matrix.pass_work(k)
    max_rounds = min(max(int(tuning.BREATHING_WORK / work), 2), tuning.MAX_ROUNDS)
    patience = min(max(int(tuning.FREE_WORK / work), patience), tuning.MAX_PATIENCE)
    if context.config.brief_search:
        max_rounds, patience = min(max_rounds, brief_search.MAX_ROUNDS), brief_search.PATIENCE
    return breathe(context, start, BreathingBudget(max_rounds, n_added=tuning.centers_added(k), patience=patience))


def _pick_least_cost(minima: list[LocalMinimum]) -> LocalMinimum:
    least_cost = min(minimum.cost for minimum in minima)
    return next(minimum for minimum in minima if minimum.cost <= least_cost * (1 + COST_ROUNDING))
