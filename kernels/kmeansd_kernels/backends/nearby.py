"""`Rows.assign_nearby`, in which a row is compared with only a few centres: what it takes, and its plain form."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import Matrix

_CHUNK_VALUES = 1 << 22  # of rows or of scores, held at once: 32 MiB


class NearbySearch(NamedTuple):
    """A row with label l takes the centre of least score among `candidates[l]`, or the first of those that tie.

    Its score for centre j is their squared distance, times `own_factors[j]` if j is l, and else `other_factors[j]`.
    """

    centers: Floats  # (k, n_features)
    # (labels, m): distinct centres, at least one, and then -1s. Distances are measured about the first of them.
    candidates: Labels
    own_factors: Floats  # (k,), above 0
    other_factors: Floats  # (k,), above 0
    axes: Floats  # (k, n_features), each of length 1 or 0: see `NearbyTotals.moments`
    restart: bool  # The rows first take the labels of the last `assign`, which may have had another k.
    batch: int = 0  # Only the rows `batch::n_batches` take part. The others keep their labels.
    n_batches: int = 1


class NearbyTotals(NamedTuple):
    """Sums over the batch's rows, by their new labels. A row has weight w, and its residual r is row - centre."""

    residuals: Floats  # (k, n_features): w r
    moments: Floats  # (k, n_features): w (r · axis) r, which is a step of power iteration toward the principal axis
    weights: Floats  # (k,): w
    sq_weights: Floats  # (k,): w²
    costs: Floats  # (k,): w |r|²
    removal_costs: Floats  # (k,): w (the second least score - the least), which is 0 for a row with one candidate


def new_totals(k: int, n_features: int) -> NearbyTotals:
    return NearbyTotals(np.zeros((k, n_features)), np.zeros((k, n_features)), *(np.zeros(k) for _ in range(4)))


def assign_nearby(matrix: Matrix, labels: Labels, search: NearbySearch, control: Control) -> NearbyTotals:
    """Change `labels` in place. This is float64 NumPy on the host, against which the tuned forms are checked."""
    totals, batch = new_totals(*search.centers.shape), np.arange(search.batch, matrix.n_rows, search.n_batches)
    step = max(_CHUNK_VALUES // max(matrix.n_features, search.candidates.shape[1]), 1)
    for start in range(0, len(batch), step):
        control.check()
        chunk = batch[start : start + step]
        points, weights = matrix.take(chunk), matrix.weights_of(chunk)
        labels[chunk], margins = _choose_centers(points, labels[chunk], search)
        _add_rows(totals, points, np.ones(len(chunk)) if weights is None else weights, labels[chunk], margins, search)
    return totals


def _choose_centers(points: Floats, labels: Labels, search: NearbySearch) -> tuple[Labels, Floats]:
    """Return each row's new label, and by how much its second least score exceeds the least."""
    chosen, margins, order = labels.copy(), np.zeros(len(points)), labels.argsort(kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        label = labels[members[0]]
        candidates = search.candidates[label][search.candidates[label] >= 0]
        origin = search.centers[candidates[0]]
        rows, centers = points[members] - origin, search.centers[candidates] - origin
        sq_dists = (rows * rows).sum(axis=1)[:, None] + (centers * centers).sum(axis=1) - 2 * rows @ centers.T
        factors = np.where(candidates == label, search.own_factors[candidates], search.other_factors[candidates])
        scores = sq_dists * factors
        chosen[members] = candidates[scores.argmin(axis=1)]
        margins[members] = np.ptp(np.sort(scores, axis=1)[:, :2], axis=1)
    return chosen, margins


def _add_rows(
    totals: NearbyTotals, points: Floats, weights: Floats, labels: Labels, margins: Floats, search: NearbySearch
) -> None:
    residuals = points - search.centers[labels]
    projections = (residuals * search.axes[labels]).sum(axis=1, keepdims=True)
    terms = residuals, residuals * projections, np.ones(len(points)), weights, (residuals**2).sum(axis=1), margins
    for total, term in zip(totals, terms, strict=True):
        np.add.at(total, labels, (term.T * weights).T)
