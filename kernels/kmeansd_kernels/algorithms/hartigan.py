"""`auto` on sparse rows: Hartigan's method, and then Lloyd's."""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.init import init_centers
from kmeansd_kernels.algorithms.lloyd import run_lloyd
from kmeansd_kernels.backends.host import open_partition


def run_hartigan(context: FitContext, k: int) -> Solution:
    centers = init_centers(context, k)
    if isinstance(context.config.init, str) and 1 < len(centers) < context.matrix.n_rows:
        partition = open_partition(context.rows, centers)
        batches = np.array_split(np.arange(context.matrix.n_rows), min(16, context.matrix.n_rows))
        for _ in range(30):
            if not partition.move_rows(batches).n_moved:
                break
        means = partition.expand_means()
        centers = np.where(means.any(axis=1, keepdims=True), means, centers)
    return run_lloyd(context, centers, after_search=True)
