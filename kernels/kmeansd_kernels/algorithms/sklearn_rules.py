"""Where scikit-learn's Lloyd differs from ours: in ties, in when it stops, and in what becomes of an empty cluster.

The estimator follows these rules, so that from one start it reaches scikit-learn's labels in as many iterations.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.host import average_by_label, is_sparse, summarize_columns
from kmeansd_kernels.backends.interface import Totals

_CHUNK_ROWS = 256  # scikit-learn multiplies this many at once, and BLAS's rounding can depend on the shape.
_NUDGE = 1e-9  # of each column's range: far above rounding, and far below the gap that most rows have between centres


class VarianceTolerance:
    """A run has converged once the centres' squared moves sum to at most `tol` times the columns' mean variance.

    The variances take a pass to measure. Until a move is small enough to need them, the columns' ranges bound them.
    """

    def __init__(self, context: FitContext, tol: float) -> None:
        matrix = context.matrix
        self._rows, self._tol, self._limit, self._is_bound = context.rows, tol, 0.0, False
        self._total_weight = matrix.n_rows if matrix.weights is None else float(matrix.weights.sum())
        if tol and is_sparse(context.rows):  # Their ranges would take a pass too.
            self._measure()
        elif tol:
            self._limit = tol * _sum_squared_moves(matrix.low, matrix.high) / (4 * matrix.n_features)
            self._is_bound = True

    @property
    def min_shift(self) -> float:
        """The back ends weight each move by its cluster, which holds at most all the weight."""
        return self._limit * self._total_weight

    def is_met(self, centers: Floats, new_centers: Floats, shift: float) -> bool:
        moves = _sum_squared_moves(centers, new_centers)
        if self._is_bound and moves <= self._limit:
            self._measure()
        return moves <= self._limit

    def _measure(self) -> None:
        variances = summarize_columns(self._rows, weighted=False).variance
        self._limit, self._is_bound = self._tol * float(variances.sum()) / len(variances), False


def find_ties(context: FitContext, centers: Floats) -> Indices | None:
    """Return any dense float64 rows that are all but equally near two centres, so that rounding decides their label.

    They are common where a start is drawn from rounded rows, and rare once the centres are means.
    Each changes its label between a nudge of the centres and the opposite one. Bounds make the second pass cheap.
    """
    rows, matrix = context.rows, context.rows.matrix
    if is_sparse(rows) or not isinstance(matrix.values, np.ndarray) or matrix.values.dtype == np.float32:
        return None
    nudge = context.rng.uniform(-_NUDGE, _NUDGE, centers.shape) * (matrix.high - matrix.low)
    rows.assign(centers + nudge)
    labels = rows.labels().copy()
    rows.assign(centers - nudge)
    (tied,) = (labels != rows.labels()).nonzero()
    return tied if len(tied) else None


def move_after_ties(context: FitContext, centers: Floats, totals: Totals, tied: Indices) -> tuple[Floats, float]:
    """Move the centres to the means that they have once the tied rows take scikit-learn's labels."""
    values, nearest = np.asarray(context.rows.matrix.values), context.rows.labels()
    labels = nearest.copy()
    _relabel_ties(context, values, centers, tied, labels)
    sizes = np.bincount(labels, minlength=len(centers))
    if context.matrix.weights is not None or totals.origin_spacing or np.count_nonzero(sizes) < len(centers):
        return _move_by_labels(context, centers, labels)
    # Correcting the sums spares a pass. With weights, taking a heavy row out of one could cancel its digits.
    sums, (changed,) = totals.sums.copy(), (labels != nearest).nonzero()
    moving = values.take(changed, axis=0)
    np.add.at(sums, labels[changed], moving)
    np.subtract.at(sums, nearest[changed], moving)
    means = sums / sizes[:, None]
    return means, _sum_squared_moves(centers, means)


def _relabel_ties(context: FitContext, values: Numbers, centers: Floats, tied: Indices, labels: Labels) -> None:
    """Repeat scikit-learn's arithmetic, so as to round as it does: it centres the rows, and multiplies with BLAS."""
    # Both add in the order that NumPy's mean does, and on narrow rows einsum is several times as fast.
    mean = (np.einsum("ij->j", values, dtype=float) if values.shape[1] > 1 else values.sum(0, float)) / len(values)
    centred = centers - mean
    sq_norms, dgemm = np.einsum("ij,ij->i", centred, centred), _load_dgemm()
    for chunk in _gather_chunks(tied, len(values)):
        context.rows.control.check()
        rows, scores = values.take(chunk, axis=0) - mean, sq_norms[None].repeat(len(chunk), axis=0)
        labels[chunk] = dgemm(-2.0, centred.T, rows.T, 1.0, scores.T, trans_a=True, overwrite_c=True).argmin(axis=0)


def _gather_chunks(tied: Indices, n_rows: int) -> Iterator[Indices]:
    """Yield rows that include the tied ones, each in a chunk as long as the one that scikit-learn has it in."""
    last_chunk = n_rows - n_rows % _CHUNK_ROWS
    earlier = tied[: tied.searchsorted(last_chunk)]
    for first in range(0, len(earlier), _CHUNK_ROWS):
        yield earlier.take(np.arange(first, first + _CHUNK_ROWS), mode="clip")
    if len(earlier) < len(tied):
        yield np.arange(last_chunk, n_rows)


@cache
def _load_dgemm() -> Any:
    from scipy.linalg.blas import dgemm  # It is slow to import, and only the estimator comes here.

    return dgemm


def move_and_relocate(context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
    return _move_by_labels(context, centers, context.rows.labels().copy()) if totals.moved else (centers, 0.0)


def _move_by_labels(context: FitContext, centers: Floats, labels: Labels) -> tuple[Floats, float]:
    """Give each empty cluster one of the rows farthest from their centres, and then move the centres to their means."""
    rows = context.rows
    empty = np.flatnonzero(np.bincount(labels, context.matrix.weights, len(centers)) == 0)
    if len(empty) and (distances := rows.distances()).any():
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
