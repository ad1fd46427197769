"""Vectors as 16-bit integers times a scale of their own, and bounds on the distances between them.

A CPU multiplies twice as many int16s as float32s, and their dot products are exact. The integers travel in *pairs*,
two to an int32, as the multiplying instruction takes them. A *score* is the squared distance between a quantized row
and a quantized centre. docs/exactness.md derives the bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Labels, Numbers, Singles
from kmeansd_kernels.backends.cpu.transform import ROUNDING, TINY, Centers, Transform, read_float32
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.reader import CACHE_LINE, Reader, locate, prefetch, round_up
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Single,
    Vector,
    address_of,
    as_pairs,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    pair_products,
    pointer,
    splat,
    square_root,
    store,
    total,
)
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.tuning import cpu as tuning

_CHUNK = 2 * LANES  # columns in one vector of pairs
_QUANTIZED_NORM = np.float32(32000)  # With this norm no entry overflows 16 bits, and no dot product 32.
_ZERO, _ONE, _TWO = np.arange(3, dtype=np.float32)  # Python's numbers would widen the arithmetic to float64.
_SCORE_ERROR = np.float32(48 * ROUNDING)  # a score's rounding, as a share of the row's norm² + the distance²
_PREFETCH_BYTES = 1536
MAX_ROWS_AHEAD = 16


def count_pairs(n_features: int) -> int:
    """Return the length of a quantized vector, which is padded to whole SIMD vectors."""
    return round_up(n_features, _CHUNK) // 2


def relative_error(n_features: int) -> Single:
    """Return how far a quantized vector can be from its original, as a share of its norm."""
    return np.float32(1.02 * 0.5 * math.sqrt(n_features) / _QUANTIZED_NORM + 64 * ROUNDING)


@inline
def _quantize(values: Singles, pairs: Memory) -> tuple[Single, Single]:
    """Fill `pairs` from zero-padded values. Return the scale, and the quantized vector's squared norm."""
    squares = splat(_ZERO, _CHUNK)
    for column in range(0, len(values), _CHUNK):
        squares = multiply_add(load(values, column, _CHUNK), load(values, column, _CHUNK), squares)
    norm = max(np.sqrt(total(squares)), TINY)
    gain, products = _QUANTIZED_NORM / norm, splat(np.int32(0), LANES)
    for column in range(0, len(values), _CHUNK):
        chunk = as_pairs(convert(load(values, column, _CHUNK) * gain, np.int32))
        products += pair_products(chunk, chunk)
        store(pairs, column >> 1, chunk)
    scale = norm * (_ONE / _QUANTIZED_NORM)
    return scale, np.float32(total(products)) * scale * scale


@inline
def quantize_center(centers: Centers, center: int, values: Singles, pairs: Memory) -> tuple[Single, Single]:
    """Fill `pairs`, and return the scale and squared norm. `values` is zero-padded scratch space."""
    stride = centers.transformed.shape[1]
    for column in range(0, stride, 8):
        store(values, column, load(centers.transformed, center * stride + column, 8))
    return _quantize(values, pairs)


@inline
def norm_of(scale: Vector) -> Vector:
    return scale * _QUANTIZED_NORM


@inline
def max_norm_of(max_sq_norm: Single) -> Single:
    """A vector shorter than TINY is quantized as coarsely as one of that norm."""
    return max(np.sqrt(max_sq_norm), TINY)


@inline
def dot_product(first: Memory, second: Memory, n_pairs: int) -> Single:
    products = splat(np.int32(0), LANES)
    for pair in range(0, n_pairs, LANES):
        products += pair_products(load(first, pair, LANES), load(second, pair, LANES))
    return np.float32(total(products))


# A true distance differs from the root of its score by at most error × (row's norm + centre's norm).
# The centre's norm is at most the row's norm plus the distance, so these bounds need only the row's.


@inline
def max_distance(score: Vector, norm: Vector, error: Single) -> Vector:
    root = square_root(maximum(score, _ZERO) + _SCORE_ERROR * norm * norm)
    return (root + _TWO * error * norm) * (_ONE + _TWO * error)


