"""Ranges of small arrays. NumPy would spend longer on starting each reduction than these take in all."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers, plain
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.simd import pointer


@kernel
def find_ranges(values: Numbers) -> Floats:
    """Return the columns' lows and highs, as two rows. A column with NaN has a high of infinity."""
    low, high = np.full(values.shape[1], math.inf, values.dtype), np.full(values.shape[1], -math.inf, values.dtype)
    infinity = low[0]
    lows, highs = pointer(low, 0), pointer(high, 0)
    for row in range(len(values)):
        point = pointer(values, row * len(low))
        for column in range(len(low)):
            value = infinity if math.isnan(point[column]) else point[column]
            lows[column], highs[column] = min(lows[column], value), max(highs[column], value)
    ranges = np.empty((2, len(low)))
    for column in range(len(low)):
        ranges[0, column], ranges[1, column] = low[column], high[column]
    return ranges


@kernel
def measure_extent(low: Floats, high: Floats) -> tuple[float, float]:
    """Return the largest magnitude within these ranges, which is infinite if any is NaN, and the widest range."""
    largest = widest = 0.0
    for column in range(len(low)):
        spread = high[column] - low[column]
        largest = math.inf if math.isnan(spread) else max(largest, high[column], -low[column])
        widest = max(widest, spread)
    return largest, widest


def plain_floats(values: DenseValues) -> Numbers:
    """Return small rows in one of the two types that their kernels are compiled for, so that few need converting."""
    return plain(np.asarray(values), np.float32 if values.dtype == np.float32 else np.float64)
