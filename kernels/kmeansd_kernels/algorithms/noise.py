"""Whether rows look like one Gaussian cloud or one uniform box: the two ways to have no clusters at all.

Each column, and the main axis, gets a Kolmogorov-Smirnov test against the fitted shape.
"""

import math
from typing import Literal

import numpy as np

from kmeansd_kernels.arrays import Floats

Shape = Literal["Gaussian cloud", "uniform box"]

_MOST_COLUMNS = 64
_LOG_ODDS = 9.0  # against calling true noise something else
_TOLERATED_DISTANCE = 0.02  # between distribution functions, however many rows: rounding alone does that much
_ROWS_TO_JUDGE_SHAPE = 100


def noise_shape(points: Floats) -> Shape | None:
    centred = points - points[0]  # first, so that a constant column becomes exactly 0
    centred -= centred.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(points))
    if not spreads.any():
        return None
    widest = np.argsort(-spreads)[:_MOST_COLUMNS]
    widest = widest[spreads[widest] > spreads.max() * 1e-9]
    columns, count = centred.T[widest] / spreads[widest, None], len(points)
    log_odds = _LOG_ODDS + math.log(len(widest) + 1)

    correlations = np.abs(np.triu(np.einsum("in,jn->ij", columns, columns), 1)) / count
    independent = correlations.max() ** 2 * count < 2 * (log_odds + math.log(len(widest)) - 2)
    if count < _ROWS_TO_JUDGE_SHAPE and not independent:
        return None
    ordered = np.sort(np.vstack([columns, _along_main_axis(centred)]), axis=1)
    # The limits follow the tails of the distance: Lilliefors's for a fitted Gaussian, Kolmogorov's for a box.
    if _fits(_gaussian_cdf(ordered), math.sqrt(log_odds / 5.8 / count)):
        return "Gaussian cloud"
    low, high = ordered[:-1, :1], ordered[:-1, -1:]
    if independent and _fits((ordered[:-1] - low) / (high - low), math.sqrt(log_odds / 2 / count)):
        return "uniform box"
    return None


def _along_main_axis(centred: Floats) -> Floats:
    along = centred[:, np.abs(centred).sum(axis=0).argmax()]
    for _ in range(6):
        along = np.einsum("ij,j", centred, np.einsum("i,ij", along / np.abs(along).max(), centred))
    along /= np.abs(along).max()
    standardised: Floats = along / math.sqrt(float((along * along).mean()))
    return standardised


def _gaussian_cdf(values: Floats) -> Floats:
    """Within 0.0002."""
    shares: Floats = (1 + np.tanh(values * (0.7988 + 0.035283 * values * values))) / 2
    return shares


def _fits(expected: Floats, limit: float) -> bool:
    count = expected.shape[1]
    distance = np.abs(expected - (np.arange(count) + 0.5) / count).max()
    return bool(distance < max(limit, _TOLERATED_DISTANCE))
