"""PCA before a search. On the principal components of wide rows, it is far quicker and is not misled by noise.

The means of k clusters span fewer than k directions, which lie close to the principal ones (Drineas, Frieze, Kannan,
Vempala and Vinay, "Clustering large graphs via the singular value decomposition", 2004).
"""

from dataclasses import dataclass

import numpy as np

from kmeansd_kernels.algorithms.auto.breathing import LocalMinimum
from kmeansd_kernels.algorithms.auto.ward import merge_clusters
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.host import find_principal_components, load_coordinates
from kmeansd_kernels.backends.small import is_small
from kmeansd_kernels.native.reader import round_up
from kmeansd_kernels.tuning import algorithms as tuning


@dataclass(frozen=True, slots=True)
class Projection:
    """Without `components`, it is the identity."""

    context: FitContext  # the same rows in the same order, with fewer columns
    residual: float = 0.0  # what the directions left out add to the inertia, whatever the centres; if asked for
    origin: Floats | None = None
    components: Floats | None = None
    last_variance: float = 0.0  # along the last component

    def inverse_transform(self, centers: Floats) -> Floats:
        """Return the centres in the original columns. Each row keeps its nearest centre."""
        if self.components is None:
            return centers
        restored: Floats = np.einsum("ij,jk", centers, self.components) + self.origin
        if self.context.rows.metric.spherical:  # A centre that is still a projected row is too short.
            lengths = np.linalg.norm(restored, axis=1, keepdims=True)
            np.divide(restored, lengths, out=restored, where=lengths > 0)
        return restored

    def may_hide_clusters(self, found: LocalMinimum) -> bool:
        """Return whether a centre could gain more in the directions left out than the least useful one gains here.

        A split gains at most the variance along its direction, and those left out have less than the last one kept.
        """
        rows, k = self.context.rows, len(found.centers)
        if self.components is None or k == 1:
            return False
        rows.assign(merge_clusters(found.centers, found.cluster_weights, k - 1, rows.metric.code))
        least_gain = rows.measure().squared.sum() - found.cost
        return bool(least_gain < self.last_variance * found.cluster_weights.sum())


def project(context: FitContext, k: int, with_residual: bool = False, origin: Floats | None = None) -> Projection:
    """Reduce the rows for a search among up to k centres. Where that would save little, return the identity."""
    rows, matrix, weights = context.rows, context.matrix, context.matrix.weights
    n_components = round_up(max(2 * k + 8, tuning.MIN_COMPONENTS), 8)
    max_components = min(tuning.MAX_COMPONENTS, min(matrix.n_rows, matrix.n_features) / tuning.MIN_PCA_REDUCTION)
    if n_components > max_components or rows.metric.norm == 1:
        return Projection(context)
    seconds = matrix.n_rows * matrix.n_features * n_components / tuning.PCA_PRODUCTS_PER_SECOND
    if is_small(matrix.n_rows, matrix.n_features, k) or rows.control.seconds_left < seconds:
        return Projection(context)

    if rows.metric.spherical:
        origin = np.zeros(matrix.n_features)
    elif origin is None:
        origin = matrix.origin
    initial_basis = rows.take(context.draw_rows(n_components)) - origin
    # Noise keeps the guesses independent where rows repeat.
    initial_basis += context.rng.uniform(-1e-3, 1e-3, initial_basis.shape) * np.abs(initial_basis).max(
        axis=1, keepdims=True
    )
    components, coordinates, residuals = find_principal_components(rows, origin, initial_basis, with_residual)
    residual = float((residuals * weights if with_residual and weights is not None else residuals).sum())
    last = coordinates[:, -1]
    last_variance = float(np.average((last - np.average(last, weights=weights)) ** 2, weights=weights))
    reduced = context.with_rows(load_coordinates(rows, coordinates, k))
    return Projection(reduced, residual, origin, components, last_variance)
