"""Each row's nearest centres: a float32 filter, and a float64 recheck of the centres that it cannot rule out."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Singles
from kmeansd_kernels.backends.sparse.exact import AT_RIGHT_ANGLES, has_no_direction, measure_in_order, measure_pair
from kmeansd_kernels.backends.sparse.table import FAR, Table, find_least_two, multiply_row
from kmeansd_kernels.backends.sparse.vectors import Centers, Points
from kmeansd_kernels.native.jit import allocating, inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, rows_of_part
from kmeansd_kernels.native.simd import LANES, bits, list_bits, load, multiply_add, pointer, store

_BLOCK = 16  # rows
_ROUNDING = 2.0**-24
_UNDERFLOW = 2.0**-60  # a score that covers whatever underflows
_ORDER_MATTERS = 1 + 1e-11  # Squared distances within this factor may be ranked by the order of their terms.
_MAX_ORDERED_VALUES = 2**16  # of a row's near-tied centres. It holds their recheck to about 0.1 ms.


class _Scratch(NamedTuple):
    products: Singles  # (_BLOCK × stride,)
    scores: Singles  # (stride,): a squared distance, less the row's squared length
    candidates: Indices  # (stride,)
    sq_dists: Floats  # (stride,): of the candidates
    gathered: Floats


@allocating
def _new_scratch(points: Points, table: Table) -> _Scratch:
    products, scores = np.empty(_BLOCK * table.stride, np.float32), np.empty(table.stride, np.float32)
    return _Scratch(
        products, scores, np.empty(table.stride, np.int64), np.empty(table.stride), np.empty(points.longest)
    )


@inline
def _score(table: Table, products: Singles, scores: Singles) -> None:
    for first in range(0, table.stride, LANES):
        store(scores, first, multiply_add(load(products, first, LANES), -2.0, load(table.sq_lengths, first, LANES)))


@inline
def _add_margin(points: Points, table: Table, row: int, score: float) -> float:
    """Return the highest score of a centre that may be as near as the one with this score."""
    indptr, sq_length, longest = pointer(points.indptr, row), pointer(points.sq_lengths, row)[0], table.longest[0]
    error = (indptr[1] - indptr[0] + 8) * _ROUNDING
    max_sq_dist = 4 / 3 * (score + 1.5 * sq_length)
    # The first bound suits short centres, such as the means of text. The second holds beside a far one.
    size = min(longest * (longest + 2 * math.sqrt(sq_length)), 5 * sq_length + 4 * max_sq_dist)
    limit: float = score + 2 * error * size + _ROUNDING * sq_length + _UNDERFLOW
    return limit if (error < 1 / 16) & (score < FAR / 4) else 4 * FAR


@routine
def _list_candidates(table: Table, limit: float, scratch: _Scratch) -> int:
    n_listed = 0
    for first in range(0, table.stride, LANES):
        n_listed = list_bits(bits(load(scratch.scores, first, LANES) <= limit), first, scratch.candidates, n_listed)
    return n_listed


@routine
def _measure_candidates(points: Points, row: int, centers: Centers, n_listed: int, scratch: _Scratch) -> float:
    """Return the least squared distance."""
    lowest = np.inf
    for at in range(n_listed):
        scratch.sq_dists[at] = measure_pair(points, row, centers, scratch.candidates[at], scratch.gathered)
        lowest = min(lowest, scratch.sq_dists[at])
    return lowest


@routine
def _remeasure_ties(points: Points, row: int, centers: Centers, start: int, stop: int, scratch: _Scratch) -> None:
    """Measure these near-tied candidates as dense rows are measured, if the centres are short enough."""
    n_values = 0
    for at in range(start, stop):
        n_values += centers.stops[scratch.candidates[at]] - centers.starts[scratch.candidates[at]]
    if stop - start > 1 and n_values <= _MAX_ORDERED_VALUES:
        for at in range(start, stop):
            scratch.sq_dists[at] = measure_in_order(points, row, centers, scratch.candidates[at])


@routine
def _recheck(points: Points, row: int, centers: Centers, n_listed: int, scratch: _Scratch) -> tuple[int, bool]:
    """Return the nearest candidate, and whether another is exactly as near."""
    limit = _measure_candidates(points, row, centers, n_listed, scratch) * _ORDER_MATTERS
    candidates, sq_dists, n_near = scratch.candidates, scratch.sq_dists, 0
    for at in range(n_listed):
        if sq_dists[at] <= limit:
            candidates[n_near], sq_dists[n_near] = candidates[at], sq_dists[at]
            n_near += 1
    _remeasure_ties(points, row, centers, 0, n_near, scratch)
    best, is_tied = 0, False
    for at in range(1, n_near):
        if sq_dists[at] < sq_dists[best]:
            best, is_tied = at, False
        elif sq_dists[at] == sq_dists[best]:
            is_tied = True
    return candidates[best], is_tied


@kernel
def label_rows(parts: Parts, points: Points, table: Table, centers: Centers, labels: Labels, counts: Indices) -> None:
    """`counts` gets each part's rows that moved, and those that are tied."""
    scratch = _new_scratch(points, table)
    part = first_part(parts)
    while part >= 0:
        counts[part, 0], counts[part, 1] = _label_part(parts, part, points, table, centers, labels, scratch)
        part = next_part(parts)


