"""Vectors as 16-bit integers times a scale of their own, and how far distances between them can be wrong.

A CPU multiplies twice as many of these as float32s, and their dot products are exact.
"""

import math

import numpy as np

from kmeansd_kernels.arrays import Singles
from kmeansd_kernels.backends.cpu.frame import ROUNDING, TINY
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Single,
    Vector,
    as_pairs,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    pair_products,
    splat,
    square_root,
    store,
    total,
)

CHUNK = 2 * LANES  # columns in one vector of pairs
_LENGTH = np.float32(32000)  # of every quantized vector: no entry overflows 16 bits, and no dot product 32
_ZERO, _ONE, _TWO = np.arange(3, dtype=np.float32)
_SCORE_ERROR = np.float32(48 * ROUNDING)  # a score's rounding, against the squares of its row's length and its distance


def relative_error(n_features: int) -> Single:
    """How far a quantized vector can be from its original, against its length, with the roundings around it."""
    return np.float32(1.02 * 0.5 * math.sqrt(n_features) / _LENGTH + 64 * ROUNDING)


@inline
def quantize(values: Singles, pairs: Memory) -> tuple[Single, Single]:
    """`values` is padded with zeros to whole chunks. Returns the scale, and the square of the quantized length."""
    squares = splat(_ZERO, CHUNK)
    for column in range(0, len(values), CHUNK):
        squares = multiply_add(load(values, column, CHUNK), load(values, column, CHUNK), squares)
    length = max(np.sqrt(total(squares)), TINY)
    gain, products = _LENGTH / length, splat(np.int32(0), LANES)
    for column in range(0, len(values), CHUNK):
        chunk = as_pairs(convert(load(values, column, CHUNK) * gain, np.int32))
        products += pair_products(chunk, chunk)
        store(pairs, column >> 1, chunk)
    scale = length * (_ONE / _LENGTH)
    return scale, np.float32(total(products)) * scale * scale


@inline
def length_of(scale: Vector) -> Vector:
    return scale * _LENGTH


@inline
def longest_length(greatest_square: Single) -> Single:
    """A vector shorter than TINY is quantized as coarsely as one of that length."""
    return max(np.sqrt(greatest_square), TINY)


@inline
def dot_product(first: Memory, second: Memory, pairs: int) -> Single:
    products = splat(np.int32(0), LANES)
    for pair in range(0, pairs, LANES):
        products += pair_products(load(first, pair, LANES), load(second, pair, LANES))
    return np.float32(total(products))


# A *score* is the squared distance between a quantized row and a quantized centre. The true distance differs from
# its root by at most error × (row's length + centre's length), and that centre's length ≤ row's length + distance.


@inline
def distance_above(score: Vector, length: Vector, error: Single) -> Vector:
    root = square_root(maximum(score, _ZERO) + _SCORE_ERROR * length * length)
    return (root + _TWO * error * length) * (_ONE + _TWO * error)


@inline
def distance_below(score: Vector, length: Vector, error: Single) -> Vector:
    root = square_root(maximum(score - length * length * _SCORE_ERROR, _ZERO))
    return maximum(root * (_ONE - error) - length * (_TWO * error), _ZERO)


@inline
def score_above(distance: Vector, length: Vector, error: Single) -> Vector:
    """No centre within this distance has a greater score."""
    root = (distance + length * (_TWO * error)) * (_ONE + _TWO * error)
    return root * root + length * length * _SCORE_ERROR


@inline
def score_margin(distance: Vector, length: Vector, longest_center: Vector, error: Single) -> Vector:
    """How far the truly nearest centre's score can be above the least score, if that is within `distance`.

    The row's own error counts only along the line between the two centres, which makes this far tighter than the
    bounds above when the centres crowd together.
    """
    row_error, center_error = error * length, error * minimum(longest_center, length + distance)
    crossed = _TWO * _TWO * (row_error * minimum(longest_center, distance) + center_error * distance)
    rounding = _TWO * _SCORE_ERROR * (length * length + distance * distance)
    return crossed + (row_error + center_error) * (row_error + center_error) + rounding
