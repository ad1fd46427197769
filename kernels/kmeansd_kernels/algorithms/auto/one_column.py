"""`auto` on one column, where the optimum can be found: its clusters are segments of the sorted values.

The least inertia is convex in k, so some penalty on each segment makes k segments the best of any number. A search for
that penalty takes a few passes over the distinct values, whatever k is (Grønlund et al., "Fast exact k-means, k-medians
and Bregman divergence clustering in 1D", 2017). It is made on bins first, which often leaves only one such pass.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext, History, Solution
from kmeansd_kernels.algorithms.lloyd import assign_rows
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.segments import choose_bins, divide_with_penalty, merge_segments
from kmeansd_kernels.tuning import one_column as tuning

_MIN_WEIGHT = 1e-200  # Its inverse is finite.


class _Column(NamedTuple):
    values: Floats  # ascending
    weights: Floats


class _Division(NamedTuple):
    bounds: Indices  # where each segment starts, and then the end
    inertia: float
    penalty: float  # under which it is the best

    @property
    def k(self) -> int:
        return len(self.bounds) - 1


def has_one_column(n_features: int, config: Config) -> bool:
    is_euclidean = config.algorithm == "auto" and config.metric == "euclidean"
    return n_features == 1 and is_euclidean and isinstance(config.init, str)


def is_sure_of_optimum(context: FitContext) -> bool:
    """Tell whether a restart could find nothing better."""
    is_within_budget = context.matrix.n_rows <= tuning.MAX_DISTINCT_VALUES and not context.config.has_size_limits
    return is_within_budget and has_one_column(context.matrix.n_features, context.config)


def run_one_column(context: FitContext, k: int) -> Solution | None:
    """Return None if there are too many distinct values, or too little time."""
    context.rows.control.report("searching", 0, 1)
    column = _collect_distinct_values(context)
    if column is None or (means := _find_optimal_means(column, k, context.rows.control)) is None:
        return None
    history = History(context, means[:, None])
    centers, totals, _ = assign_rows(context, means[:, None])
    history.measure_start(centers)
    history.record(centers)  # An iteration would change nothing.
    return Solution(centers, totals, context.rows.labels(), history, "labels_unchanged")


def _find_optimal_means(column: _Column, k: int, control: Control) -> Floats | None:
    if len(column.values) <= k:
        return column.values
    divider, coarse = _Divider(column, k, control), None
    if n_bins := tuning.count_search_bins(k, len(column.values)):
        bins = _merge(divider.bins, choose_bins(*divider.bins, min(n_bins, len(divider.bins.values))))
        coarse = _search_penalty(_Divider(bins, k, control), k, None)
    best = _search_penalty(divider, k, coarse.penalty if coarse else None)
    return _merge(column, best.bounds).values if best else None


def _collect_distinct_values(context: FitContext) -> _Column | None:
    matrix, column = context.matrix, None
    seconds_per_row = tuning.SECONDS_TO_SORT_A_ROW if matrix.weights is None else tuning.SECONDS_TO_SORT_A_WEIGHTED_ROW
    for start in range(0, matrix.n_rows, tuning.CHUNK_ROWS):
        if not context.rows.control.has_time(seconds_per_row * (matrix.n_rows - start)):
            return None
        rows = slice(start, start + tuning.CHUNK_ROWS)
        chunk = _merge_equal_values(matrix.take(rows).ravel(), matrix.weights_of(rows))
        column = chunk if column is None else _merge_equal_values(*map(np.append, column, chunk))
        if len(column.values) > tuning.MAX_DISTINCT_VALUES:
            return None
    return column


def _merge_equal_values(values: Floats, weights: Floats | None) -> _Column:
    if weights is None:
        values = np.sort(values)
    else:
        order = values.argsort()
        order = order[(weights > 0)[order]]
        values, weights = values[order], np.maximum(weights[order], _MIN_WEIGHT)
    is_bound = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_bound[1:-1])
    if is_bound.all():
        return _Column(values, np.ones(len(values)) if weights is None else weights)
    bounds = is_bound.nonzero()[0]
    totals = (
        np.subtract(bounds[1:], bounds[:-1], dtype=float) if weights is None else np.add.reduceat(weights, bounds[:-1])
    )
    return _Column(values[bounds[:-1]], totals)


class _Divider:
    """Finds the best division under a penalty. On a long column, bins first rule out most places for a bound.

    Give each bin whole to the centre nearest its mean. Where it held a bound, that costs at most half its weight times
    its width times the distance between the centres, and those distances sum to at most the column's range. So a bin
    can hold a bound of the best division only if a division of bins at one of its edges is that close to their best.
    """

    def __init__(self, column: _Column, k: int, control: Control) -> None:
        self.column, self.control, self.bins = column, control, column
        values, n_bins = column.values, tuning.count_pruning_bins(k, len(column.values))
        reach = values[-1] - values[0]
        if n_bins and max(values[-1], -values[0]) <= tuning.MAX_OFFSET_FOR_BINS * reach:
            self._edges = edges = choose_bins(*column, n_bins)
            self.bins = _merge(column, edges)
            self._slack = (self.bins.weights * (values[edges[1:] - 1] - values[edges[:-1]])).max() * reach / 2

    def divide(self, penalty: float) -> Indices:
        halt = self.control.halt
        if self.bins is self.column:
            return divide_with_penalty(*self.column, penalty, halt)[0]
        before = divide_with_penalty(*self.bins, penalty, halt)[1]
        after = divide_with_penalty(-self.bins.values[::-1], self.bins.weights[::-1].copy(), penalty, halt)[1]
        self.control.check()
        is_close = before + after[::-1] <= before[-1] * (1 + tuning.COST_TOLERANCE) + self._slack
        may_be_bound = np.append(np.repeat(is_close[:-1] | is_close[1:], np.diff(self._edges)), True)
        may_be_bound[self._edges] = True
        candidates = may_be_bound.nonzero()[0]
        bounds: Indices = candidates[divide_with_penalty(*_merge(self.column, candidates), penalty, halt)[0]]
        return bounds


def _merge(column: _Column, bounds: Indices) -> _Column:
    return _Column(*merge_segments(*column, bounds)[:2])


def _search_penalty(divider: _Divider, k: int, penalty: float | None) -> _Division | None:
    """Return the best k segments, starting from a guess at their penalty. Return None if time runs out."""

    def measure(bounds: Indices, penalty: float) -> _Division:
        return _Division(bounds, merge_segments(*column, bounds)[2], penalty)

    column, control, n_values = divider.column, divider.control, len(divider.column.values)
    fewer, more = measure(np.array([0, n_values]), math.inf), _Division(np.arange(n_values + 1), 0.0, 0.0)
    # For a smooth density the inertia falls as 1 / k², so the penalty falls as 1 / k³.
    penalty = penalty or 2 * fewer.inertia / k**3
    while control.has_time(tuning.SECONDS_PER_VALUE_IN_A_PASS * n_values):
        is_chord = not more.penalty < penalty < fewer.penalty
        if is_chord:  # The two tie under this penalty, so any better division has a k between theirs.
            penalty = max(fewer.inertia - more.inertia, 0.0) / (more.k - fewer.k)
        found = measure(divider.divide(penalty), penalty)
        control.check()
        if found.k == k:
            if penalty <= tuning.MAX_PENALTY_PER_INERTIA * found.inertia or not found.inertia:
                return found
            penalty = 2 * found.inertia  # No further segment could gain this much, so it gives k again.
            more = more._replace(penalty=0.0)
            continue
        side = fewer if found.k < k else more
        is_better = found.k == side.k and found.inertia < side.inertia * (1 - COST_ROUNDING)
        if fewer.k < found.k < more.k or is_better:
            fewer, more = (found, more) if found.k < k else (fewer, found)
            penalty *= (found.k / k) ** 3
        elif is_chord:
            return measure(_splice(fewer.bounds, more.bounds, k), penalty)
        else:
            penalty = math.inf
    return None


def _splice(fewer: Indices, more: Indices, k: int) -> Indices:
    """Two divisions tie, and k lies between theirs. Cross from one to the other where a segment lies within another.

    The result is as good as both (Aggarwal, Schieber and Tokuyama, 1994).
    """
    n_added = k + 1 - len(fewer)
    at = int(np.argmax(more[n_added + 1 : k + 1] <= fewer[1:]))
    return np.append(more[: at + n_added + 1], fewer[at + 1 :])