@routine
def _label_part(
    parts: Parts, part: int, points: Points, table: Table, centers: Centers, labels: Labels, scratch: _Scratch
) -> tuple[int, int]:
    (start, stop), n_moved, n_tied = rows_of_part(parts, part), 0, 0
    for first in range(start, stop, _BLOCK):
        if halted(parts):
            break
        # The end of each row is mispredicted. In a loop of their own, the searches of the scores can overlap.
        for row in range(first, min(first + _BLOCK, stop)):
            multiply_row(points, table, row, pointer(scratch.products, (row - first) * table.stride))
        for row in range(first, min(first + _BLOCK, stop)):
            _score(table, pointer(scratch.products, (row - first) * table.stride), scratch.scores)
            label, is_tied = _choose_label(points, table, row, centers, scratch)
            n_moved += (label != labels[row]) & (points.weights[row] > 0)
            n_tied += is_tied
            labels[row] = label
    return n_moved, n_tied


@inline
def _choose_label(points: Points, table: Table, row: int, centers: Centers, scratch: _Scratch) -> tuple[int, bool]:
    """Return the label that a row's scores lead to, and whether it is tied."""
    if has_no_direction(points, row):
        return 0, table.k > 1
    label, lowest, runner_up = find_least_two(scratch.scores, table.stride)
    limit = _add_margin(points, table, row, lowest)
    if runner_up > limit:
        return label, False
    return _recheck(points, row, centers, _list_candidates(table, limit, scratch), scratch)


@kernel
def rank_centers(
    parts: Parts, points: Points, table: Table, centers: Centers, labels: Labels, sq_dists: Floats
) -> None:
    """Fill `labels` and `sq_dists`, which are rows × m, with each row's m nearest centres."""
    scratch, m = _new_scratch(points, table), labels.shape[1]
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for row in range(start, stop):
            if halted(parts):
                break
            _rank_row(points, table, row, centers, m, scratch)
            for rank in range(m):
                labels[row, rank], sq_dists[row, rank] = scratch.candidates[rank], scratch.sq_dists[rank]
        part = next_part(parts)


@routine
def _rank_row(points: Points, table: Table, row: int, centers: Centers, m: int, scratch: _Scratch) -> None:
    """Leave the m nearest centres at the head of the candidates."""
    multiply_row(points, table, row, scratch.products)
    _score(table, scratch.products, scratch.scores)
    for center in range(table.k):
        scratch.candidates[center] = center
        scratch.sq_dists[center] = AT_RIGHT_ANGLES if has_no_direction(points, row) else scratch.scores[center]
    if has_no_direction(points, row):
        return
    _sort_least(scratch, 0, table.k, m)
    n_listed = _list_candidates(table, _add_margin(points, table, row, scratch.sq_dists[m - 1]), scratch)
    _measure_candidates(points, row, centers, n_listed, scratch)
    _sort_least(scratch, 0, n_listed, n_listed)
    start = 0
    while start < m:
        stop = start + 1
        while stop < n_listed and scratch.sq_dists[stop] <= scratch.sq_dists[start] * _ORDER_MATTERS:
            stop += 1
        _remeasure_ties(points, row, centers, start, stop, scratch)
        _sort_least(scratch, start, stop, stop - start)
        start = stop


@routine
def _sort_least(scratch: _Scratch, start: int, stop: int, m: int) -> None:
    """Bring the m nearest of these candidates to their head, in order, by heapsort. The rest are lost."""
    for root in range(m // 2 - 1, -1, -1):
        _sift_down(scratch, start, root, m)
    for at in range(start + m, stop):
        if _precedes(scratch, at, start):
            _swap(scratch, at, start)
            _sift_down(scratch, start, 0, m)
    for size in range(m - 1, 0, -1):
        _swap(scratch, start, start + size)
        _sift_down(scratch, start, 0, size)


@routine
def _sift_down(scratch: _Scratch, start: int, root: int, size: int) -> None:
    while 2 * root + 1 < size:
        child = 2 * root + 1
        child += child + 1 < size and _precedes(scratch, start + child, start + child + 1)
        if not _precedes(scratch, start + root, start + child):
            break
        _swap(scratch, start + root, start + child)
        root = child


@inline
def _precedes(scratch: _Scratch, this: int, that: int) -> bool:
    return (scratch.sq_dists[this], scratch.candidates[this]) < (scratch.sq_dists[that], scratch.candidates[that])


@inline
def _swap(scratch: _Scratch, this: int, that: int) -> None:
    scratch.sq_dists[this], scratch.sq_dists[that] = scratch.sq_dists[that], scratch.sq_dists[this]
    scratch.candidates[this], scratch.candidates[that] = scratch.candidates[that], scratch.candidates[this]
