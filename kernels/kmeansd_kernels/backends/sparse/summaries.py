"""What `backends.host` offers of any rows, for sparse ones: column moments, means, distances and PCA."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, plain
from kmeansd_kernels.backends.sparse.means import average_clusters
from kmeansd_kernels.backends.sparse.rows import SparseRows
from kmeansd_kernels.backends.sparse.vectors import Points, compress, expand
from kmeansd_kernels.data.sparse import SparseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.columns import Moments
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.pca import Subspace, orthonormalize
from kmeansd_kernels.native.simd import load, multiply_add, store

_ITERATIONS = 3  # The spectrum of text is flat, so it takes one more than dense rows do.


def column_moments(matrix: SparseMatrix) -> Moments:
    weights = np.ones(matrix.n_rows) if matrix.weights is None else matrix.weights
    if not weights.all():
        matrix, weights = matrix.subset(np.flatnonzero(weights), None), weights[weights > 0]
    columns, values, n_features = matrix.values.indices, matrix.values.data, matrix.n_features
    shares = np.repeat(weights / weights.sum(), np.diff(matrix.values.indptr))
    mean = np.bincount(columns, shares * values, n_features).astype(np.float64)
    is_full = np.bincount(columns, minlength=n_features) == matrix.n_rows
    share_of_zeros = np.where(is_full, 0, 1 - np.bincount(columns, shares, n_features)).clip(min=0)
    variance = np.bincount(columns, shares * (values - mean[columns]) ** 2, n_features) + share_of_zeros * mean**2
    return Moments(matrix.low, matrix.high, mean, variance)


def means_by_label(rows: SparseRows, labels: Labels, k: int) -> tuple[Floats, Floats]:
    points, nowhere = rows.points._replace(spherical=False), compress(np.zeros((k, 1)), rows.control)
    clusters = average_clusters(points, plain(labels, np.int32), nowhere, rows.control)
    return expand(clusters.means, rows.matrix.n_features, rows.control), clusters.weights


def distances_by_label(rows: SparseRows, labels: Labels, centers: Floats, metric: Metric) -> Floats:
    sq_dists = rows.measure_by_label(plain(labels, np.int32), compress(centers, rows.control))
    return sq_dists / 2 if metric.spherical else np.sqrt(sq_dists)


def find_principal_components(rows: SparseRows, origin: Floats, guess: Floats, with_residuals: bool) -> Subspace:
    """Run subspace iteration. The origin is subtracted from the products, since the rows cannot be centred."""
    points, n_features = rows.points, rows.matrix.n_features
    radius = np.abs(points.values).max(initial=0) or 1  # It keeps the images in range.
    weights, images = points.weights / points.weights.max() / radius, guess
    for iteration in range(_ITERATIONS + 1):
        rows.control.check()
        basis = orthonormalize(np.pad(images, ((0, 0), (0, -n_features % 8))))[:, :n_features]
        coordinates = _multiply(points, np.ascontiguousarray(basis.T[points.column_of]))
        coordinates -= np.einsum("ij,j", basis, origin)
        if iteration < _ITERATIONS:
            weighted = coordinates * weights[:, None]
            images = -np.outer(weighted.sum(axis=0), origin)
            images[:, points.column_of] += _multiply_transposed(points, weighted).T
    if not with_residuals:
        return Subspace(basis, coordinates, np.empty(0))
    residuals = rows.measure_to(origin) - np.einsum("ij,ij->i", coordinates, coordinates)
    return Subspace(basis, coordinates, residuals.clip(min=0))


@kernel
def _multiply(points: Points, by_slot: Floats) -> Floats:
    size = by_slot.shape[1]
    by_row = np.zeros((len(points.weights), size))
    for row in range(len(by_row)):
        for at in range(points.indptr[row], points.indptr[row + 1]):
            for lane in range(0, size, 8):
                term, sums = load(by_slot, points.slots[at] * size + lane, 8), load(by_row, row * size + lane, 8)
                store(by_row, row * size + lane, multiply_add(term, points.values[at], sums))
    return by_row


@kernel
def _multiply_transposed(points: Points, by_row: Floats) -> Floats:
    size = by_row.shape[1]
    by_slot = np.zeros((len(points.column_of), size))
    for row in range(len(by_row)):
        for at in range(points.indptr[row], points.indptr[row + 1]):
            for lane in range(0, size, 8):
                place, term = points.slots[at] * size + lane, load(by_row, row * size + lane, 8)
                store(by_slot, place, multiply_add(term, points.values[at], load(by_slot, place, 8)))
    return by_slot
