"""`metric=haversine`: rows of latitude and longitude are clustered as unit vectors, as they would be under cosine."""

from dataclasses import replace

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.data.sphere import to_degrees, to_unit_vectors
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.result import Fit

LATITUDES, LONGITUDES = (-90, 90), (-180, 360)  # Longitudes may run from -180 to 180, or from 0 to 360.
OPEN_SEA_DEGREES = 4.2  # No land has both its latitude and its longitude within this of 0.
_CHUNK_ROWS = 2**14


def convert_places(places: DenseValues, control: Control, name: str = "the data") -> Floats:
    """Check the degrees, and return unit vectors."""
    if places.ndim != 2 or places.dtype.kind not in "fiub":
        raise BadDataError("The data must be a matrix of real numbers.")
    if places.shape[1] != 2:
        raise BadDataError(
            f"metric=haversine takes two columns, latitude then longitude, but {name} has {places.shape[1]:,}."
        )
    vectors = np.empty((len(places), 3))
    for start in range(0, len(places), _CHUNK_ROWS):
        control.check()
        chunk = places[start : start + _CHUNK_ROWS]
        if not are_degrees(*chunk.T):
            raise BadDataError(_describe_bad_degrees(chunk, start, name))
        vectors[start : start + _CHUNK_ROWS] = to_unit_vectors(chunk)
    return vectors


def are_degrees(latitudes: Numbers, longitudes: Numbers) -> bool:
    columns = (latitudes, LATITUDES), (longitudes, LONGITUDES)
    return all(low <= column.min() <= column.max() <= high for column, (low, high) in columns)


def may_be_radians(latitudes: Numbers, longitudes: Numbers) -> bool:
    """Read as degrees, radians all lie in the open sea around 0, 0."""
    return all(-OPEN_SEA_DEGREES < each.min() <= each.max() < OPEN_SEA_DEGREES for each in (latitudes, longitudes))


def warn_of_radians(fit: Fit, places: DenseValues) -> None:
    if all(may_be_radians(*places[at : at + _CHUNK_ROWS].T) for at in range(0, len(places), _CHUNK_ROWS)):
        fit.warnings.append(
            "metric=haversine takes degrees, and all these places lie at sea near 0°N 0°E. "
            "If they are in radians, convert them."
        )


def _describe_bad_degrees(chunk: Numbers, start: int, name: str) -> str:
    lows, highs = np.transpose([LATITUDES, LONGITUDES])
    row, column = np.argwhere(~((chunk >= lows) & (chunk <= highs)))[0]
    coordinate = ("latitude", "longitude")[column]
    swapped = " The columns may be swapped: latitude comes first." if are_degrees(*chunk.T[::-1]) else ""
    return (
        f"Row {start + row} of {name} (counting from 0) has a {coordinate} of {chunk[row, column]:.10g}, but "
        f"metric=haversine takes degrees from {lows[column]} to {highs[column]}.{swapped}"
    )


def convert_config(config: Config, control: Control) -> Config:
    if config.scale != "none":
        raise BadDataError("metric=haversine measures degrees as they are, so it cannot go with 'scale'.")
    if config.init_range:
        raise BadDataError("Option 'init_range' is one range for all columns, so it cannot go with metric=haversine.")
    return (
        config if isinstance(config.init, str) else replace(config, init=convert_places(config.init, control, "init"))
    )


def restore_degrees(fit: Fit, places: DenseValues, control: Control) -> None:
    """Turn the centroids and their path into degrees, with longitudes from 0 to 360 if the data's are."""
    runs_to_360 = any(places[at : at + _CHUNK_ROWS][:, 1].max() > 180 for at in range(0, len(places), _CHUNK_ROWS))

    def convert(vectors: Floats) -> Floats:
        control.check()
        degrees = to_degrees(vectors)
        if runs_to_360:
            degrees[:, 1] %= 360
        return degrees

    fit.centroids = convert(fit.centroids) if fit.medoids is None else places[fit.medoids].astype(np.float64)
    for index, snapshot in enumerate(fit.path):
        fit.path[index] = replace(snapshot, centroids=convert(snapshot.centroids))