@inline
def min_distance(score: Vector, norm: Vector, error: Single) -> Vector:
    root = square_root(maximum(score - norm * norm * _SCORE_ERROR, _ZERO))
    return maximum(root * (_ONE - error) - norm * (_TWO * error), _ZERO)


@inline
def max_score(distance: Vector, norm: Vector, error: Single) -> Vector:
    root = (distance + norm * (_TWO * error)) * (_ONE + _TWO * error)
    return root * root + norm * norm * _SCORE_ERROR


@inline
def score_margin(distance: Vector, norm: Vector, max_center_norm: Vector, error: Single) -> Vector:
    """Return how far the difference of two scores can be wrong, if both centres are within `distance`.

    The row's own error counts only along the line between the two centres. That makes this far tighter than the bounds
    above when the centres lie close together.
    """
    row_error, center_error = error * norm, error * minimum(max_center_norm, norm + distance)
    cross_terms = _TWO * _TWO * (row_error * minimum(max_center_norm, distance) + center_error * distance)
    rounding = _TWO * _SCORE_ERROR * (norm * norm + distance * distance)
    return cross_terms + (row_error + center_error) * (row_error + center_error) + rounding


_SCALING = np.dtype([("scale", np.float32), ("sq_norm", np.float32)], align=True)


class QuantizedCache(NamedTuple):
    """The first rows, as many as memory allows, quantized on first use. A pass then reads half the bytes, or fewer."""

    pairs: Labels  # (rows, pairs)
    scalings: Numbers  # (rows,) of _SCALING; the scale is 0 until the row is quantized


def cache_bytes(n_rows: int, n_features: int, resources: Resources) -> int:
    return min(n_rows * _row_bytes(n_features), tuning.MAX_CACHE_BYTES, resources.memory_bytes // tuning.MEMORY_DIVISOR)


def _row_bytes(n_features: int) -> int:
    return 4 * count_pairs(n_features) + _SCALING.itemsize


def new_cache(n_rows: int, n_features: int, resources: Resources) -> QuantizedCache:
    n_cached, n_pairs = cache_bytes(n_rows, n_features, resources) // _row_bytes(n_features), count_pairs(n_features)
    space = np.empty(n_cached * n_pairs + CACHE_LINE // 4, np.int32)
    aligned = space[-space.ctypes.data % CACHE_LINE // 4 :][: n_cached * n_pairs]
    return QuantizedCache(aligned.reshape(n_cached, n_pairs), np.zeros(n_cached, _SCALING))


@inline
def rows_to_prefetch(row_bytes: int) -> int:
    return min(1 + _PREFETCH_BYTES // row_bytes, MAX_ROWS_AHEAD)


@inline
def quantize_row(
    reader: Reader, transform: Transform, cache: QuantizedCache, rows: Memory, values: Singles, spare: Memory
) -> tuple[int, Single, Single]:
    """Return the address of the pairs of `rows[0]`, its scale and its squared norm.

    `rows` goes on with MAX_ROWS_AHEAD rows to prefetch. A row that the cache has no room for is put in `spare`.
    """
    row = rows[0]
    has_room = row < len(cache.scalings)
    pairs = pointer(cache.pairs, row * cache.pairs.shape[1]) if has_room else spare
    if has_room and cache.scalings[row].scale > 0:
        return address_of(pairs), cache.scalings[row].scale, cache.scalings[row].sq_norm
    located = locate(reader, row)
    coming = locate(reader, rows[rows_to_prefetch(reader.n_features * reader.itemsize)]).address
    for column in range(0, reader.padded, 8):
        prefetch(coming + column * reader.itemsize)
        store(values, column, read_float32(reader, transform, located, column))
    scale, sq_norm = _quantize(values, pairs)
    if has_room:
        cache.scalings[row].scale, cache.scalings[row].sq_norm = scale, sq_norm
    return address_of(pairs), scale, sq_norm


@inline
def prefetch_scaling(cache: QuantizedCache, row: int) -> int:
    """Also return the address at which to prefetch the row's pairs. For a row past the cache, that is its end."""
    prefetch(address_of(pointer(cache.scalings, 0)) + cache.scalings.itemsize * row)
    return int(address_of(pointer(cache.pairs, 0)) + 4 * cache.pairs.shape[1] * min(row, len(cache.scalings)))
