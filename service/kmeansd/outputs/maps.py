"""Projects places onto a map whose units are km in both directions, and traces its graticule and territories."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.preprocess.places import find_cut, wrap
from kmeansd.outputs.wording import format_latitude, format_longitude
from kmeansd_kernels.arrays import Floats, Labels, Numbers
from kmeansd_kernels.data.sphere import EARTH_RADIUS_KM, project_azimuthal, to_degrees, to_unit_vectors

_MAX_AZIMUTHAL_DEGREES = 55  # from the middle; beyond it, shapes are squashed by over a fifth
# These define the Equal Earth projection (Šavrič, Patterson and Jenny, 2018), lowest power first.
_EQUAL_EARTH = np.polynomial.Polynomial([0, 1.340264, 0, -0.081106, 0, 0, 0, 0.000893, 0, 0.003796])
_STEPS = sorted([step / 10**power for power in range(7) for step in (1, 2, 5)] + [10, 15, 30, 60])  # in degrees
_MAX_LINES, _POINTS_IN_A_LINE = 12, 400


class GridLine(NamedTuple):
    points: Floats  # from south to north, or from west to east
    label: str
    is_meridian: bool


class Map:
    """A region is drawn in Lambert's azimuthal projection, and the world in Equal Earth. Both keep areas true."""

    def __init__(self, places: Numbers) -> None:
        vectors = to_unit_vectors(places)
        self._middle = to_degrees(vectors.mean(axis=0, keepdims=True))[0]
        cosines = np.einsum("ij,j", vectors, to_unit_vectors(self._middle[None])[0])
        self.is_world = bool(cosines.min() < math.cos(math.radians(_MAX_AZIMUTHAL_DEGREES)))
        if self.is_world:
            self._middle = np.array([0, find_cut(places[:, 1]) + 180])
        latitude, longitude = format_latitude(self._middle[0], 3), format_longitude(self._middle[1], 3)
        self.axes = [f"km east of {longitude}", f"km north of {latitude}"]

    def project(self, places: Numbers) -> Floats:
        if not self.is_world:
            return project_azimuthal(to_unit_vectors(places), self._middle)
        return _project_equal_earth(places[:, 0], wrap(places[:, 1] - self._middle[1], -180))

    def trace_graticule(self, reach_km: float) -> Iterator[GridLine]:
        """Yield the parallels and meridians that come within this distance of the map's origin."""
        latitude, longitude = self._middle
        reach = 90 if self.is_world else min(math.degrees(reach_km / EARTH_RADIUS_KM) * 1.1, 150)
        half_width = 180 - 1e-9
        if abs(latitude) + reach < 90:
            half_width = math.degrees(math.asin(math.sin(math.radians(reach)) / math.cos(math.radians(latitude))))
        latitudes = np.linspace(max(latitude - reach, -90), min(latitude + reach, 90), _POINTS_IN_A_LINE)
        longitudes = np.linspace(longitude - half_width, longitude + half_width, _POINTS_IN_A_LINE)
        for is_meridian, across, along in ((False, latitudes, longitudes), (True, longitudes, latitudes)):
            step = next(each for each in _STEPS if each * _MAX_LINES >= across[-1] - across[0])
            describe = format_longitude if is_meridian else format_latitude
            for number in range(math.ceil(across[0] / step), math.floor(across[-1] / step) + 1):
                line = np.column_stack([np.full(len(along), number * step), along])
                points = self.project(line[:, ::-1] if is_meridian else line)
                if is_meridian or abs(number * step) < 90:
                    yield GridLine(points, describe(number * step, 6), is_meridian)

    def trace_edge(self) -> Floats:
        """Return the outline of the world."""
        latitudes = np.linspace(-90, 90, _POINTS_IN_A_LINE)
        return _project_equal_earth(np.append(latitudes, -latitudes), np.repeat([-180.0, 180.0], len(latitudes)))

    def trace_territories(self, places: Numbers, labels: Labels, centroids: Floats) -> Iterator[tuple[int, Floats]]:
        """Yield each cluster with the convex hull of its places. One that the world's edge cuts has two."""
        points, sides = self.project(places), np.zeros(len(labels), bool)
        if self.is_world:
            own, centers = (wrap(each[:, 1] - self._middle[1], -180) for each in (places, centroids))
            sides = np.abs(own - centers[labels]) > 180
        pieces = 2 * labels + sides
        order = np.lexsort((points[:, 1], points[:, 0], pieces))
        for rows in np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1):
            ordered = points[rows].tolist()
            yield int(labels[rows[0]]), np.array(_trace_half_hull(ordered) + _trace_half_hull(ordered[::-1]))


def _project_equal_earth(latitudes: Numbers, degrees_east: Floats) -> Floats:
    angles = np.arcsin(math.sqrt(3) / 2 * np.sin(np.radians(latitudes, dtype=np.float64)))
    east = 2 / math.sqrt(3) * np.radians(degrees_east) * np.cos(angles) / _EQUAL_EARTH.deriv()(angles)
    points: Floats = EARTH_RADIUS_KM * np.column_stack([east, _EQUAL_EARTH(angles)])
    return points


def _trace_half_hull(ordered: list[list[float]]) -> list[list[float]]:
    """This is Andrew's monotone chain, over points in order of x and then y."""
    hull: list[list[float]] = []
    for x, y in ordered:
        while len(hull) > 1:
            (first_x, first_y), (last_x, last_y) = hull[-2:]
            if (last_x - first_x) * (y - first_y) > (last_y - first_y) * (x - first_x):
                break
            hull.pop()
        hull.append([x, y])
    return hull
