"""Principal components (PCA), by subspace iteration.

Halko, Martinsson and Tropp, "Finding structure with randomness", 2011. BLAS would need a float64 copy of the points,
and would round differently on more threads.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, padded, read
from kmeansd_kernels.native.simd import load, multiply_add, splat, store, total

_BLOCK = 32  # rows read at a time
_ITERATIONS = 2
_NOTHING = np.empty(0)


class Subspace(NamedTuple):
    basis: Floats  # (directions, n_features): orthonormal, or zero where the points have no more directions
    coordinates: Floats  # (rows, directions)
    residuals: Floats  # (rows,): squared distances from the subspace, if they were asked for


class _Sweep(NamedTuple):
    """A sweep over the rows finds their coordinates, and whatever else it is given room for."""

    reader: Reader
    origin: Floats
    basis: Floats  # (directions, stride)
    transposed: Floats
    coordinates: Floats
    row_weights: Floats  # (rows,)
    images: Floats  # (parts, directions, stride): the scatter matrix times the basis
    residuals: Floats


def find_principal_components(
    points: DenseMatrix, origin: Floats, guess: Floats, control: Control, with_residuals: bool
) -> Subspace:
    """Find a subspace through `origin`. It has a direction for each row of `guess`, which has a multiple of 8."""
    reader, n_rows, directions = make_reader(points), points.n_rows, len(guess)
    parts = part_count(n_rows, points.n_features, min(n_rows // (8 * directions), 16))
    coordinates, residuals = np.empty((n_rows, directions)), np.empty(n_rows * with_residuals)

    def sweep(basis: Floats, row_weights: Floats, residuals: Floats) -> Floats:
        images = np.zeros((parts, *basis.shape))
        work = _Sweep(reader, padded(origin), basis, basis.T.copy(), coordinates, row_weights, images, residuals)
        run_parts(_sweep_parts, n_rows, parts, n_rows * basis.size / 4, control, work)
        return np.asarray(images.sum(axis=0))

    weights = np.ones(n_rows) if points.weights is None else points.weights / points.weights.max()
    radius = np.maximum(points.high - origin, origin - points.low).max() or 1  # It keeps the images in range.
    stride = reader.padded + 8  # The spare columns keep a block's rows out of each other's cache sets.
    basis = orthonormalize(np.pad(guess, ((0, 0), (0, stride - points.n_features))))
    for _ in range(_ITERATIONS):
        basis = orthonormalize(sweep(basis, weights / radius, _NOTHING))
    sweep(basis, _NOTHING, residuals)
    return Subspace(basis[:, : points.n_features], coordinates, residuals)


@kernel
def _sweep_parts(parts: Parts, work: _Sweep) -> None:
    block, projected = np.zeros((_BLOCK, work.basis.shape[1])), np.empty((_BLOCK, len(work.basis)))
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, _BLOCK):
            _sweep_block(work, first, min(_BLOCK, stop - first), block, projected, work.images[part])
        part = next_part(parts)


@routine
def _sweep_block(work: _Sweep, first: int, count: int, block: Floats, projected: Floats, image: Floats) -> None:
    for row in range(count):
        located = locate(work.reader, first + row)
        for column in range(0, work.reader.padded, 8):
            store(block[row], column, read(work.reader, located, column) - load(work.origin, column, 8))
    for at in range(0, projected.size, 8):
        store(projected, at, splat(0.0, 8))
    _add_product(block, work.transposed, projected)
    for row in range(count):
        for direction in range(projected.shape[1]):
            work.coordinates[first + row, direction] = projected[row, direction]
        _scale(projected[row], work.row_weights[first + row] if len(work.row_weights) else -1.0)
    if len(work.row_weights):
        _add_product(projected.T, block[:count], image)
    elif len(work.residuals):  # Far from the origin, a difference of two squared norms would lose them.
        _add_product(projected, work.basis, block)
        for row in range(count):
            work.residuals[first + row] = _dot(block[row], block[row])


@routine
def _add_product(left: Floats, right: Floats, out: Floats) -> None:
    """Add `left @ right` to `out`, over the rows of `right`, four rows by eight columns at a time."""
    for column in range(0, out.shape[1], 8):
        for row in range(0, len(out), 4):
            a = b = c = d = splat(0.0, 8)
            one, two, three, four = left[row], left[row + 1], left[row + 2], left[row + 3]
            for inner in range(len(right)):
                values = load(right, inner * right.shape[1] + column, 8)
                a, b = multiply_add(values, one[inner], a), multiply_add(values, two[inner], b)
                c, d = multiply_add(values, three[inner], c), multiply_add(values, four[inner], d)
            for member, sums in enumerate((a, b, c, d)):
                at = (row + member) * out.shape[1] + column
                store(out, at, load(out, at, 8) + sums)


@kernel
def orthonormalize(vectors: Floats) -> Floats:
    """Run Gram-Schmidt in place. A second round removes what the first one's rounding left."""
    for index, vector in enumerate(vectors):
        peak = 0.0
        for value in vector:
            peak = max(peak, abs(value))
        _scale(vector, 1 / peak if peak > 1e-300 else 0.0)
        for min_norm in (1e-100, 0.5):
            for earlier in vectors[:index]:
                overlap = _dot(vector, earlier)
                for column in range(0, len(vector), 8):
                    store(vector, column, load(vector, column, 8) - load(earlier, column, 8) * overlap)
            norm = math.sqrt(_dot(vector, vector))
            _scale(vector, 1 / norm if norm > min_norm else 0.0)
    return vectors


@routine
def _dot(first: Floats, second: Floats) -> float:
    products = splat(0.0, 8)
    for column in range(0, len(first), 8):
        products = multiply_add(load(first, column, 8), load(second, column, 8), products)
    return float(total(products))


@routine
def _scale(vector: Floats, factor: float) -> None:
    for column in range(len(vector)):
        vector[column] *= factor
