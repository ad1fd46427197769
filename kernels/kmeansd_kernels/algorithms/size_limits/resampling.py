"""Stability under limits: each resample is fitted within the same limits, as shares of its own weight."""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import seed_plus_plus
from kmeansd_kernels.algorithms.size_limits.assignment import make_optimal
from kmeansd_kernels.algorithms.size_limits.limits import Limits, find_limits, measure_load
from kmeansd_kernels.algorithms.size_limits.problem import pose_problem
from kmeansd_kernels.algorithms.size_limits.search import descend
from kmeansd_kernels.algorithms.stability import measure_stability
from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.host import load_for_shortlists
from kmeansd_kernels.tuning import size_limits as tuning
from kmeansd_kernels.tuning.scores import MAX_K_FOR_FRESH_STARTS, RESAMPLES, STABILITY_ROWS, STABILITY_ROWS_PER_CLUSTER


def measure_limited_stability(context: FitContext, solution: Solution, prices: Floats) -> Floats | None:
    load, k = measure_load(context.matrix.n_rows, context.matrix.weights, context.config), len(prices)
    low, high = find_limits(load, context.config, k)

    def relabel(sample: FitContext, resample: FitContext, centers: Floats) -> Labels:
        weights = resample.matrix.weights
        assert weights is not None
        scale = float(weights.sum()) / load.total
        problem = pose_problem(resample.rows, None, weights, Limits(low * scale, high * scale), k)
        starts = [(centers, prices)]
        if k <= MAX_K_FOR_FRESH_STARTS and len(fresh := seed_plus_plus(resample, k)) == k:
            starts.append((fresh, np.zeros(k)))
        minima = [make_optimal(problem, descend(problem, *start, tuning.RESAMPLE_STEPS)) for start in starts]
        best = min(minima, key=lambda each: each.cost)
        return load_for_shortlists(sample.rows, None, k).shortlist(best.centers, best.prices, 1).labels[:, 0]

    n_sampled = min(load.n_rows, max(STABILITY_ROWS, STABILITY_ROWS_PER_CLUSTER * k))
    n_resamples = min(tuning.count_resamples(n_sampled, *solution.centers.shape), RESAMPLES)
    return measure_stability(context, solution.centers, solution.labels, solution.totals.weights, n_resamples, relabel)
