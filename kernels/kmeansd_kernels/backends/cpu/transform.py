"""The float32 transform: points are centred, and scaled by a power of two so that their squares stay in range.

Every filter's distances, bounds and drifts are in these units.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Singles
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import MANHATTAN
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.reader import FLOAT32, Reader, Row, padded, read_unmasked, singles_at
from kmeansd_kernels.native.simd import Vector, convert, load, store

ROUNDING = 2.0**-24  # the relative error of one float32 operation
ROUND_UP, ROUND_DOWN = np.float32(1 + 4 * ROUNDING), np.float32(1 - 4 * ROUNDING)
TINY = np.float32(2.0**-50)  # a distance that covers whatever underflows
INFINITY = np.float32(np.inf)
_RANGE_BITS = 46  # The widest column is scaled to about 2 ** this.
_MAX_COORDINATE = 2.0**50


class Transform(NamedTuple):
    origin: Floats  # (padded,)
    gain: Floats  # (padded,); 0 in the padding
    from_float32: bool  # The stored values need no detour through float64.
    origin32: Singles
    gain32: Singles


def choose_transform(points: DenseMatrix, reader: Reader, centers: Floats) -> Transform:
    low, high = np.minimum(points.low, centers.min(0)), np.maximum(points.high, centers.max(0))
    widest = float((high - low).max())
    gain = math.ldexp(1, min(_RANGE_BITS - math.frexp(widest)[1], 900))
    origin, gains = padded(points.origin), padded(np.full(points.n_features, gain))
    if reader.dtype_index == FLOAT32 and not reader.scaled and 1e-20 < widest < 1e37:
        origin32 = origin.astype(np.float32)
        return Transform(origin32.astype(np.float64), gains, True, origin32, gains.astype(np.float32))
    return Transform(origin, gains, False, np.empty(0, np.float32), np.empty(0, np.float32))


@inline
def read_float32(reader: Reader, transform: Transform, row: Row, column: int) -> Vector:
    """Return eight transformed columns, each within one rounding of its true value. Lanes past the last are 0."""
    if transform.from_float32:
        values = singles_at(row.address + 4 * column)
        return (values - load(transform.origin32, column, 8)) * load(transform.gain32, column, 8)
    return _to_float32(read_unmasked(reader, row, column), transform, column)


@inline
def _to_float32(values: Vector, transform: Transform, column: int) -> Vector:
    return convert((values - load(transform.origin, column, 8)) * load(transform.gain, column, 8), np.float32)


class Centers(NamedTuple):
    exact: Floats  # (k, padded)
    transformed: Singles  # (k, padded)
    shifts: Singles  # (k,): how far each one last moved, rounded up


def new_centers(k: int, reader: Reader) -> Centers:
    return Centers(np.zeros((k, reader.padded)), np.zeros((k, reader.padded), np.float32), np.zeros(k, np.float32))


@kernel
def move_centers(centers: Centers, moved_to: Floats, transform: Transform, metric: int) -> bool:
    """Return False if a centre is now too far out for this transform."""
    k, n_features = moved_to.shape
    stride, gain, in_range = centers.exact.shape[1], transform.gain[0], True
    for center in range(k):
        shift = 0.0
        for column in range(n_features):
            change = abs(moved_to[center, column] - centers.exact[center, column]) * gain
            shift += change if metric == MANHATTAN else change * change
            in_range &= abs(moved_to[center, column] - transform.origin[column]) * gain < _MAX_COORDINATE
            centers.exact[center, column] = moved_to[center, column]
        centers.shifts[center] = (shift if metric == MANHATTAN else math.sqrt(shift)) * ROUND_UP
        for column in range(0, stride, 8):
            at = center * stride + column
            store(centers.transformed, at, _to_float32(load(centers.exact, at, 8), transform, column))
    return in_range
