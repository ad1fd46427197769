"""One Gaussian cloud or one uniform box, fitted to rows: the two ways to have no clusters at all.

Kolmogorov-Smirnov tests rule out the shapes that the rows plainly do not have. Passing them proves little.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats

Shape = Literal["Gaussian cloud", "uniform box"]

MAX_COLUMNS = 64
_LOG_ODDS = 9.0  # against calling true noise something else
_TOLERATED_DISTANCE = 0.02  # between distribution functions, however many rows: rounding alone does that much
_ROWS_TO_JUDGE_SHAPE = 100
_NO_VARIANCE = 1e-12  # of the largest: less is lost in rounding
_ROWS_PER_EDGE = 25  # with fewer, the search for a box's edges fits chance
_EDGE_STEPS = 12  # it converges cubically


class Marginals:
    """What the columns' distributions allow. `count` is the number of independent rows that they are worth."""

    def __init__(self, centred: Floats, count: float) -> None:
        spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
        widest = np.argsort(-spreads)[:MAX_COLUMNS]
        widest = widest[spreads[widest] > spreads.max() * 1e-9]
        columns = centred.T[widest] / spreads[widest, None]
        log_odds = _LOG_ODDS + math.log(len(widest) + 1)
        correlations = np.abs(np.triu(np.einsum("in,jn->ij", columns, columns), 1)) / len(centred)
        self.independent = correlations.max() ** 2 * count < 2 * (log_odds + math.log(len(widest)) - 2)
        # The limits follow the tails of the distance: Lilliefors's for a fitted Gaussian, Kolmogorov's for a box.
        gaussian_limit, self._box_limit = math.sqrt(log_odds / 5.8 / count), math.sqrt(log_odds / 2 / count)
        judged = self.independent or count >= _ROWS_TO_JUDGE_SHAPE
        ordered = np.sort(np.vstack([columns, _along_main_axis(centred)]), axis=1)
        self.gaussian = judged and _fits(_gaussian_cdf(ordered), gaussian_limit)
        self.upright_box = self.independent and self.are_uniform(ordered[:-1])
        skews = np.einsum("in,in,in->i", columns, columns, columns) / len(centred)
        self.symmetric = judged and (skews**2).max() * count / 6 < 2 * log_odds  # as any view of a box is

    def are_uniform(self, ordered: Floats) -> bool:
        """Each row of `ordered` is one variable, sorted, with mean 0 and variance 1."""
        return _fits(np.clip(ordered / math.sqrt(12) + 0.5, 0, 1), self._box_limit)


class Noise(NamedTuple):
    shape: Shape
    axes: Floats  # (variables, width): a row of noise is the sum of these, each times an independent variable

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Rows with mean 0 and exactly the fitted covariance, so that only their arrangement is left to chance."""
        size = count, len(self.axes)
        drawn = rng.standard_normal(size) if self.shape == "Gaussian cloud" else rng.random(size)
        drawn -= drawn.mean(axis=0)
        rows: Floats = _product(drawn, np.linalg.solve(np.linalg.cholesky(_product(drawn.T, drawn)).T, self.axes))
        return rows


def fitted_noises(centred: Floats, marginals: Marginals, projected: bool) -> Iterator[Noise]:
    """The shapes that the marginals allow, each with the covariance of these rows."""
    count, scatter = len(centred), _product(centred.T, centred)
    variances, directions = (found[..., ::-1] for found in np.linalg.eigh(scatter))
    rank = min(int((variances > variances[0] * _NO_VARIANCE).sum()), count - 1)
    spreads, directions = np.sqrt(variances[:rank]), directions[:, :rank]
    if marginals.gaussian or (projected and marginals.upright_box):  # sums of many columns are Gaussian
        yield Noise("Gaussian cloud", (directions * spreads).T)
    if marginals.upright_box:
        widest = np.argsort(-scatter.diagonal())[:rank]  # first, so that they stay the most nearly uniform
        factor = np.linalg.cholesky(scatter[np.ix_(widest, widest)] + variances[0] * _NO_VARIANCE * np.eye(rank))
        yield Noise("uniform box", np.asarray(np.linalg.solve(factor, scatter[widest]), np.float64))
    elif marginals.symmetric:
        variables, edges = _product(centred, directions / spreads), min(rank, max(count // _ROWS_PER_EDGE, 1))
        variables[:, :edges] = _independent(variables[:, :edges])
        uniform = marginals.are_uniform(np.sort(variables.T * math.sqrt(count), axis=1))
        if marginals.gaussian or (uniform and edges == rank):
            yield Noise("uniform box", _product(variables.T, centred))


def _independent(variables: Floats) -> Floats:
    """Orthonormal columns, turned to lie along the edges of a slanted box. This is FastICA, by kurtosis."""
    for _ in range(_EDGE_STEPS):
        pulls = _product(variables.T, variables * variables * variables) * len(variables)
        left, _, right = np.linalg.svd(pulls - 3 * np.eye(len(pulls)))
        variables = _product(variables, _product(left, right))
    return variables


def _product(left: Floats, right: Floats) -> Floats:
    """Tall matrices stay out of BLAS and LAPACK, whose threads stall for long on a busy machine."""
    product: Floats = np.einsum("ij,jk->ik", left, right)
    return product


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
