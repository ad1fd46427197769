"""Whether noise of the same shape would score as well as the rows do.

The rows and samples of fitted noise get the same scores. A few large clusters show in the inertia, as in the gap
statistic (Tibshirani, Walther and Hastie, 2001). Many small ones show in the distances between neighbours.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.curve import Curve
from kmeansd_kernels.algorithms.neighbours import nearest_sq_dists
from kmeansd_kernels.algorithms.projection import Projection
from kmeansd_kernels.algorithms.shapes import MAX_COLUMNS, Marginals, Noise, Shape, fitted_noises
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.small import SmallRows
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.native.pca import find_principal_components

_MIN_ROWS = 16
_DIRECTIONS = 32  # along which wider rows are compared
_LAST_K = 6
_PROBES, _NEIGHBOURS = 500, 7
# The rows' lead is the most that any score lies below the mean for noise, in standard deviations. Noise itself seldom
# reaches 4. The lead of real clusters shrinks with the root of the number of rows, so less is asked of under 150 rows.
_SIGNIFICANT_LEAD, _AMPLE_ROWS = 4.0, 150
# After this many draws of noise, a lead is plain if it is this many times below or above the significant one.
_MARGINS = {5: 3.0, 10: 1.7, 20: 1.0}


class _Sample(NamedTuple):
    rows: Floats  # about their mean
    weights: Floats | None
    mean: Floats | None  # if the rows are to be scored by their directions


def sample_rows(n_features: int) -> int:
    return max(2000, 10_000 // n_features)


def matching_noise(context: FitContext, picked: Indices) -> Shape | None:
    """The shape of noise that scores as well as these rows, if one is found in time. A row may be picked many times."""
    points = context.rows.matrix
    # Under cosine, the noise may have had its shape before its rows were brought to unit length, or after.
    for view in (replace(points, row_gain=None), points) if context.spherical else (points,):
        if context.rows.has_time() and (shape := _matching_in(context, view, picked)):
            return shape
    return None


def _matching_in(context: FitContext, view: DenseMatrix, picked: Indices) -> Shape | None:
    _, firsts, repeats = np.unique(picked, return_index=True, return_counts=True)
    rows, mean = _centred(view.take(picked))
    if len(firsts) < _MIN_ROWS or not rows.any():
        return None
    # Repeats that only stand for weight are no further evidence, so they count as Kish's effective sample size.
    count = len(picked) if context.config.weights_are_counts else len(picked) ** 2 / float((repeats**2).sum())
    marginals, is_wide = Marginals(rows, count), view.n_features > MAX_COLUMNS
    if not (marginals.gaussian or marginals.upright_box or marginals.symmetric) or not context.rows.has_time():
        return None
    if is_wide:
        guess = context.rng.standard_normal((_DIRECTIONS, view.n_features))
        rows = find_principal_components(
            _points(rows, None), np.zeros(view.n_features), guess, context.rows.control, False
        ).coordinates
    shift = rows[firsts].mean(axis=0)
    sample = _Sample(
        rows[firsts] - shift,
        repeats.astype(np.float64) if len(firsts) < len(picked) else None,
        mean + shift if context.spherical and not is_wide else None,  # wide rows all have much the same length
    )
    for noise in fitted_noises(sample.rows, marginals, is_wide):
        if _scores_as_well(context, noise, sample):
            return noise.shape if marginals.gaussian else "uniform box"
    return None


def _centred(rows: Floats) -> tuple[Floats, Floats]:
    """The rows about their mean, and that mean, on a scale where the rows reach 1."""
    centred = rows - rows[0]  # first, so that a constant column becomes exactly 0
    shift = centred.mean(axis=0)
    centred -= shift
    reach = np.abs(centred).max() or 1
    centred /= reach
    return centred, (rows[0] + shift) / reach


def _points(rows: Floats, weights: Floats | None) -> DenseMatrix:
    zeros = np.zeros(rows.shape[1])
    return DenseMatrix(
        np.ascontiguousarray(rows), weights, zeros, zeros + 1, None, rows.min(axis=0), rows.max(axis=0), zeros
    )


def _scores_as_well(context: FitContext, noise: Noise, sample: _Sample) -> bool:
    """Noise is drawn until the answer is plain."""
    count, own, draws = len(sample.rows), _scores(context, sample), []
    significant = _SIGNIFICANT_LEAD * math.sqrt(min(count / _AMPLE_ROWS, 1))
    while context.rows.has_time():
        draws.append(_scores(context, sample._replace(rows=noise.draw(count, context.rng))))
        if margin := _MARGINS.get(len(draws)):
            deviations = np.maximum(np.std(draws, axis=0, ddof=1), 1e-9)
            lead = ((np.mean(draws, axis=0) - own) / deviations).max()
            if not significant / margin <= lead < significant * margin:
                return bool(lead < significant) and context.rows.has_time()
    return False


def _scores(context: FitContext, sample: _Sample) -> Floats:
    """Each is the logarithm of a share of the variance, and is lower where rows are more clustered."""
    rows, weights, mean = sample
    if mean is not None:
        rows = rows + mean
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-300)
    scoring = FitContext(
        SmallRows(_points(rows, weights), METRICS["euclidean"], context.rows.control),
        replace(context.config, metric="euclidean"),
        context.rng,
    )
    curve = Curve(scoring, Projection(scoring))
    curve.extend_to(_LAST_K, 2)
    inertias = [curve.cost(min(k, curve.ks[-1])) / (curve.cost(1) or 1) for k in range(2, _LAST_K + 1)]
    sq_dists = nearest_sq_dists(np.ascontiguousarray(rows.T), min(len(rows), _PROBES), _NEIGHBOURS)
    nearness = np.log(sq_dists).mean(axis=0) - math.log(rows.var(axis=0).sum() or 1)
    return np.append(np.log(np.maximum(inertias, 1e-300)), nearness)
