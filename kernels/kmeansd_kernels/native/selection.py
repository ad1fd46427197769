"""Selection by weight: a position in a running total, and the weighted median."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.native.jit import inline, routine
from kmeansd_kernels.native.simd import bits, least, load, lowest_bit, minimum, splat, store, total, where

PADDING = 32  # spare entries that every array needs after its last
_LANES = 8
_DRAWS = 16


@routine
def weighted_median(values: Floats, weights: Floats, spare: Floats, count: int, whole: float, guess: float) -> float:
    """Return the median of `count` values whose positive weights add up to `whole`. It overwrites `values` and `spare`.

    Where exactly half the weight lies on each side of two values, it is their midpoint, so a weight equals a repeat.
    This is a quickselect that weighs in vectors, and moves values only once few are left.
    """
    wanted, tolerance, pivot = whole / 2, whole * 1e-13, guess
    low, high = -math.inf, math.inf  # The median lies between these.
    to_low, to_high = 0.0, whole  # the weight up to each
    ceiling = math.inf  # the least value from `high` on
    store(values, count, splat(math.inf, PADDING))
    while True:
        below, equal, above = _split(values, weights, count, pivot)
        if below >= wanted - tolerance:
            high, to_high, ceiling = pivot, below, min(ceiling, pivot if equal else above)
        elif below + equal > wanted + tolerance:
            return pivot
        elif below + equal >= wanted - tolerance:
            return (pivot + min(ceiling, above)) / 2
        else:
            low, to_low = pivot, below + equal
        share = (wanted - to_low) / (to_high - to_low)
        between, drawn = _pivot_between(values, count, low, high, share)
        if between <= _DRAWS // 4:
            count, weights = _keep_between(values, weights, spare, count, low, high), spare
            wanted, to_low, to_high = wanted - to_low, 0.0, to_high - to_low
            if count == 0:  # Only the rounding of the weights can cause this.
                return pivot
            between, drawn = _pivot_between(values, count, low, high, share)
        pivot = drawn


@inline
def _split(values: Floats, weights: Floats, count: int, pivot: float) -> tuple[float, float, float]:
    """Return the weight below the pivot, the weight equal to it, and the least value above it."""
    below, equal, above = splat(0.0, _LANES), splat(0.0, _LANES), splat(math.inf, _LANES)
    for at in range(0, count, _LANES):
        some, shares = load(values, at, _LANES), load(weights, at, _LANES)
        below += where(some < pivot, shares, 0.0)
        equal += where(some == pivot, shares, 0.0)
        above = minimum(above, where(pivot < some, some, math.inf))
    return total(below), total(equal), least(above)


@inline
def _keep_between(values: Floats, weights: Floats, kept_weights: Floats, count: int, low: float, high: float) -> int:
    kept = 0
    for start in range(0, count, PADDING):
        some = load(values, start, PADDING)
        marks = bits(low < some) & bits(some < high)
        while marks:
            at = np.uintp(start + lowest_bit(marks))
            values[np.uintp(kept)], kept_weights[np.uintp(kept)] = values[at], weights[at]
            kept, marks = kept + 1, marks & (marks - 1)
    store(values, kept, splat(math.inf, PADDING))
    return kept


@inline
def _pivot_between(values: Floats, count: int, low: float, high: float, share: float) -> tuple[int, float]:
    """Count how many of a few scattered values lie between the bounds, and pick a pivot this share of the way along.

    The last median is a good guess, which leaves the new one near a bound: then an extreme cuts off the most.
    """
    between, smallest, largest, summed = 0, math.inf, -math.inf, 0.0
    for draw in range(_DRAWS):
        value = values[np.uintp(((count + draw) * 40503 & 0xFFFF) * count >> 16)]  # steps of the golden ratio
        inside = (low < value) & (value < high)
        between += inside
        smallest, largest = min(smallest, value if inside else math.inf), max(largest, value if inside else -math.inf)
        summed += value if inside else 0.0
    if not 0.15 < share < 0.85:
        return between, smallest if share < 0.5 else largest
    return between, min(max(summed / between, smallest), largest)


@inline
def first_above(running: Floats, target: float) -> int:
    """Return the first position where a running total passes the target, or else where it reaches its end."""
    low, high = 0, len(running) - 1
    while low < high:
        middle = (low + high) // 2
        if running[middle] > target or running[middle] == running[-1]:
            high = middle
        else:
            low = middle + 1
    return low
