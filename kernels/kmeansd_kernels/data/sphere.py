"""Places on the globe as unit vectors. The nearer of two places by the chord is also the nearer along the surface."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers

EARTH_RADIUS_KM = 6371.0


def to_unit_vectors(degrees: Numbers) -> Floats:
    """Convert rows of latitude and longitude."""
    latitudes, longitudes = np.radians(degrees.T, dtype=np.float64, order="C")
    from_axis = np.cos(latitudes)
    return np.column_stack([from_axis * np.cos(longitudes), from_axis * np.sin(longitudes), np.sin(latitudes)])


def to_degrees(vectors: Floats) -> Floats:
    """Return the latitude and longitude that each vector points to, whatever its length."""
    x, y, z = vectors.T
    degrees: Floats = np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))
    return degrees


def convert_chords_to_km(chords: Floats) -> Floats:
    """Turn distances between unit vectors into great-circle distances, in place."""
    chords /= 2
    np.arcsin(np.minimum(chords, 1, out=chords), out=chords)
    chords *= 2 * EARTH_RADIUS_KM
    return chords


def project_azimuthal(vectors: Floats, middle: Floats) -> Floats:
    """Return km east and north of `middle`, a latitude and longitude, by Lambert's azimuthal equal-area projection."""
    latitude, longitude = middle
    axes = to_unit_vectors(np.array([[0, longitude + 90], [latitude + 90, longitude], [latitude, longitude]]))
    local = np.einsum("ij,kj->ik", vectors, axes)
    projected: Floats = local[:, :2] * EARTH_RADIUS_KM * np.sqrt(2 / np.maximum(1 + local[:, 2:], 1e-12))
    return projected
