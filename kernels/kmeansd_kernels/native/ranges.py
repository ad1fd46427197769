"""Compares a few rows with each column's ranges in one call, where NumPy would take twenty."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers, plain
from kmeansd_kernels.native.jit import kernel


def count_outside(
    values: Numbers, low: Floats, high: Floats, least: Floats, far_low: Floats, far_high: Floats
) -> tuple[int, int]:
    """Return the most values in any column that are unusual, and the number in all columns that are far.

    A usual value lies from `low` to `high`, and is 0 or at least `least` in magnitude.
    """
    return _count(plain(values), plain(low), plain(high), plain(least), plain(far_low), plain(far_high))


@kernel
def _count(
    values: Floats, low: Floats, high: Floats, least: Floats, far_low: Floats, far_high: Floats
) -> tuple[int, int]:
    n_unusual, n_far = np.zeros(len(low), np.int64), 0
    for row in range(len(values)):
        for column in range(len(low)):
            value = values[row, column]
            is_small = (value != 0) & (abs(value) < least[column])
            n_unusual[column] += (value < low[column]) | (value > high[column]) | is_small
            n_far += (value < far_low[column]) | (value > far_high[column])
    return n_unusual.max(), n_far
