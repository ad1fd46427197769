"""The test for no structure: whether one Gaussian cloud or one uniform box scores as well as the rows do.

The rows and samples of fitted noise get the same scores. A few large clusters show in the inertia, as in the gap
statistic (Tibshirani, Walther and Hastie, 2001). Many small ones show in the distances between neighbours.
Kolmogorov-Smirnov tests first rule out the shapes that the rows plainly do not have. Passing them proves little.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.auto.pca import Projection
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.select_k.curve import InertiaCurve
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import is_sparse, load_points, project_points
from kmeansd_kernels.data import Matrix
from kmeansd_kernels.data.sphere import project_azimuthal, to_degrees
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.tuning import select_k as tuning

NoiseShape = Literal["Gaussian cloud", "uniform box"]

_MIN_ROWS = 16
_MAX_FEATURES, _N_COMPONENTS = 64, 32  # Wider rows are compared along their principal components.
_NO_VARIANCE = 1e-12  # Less than this share of the largest is lost in rounding.
_EDGE_STEPS = 12  # FastICA converges cubically.
_K_MAX = 6
_PROBES, _NEIGHBOURS = 500, 7


class _Sample(NamedTuple):
    rows: Floats  # about their mean
    weights: Floats | None
    mean: Floats | None  # if the rows are to be scored by their directions


def match_noise(context: FitContext, picked: Indices, knee: int | None) -> NoiseShape | None:
    """Return a shape of noise that scores as well as these rows, if one is found in time. A row may be repeated.

    `knee` is a k at which the rows seem to divide well. The inertia there is one of the scores.
    """
    if is_sparse(context.rows) and context.matrix.n_features > _MAX_FEATURES:
        return None  # Rows that are mostly zeros have neither shape, and are too wide to take dense.
    ks = [*range(2, _K_MAX + 1), *([knee] if knee and knee > _K_MAX else [])]
    # Under cosine, the noise may have had its shape before its rows were brought to unit length, or after.
    versions = [context.matrix.without_unit_length()] if context.rows.metric.name == "cosine" else []
    for matrix in (*versions, context.matrix):
        if context.rows.has_time() and (shape := _match_matrix(context, matrix, picked, ks)):
            return shape
    return None


def _match_matrix(context: FitContext, matrix: Matrix, picked: Indices, ks: list[int]) -> NoiseShape | None:
    _, firsts, repeats = np.unique(picked, return_index=True, return_counts=True)
    rows, metric = matrix.take(picked), context.rows.metric.name
    if metric == "haversine":  # Noise has its shape on a map.
        rows = project_azimuthal(rows, to_degrees(rows.mean(axis=0, keepdims=True))[0])
    rows, mean = _center(rows)
    if len(firsts) < _MIN_ROWS or not rows.any():
        return None
    # Repeats that only stand for weight are no further evidence, so they count as Kish's effective sample size.
    n_rows = len(picked) if context.config.weights_are_counts else len(picked) ** 2 / float((repeats**2).sum())
    marginals, is_wide = Marginals(rows, n_rows), matrix.n_features > _MAX_FEATURES
    if not (marginals.gaussian or marginals.upright_box or marginals.symmetric) or not context.rows.has_time():
        return None
    if is_wide:
        guess = context.rng.standard_normal((_N_COMPONENTS, matrix.n_features))
        rows = project_points(rows, guess, context.rows.control)
    shift = rows[firsts].mean(axis=0)
    sample = _Sample(
        rows[firsts] - shift,
        repeats.astype(np.float64) if len(firsts) < len(picked) else None,
        mean + shift if metric == "cosine" and not is_wide else None,  # Wide rows have much the same length.
    )
    for noise in _fit_noises(sample.rows, marginals, is_wide):
        if _scores_as_well(context, noise, sample, ks):
            return noise.shape if marginals.gaussian else "uniform box"
    return None


def _center(rows: Floats) -> tuple[Floats, Floats]:
    """Return the rows about their mean, and that mean, on a scale where the rows reach 1."""
    centered = rows - rows[0]  # This comes first, so that a constant column becomes exactly 0.
    shift = centered.mean(axis=0)
    centered -= shift
    reach = np.abs(centered).max() or 1
    centered /= reach
    return centered, (rows[0] + shift) / reach


def _scores_as_well(context: FitContext, noise: "Noise", sample: _Sample, ks: list[int]) -> bool:
    """Draw noise until it is plain whether any score of the rows lies significantly below its mean for noise."""
    n_rows, own, draws = len(sample.rows), _score(context, sample, ks), []
    significant = tuning.SIGNIFICANT_GAP * math.sqrt(min(n_rows / tuning.AMPLE_ROWS, 1))
    while context.rows.has_time():
        draws.append(_score(context, sample._replace(rows=noise.draw(n_rows, context.rng)), ks))
        if margin := tuning.GAP_MARGINS.get(len(draws)):
            deviations = np.maximum(np.std(draws, axis=0, ddof=1), 1e-9)
            gap = ((np.mean(draws, axis=0) - own) / deviations).max()
            if not significant / margin <= gap < significant * margin:
                return bool(gap < significant) and context.rows.has_time()
    return False


def _score(context: FitContext, sample: _Sample, ks: list[int]) -> Floats:
    """Each score is the logarithm of a share of the variance, and is lower where rows are more clustered."""
    rows, weights, mean = sample
    if mean is not None:
        rows = rows + mean
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-300)
    scoring = context.with_rows(load_points(rows, weights, context.rows.control))
    curve = InertiaCurve(scoring, Projection(scoring), 2, ks[-1])
    inertias = [curve.cost(min(k, curve.ks[-1])) / (curve.cost(1) or 1) for k in ks]
    sq_dists = _measure_neighbours(np.ascontiguousarray(rows.T), min(len(rows), _PROBES), _NEIGHBOURS)
    nearness = np.log(sq_dists).mean(axis=0) - math.log(rows.var(axis=0).sum() or 1)
    return np.append(np.log(np.maximum(inertias, 1e-300)), nearness)


@kernel
def _measure_neighbours(columns: Floats, probes: int, neighbours: int) -> Floats:
    """For evenly spaced rows, return the squared distances to their nearest rows, ascending. Copies are left out."""
    n_features, n_rows = columns.shape
    nearest, sq_dists = np.full((probes, neighbours), np.inf), np.empty(n_rows)
    for probe in range(probes):
        for row in range(n_rows):
            sq_dists[row] = 0
        for column in range(n_features):
            values = columns[column]
            own = values[probe * n_rows // probes]
            for row in range(n_rows):
                sq_dists[row] += (values[row] - own) ** 2
        farthest = np.inf
        for sq_dist in sq_dists:
            if 0 < sq_dist < farthest:
                rank = neighbours - 1
                while rank and nearest[probe, rank - 1] > sq_dist:
                    nearest[probe, rank] = nearest[probe, rank - 1]
                    rank -= 1
                nearest[probe, rank] = sq_dist
                farthest = nearest[probe, neighbours - 1]
    return nearest


class Marginals:
    """What the columns' distributions allow. `n_rows` is the number of independent rows that they are worth."""

    def __init__(self, centered: Floats, n_rows: float) -> None:
        spreads = np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(centered))
        widest = np.argsort(-spreads)[:_MAX_FEATURES]
        widest = widest[spreads[widest] > spreads.max() * 1e-9]
        columns = centered.T[widest] / spreads[widest, None]
        log_odds = tuning.NOISE_LOG_ODDS + math.log(len(widest) + 1)
        correlations = np.abs(np.triu(np.einsum("in,jn->ij", columns, columns), 1)) / len(centered)
        self.independent = correlations.max() ** 2 * n_rows < 2 * (log_odds + math.log(len(widest)) - 2)
        # The limits follow the tails of the distance: Lilliefors's for a fitted Gaussian, Kolmogorov's for a box.
        gaussian_limit, self._box_limit = math.sqrt(log_odds / 5.8 / n_rows), math.sqrt(log_odds / 2 / n_rows)
        testable = self.independent or n_rows >= tuning.MIN_ROWS_TO_TEST_SHAPE
        ordered = np.sort(np.vstack([columns, _project_on_first_component(centered)]), axis=1)
        self.gaussian = testable and _passes_ks_test(_gaussian_cdf(ordered), gaussian_limit)
        self.upright_box = self.independent and self.are_uniform(ordered[:-1])
        skews = np.einsum("in,in,in->i", columns, columns, columns) / len(centered)
        self.symmetric = testable and (skews**2).max() * n_rows / 6 < 2 * log_odds  # as any view of a box is

    def are_uniform(self, ordered: Floats) -> bool:
        """Each row of `ordered` is one variable, sorted, with mean 0 and variance 1."""
        return _passes_ks_test(np.clip(ordered / math.sqrt(12) + 0.5, 0, 1), self._box_limit)


