"""Names for the array types that cross module borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Labels = NDArray[np.int32]
Indices = NDArray[np.int64]
Numbers = NDArray[Any]


def plain(array: Numbers, dtype: type[np.generic] = np.float64) -> Numbers:
    """Return a writable array in C order, copied only if need be. Numba would compile again for any other kind."""
    array = np.asarray(array, dtype)
    return array if array.flags.carray else array.copy()
