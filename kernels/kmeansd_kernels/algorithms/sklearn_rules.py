"""Where scikit-learn's Lloyd differs from ours: when it stops, and what becomes of an empty cluster.

The estimator follows both rules, so that from one start it reaches scikit-learn's labels in as many iterations.
"""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.host import average_by_label, is_sparse, summarize_columns
from kmeansd_kernels.backends.interface import Totals


class VarianceTolerance:
    """A run has converged once the centres' squared moves sum to at most `tol` times the columns' mean variance."""

    def __init__(self, context: FitContext, tol: float) -> None:
        self._limit = tol and tol * float(summarize_columns(context.rows, weighted=False).variance.mean())
        # The back ends weight each move by its cluster, which holds at most all the weight.
        weights = context.matrix.weights
        self.min_shift = self._limit * (context.matrix.n_rows if weights is None else float(weights.sum()))

    def is_met(self, centers: Floats, new_centers: Floats, shift: float) -> bool:
        return _sum_squared_moves(centers, new_centers) <= self._limit


def move_and_relocate(context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
    """Give each empty cluster one of the rows farthest from their centres, and then move the centres to their means."""
    if not totals.moved:
        return centers, 0.0
    rows, empty = context.rows, np.flatnonzero(totals.weights == 0)
    labels, distances = rows.labels().copy(), rows.distances()
    if distances.any():
        labels[np.argpartition(distances, -len(empty))[::-1][: len(empty)]] = empty
    means, weights = average_by_label(rows, labels, len(centers))
    # A cluster that is empty even now joins the heaviest. scikit-learn averages the clusters in order, so an earlier
    # one gets the heaviest's sum, about dense data's mean, where a later one gets its centre.
    heaviest, still_empty = weights.argmax(), np.flatnonzero(weights == 0)
    means[still_empty] = means[heaviest]
    if len(earlier := still_empty[still_empty < heaviest]):
        middle = 0 if is_sparse(rows) else summarize_columns(rows, weighted=False).mean
        means[earlier] = middle + weights[heaviest] * (means[heaviest] - middle)
    return means, _sum_squared_moves(centers, means)


def _sum_squared_moves(centers: Floats, new_centers: Floats) -> float:
    moves = (new_centers - centers).ravel()
    return float(np.einsum("i,i", moves, moves))  # BLAS would wake threads of its own.
