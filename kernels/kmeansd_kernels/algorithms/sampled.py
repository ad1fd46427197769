"""Sampled k-means. M. F. Amasyalı, "K-means with Sampling"."""

import time

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, History, Solution
from kmeansd_kernels.algorithms.lloyd import assign_rows, move_to_means
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.tuning import algorithms as tuning


def run_sampled(context: FitContext, centers: Floats) -> Solution:
    """Update the centres from a fresh sample each time. The noise frees badly placed ones, so it never converges."""
    rows, config, history = context.rows, context.config, History(context, centers)
    weighted_rows = None if context.matrix.weights is None else context.list_positive_weight_rows()
    n_rows = context.matrix.n_rows if weighted_rows is None else len(weighted_rows)
    size = max(1, round((config.sample_rate or tuning.DEFAULT_SAMPLE_RATE) * n_rows))
    is_default_rate = config.sample_rate is None
    if is_default_rate:
        size = max(size, tuning.MIN_SAMPLED_ROWS_PER_CLUSTER * len(centers))

    checked_all_rows = False
    while history.n_iter < config.iteration_limit - 1 and rows.has_time():
        if is_default_rate and size >= n_rows:
            centers, totals, _ = assign_rows(context, centers)
        else:
            sample = context.rng.integers(n_rows, size=size)
            totals = rows.sample_totals(sample if weighted_rows is None else weighted_rows[sample], centers)
        centers, _ = move_to_means(context, centers, totals)
        missed = np.flatnonzero(totals.weights == 0)
        if len(missed) and not is_default_rate and config.empty == "reseed":
            centers[missed] = rows.take(context.draw_rows(len(missed)))
        elif len(missed) and not checked_all_rows:
            # One look at every row tells a small cluster, which stays, from a start that is far from all data.
            centers, checked_all_rows = assign_rows(context, centers).centers, True
        history.record(centers, assigned=False)

    # The last iteration uses every row.
    began = time.monotonic()
    centers, totals, _ = assign_rows(context, centers)
    means, shift = move_to_means(context, centers, totals)
    if shift:
        if not rows.control.has_time(tuning.PASS_TIME_MARGIN * (time.monotonic() - began)):
            return Solution(centers, totals, rows.labels(), history, "time_limit")
        centers, totals, _ = assign_rows(context, means)
    history.record(centers)
    return Solution(centers, totals, rows.labels(), history, "max_iter")
