"""Float64 distances, which decide what the filters cannot."""

import math

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.cpu.passes import EXACT_GAPS, TIED, Pass
from kmeansd_kernels.native.jit import inline, routine
from kmeansd_kernels.native.source import read_row
from kmeansd_kernels.native.steps import ORDER_MATTERS, add_deciding_step, add_step
from kmeansd_kernels.native.vectors import load, splat, total

_COLUMNS_BETWEEN_LOOKS = 64


@inline
def gap_below(point: Floats, centers: Floats, center: int, norm: int, limit: float) -> float:
    """The gap between padded vectors. Past the limit it may stop early, with any number past the limit."""
    start, column, gap = center * len(point), 0, 0.0
    while column + _COLUMNS_BETWEEN_LOOKS <= len(point):
        wide = splat(0.0, 16)
        for at in range(column, column + _COLUMNS_BETWEEN_LOOKS, 16):
            wide = add_step(wide, load(point, at, 16) - load(centers, start + at, 16), norm)
        gap += float(total(wide))
        column += _COLUMNS_BETWEEN_LOOKS
        if gap > limit:
            return gap
    rest = splat(0.0, 8)
    for at in range(column, len(point), 8):
        rest = add_step(rest, load(point, at, 8) - load(centers, start + at, 8), norm)
    return float(gap + total(rest))


@routine
def nearest_among(current: Pass, row: int, point: Floats, candidates: Labels, count: int) -> int:
    """The nearest of the first `count` candidates, which may be in any order. `point` is scratch space."""
    centers, norm = current.centers.exact, current.norm
    read_row(current.source, row, point)
    current.notes[EXACT_GAPS] += count + 2  # reading the row costs as much as two
    nearest, best, second = -1, math.inf, math.inf
    for index in range(count):
        gap = gap_below(point, centers, candidates[index], norm, best * ORDER_MATTERS)
        if gap < best:
            nearest, best, second = candidates[index], gap, best
        else:
            second = min(second, gap)
    if second > best * ORDER_MATTERS:
        return nearest

    current.notes[TIED] += 1
    limit, best = best * ORDER_MATTERS, math.inf
    for index in range(count):
        center = candidates[index]
        if gap_below(point, centers, center, norm, limit) <= limit:
            gap = _gap_in_column_order(point, centers, center, norm, current.source.width)
            if gap < best or (gap == best and center < nearest):
                nearest, best = center, gap
    return nearest


@inline
def _gap_in_column_order(point: Floats, centers: Floats, center: int, norm: int, width: int) -> float:
    """Rounds as the small back end does, so that a row gets one label however many come with it."""
    gap = splat(0.0, 1)
    for column in range(width):
        gap = add_deciding_step(gap, load(point, column, 1) - centers[center, column], norm, width)
    return float(total(gap))