class Noise(NamedTuple):
    shape: NoiseShape
    axes: Floats  # (variables, n_features): a row of noise is the sum of these, each times an independent variable

    def draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """Draw rows with mean 0 and exactly the fitted covariance, so that only their arrangement is left to chance."""
        size = n_rows, len(self.axes)
        drawn = rng.standard_normal(size) if self.shape == "Gaussian cloud" else rng.random(size)
        drawn -= drawn.mean(axis=0)
        rows: Floats = _multiply(drawn, np.linalg.solve(np.linalg.cholesky(_multiply(drawn.T, drawn)).T, self.axes))
        return rows


def _fit_noises(centered: Floats, marginals: Marginals, projected: bool) -> Iterator[Noise]:
    """Yield the shapes that the marginals allow, each with the covariance of these rows."""
    n_rows, scatter = len(centered), _multiply(centered.T, centered)
    variances, directions = (found[..., ::-1] for found in np.linalg.eigh(scatter))
    rank = min(int((variances > variances[0] * _NO_VARIANCE).sum()), n_rows - 1)
    spreads, directions = np.sqrt(variances[:rank]), directions[:, :rank]
    if marginals.gaussian or (projected and marginals.upright_box):  # Sums of many columns are Gaussian.
        yield Noise("Gaussian cloud", (directions * spreads).T)
    if marginals.upright_box:
        widest = np.argsort(-scatter.diagonal())[:rank]  # The first stay the most nearly uniform.
        factor = np.linalg.cholesky(scatter[np.ix_(widest, widest)] + variances[0] * _NO_VARIANCE * np.eye(rank))
        yield Noise("uniform box", np.asarray(np.linalg.solve(factor, scatter[widest]), np.float64))
    elif marginals.symmetric:
        variables = _multiply(centered, directions / spreads)
        edges = min(rank, max(n_rows // tuning.MIN_ROWS_PER_BOX_EDGE, 1))
        variables[:, :edges] = _run_fast_ica(variables[:, :edges])
        uniform = marginals.are_uniform(np.sort(variables.T * math.sqrt(n_rows), axis=1))
        if marginals.gaussian or (uniform and edges == rank):
            yield Noise("uniform box", _multiply(variables.T, centered))


def _run_fast_ica(variables: Floats) -> Floats:
    """Rotate orthonormal columns to lie along the edges of a slanted box. This is FastICA, by kurtosis."""
    for _ in range(_EDGE_STEPS):
        moments = _multiply(variables.T, variables * variables * variables) * len(variables)
        left, _, right = np.linalg.svd(moments - 3 * np.eye(len(moments)))
        variables = _multiply(variables, _multiply(left, right))
    return variables


def _multiply(left: Floats, right: Floats) -> Floats:
    """Tall matrices stay out of BLAS and LAPACK, whose threads stall for long on a busy machine."""
    product: Floats = np.einsum("ij,jk->ik", left, right)
    return product


def _project_on_first_component(centered: Floats) -> Floats:
    along = centered[:, np.abs(centered).sum(axis=0).argmax()]
    for _ in range(6):
        along = np.einsum("ij,j", centered, np.einsum("i,ij", along / np.abs(along).max(), centered))
    along /= np.abs(along).max()
    standardised: Floats = along / math.sqrt(float((along * along).mean()))
    return standardised


def _gaussian_cdf(values: Floats) -> Floats:
    """This approximation is within 0.0002."""
    shares: Floats = (1 + np.tanh(values * (0.7988 + 0.035283 * values * values))) / 2
    return shares


def _passes_ks_test(expected: Floats, limit: float) -> bool:
    """Each row is sorted. Ties share their middle rank, or rounding to whole numbers would rule out every shape."""
    n_rows = expected.shape[1]
    ranks, rises = np.arange(n_rows), np.diff(expected, axis=1) > 0
    firsts, lasts = np.zeros(expected.shape, np.int64), np.full(expected.shape, n_rows - 1)
    firsts[:, 1:] = np.maximum.accumulate(np.where(rises, ranks[1:], 0), axis=1)
    lasts[:, -2::-1] = np.minimum.accumulate(np.where(rises, ranks[:-1], n_rows - 1)[:, ::-1], axis=1)
    distance = np.abs(expected - (firsts + lasts + 1) / (2 * n_rows)).max()
    return bool(distance < max(limit, tuning.TOLERATED_KS_DISTANCE))
