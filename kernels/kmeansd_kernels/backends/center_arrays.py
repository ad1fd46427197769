"""Arithmetic on arrays with a row for each centre, in NumPy or on the device that holds the rows."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers
from kmeansd_kernels.backends.reference import DeviceArray


class CenterArrays(NamedTuple):
    """Vectors, of shape (k, n_features), stay in `xp`. Whatever has one number for each centre is on the host."""

    xp: ModuleType

    def upload(self, array: Numbers) -> DeviceArray:
        return self.xp.asarray(array)

    def download(self, array: DeviceArray) -> Floats:
        on_host: Floats = array if isinstance(array, np.ndarray) else array.get()
        return on_host

    def dot(self, these: DeviceArray, those: DeviceArray) -> Floats:
        """CuPy's `einsum` would load cuBLAS, and NumPy's saves a temporary array."""
        return self.download(np.einsum("ij,ij->i", these, those) if self.xp is np else (these * those).sum(axis=1))

    def scale(self, vectors: DeviceArray, factors: Numbers) -> DeviceArray:
        return vectors * self.upload(factors[:, None])

    def divide(self, vectors: DeviceArray, divisors: Floats) -> DeviceArray:
        """Divide each vector by its divisor, unless that is 0."""
        return vectors / self.upload(np.where(divisors > 0, divisors, 1)[:, None])

    def normalize(self, vectors: DeviceArray, fallback: DeviceArray, min_length: float) -> tuple[DeviceArray, Floats]:
        """Return the vectors at unit length, and their lengths. One of `min_length` or less takes its fallback."""
        lengths = np.sqrt(self.dot(vectors, vectors))
        units = self.divide(vectors, lengths)
        if (too_short := lengths <= min_length).any():
            units = self.xp.where(self.upload(too_short[:, None]), fallback, units)
        return units, lengths
