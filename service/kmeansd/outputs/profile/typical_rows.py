"""Finds the rows nearest to each centre."""

import numpy as np

from kmeansd.inputs.source import Picture
from kmeansd.outputs.outcome import Outcome
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import Result
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.control import Control

_TYPICAL_ROWS = 3


def find_typical_rows(outcome: Outcome[Result]) -> list[list[int]]:
    """Find the rows nearest to each centre, among those that have weight."""
    assert outcome.distances is not None
    labels, weights, source = outcome.labels, outcome.prepared.weights, outcome.prepared.source
    distances = outcome.distances.copy() if weights is None else np.where(weights > 0, outcome.distances, np.inf)
    typical: list[list[int]] = [[] for _ in range(outcome.result.k)]
    near = np.flatnonzero(distances <= _bound_nearest_distances(labels, distances, len(typical))[labels])
    near = _find_nearest_rows(near, labels[near], distances[near], len(typical), outcome.control)
    rows = source.first_pixels(near) if isinstance(source, Picture) else near
    for cluster, row in zip(labels[near].tolist(), rows.tolist(), strict=True):
        typical[cluster].append(row)
    return typical


def _find_nearest_rows(rows: Indices, labels: Labels, distances: Floats, k: int, control: Control) -> Indices:
    """Find each cluster's nearest row, then its second, and so on. Sorting is slow where most rows tie."""
    found: list[Indices] = []
    for _ in cancellable(range(_TYPICAL_ROWS), control):
        minimum, first = np.full(k, np.inf), np.full(k, len(rows))
        np.minimum.at(minimum, labels, distances)
        tied = np.flatnonzero(distances == minimum[labels])
        np.minimum.at(first, labels[tied], tied)
        found.append(first[np.isfinite(minimum)])
        distances[found[-1]] = np.inf
    return rows.take(np.concatenate(found))


def _bound_nearest_distances(labels: Labels, distances: Floats, k: int) -> Floats:
    """Bound the distance of each cluster's nearest few rows by the largest minimum of as many slices."""
    minimum = np.full((_TYPICAL_ROWS, k), np.inf)
    for part, minima in enumerate(minimum):
        np.minimum.at(minima, labels[part::_TYPICAL_ROWS], distances[part::_TYPICAL_ROWS])
    cutoffs: Floats = minimum.max(axis=0)
    return cutoffs
