"""The float64 recheck, which labels the rows that low precision leaves ambiguous."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, Singles
from kmeansd_kernels.backends.cpu.int16 import score_margin
from kmeansd_kernels.backends.cpu.passes import Pass
from kmeansd_kernels.native.distances import ORDER_MATTERS, add_difference_in_order, sq_dist_between
from kmeansd_kernels.native.jit import allocating, inline, routine
from kmeansd_kernels.native.reader import read_row
from kmeansd_kernels.native.simd import Single, bits, first_bits, load, lowest_bit, maximum, pointer, splat, total

_COLUMNS_PER_TEST = 64


@inline
def sq_dist_up_to(point: Floats, centers: Floats, center: int, metric: int, limit: float) -> float:
    """Return the squared distance between padded vectors or, once it passes the limit, any number that does."""
    start, column, sq_dist = center * len(point), 0, 0.0
    while column + _COLUMNS_PER_TEST <= len(point):
        sq_dist += sq_dist_between(point, column, centers, start + column, _COLUMNS_PER_TEST, 16, metric)
        column += _COLUMNS_PER_TEST
        if sq_dist > limit:
            return sq_dist
    return sq_dist + sq_dist_between(point, column, centers, start + column, len(point) - column, 8, metric)


@routine
def recheck(current: Pass, row: int, point: Floats, candidates: Labels, n_candidates: int) -> int:
    """Return the nearest of the candidates, which may be in any order. `point` is scratch space."""
    centers, metric, counts = current.centers.exact, current.metric, current.rechecks[0]
    read_row(current.reader, row, point)
    counts.n_distances += n_candidates + 2  # Reading the row costs as much as two.
    nearest, best, second = -1, math.inf, math.inf
    for index in range(n_candidates):
        sq_dist = sq_dist_up_to(point, centers, candidates[index], metric, best * ORDER_MATTERS)
        if sq_dist < best:
            nearest, best, second = candidates[index], sq_dist, best
        else:
            second = min(second, sq_dist)
    if second > best * ORDER_MATTERS:
        return nearest

    # In a tie or nearly one, rounding decides. Summing as the small back end does gives a row one label in any job.
    counts.n_tied += 1
    limit, best = best * ORDER_MATTERS, math.inf
    for index in range(n_candidates):
        center = candidates[index]
        if sq_dist_up_to(point, centers, center, metric, limit) <= limit:
            sq_dist = _sum_in_column_order(point, centers, center, metric, current.reader.n_features)
            if sq_dist < best or (sq_dist == best and center < nearest):
                nearest, best = center, sq_dist
    return nearest


@inline
def _sum_in_column_order(point: Floats, centers: Floats, center: int, metric: int, n_features: int) -> float:
    sq_dist = splat(0.0, 1)
    for column in range(n_features):
        sq_dist = add_difference_in_order(sq_dist, load(point, column, 1) - centers[center, column], metric, n_features)
    return float(total(sq_dist))


class Candidates(NamedTuple):
    """The centres whose int16 scores for one row are nearly the least."""

    centers: Labels
    scores: Singles
    norms: Singles
    point: Floats  # scratch space for the row


@allocating
def new_candidates(k: int, n_padded: int) -> Candidates:
    size = k + 8  # The last vector that is read may run past the last candidate.
    scores, norms = np.zeros(size, np.float32), np.zeros(size, np.float32)
    return Candidates(np.empty(size, np.int32), scores, norms, np.empty(n_padded))


@inline
def choose_candidate(
    current: Pass, row: int, candidates: Candidates, n_listed: int, upper: Single, row_norm: Single, error: Single
) -> int:
    """Return the nearest candidate, given an upper bound on its distance.

    They were listed by the margin of the longest centre. Their own margins often leave just one, sparing a recheck.
    """
    best, n_left, centers = 0, 0, pointer(candidates.centers, 0)
    for index in range(n_listed):
        best = index if candidates.scores[index] < candidates.scores[best] else best
    for first in range(0, n_listed, 8):
        center_norms = maximum(load(candidates.norms, first, 8), candidates.norms[best])
        cutoffs = score_margin(splat(upper, 8), row_norm, center_norms, error) + candidates.scores[best]
        near = bits(load(candidates.scores, first, 8) <= cutoffs) & first_bits(n_listed - first)
        while near:
            centers[n_left] = centers[first + lowest_bit(near)]
            n_left += 1
            near &= near - 1
    return int(centers[0]) if n_left == 1 else recheck(current, row, candidates.point, candidates.centers, n_left)
