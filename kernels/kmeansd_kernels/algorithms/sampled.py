"""Sampled k-means. M. F. Amasyalı, "K-means with Sampling"."""

from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.empty import assign_all
from kmeansd_kernels.algorithms.lloyd import lloyd, to_means
from kmeansd_kernels.arrays import Floats

DEFAULT_RATE = 0.1
MIN_ROWS_PER_CLUSTER = 50


def sampled_kmeans(context: FitContext, centers: Floats) -> Solution:
    """Lloyd steps on a fresh sample each time; the noise frees badly placed centres. The last step uses every row."""
    rows, config = context.rows, context.config
    weighty = None if rows.matrix.weights is None else np.flatnonzero(rows.matrix.weights)
    count = rows.matrix.n_rows if weighty is None else len(weighty)
    size = max(1, round((config.sample_rate or DEFAULT_RATE) * count))
    guarded = config.sample_rate is None
    if guarded:
        size = max(size, MIN_ROWS_PER_CLUSTER * len(centers))

    done, checked = 0, False
    while done < config.iteration_limit - 1 and rows.has_time():
        if guarded and size >= count:
            centers, totals = assign_all(context, centers)
        else:
            sample = context.rng.integers(count, size=size)
            totals = rows.sample_totals(sample if weighty is None else weighty[sample], centers)
        centers, _ = to_means(context, centers, totals)
        missed = np.flatnonzero(totals.weights == 0)
        if len(missed) and not guarded and config.empty == "reseed":
            centers[missed] = rows.take(context.random_rows(len(missed)))
        elif len(missed) and not checked:
            # One look at every row tells a small cluster, which stays, from a start that is far from all data.
            centers, checked = assign_all(context, centers)[0], True
        done += 1
        context.passed(done, centers)

    last = lloyd(replace(context, config=replace(config, max_iter=done + 1, tol=0)), centers, done=done)
    return replace(last, stopped="max_iter" if last.iterations == config.iteration_limit else "time_limit")
