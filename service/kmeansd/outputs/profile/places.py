"""Describes clusters of places on the globe by where they lie, since no mean latitude is high or low there."""

import math

import numpy as np

from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.profile.findings import Findings
from kmeansd.outputs.wording import format_latitude, format_longitude, rounded
from kmeansd.runtime.cancellation import cancellable
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.data.sphere import EARTH_RADIUS_KM, to_degrees, to_unit_vectors

_CHUNK_ROWS = 2**15
_KM_IN_A_DEGREE = math.radians(EARTH_RADIUS_KM)
_MIN_DECIMALS, _MAX_DECIMALS = 1, 6


def locate_clusters(outcome: AnyOutcome, findings: list[Findings]) -> Floats:
    """Note where each cluster lies and how far it spreads, and return its mean place."""
    prepared, centroids = outcome.prepared, outcome.model.centroids
    sums, totals, distances = np.zeros((len(centroids), 3)), np.zeros(len(centroids)), np.zeros(len(centroids))
    for start in cancellable(range(0, len(outcome.labels), _CHUNK_ROWS), outcome.control):
        rows = slice(start, start + _CHUNK_ROWS)
        labels = outcome.labels[rows]
        weights = np.ones(len(labels)) if prepared.weights is None else prepared.weights[rows]
        np.add.at(sums, labels, to_unit_vectors(prepared.dense[rows]) * weights[:, None])
        np.add.at(totals, labels, weights)
        if outcome.distances is not None:
            np.add.at(distances, labels, outcome.distances[rows] * weights)
    # The last decimal is finer than the clusters' radius, which tells neighbours apart.
    radius = outcome.result.error / _KM_IN_A_DEGREE
    decimals = min(max(math.ceil(-math.log10(radius or 1e-9)) + 1, _MIN_DECIMALS), _MAX_DECIMALS)
    for cluster, found in cancellable(enumerate(findings), outcome.control):
        latitude, longitude = centroids[cluster].tolist()
        found.location = f"{format_latitude(latitude, decimals)} {format_longitude(longitude, decimals)}"
        if outcome.distances is not None and totals[cluster]:
            found.mean_distance = f"{rounded(float(distances[cluster] / totals[cluster]))} km"
    means = np.where(totals[:, None] > 0, to_degrees(sums), centroids)
    if centroids[:, 1].max() > 180:
        means[:, 1] %= 360
    return means
