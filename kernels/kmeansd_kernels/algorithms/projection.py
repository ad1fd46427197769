"""Wide rows seen along their main directions, where a search is far quicker and is not misled by noise.

The means of k clusters span fewer than k directions, which lie close to the main ones (Drineas, Frieze, Kannan, Vempala
and Vinay, "Clustering large graphs via the singular value decomposition", 2004).
"""

from dataclasses import dataclass, replace

import numpy as np

from kmeansd_kernels.algorithms.breathing import Minimum
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.merging import merge_cheapest
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.small import SmallBackend, is_small
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.origins import choose_origin_spacing
from kmeansd_kernels.native.pca import find_principal_components
from kmeansd_kernels.native.reader import round_up

_MIN_DIRECTIONS, _MAX_DIRECTIONS = 24, 128  # the search moves to the host, so it must be light
_PRODUCTS_PER_SECOND = 3e9  # of rows × columns × directions, on one slow core
_MIN_NARROWING = 3


@dataclass(frozen=True, slots=True)
class Projection:
    context: FitContext  # the same rows in the same order, with fewer columns
    leftover: float = 0.0  # what the other columns add to the inertia, whatever the centres; if asked for
    origin: Floats | None = None
    basis: Floats | None = None

    def lifted(self, centers: Floats) -> Floats:
        """In the original columns. Each row keeps its nearest centre."""
        if self.basis is None:
            return centers
        lifted: Floats = np.einsum("ij,jk", centers, self.basis) + self.origin
        if self.context.spherical:  # a centre that is still a projected row is too short
            lengths = np.linalg.norm(lifted, axis=1, keepdims=True)
            np.divide(lifted, lengths, out=lifted, where=lengths > 0)
        return lifted

    def may_hide_better(self, found: Minimum) -> bool:
        """Whether a centre could gain more in the directions left out than the least useful one gains here.

        A split gains at most the spread along its direction, and those left out spread less than the last one kept.
        """
        context, k = self.context, len(found.centers)
        if self.basis is None or k == 1:
            return False
        context.rows.assign(merge_cheapest(found.centers, found.cluster_weights, k - 1, context.spherical))
        gain = context.rows.measure().squared.sum() - found.cost
        last, weights = context.rows.matrix.values[:, -1], context.rows.matrix.weights
        spread = np.average((last - np.average(last, weights=weights)) ** 2, weights=weights)
        return bool(gain < spread * found.cluster_weights.sum())


def projected(context: FitContext, k: int, with_leftover: bool = False) -> Projection:
    """For a search among up to k centres. Where that would save little, it is the job itself."""
    rows, points = context.rows, context.rows.matrix
    directions = round_up(max(2 * k + 8, _MIN_DIRECTIONS), 8)
    if (
        directions > min(_MAX_DIRECTIONS, min(points.n_rows, points.n_features) / _MIN_NARROWING)
        or rows.metric.norm == 1
    ):
        return Projection(context)
    seconds = points.n_rows * points.n_features * directions / _PRODUCTS_PER_SECOND
    if is_small(points.n_rows, points.n_features, k) or rows.control.seconds_left < seconds:
        return Projection(context)
    origin = np.zeros(points.n_features) if context.spherical else points.origin
    guess = rows.take(context.random_rows(directions)) - origin
    guess += context.rng.uniform(-1e-3, 1e-3, guess.shape) * np.abs(guess).max(axis=1, keepdims=True)  # rows may repeat
    basis, values, leftovers = find_principal_components(points, origin, guess, rows.control, with_leftover)
    zeros, amid = np.zeros(directions), np.median(values[:: len(values) // 32], axis=0)
    narrow = DenseMatrix(values, points.weights, zeros, zeros + 1, None, values.min(axis=0), values.max(axis=0), amid)
    if not context.spherical:
        narrow = replace(narrow, origin_spacing=choose_origin_spacing(narrow))
    backend = SmallBackend() if is_small(points.n_rows, directions, k) else CpuBackend()
    leftover = float((leftovers if points.weights is None or not with_leftover else leftovers * points.weights).sum())
    return Projection(replace(context, rows=backend.load(narrow, rows.metric, rows.control)), leftover, origin, basis)
