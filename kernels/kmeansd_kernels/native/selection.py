"""The weighted median, by a quickselect whose loops have no branches to mispredict."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.native.jit import inline, routine
from kmeansd_kernels.native.vectors import least, load, minimum, splat, store, total, where

PADDING = 8  # spare entries that every array needs after its last


@routine
def weighted_median(values: Floats, weights: Floats, spare: Floats, count: int, whole: float, guess: float) -> float:
    """Of `count` values whose positive weights add up to `whole`. It overwrites `values` and `spare`.

    Where exactly half the weight lies on each side of a gap, it is the gap's middle, so a weight equals a repeat.
    """
    slack = whole * 1e-13
    wanted, ceiling, pivot = whole / 2, math.inf, guess
    while True:
        below, equal, above = _split(values, weights, count, pivot)
        if below >= wanted - slack:
            side, whole, ceiling = -1.0, below, min(ceiling, pivot if equal else above)
        elif below + equal > wanted + slack:
            return pivot
        elif below + equal >= wanted - slack:
            return (pivot + min(ceiling, above)) / 2
        else:
            side, whole, wanted = 1.0, whole - below - equal, wanted - below - equal
        count, weights = _keep_side(values, weights, spare, count, pivot, side), spare
        if count == 0:  # rounding of the weights
            return pivot
        pivot = _pivot_near(values, count, wanted / whole)


@inline
def _split(values: Floats, weights: Floats, count: int, pivot: float) -> tuple[float, float, float]:
    """The weight below the pivot, the weight equal to it, and the least value above it."""
    below, equal, above = splat(0.0, PADDING), splat(0.0, PADDING), splat(math.inf, PADDING)
    store(values, count, above)
    for at in range(0, count, PADDING):
        some, shares = load(values, at, PADDING), load(weights, at, PADDING)
        below += where(some < pivot, shares, 0.0)
        equal += where(some == pivot, shares, 0.0)
        above = minimum(above, where(pivot < some, some, math.inf))
    return total(below), total(equal), least(above)


@inline
def _keep_side(values: Floats, weights: Floats, kept_weights: Floats, count: int, pivot: float, side: float) -> int:
    kept = 0
    for at in range(count):
        value = values[at]
        values[np.uintp(kept)], kept_weights[np.uintp(kept)] = value, weights[at]
        kept += value * side > pivot * side
    return kept


@inline
def _pivot_near(values: Floats, count: int, share: float) -> float:
    """The last median is a good guess, which leaves the new one near an end: then an extreme of a few cuts the most."""
    first, second, third = _scattered(values, count, 1), _scattered(values, count, 2), _scattered(values, count, 3)
    if 0.15 < share < 0.85:
        return max(min(first, second), min(max(first, second), third))
    for draw in range(2, 12):
        other = _scattered(values, count, draw)
        first = min(first, other) if share < 0.5 else max(first, other)
    return first


@inline
def _scattered(values: Floats, count: int, draw: int) -> float:
    """Places that depend on the count, so that no ordinary order of the values makes every pivot a bad one."""
    return float(values[((count + draw * 7919) * 40503 & 0xFFFF) * count >> 16])
