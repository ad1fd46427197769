"""What algorithms do on the host, wherever the rows live.

This is their only way to the kernels that read a matrix, so they need not know how it is stored.
"""

from dataclasses import replace

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.interface import Rows, Totals
from kmeansd_kernels.backends.small import SmallRows, is_small
from kmeansd_kernels.backends.sparse import summaries
from kmeansd_kernels.backends.sparse.hartigan import Partition as Partition
from kmeansd_kernels.backends.sparse.hartigan import PassOutcome as PassOutcome
from kmeansd_kernels.backends.sparse.rows import SparseRows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import METRICS, Metric
from kmeansd_kernels.native import columns, distances, pca, reader, sums
from kmeansd_kernels.native.origins import choose_origin_spacing


def is_sparse(rows: Rows) -> bool:
    return isinstance(rows, SparseRows)


def is_on_device(rows: Rows) -> bool:
    """Tell whether the rows came as a tensor on a GPU, so that the host has no copy of them."""
    return not is_sparse(rows) and rows.matrix.is_on_device


def load_on_host(rows: Rows) -> Rows:
    """Return rows that `open_reader` takes."""
    return CpuBackend().load(rows.matrix.on_host(), rows.metric, rows.control) if is_on_device(rows) else rows


def load_subset(rows: Rows, indices: Indices, weights: Floats | None, k: int) -> Rows:
    """Load some rows to be assigned to k centres. A small subset is quicker on the host than on any device."""
    if is_small(len(indices), rows.matrix.n_features, k) and not is_sparse(rows):
        return SmallRows(rows.matrix.subset(indices, weights).on_host(), rows.metric, rows.control)
    return rows.subset(indices, weights)


def load_for_shortlists(rows: Rows, indices: Indices | None, k: int) -> Rows:
    """Load some rows, or all if there are no indices. The small back end has only the plain form of `shortlist`."""
    if not is_small(rows.matrix.n_rows if indices is None else len(indices), rows.matrix.n_features, k):
        return rows if indices is None else rows.subset(indices, None)
    matrix = rows.matrix if indices is None else rows.matrix.subset(indices, None)
    return CpuBackend().load(matrix.on_host(), rows.metric, rows.control)


def load_coordinates(rows: Rows, coordinates: Floats, k: int) -> Rows:
    """Load other coordinates of the same rows, to be assigned to k centres."""
    matrix = _wrap(coordinates, rows.matrix.weights, np.median(coordinates[:: len(coordinates) // 32], axis=0))
    if not rows.metric.spherical:
        matrix = replace(matrix, origin_spacing=choose_origin_spacing(matrix))
    load = SmallRows if is_small(matrix.n_rows, matrix.n_features, k) else CpuBackend().load
    return load(matrix, rows.metric, rows.control)


def load_points(points: Floats, weights: Floats | None, control: Control) -> Rows:
    """Load a few thousand points that lie about zero, under the Euclidean metric."""
    return SmallRows(_wrap(points, weights, np.zeros(points.shape[1])), METRICS["euclidean"], control)


def _wrap(points: Floats, weights: Floats | None, origin: Floats) -> DenseMatrix:
    values, zeros = np.ascontiguousarray(points), np.zeros(points.shape[1])
    return DenseMatrix(values, weights, zeros, zeros + 1, None, points.min(axis=0), points.max(axis=0), origin)


def open_reader(rows: Rows) -> reader.Reader:
    """Return the rows in the form that a compiled loop reads."""
    return reader.make_reader(rows.matrix)


def open_partition(rows: Rows, labels: Numbers) -> Partition:
    """Divide sparse rows by these labels, for Hartigan's method to go on from."""
    assert isinstance(rows, SparseRows)
    return Partition(rows, labels)


def measure_between(rows: Rows, indices: Indices) -> Floats:
    """Return the distance from every one of these sparse rows to each of a few of them."""
    assert isinstance(rows, SparseRows)
    return rows.measure_between(indices)


def summarize_columns(rows: Rows, weighted: bool = True) -> columns.Moments:
    if isinstance(rows, SparseRows):
        return summaries.column_moments(rows.matrix if weighted else replace(rows.matrix, weights=None))
    return columns.column_moments(rows.matrix if weighted else rows.matrix.subset(slice(None), None), rows.control)


def find_principal_components(rows: Rows, origin: Floats, guess: Floats, with_residuals: bool) -> pca.Subspace:
    if isinstance(rows, SparseRows):
        return summaries.find_principal_components(rows, origin, guess, with_residuals)
    return pca.find_principal_components(rows.matrix.on_host(), origin, guess, rows.control, with_residuals)


def project_rows(rows: Rows, direction: Floats) -> Floats:
    """Return each row's product with the direction. Equal rows get equal products."""
    if is_on_device(rows):
        return device_passes.project_rows(rows.matrix, direction, rows.control)
    step = max(2**16 // rows.matrix.n_features, 1)
    blocks = (rows.matrix.take(slice(start, start + step)) for start in range(0, rows.matrix.n_rows, step))
    return np.concatenate([np.einsum("ij,j", block, direction) for block in blocks])


def project_points(points: Floats, guess: Floats, control: Control) -> Floats:
    """Return centred points along their principal components, of which `guess` has one in each row."""
    origin = np.zeros(points.shape[1])
    return pca.find_principal_components(_wrap(points, None, origin), origin, guess, control, False).coordinates


def average_by_label(rows: Rows, labels: Labels, k: int) -> tuple[Floats, Floats]:
    """Return each cluster's mean, which is 0 if it has no rows, and its weight."""
    if isinstance(rows, SparseRows):
        return summaries.means_by_label(rows, labels, k)
    return sums.means_by_label(rows.matrix, labels, k, rows.control)


def sum_by_label(rows: Rows, labels: Labels, centers: Floats, weights: Floats) -> Totals:
    """Return the totals that these labels give, under these weights in place of the rows' own."""
    matrix = rows.matrix.subset(slice(None), weights)
    return Totals(*sums.sums_by_label(matrix, labels, centers, rows.control), 0, 0, matrix.origin_spacing)


def measure_by_label(rows: Rows, labels: Labels, centers: Floats, metric: Metric) -> Floats:
    """Return the distance from each row to the centre that its label names."""
    if isinstance(rows, SparseRows):
        return summaries.distances_by_label(rows, labels, centers, metric)
    return distances.distances_by_label(rows.matrix, labels, centers, metric.name, rows.control)
