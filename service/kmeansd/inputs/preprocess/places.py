"""A place is two features, a latitude and a longitude. Its longitudes are cut where the rows are not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmeansd_kernels.algorithms.haversine import OPEN_SEA_DEGREES
from kmeansd_kernels.arrays import Floats, Numbers

_DEGREES = np.arange(360)
_NEARNESS = 1 / np.minimum(_DEGREES + 0.5, 359.5 - _DEGREES) ** 2  # of each degree to a cut at 0


@dataclass(frozen=True, slots=True)
class Place:
    latitude: int
    longitude: int
    west: float  # Longitudes are clustered as their equals from here to 360 degrees further east.
    runs_to_360: bool  # The data's own longitudes run from 0, and not from -180.
    zero_is_blank: bool = False  # A latitude and longitude that are both 0 stand for an unknown place.


def is_zero_a_blank(latitudes: Numbers, longitudes: Numbers) -> bool:
    """Geocoders give 0, 0 when they fail. It is a real place only if as many rows lie near it, or on a grid with it."""
    on_equator, on_meridian = latitudes == 0, longitudes == 0
    n_zeros = int((on_equator & on_meridian).sum())
    n_near = int(((np.abs(latitudes) < OPEN_SEA_DEGREES) & (np.abs(longitudes) < OPEN_SEA_DEGREES)).sum())
    n_in_line = int(min(on_equator.sum(), on_meridian.sum()))
    return n_zeros < len(latitudes) and max(n_near, n_in_line) - n_zeros < max(n_zeros, 1)


def find_cut(longitudes: Numbers) -> float:
    """Return the whole meridian with the fewest rows near it, as the western end of a range that holds their median."""
    counts = np.bincount(np.floor(longitudes).astype(np.int16) + 360, minlength=1080)
    around = counts.reshape(3, 360).sum(axis=0)
    cut = int(np.correlate(np.append(around, around[:-1]), _NEARNESS).argmin())
    median = int(counts.cumsum().searchsorted(len(longitudes) / 2)) - 360
    return float(median - (median - cut) % 360)


def wrap(longitudes: Floats, west: float) -> Floats:
    """Those already in the range stay exactly as they are."""
    wrapped: Floats = longitudes - 360 * np.floor((longitudes - west) / 360)
    return wrapped


def wrap_longitudes(rows: Floats, places: Sequence[Place]) -> Floats:
    """Bring the longitudes into their clustered range, in place."""
    for place in places:
        rows[:, place.longitude] = wrap(rows[:, place.longitude], place.west)
    return rows


def unwrap_longitudes(rows: Floats, places: Sequence[Place]) -> Floats:
    """Bring the longitudes back into the data's own range, in place."""
    for place in places:
        rows[:, place.longitude] = wrap(rows[:, place.longitude], 0 if place.runs_to_360 else -180)
    return rows
