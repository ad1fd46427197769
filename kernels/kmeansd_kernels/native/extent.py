"""Ranges of small arrays. NumPy would spend longer on starting each reduction than these take in all."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.simd import pointer


@kernel
def find_ranges(values: Floats) -> tuple[Floats, Floats]:
    """Return each column's low and high. A column with NaN has a high of infinity."""
    low, high = np.full(values.shape[1], math.inf), np.full(values.shape[1], -math.inf)
    lows, highs = pointer(low, 0), pointer(high, 0)
    for row in range(len(values)):
        point = pointer(values, row * len(low))
        for column in range(len(low)):
            value = math.inf if math.isnan(point[column]) else point[column]
            lows[column], highs[column] = min(lows[column], value), max(highs[column], value)
    return low, high


@kernel
def measure_extent(low: Floats, high: Floats) -> tuple[float, float]:
    """Return the largest magnitude within these ranges, which is infinite if any is NaN, and the widest range."""
    largest = widest = 0.0
    for column in range(len(low)):
        spread = high[column] - low[column]
        largest = math.inf if math.isnan(spread) else max(largest, high[column], -low[column])
        widest = max(widest, spread)
    return largest, widest
