"""What `backends.host` offers of any rows, for sparse ones: column moments, means, distances and PCA."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, plain
from kmeansd_kernels.backends.sparse.means import average_clusters
from kmeansd_kernels.backends.sparse.rows import SparseRows, convert_sq_dists
from kmeansd_kernels.backends.sparse.vectors import Points, compress, expand
from kmeansd_kernels.data.sparse import SparseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.columns import Moments
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.pca import Subspace, orthonormalize
from kmeansd_kernels.native.simd import load, multiply_add, pointer, store

_ITERATIONS = 3  # The spectrum of text is flat, so it takes one more than dense rows do.


def column_moments(matrix: SparseMatrix) -> Moments:
    weights = np.ones(matrix.n_rows) if matrix.weights is None else matrix.weights
    values = matrix.values
    found = _measure_columns(values.indptr, values.indices, values.data, weights / weights.sum(), matrix.n_features)
    return Moments(*found)


@kernel
def _measure_columns(indptr: Indices, columns: Labels, values: Floats, shares: Floats, n_features: int) -> Floats:
    """Return each column's least and greatest value, mean and variance, over the rows that have a share."""
    found, covered, counts = np.zeros((4, n_features)), np.zeros(n_features), np.zeros(n_features, np.int64)
    low, high, n_rows = pointer(found, 0), pointer(found, n_features), 0
    mean, variance = pointer(found, 2 * n_features), pointer(found, 3 * n_features)
    for column in range(n_features):
        low[column], high[column] = np.inf, -np.inf
    for row, share in enumerate(shares):
        n_rows += share > 0
        for at in range(indptr[row], indptr[row + 1] if share else 0):
            column, value = pointer(columns, 0)[at], pointer(values, 0)[at]
            low[column], high[column] = min(low[column], value), max(high[column], value)
            mean[column] += share * value
            pointer(covered, 0)[column] += share
            pointer(counts, 0)[column] += 1
    for row, share in enumerate(shares):
        for at in range(indptr[row], indptr[row + 1] if share else 0):
            column = pointer(columns, 0)[at]
            variance[column] += share * (pointer(values, 0)[at] - mean[column]) ** 2
    for column in range(n_features):
        if counts[column] < n_rows:
            low[column], high[column] = min(low[column], 0.0), max(high[column], 0.0)
            variance[column] += max(1 - covered[column], 0.0) * mean[column] ** 2
    return found


def means_by_label(rows: SparseRows, labels: Labels, k: int) -> tuple[Floats, Floats]:
    points, nowhere = rows.points._replace(spherical=False), compress(np.zeros((k, 1)), rows.control)
    clusters = average_clusters(points, plain(labels, np.int32), nowhere, rows.control)
    return expand(clusters.means, rows.matrix.n_features, rows.control), clusters.weights


def distances_by_label(rows: SparseRows, labels: Labels, centers: Floats, metric: Metric) -> Floats:
    sq_dists = rows.measure_by_label(plain(labels, np.int32), compress(centers, rows.control))
    return convert_sq_dists(sq_dists, metric)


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
