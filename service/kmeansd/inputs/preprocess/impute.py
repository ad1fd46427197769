"""Fills blanks from the rest of their row, by probabilistic PCA (Tipping and Bishop, 1999).

A blank takes its expected value given the row's other features. Where those tell nothing of it, that is the mean.
"""

from dataclasses import dataclass

import numpy as np

from kmeansd.inputs.preprocess.products import multiply, orthonormalize
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.tuning.select_k import can_order_rows

_MAX_FACTORS = 8  # A row with blanks costs the cube of this.
_SAMPLED_VALUES, _MIN_SAMPLED_ROWS = 2**16, 100
_ROUNDS = 8
_MIN_NOISE = 0.01  # of a feature's variance; it keeps a few rows from being fitted exactly
_TILE_VALUES = 2**17
_BYTES_PER_SAMPLED_VALUE, _BYTES_PER_FEATURE = 48, 2000  # from the peak on a table of 60 × 20,000


@dataclass(frozen=True, slots=True)
class Imputer:
    """The features, after logs and caps, are taken as mean + spread × (loadings @ factors + noise)."""

    mean: list[float]
    spread: list[float]
    low: list[float]  # A filled value stays within these.
    high: list[float]
    loadings: list[list[float]]  # features × factors, in deviations of the noise

    def estimate(self, rows: Numbers, blanks: Numbers) -> Floats:
        """Return the expected value of every cell of the rows, given those that are not blank."""
        mean, spread = np.array(self.mean), np.array(self.spread)
        expected = _expect((rows - mean) / spread, blanks, np.array(self.loadings))
        estimates: Floats = (expected * spread + mean).clip(self.low, self.high)
        return estimates


def choose_sample(values: Numbers, blanks: Numbers | None) -> Numbers:
    """Choose the rows to learn from, at random, since rows at even steps may all be of one kind."""
    (n_rows, n_features), rng = values.shape, np.random.default_rng(0)
    size = max(_SAMPLED_VALUES // n_features, _MIN_SAMPLED_ROWS)
    if n_rows <= size:
        return np.arange(n_rows)
    rows = np.sort(rng.choice(n_rows, size, False))
    if blanks is None or not can_order_rows(n_rows, n_features):
        return rows
    # The filled values bear on the choice of k, which must not depend on the order of the rows.
    direction, partial = rng.standard_normal(n_features), find_rows_with_blanks(blanks)
    keys = np.einsum("rf,f", values, direction)
    keys[partial] = np.einsum("rf,f", np.where(blanks[partial], np.pi, values[partial]), direction)
    return np.argsort(keys)[rows]


def bound_learning_bytes(n_rows: int, n_features: int) -> int:
    n_sampled = min(n_rows, max(_SAMPLED_VALUES // n_features, _MIN_SAMPLED_ROWS))
    return n_features * (_BYTES_PER_SAMPLED_VALUE * n_sampled + _BYTES_PER_FEATURE)


def find_rows_with_blanks(blanks: Numbers) -> Indices:
    """Search each tile as one run of cells, which is many times as quick as `any` along short rows."""
    n_rows, n_features = blanks.shape
    has_blank, step = np.zeros(n_rows, bool), max(_TILE_VALUES // n_features, 1)
    for start in range(0, n_rows, step):
        has_blank[start + np.flatnonzero(blanks[start : start + step]) // n_features] = True
    return np.flatnonzero(has_blank)


def count_tile_rows(n_features: int) -> int:
    return max(_TILE_VALUES // max(n_features, _MAX_FACTORS**2), 16)


def learn_imputer(rows: Floats, blanks: Numbers | None, control: Control) -> Imputer | None:
    """Learn from rows whose blanks hold a first guess. Return None if their numbers are too large to square."""
    n_features = rows.shape[1]
    columns = np.ascontiguousarray(rows.T)
    known: Numbers | bool = True
    if blanks is not None:
        is_blank = np.ascontiguousarray(blanks.T)
        known = ~is_blank | is_blank.all(axis=1, keepdims=True)
    mean, spread = columns.mean(axis=1, where=known), columns.std(axis=1, where=known)
    if not np.isfinite(spread).all():
        return None
    low, high = columns.min(axis=1, where=known, initial=np.inf), columns.max(axis=1, where=known, initial=-np.inf)
    spread[(low == high) | (spread == 0)] = 1
    standard = (rows - mean) / spread
    n_factors = min(n_features - 1, _MAX_FACTORS)
    basis = np.eye(n_features) if n_features <= 2 * _MAX_FACTORS else _draw_basis(standard)
    if blanks is not None and len(partial := find_rows_with_blanks(blanks)):
        mask = blanks[partial]
        standard = np.concatenate([np.where(mask, 0, standard[partial]), _condense(np.delete(standard, partial, 0))])
        some = standard[: len(partial)]
        for round_ in range(_ROUNDS):
            control.check()
            # Spare factors would learn the first guesses by heart, so they are added one by one.
            loadings, basis = _find_loadings(standard, len(rows), basis, min(round_ // 2 + 1, n_factors))
            np.copyto(some, _expect(some, mask, loadings), where=mask)
    loadings, _ = _find_loadings(standard, len(rows), basis, n_factors)
    return Imputer(*(each.tolist() for each in (mean, spread, low, high, loadings)))


def _condense(standard: Floats) -> Floats:
    """Replace many narrow rows with one for each feature. Their sums of products, which are all that counts, stay."""
    if standard.shape[1] > min(len(standard), 2 * _MAX_FACTORS):
        return standard
    squares, vectors = np.linalg.eigh(multiply(standard.T, standard))
    condensed: Floats = (vectors * np.sqrt(squares.clip(0))).T
    return condensed


def _draw_basis(standard: Floats) -> Floats:
    return _improve_basis(standard, np.random.default_rng(0).standard_normal((standard.shape[1], 2 * _MAX_FACTORS)))


def _improve_basis(standard: Floats, basis: Floats) -> Floats:
    """Take one step of subspace iteration."""
    return orthonormalize(multiply(standard.T, multiply(standard, basis)))


def _find_loadings(standard: Floats, n_rows: int, basis: Floats, n_factors: int) -> tuple[Floats, Floats]:
    """Return the loadings, and a basis nearer to the leading components. One that spans all features is kept."""
    n_features, reduced = standard.shape[1], standard
    if basis.shape[1] < n_features:
        basis = _improve_basis(standard, basis)
        reduced = multiply(standard, basis)
    variances, vectors = np.linalg.eigh(multiply(reduced.T, reduced) / n_rows)
    variances, vectors = variances[-n_factors:], vectors[:, -n_factors:]
    total = np.einsum("rf,rf", standard, standard) / n_rows
    noise = max((total - variances.sum()) / (n_features - n_factors), _MIN_NOISE)
    return multiply(basis, vectors) * np.sqrt((variances / noise - 1).clip(0)), basis


def _expect(standard: Floats, blanks: Numbers, loadings: Floats) -> Floats:
    n_features, n_factors = loadings.shape
    known = 1.0 - blanks
    products = (loadings[:, :, None] * loadings[:, None, :]).reshape(n_features, -1)
    precisions = multiply(known, products).reshape(-1, n_factors, n_factors) + np.eye(n_factors)
    factors = np.linalg.solve(precisions, multiply(standard * known, loadings)[:, :, None])[:, :, 0]
    return multiply(factors, loadings.T)
