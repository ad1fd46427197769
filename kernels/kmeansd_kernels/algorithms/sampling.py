"""Weighted samples that stand in for all the rows."""

import numpy as np

from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.small import SmallRows, is_small


def subset_for(rows: Rows, indices: Indices, weights: Floats | None, k: int) -> Rows:
    """A subset that is to meet k centres. A small one is quicker on the host, wherever the rows live."""
    if is_small(len(indices), rows.points.width, k):
        return SmallRows(rows.points.subset(indices, weights), rows.norm, rows.watch)
    return rows.subset(indices, weights)


def even_sample(job: Job, size: int, k: int) -> Rows:
    indices, repeats = np.unique(_by_weight(job, size), return_counts=True)
    return subset_for(job.rows, indices, repeats.astype(np.float64), k)


def covering_sample(job: Job, rough_centers: Floats, size: int, k: int) -> Rows:
    """A sample that keeps the small, far clusters which an even one misses. It takes two passes.

    Some rows are drawn by their cost under rough centres, and weighted down to match (Bachem, Lucic and Krause,
    "Practical coreset constructions for machine learning", 2017).
    """
    rows = job.rows
    weight = rows.assign(rough_centers).weights.sum()
    cost = rows.reset_gaps(assigned=True)
    if cost == 0:
        return subset_for(rows, np.unique(rows.labels(), return_index=True)[1], None, k)
    by_cost = size // 4
    drawn = np.append(_by_weight(job, size - by_cost), rows_by_cost(job, by_cost))
    indices, repeats = np.unique(drawn, return_counts=True)
    draws_per_weight = (size - by_cost) / weight + by_cost * rows.gaps_at(indices) / cost
    return subset_for(rows, indices, repeats / draws_per_weight, k)


def _strata(job: Job, count: int) -> Floats:
    """One fraction from each of `count` equal spans, which repeats fewer rows than free draws do."""
    return np.minimum((np.arange(count) + job.rng.random(count)) / count, np.nextafter(1, 0))


def rows_by_cost(job: Job, count: int) -> Indices:
    return job.rows.draw(_strata(job, count))


def _by_weight(job: Job, count: int) -> Indices:
    return job.rows_at(_strata(job, count))
