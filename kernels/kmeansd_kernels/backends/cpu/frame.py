"""The filters' float32 view of the points: centred, and scaled by a power of two so that squares stay in range."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Singles
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.reader import FLOAT32, Reader, Row, padded, read_unmasked, singles_at
from kmeansd_kernels.native.simd import Vector, convert, load, store

ROUNDING = 2.0**-24  # of one float32 operation
ROUND_UP, ROUND_DOWN = np.float32(1 + 4 * ROUNDING), np.float32(1 - 4 * ROUNDING)
TINY = np.float32(2.0**-50)  # a length that covers whatever underflows
INFINITY = np.float32(np.inf)
_REACH_BITS = 46
_GREATEST_REACH = 2.0**50


class Frame(NamedTuple):
    origin: Floats  # (padded,)
    gain: Floats  # (padded,); 0 in the padding
    direct: bool  # the source is float32, and needs no detour through float64
    origin32: Singles
    gain32: Singles


def frame_for(points: DenseMatrix, reader: Reader, centers: Floats) -> Frame:
    low, high = np.minimum(points.low, centers.min(0)), np.maximum(points.high, centers.max(0))
    reach = float((high - low).max())
    gain = math.ldexp(1, min(_REACH_BITS - math.frexp(reach)[1], 900))
    direct = reader.kind == FLOAT32 and not reader.scaled and 1e-20 < reach < 1e37
    origin, gains = padded(points.origin), padded(np.full(points.n_features, gain))
    if direct:
        origin32 = origin.astype(np.float32)
        return Frame(origin32.astype(np.float64), gains, True, origin32, gains.astype(np.float32))
    return Frame(origin, gains, False, np.empty(0, np.float32), np.empty(0, np.float32))


@inline
def read_framed(reader: Reader, frame: Frame, row: Row, column: int) -> Vector:
    """Eight columns, each within one rounding of its true value; lanes past the width are 0."""
    if frame.direct:
        values = singles_at(row.address + 4 * column)
        return (values - load(frame.origin32, column, 8)) * load(frame.gain32, column, 8)
    return _framed(read_unmasked(reader, row, column), frame, column)


@inline
def _framed(values: Vector, frame: Frame, column: int) -> Vector:
    return convert((values - load(frame.origin, column, 8)) * load(frame.gain, column, 8), np.float32)


class Centers(NamedTuple):
    exact: Floats  # (k, padded)
    framed: Singles  # (k, padded)
    steps: Singles  # (k,): no less than each one's last move, in the frame


def new_centers(k: int, reader: Reader) -> Centers:
    return Centers(np.zeros((k, reader.padded)), np.zeros((k, reader.padded), np.float32), np.zeros(k, np.float32))


@kernel
def move_centers(centers: Centers, moved_to: Floats, frame: Frame, norm: int) -> bool:
    """Returns False if one has left the frame."""
    k, n_features = moved_to.shape
    stride, gain, within = centers.exact.shape[1], frame.gain[0], True
    for center in range(k):
        step = 0.0
        for column in range(n_features):
            change = abs(moved_to[center, column] - centers.exact[center, column]) * gain
            step += change if norm == 1 else change * change
            within &= abs(moved_to[center, column] - frame.origin[column]) * gain < _GREATEST_REACH
            centers.exact[center, column] = moved_to[center, column]
        centers.steps[center] = (step if norm == 1 else math.sqrt(step)) * ROUND_UP
        for column in range(0, stride, 8):
            at = center * stride + column
            store(centers.framed, at, _framed(load(centers.exact, at, 8), frame, column))
    return within
