"""Starting centres for hundreds of clusters and more, in two levels.

A coarse clustering divides the rows into districts, and each district finds its share of the centres. Its rows meet
only those, so the whole costs a fraction of one exact pass.
"""

from dataclasses import replace

import numpy as np

from kmeansd_kernels.algorithms.breathing import descend
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.members import distinct, members_of
from kmeansd_kernels.algorithms.merging import merge_cheapest
from kmeansd_kernels.algorithms.sampling import draw_in_layers, even_sample, subset_for
from kmeansd_kernels.arrays import Floats, Indices

MIN_CENTERS = 200
_CENTERS_PER_DISTRICT = 64
_COARSE_ROWS_PER_CENTER = 16
_MAX_ROWS_PER_CENTER = 256
_COARSE_STEPS, _FINE_STEPS = 5, 3


def district_centers(context: FitContext, k: int) -> Floats:
    """Up to k: a district may have fewer rows than its share."""
    rows, coarse_k = context.rows, k // _CENTERS_PER_DISTRICT
    sample = replace(context, rows=even_sample(context, _COARSE_ROWS_PER_CENTER * k, coarse_k))
    coarse = descend(sample.rows, sample.rows.take(sample.random_rows(coarse_k)), _COARSE_STEPS, 0.0, context.spherical)
    # Rows drawn by cost give small, far clusters a centre, which rows drawn evenly would not. Outliers become districts
    # of their own, or their cost would win their neighbours all the centres.
    _, weights, _, outlying = draw_in_layers(context, coarse.centers, k // 4)[-1]
    labels, count = rows.labels(), len(weights)
    members, starts = members_of(labels, rows.matrix.weights, weights > 0)
    districts, shares = np.split(members, starts[1:-1]), _shares(k, weights, rows.measure().squared, np.diff(starts))
    found = []
    for district in np.flatnonzero(shares):
        rows.control.report("seeding", int(district), count)
        extra = outlying[labels[outlying] == district]
        found.append(_centers_of(context, districts[district], extra, int(shares[district])))
    return np.vstack(found)


def _shares(k: int, weights: Floats, costs: Floats, sizes: Indices) -> Indices:
    """One centre for each district with rows, and the rest by its weight and cost."""
    shares = (weights > 0).astype(np.int64)
    claims = np.sqrt(weights) * np.sqrt(costs)
    while (spare := k - shares.sum()) and (open_claims := claims * (shares < sizes)).any():
        running = np.cumsum(open_claims)
        shares = np.minimum(
            shares + np.diff(np.round(running / running[-1] * spare), prepend=0).astype(np.int64), sizes
        )
    return shares


def _centers_of(context: FitContext, members: Indices, outlying: Indices, k: int) -> Floats:
    """Twice as many as are wanted, merged down: that is both quicker and better than k-means++ here."""
    points = context.rows.matrix
    if len(members) > _MAX_ROWS_PER_CENTER * k:
        members = distinct(context.rng.choice(members, _MAX_ROWS_PER_CENTER * k, replace=False), outlying)
    starts = distinct(context.rng.choice(members, min(2 * k, len(members)), replace=False), outlying[: 2 * k])
    rows = subset_for(context.rows, members, points.weights_of(members), len(starts))
    found = descend(rows, points.take(starts), _FINE_STEPS, 0.0, context.spherical)
    return merge_cheapest(found.centers, found.cluster_weights, k, context.spherical)
