"""Origins for cluster sums, which keep a mean accurate when its rows lie far from zero.

A sum of values near 1e15 has no digits left for their differences. Such a cluster is summed about a nearby origin: its
centre, rounded to a multiple of `spacing`. Every back end and shard finds the same origin, so their sums still add up,
and it seldom changes as the centre moves, so sums can still be updated row by row.
"""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, plain
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.extent import measure_extent
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.simd import pointer

# A mean typically errs by under 1e-13 of its rows' distance from the origin, so within this many steps of the data's
# resolution the error stays below a hundred-thousandth of a step.
_STEPS_BETWEEN_ORIGINS = 2.0**26
_MIN_RESOLUTION = 1e-150  # Any value divided by it is still finite.
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _SAMPLE_VALUES = 16, 128, 8192


def choose_origin_spacing(points: DenseMatrix) -> float:
    """Return a power of two, or 0 if every point is near enough to zero to be summed as it is."""
    n_sampled = min(max(_SAMPLE_VALUES // points.n_features, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    sampled = slice(0, None, -(-points.n_rows // n_sampled))
    min_resolution = 2 * measure_extent(points.low, points.high)[0] / _STEPS_BETWEEN_ORIGINS
    if _is_plainly_coarse(plain(points.values[sampled]), plain(points.gain), min_resolution):  # This is the usual case.
        return 0.0
    steps = np.diff(np.sort(points.take(sampled), axis=0), axis=0)
    resolution = max(_estimate_resolution(steps, points.high - points.low), _MIN_RESOLUTION)
    return 0.0 if resolution >= min_resolution else math.ldexp(_STEPS_BETWEEN_ORIGINS, math.frexp(resolution)[1])


@kernel
def _is_plainly_coarse(sample: Floats, gain: Floats, min_resolution: float) -> bool:
    """Tell, without sorting, that `_estimate_resolution` would reach this: in one column, or in all that vary."""
    if _varies_in_whole_steps(sample, gain, math.ldexp(1.0, math.frexp(min_resolution)[1])):
        return True
    n_rows, n_unequal, n_fine = len(sample), 0, 0
    values = np.empty(n_rows)
    for column in range(sample.shape[1]):
        for row in range(n_rows):
            values[row] = sample[row, column] * gain[column]
        n_close = n_equal = 0
        for row in range(n_rows):
            for other in range(n_rows):
                apart = abs(pointer(values, 0)[other] - pointer(values, 0)[row])
                n_close += apart < min_resolution
                n_equal += apart == 0
        if n_rows > 1 and 0 <= (n_close - n_rows) // 2 <= (n_rows - 1) // 4:
            return True
        n_unequal, n_fine = n_unequal + n_rows * n_rows - n_equal, n_fine + n_close - n_equal
    return n_unequal > 0 and n_fine == 0


@inline
def _varies_in_whole_steps(sample: Floats, gain: Floats, step: float) -> bool:
    """Counts and pixels repeat themselves in every column, so comparing their pairs would never end early."""
    varies = False
    for row in range(len(sample)):
        for column in range(sample.shape[1]):
            value = sample[row, column] * gain[column]
            if value != origin_of(value, step):
                return False
            varies |= value != sample[0, column] * gain[column]
    return varies


def _estimate_resolution(steps: Floats, ranges: Floats) -> float:
    """Estimate the scale on which rows differ, from the steps between each column's sorted values.

    The coarsest column decides, since it dominates the distances. One that mostly repeats itself, as a constant or
    a few large codes do, has no say.
    """
    if not steps.any():
        return float(ranges[ranges > 0].min()) if ranges.any() else 0.0
    lower_quartiles = np.sort(steps, axis=0)[len(steps) // 4]
    return float(lower_quartiles.max() or np.quantile(steps[steps > 0], 0.25, method="lower"))


def origins_of(centers: Floats, spacing: float) -> Floats:
    return np.rint(centers / spacing) * spacing if spacing else np.zeros(centers.shape)


@inline
def origin_of(coordinate: float, spacing: float) -> float:
    """This is `origins_of` for one coordinate, in compiled code."""
    return float(np.rint(coordinate / spacing) * spacing) if spacing else 0.0
