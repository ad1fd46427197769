"""Rows for which several centres have nearly the least 16-bit score."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, Singles
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.passes import Pass, first_bits
from kmeansd_kernels.backends.cpu.quantized import score_margin
from kmeansd_kernels.native.jit import allocating, inline
from kmeansd_kernels.native.simd import Single, bits, load, lowest_bit, maximum, splat


class Doubt(NamedTuple):
    """One row's candidates."""

    centers: Labels
    scores: Singles
    lengths: Singles
    point: Floats


@allocating
def new_doubt(k: int, padded_width: int) -> Doubt:
    size = k + 8
    return Doubt(
        np.empty(size, np.int32), np.zeros(size, np.float32), np.zeros(size, np.float32), np.empty(padded_width)
    )


@inline
def resolve(current: Pass, row: int, doubt: Doubt, count: int, distance: Single, length: Single, error: Single) -> int:
    """The nearest of the first `count`. Few may need float64, as they were listed by the longest centre's margin."""
    best = 0
    for at in range(count):
        best = at if doubt.scores[at] < doubt.scores[best] else best
    left = 0
    for first in range(0, count, 8):
        longer = maximum(load(doubt.lengths, first, 8), doubt.lengths[best])
        cut = score_margin(splat(distance, 8), length, longer, error) + doubt.scores[best]
        near = bits(load(doubt.scores, first, 8) <= cut) & first_bits(count - first)
        while near:
            doubt.centers[left] = doubt.centers[first + lowest_bit(near)]
            left, near = left + 1, near & near - 1
    return int(doubt.centers[0]) if left == 1 else nearest_among(current, row, doubt.point, doubt.centers, left)
