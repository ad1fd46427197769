"""Wide rows seen along their main directions, where a search is far quicker and is not misled by noise.

The means of k clusters span fewer than k directions, which lie close to the main ones (Drineas, Frieze, Kannan, Vempala
and Vinay, "Clustering large graphs via the singular value decomposition", 2004).
"""

from dataclasses import dataclass, replace

import numpy as np

from kmeansd_kernels.algorithms.breathing import Minimum
from kmeansd_kernels.algorithms.job import Job
from kmeansd_kernels.algorithms.merging import merge_cheapest
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.small import SmallBackend, is_small
from kmeansd_kernels.native.origins import choose_origin_spacing
from kmeansd_kernels.native.source import round_up
from kmeansd_kernels.native.subspace import main_subspace
from kmeansd_kernels.points import Points

_LEAST_DIRECTIONS, _MOST_DIRECTIONS = 24, 128  # the search moves to the host, so it must be light
_PRODUCTS_PER_SECOND = 3e9  # of rows × columns × directions, on one slow core
_LEAST_NARROWING = 3


@dataclass(frozen=True, slots=True)
class Projection:
    job: Job  # the same rows in the same order, with fewer columns
    leftover: float = 0.0  # what the other columns add to the inertia, whatever the centres; if asked for
    origin: Floats | None = None
    basis: Floats | None = None

    def lifted(self, centers: Floats) -> Floats:
        """In the original columns. Each row keeps its nearest centre."""
        if self.basis is None:
            return centers
        lifted: Floats = np.einsum("ij,jk", centers, self.basis) + self.origin
        if self.job.spherical:  # a centre that is still a projected row is too short
            lengths = np.linalg.norm(lifted, axis=1, keepdims=True)
            np.divide(lifted, lengths, out=lifted, where=lengths > 0)
        return lifted

    def may_hide_better(self, found: Minimum) -> bool:
        """Whether a centre could gain more in the directions left out than the least useful one gains here.

        A split gains at most the spread along its direction, and those left out spread less than the last one kept.
        """
        job, k = self.job, len(found.centers)
        if self.basis is None or k == 1:
            return False
        job.rows.assign(merge_cheapest(found.centers, found.cluster_weights, k - 1, job.spherical))
        gain = job.rows.measure().squared.sum() - found.cost
        last, weights = job.rows.points.values[:, -1], job.rows.points.weights
        spread = np.average((last - np.average(last, weights=weights)) ** 2, weights=weights)
        return bool(gain < spread * found.cluster_weights.sum())


def projected(job: Job, k: int, with_leftover: bool = False) -> Projection:
    """For a search among up to k centres. Where that would save little, it is the job itself."""
    rows, points = job.rows, job.rows.points
    directions = round_up(max(2 * k + 8, _LEAST_DIRECTIONS), 8)
    if directions > min(_MOST_DIRECTIONS, min(points.count, points.width) / _LEAST_NARROWING) or rows.norm == 1:
        return Projection(job)
    seconds = points.count * points.width * directions / _PRODUCTS_PER_SECOND
    if is_small(points.count, points.width, k) or rows.watch.seconds_left < seconds:
        return Projection(job)
    origin = np.zeros(points.width) if job.spherical else points.origin
    guess = rows.take(job.random_rows(directions)) - origin
    guess += job.rng.uniform(-1e-3, 1e-3, guess.shape) * np.abs(guess).max(axis=1, keepdims=True)  # rows may repeat
    basis, values, leftovers = main_subspace(points, origin, guess, rows.watch, with_leftover)
    zeros, amid = np.zeros(directions), np.median(values[:: len(values) // 32], axis=0)
    narrow = Points(values, points.weights, zeros, zeros + 1, None, values.min(axis=0), values.max(axis=0), amid)
    if not job.spherical:
        narrow = replace(narrow, origin_spacing=choose_origin_spacing(narrow))
    backend = SmallBackend() if is_small(points.count, directions, k) else CpuBackend()
    leftover = float((leftovers if points.weights is None or not with_leftover else leftovers * points.weights).sum())
    return Projection(replace(job, rows=backend.load(narrow, rows.norm, rows.watch)), leftover, origin, basis)
