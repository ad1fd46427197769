"""Float64 distances, which decide what the filters cannot."""

import math

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.cpu.passes import EXACT_SQ_DISTS, TIED, Pass
from kmeansd_kernels.native.distances import ORDER_MATTERS, add_difference, add_difference_in_order
from kmeansd_kernels.native.jit import inline, routine
from kmeansd_kernels.native.reader import read_row
from kmeansd_kernels.native.simd import load, splat, total

_COLUMNS_BETWEEN_LOOKS = 64


@inline
def sq_dist_below(point: Floats, centers: Floats, center: int, norm: int, limit: float) -> float:
    """The gap between padded vectors. Past the limit it may stop early, with any number past the limit."""
    start, column, sq_dist = center * len(point), 0, 0.0
    while column + _COLUMNS_BETWEEN_LOOKS <= len(point):
        wide = splat(0.0, 16)
        for at in range(column, column + _COLUMNS_BETWEEN_LOOKS, 16):
            wide = add_difference(wide, load(point, at, 16) - load(centers, start + at, 16), norm)
        sq_dist += float(total(wide))
        column += _COLUMNS_BETWEEN_LOOKS
        if sq_dist > limit:
            return sq_dist
    rest = splat(0.0, 8)
    for at in range(column, len(point), 8):
        rest = add_difference(rest, load(point, at, 8) - load(centers, start + at, 8), norm)
    return float(sq_dist + total(rest))


@routine
def nearest_among(current: Pass, row: int, point: Floats, candidates: Labels, count: int) -> int:
    """The nearest of the first `count` candidates, which may be in any order. `point` is scratch space."""
    centers, norm = current.centers.exact, current.norm
    read_row(current.reader, row, point)
    current.notes[EXACT_SQ_DISTS] += count + 2  # reading the row costs as much as two
    nearest, best, second = -1, math.inf, math.inf
    for index in range(count):
        sq_dist = sq_dist_below(point, centers, candidates[index], norm, best * ORDER_MATTERS)
        if sq_dist < best:
            nearest, best, second = candidates[index], sq_dist, best
        else:
            second = min(second, sq_dist)
    if second > best * ORDER_MATTERS:
        return nearest

    current.notes[TIED] += 1
    limit, best = best * ORDER_MATTERS, math.inf
    for index in range(count):
        center = candidates[index]
        if sq_dist_below(point, centers, center, norm, limit) <= limit:
            sq_dist = _sq_dist_in_column_order(point, centers, center, norm, current.reader.n_features)
            if sq_dist < best or (sq_dist == best and center < nearest):
                nearest, best = center, sq_dist
    return nearest


@inline
def _sq_dist_in_column_order(point: Floats, centers: Floats, center: int, norm: int, n_features: int) -> float:
    """Rounds as the small back end does, so that a row gets one label however many come with it."""
    sq_dist = splat(0.0, 1)
    for column in range(n_features):
        sq_dist = add_difference_in_order(sq_dist, load(point, column, 1) - centers[center, column], norm, n_features)
    return float(total(sq_dist))
