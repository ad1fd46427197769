"""Sampled k-means. M. F. Amasyalı, "K-means with Sampling"."""

from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.empty import assign_all
from kmeansd_kernels.algorithms.job import Job, Solution
from kmeansd_kernels.algorithms.lloyd import lloyd, to_means
from kmeansd_kernels.arrays import Floats

DEFAULT_RATE = 0.1
LEAST_ROWS_PER_CLUSTER = 50


def sampled_kmeans(job: Job, centers: Floats) -> Solution:
    """Lloyd steps on a fresh sample each time; the noise frees badly placed centres. The last step uses every row."""
    rows, plan = job.rows, job.plan
    weighty = None if rows.points.weights is None else np.flatnonzero(rows.points.weights)
    count = rows.points.count if weighty is None else len(weighty)
    size = max(1, round((plan.sample_rate or DEFAULT_RATE) * count))
    guarded = plan.sample_rate is None
    if guarded:
        size = max(size, LEAST_ROWS_PER_CLUSTER * len(centers))

    done, checked = 0, False
    while done < plan.iteration_limit - 1 and rows.has_time():
        if guarded and size >= count:
            centers, totals = assign_all(job, centers)
        else:
            sample = job.rng.integers(count, size=size)
            totals = rows.sample_totals(sample if weighty is None else weighty[sample], centers)
        centers, _ = to_means(job, centers, totals)
        missed = np.flatnonzero(totals.weights == 0)
        if len(missed) and not guarded and plan.empty == "reseed":
            centers[missed] = rows.take(job.random_rows(len(missed)))
        elif len(missed) and not checked:
            # One look at every row tells a small cluster, which stays, from a start that is far from all data.
            centers, checked = assign_all(job, centers)[0], True
        done += 1
        job.passed(done, centers)

    last = lloyd(replace(job, plan=replace(plan, max_iter=done + 1, tol=0)), centers, done=done)
    return replace(last, stopped="max_iter" if last.iterations == plan.iteration_limit else "time_limit")
