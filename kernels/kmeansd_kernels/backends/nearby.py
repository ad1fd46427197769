"""`Rows.assign_nearby`, in which a row is compared with only a few centres, and `Rows.find_neighbours`.

Here are what they take, and their plain forms: float64 NumPy on the host, against which the tuned forms are checked.
A GPU that cannot run the tuned kernels has `assign_nearby_on_device`.
"""

from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import Matrix

_CHUNK_VALUES = 1 << 22  # of rows or of scores, held at once: 32 MiB


class NearbySearch(NamedTuple):
    """A row with label l takes the centre of least score among `candidates[l]`, or the first of those that tie.

    Its score for centre j is their squared distance, times `own_factor` if j is l.
    """

    centers: Floats  # (k, n_features)
    # (labels, m): distinct centres, at least one, and then -1s. Distances are measured about the first of them.
    candidates: Labels
    own_factor: float  # above 0
    axes: Floats  # (k, n_features), each of length 1 or 0: see `NearbyTotals.moments`
    restart: bool  # The rows first take the labels of the last `assign`, which may have had another k.


class NearbyTotals(NamedTuple):
    """Sums over the rows, by their new labels. A row has weight w, and its residual r is row - centre."""

    residuals: Floats  # (k, n_features): w r
    moments: Floats  # (k, n_features): w (r · axis) r, which is a step of power iteration toward the principal axis
    weights: Floats  # (k,): w
    costs: Floats  # (k,): w |r|²
    removal_costs: Floats  # (k,): w (the second least score - the least), which is 0 for a row with one candidate


def new_totals(k: int, n_features: int) -> NearbyTotals:
    return NearbyTotals(np.zeros((k, n_features)), np.zeros((k, n_features)), *(np.zeros(k) for _ in range(3)))


def assign_nearby(matrix: Matrix, labels: Labels, search: NearbySearch, control: Control) -> NearbyTotals:
    """Change `labels` in place."""
    totals = new_totals(*search.centers.shape)
    step = max(_CHUNK_VALUES // max(matrix.n_features, search.candidates.shape[1]), 1)
    for start in range(0, matrix.n_rows, step):
        control.check()
        chunk = np.arange(start, min(start + step, matrix.n_rows))
        points, weights = matrix.take(chunk), matrix.weights_of(chunk)
        labels[chunk], margins = _choose_centers(points, labels[chunk], search)
        _add_rows(totals, points, np.ones(len(chunk)) if weights is None else weights, labels[chunk], margins, search)
    return totals


def assign_nearby_on_device(
    xp: ModuleType, chunks: Iterable[tuple[slice, Any]], labels: Any, weights: Any, search: NearbySearch
) -> NearbyTotals:
    """Change `labels` in place, in plain CuPy. Only the totals leave the device."""
    centers, candidates, axes = map(xp.asarray, (search.centers, search.candidates, search.axes))
    totals = [xp.zeros(each.shape) for each in new_totals(*centers.shape)]
    for run, points in chunks:
        rows, listed = xp.arange(len(points)), candidates[labels[run]]
        differences = points[:, None, :] - centers[xp.maximum(listed, 0)]
        factors = xp.where(listed == labels[run, None], search.own_factor, 1.0)
        scores = xp.where(listed < 0, np.inf, (differences * differences).sum(axis=2) * factors)
        best, least = scores.argmin(axis=1), scores.min(axis=1)
        second = xp.where(xp.arange(listed.shape[1]) == best[:, None], np.inf, scores).min(axis=1)
        labels[run], residuals = listed[rows, best], differences[rows, best]
        moments = residuals * (residuals * axes[labels[run]]).sum(axis=1)[:, None]
        margins = xp.where(second < np.inf, second - least, 0.0)
        terms = residuals, moments, xp.ones(len(points)), (residuals * residuals).sum(axis=1), margins
        # A product sums in a fixed order, which atomic scatter-adds do not.
        membership = (xp.arange(len(centers))[:, None] == labels[None, run]) * weights[run]
        for total, term in zip(totals, terms, strict=True):
            total += membership @ term
    return NearbyTotals(*(total.get() for total in totals))


def find_neighbours(centers: Floats, n_neighbours: int, control: Control) -> Labels:
    neighbours = np.empty((len(centers), n_neighbours), np.int32)
    for index, center in enumerate(centers):
        control.check()
        sq_dists = ((centers - center) ** 2).sum(axis=1)
        sq_dists[index] = -1
        neighbours[index] = sq_dists.argsort(kind="stable")[:n_neighbours]
    return neighbours


def _choose_centers(points: Floats, labels: Labels, search: NearbySearch) -> tuple[Labels, Floats]:
    """Return each row's new label, and by how much its second least score exceeds the least."""
    chosen, margins, order = labels.copy(), np.zeros(len(points)), labels.argsort(kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        label = labels[members[0]]
        candidates = search.candidates[label][search.candidates[label] >= 0]
        origin = search.centers[candidates[0]]
        rows, centers = points[members] - origin, search.centers[candidates] - origin
        sq_dists = (rows * rows).sum(axis=1)[:, None] + (centers * centers).sum(axis=1) - 2 * rows @ centers.T
        scores = sq_dists * np.where(candidates == label, search.own_factor, 1)
        chosen[members] = candidates[scores.argmin(axis=1)]
        margins[members] = np.ptp(np.sort(scores, axis=1)[:, :2], axis=1)
    return chosen, margins


def _add_rows(
    totals: NearbyTotals, points: Floats, weights: Floats, labels: Labels, margins: Floats, search: NearbySearch
) -> None:
    residuals = points - search.centers[labels]
    projections = (residuals * search.axes[labels]).sum(axis=1, keepdims=True)
    terms = residuals, residuals * projections, np.ones(len(points)), (residuals**2).sum(axis=1), margins
    for total, term in zip(totals, terms, strict=True):
        np.add.at(total, labels, (term.T * weights).T)
