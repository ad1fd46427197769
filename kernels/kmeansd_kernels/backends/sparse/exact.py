"""Squared distances between sparse rows and centres, in float64.

Over a row's own columns they are direct differences. The other columns add the rest of the centre's squared length.
"""

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.sparse.vectors import Centers, Points, add_exactly, prefetch_row, scatter_to_slots
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import add_difference_in_order
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, rows_of_part
from kmeansd_kernels.native.simd import (
    address_of,
    bits,
    load,
    lowest_bit,
    multiply_add,
    pointer,
    pointer_at,
    splat,
    store,
    total,
)

BLOCK = 8  # centres that are measured at once
AT_RIGHT_ANGLES = 2.0  # Under cosine, a row of zeros is this far from everything, squared.
# Below these shares of the centre's squared length, a squared distance has lost digits in a plain and an exact sum.
PLAIN_SUM_LIMIT, _EXACT_SUM_LIMIT = 2.0**-8, 1e-10


@inline
def has_no_direction(points: Points, row: int) -> bool:
    return bool(points.spherical and points.indptr[row] == points.indptr[row + 1])


@inline
def measure_in_order(points: Points, row: int, centers: Centers, center: int) -> float:
    """Sum column by column, which gives the very bits that dense rows get. It reads all of the centre."""
    start, stop = points.indptr[row], points.indptr[row + 1]
    return merge_differences(points.columns, points.values, start, stop, centers, center, points.width)


@routine
def merge_differences(
    all_columns: Labels, all_values: Floats, start: int, stop: int, centers: Centers, center: int, width: int
) -> float:
    """Return the squared distance from the vector between `start` and `stop`, rounded as for `width` dense columns."""
    columns, values, at, sq_dist = pointer(all_columns, 0), pointer(all_values, 0), start, splat(0.0, 1)
    for place in range(centers.starts[center], centers.stops[center]):
        column, difference = pointer(centers.columns, 0)[place], pointer(centers.values, 0)[place]
        while at < stop and columns[at] < column:
            sq_dist = add_difference_in_order(sq_dist, splat(values[at], 1), EUCLIDEAN, width)
            at += 1
        if at < stop and columns[at] == column:
            difference -= values[at]
            at += 1
        sq_dist = add_difference_in_order(sq_dist, splat(difference, 1), EUCLIDEAN, width)
    for rest in range(at, stop):
        sq_dist = add_difference_in_order(sq_dist, splat(values[rest], 1), EUCLIDEAN, width)
    return float(total(sq_dist))


@inline
def _measure_gathered(points: Points, row: int, centers: Centers, center: int, gathered: Floats) -> float:
    """`gathered` has the centre's values in the row's columns."""
    if has_no_direction(points, row):
        return AT_RIGHT_ANGLES
    values, sq_dist, high, low = pointer(points.values, points.indptr[row]), 0.0, 0.0, 0.0
    for index in range(points.indptr[row + 1] - points.indptr[row]):
        shared = pointer(gathered, 0)[index]
        sq_dist += (values[index] - shared) ** 2
        high, low = add_exactly(high, low, shared * shared)
    sq_dist += (centers.sq_lengths[center, 0] - high) + (centers.sq_lengths[center, 1] - low)
    return sq_dist if sq_dist >= _EXACT_SUM_LIMIT * high else measure_in_order(points, row, centers, center)


@routine
def measure_pair(points: Points, row: int, centers: Centers, center: int, gathered: Floats) -> float:
    """Find the centre's values by bisection. `gathered` is scratch space for a row."""
    columns, wanted = pointer(centers.columns, 0), pointer(points.columns, points.indptr[row])
    n_values, span = points.indptr[row + 1] - points.indptr[row], centers.stops[center] - centers.starts[center]
    found = pointer_at(address_of(pointer(gathered, 0)), np.int64)  # Each place is then replaced by its value.
    for index in range(n_values):
        found[index] = centers.starts[center]
    is_empty = span == 0
    while span > 1:  # The searches take each step together, so that none waits for its own last load.
        half = span >> 1
        for index in range(n_values):
            found[index] += half * (columns[found[index] + half] <= wanted[index])
        span -= half
    for index in range(n_values):
        is_shared = not is_empty and columns[found[index]] == wanted[index]
        pointer(gathered, 0)[index] = pointer(centers.values, 0)[found[index]] if is_shared else 0.0
    return _measure_gathered(points, row, centers, center, gathered)


@routine
def _measure_scattered(
    points: Points, row: int, centers: Centers, center: int, scattered: Floats, stride: int, gathered: Floats
) -> float:
    slots = pointer(points.slots, points.indptr[row])
    for index in range(points.indptr[row + 1] - points.indptr[row]):
        pointer(gathered, 0)[index] = scattered[slots[index] * stride]
    return _measure_gathered(points, row, centers, center, gathered)


@inline
def _measure_member(
    points: Points, row: int, centers: Centers, center: int, scattered: Floats, gathered: Floats
) -> float:
    by_slot, inside, covered = pointer(scattered, 0), 0.0, 0.0
    for at in range(points.indptr[row], points.indptr[row + 1]):
        shared = by_slot[pointer(points.slots, 0)[at]]
        inside += (shared - pointer(points.values, 0)[at]) ** 2
        covered += shared * shared
    sq_length = centers.sq_lengths[center, 0] + centers.sq_lengths[center, 1]
    sq_dist: float = inside + (sq_length - covered)
    if sq_dist < sq_length * PLAIN_SUM_LIMIT or has_no_direction(points, row):
        return _measure_scattered(points, row, centers, center, by_slot, 1, gathered)
    return sq_dist


@routine
def _measure_cluster(
    points: Points,
    centers: Centers,
    center: int,
    members: Indices,
    scattered: Floats,
    gathered: Floats,
    sq_dists: Floats,
) -> None:
    for at in range(len(members)):
        prefetch_row(points, members[min(at + 4, len(members) - 1)])
        sq_dists[members[at]] = _measure_member(points, members[at], centers, center, scattered, gathered)


@kernel
def measure_members(
    parts: Parts, points: Points, centers: Centers, members: Indices, bounds: Indices, sq_dists: Floats
) -> None:
    """Measure each row against the centre of its cluster. A part is a cluster."""
    scattered, gathered = np.zeros(len(points.column_of)), np.empty(points.longest)
    center = first_part(parts)
    while center >= 0:
        scatter_to_slots(points, centers, center, 1.0, pointer(scattered, 0), 1)
        _measure_cluster(
            points, centers, center, members[bounds[center] : bounds[center + 1]], scattered, gathered, sq_dists
        )
        scatter_to_slots(points, centers, center, 0.0, pointer(scattered, 0), 1)
        center = next_part(parts)


@kernel
def scatter_block(points: Points, centers: Centers, factor: float, block: Floats) -> None:
    """Write up to BLOCK centres into an array of slots × BLOCK."""
    for center in range(len(centers.starts)):
        scatter_to_slots(points, centers, center, factor, pointer(block, center), BLOCK)


@kernel
def measure_block(parts: Parts, points: Points, centers: Centers, block: Floats, sq_dists: Floats) -> None:
    """Measure every row against the centres in `block`, into an array of rows × BLOCK."""
    gathered, sq_lengths = np.empty(points.longest), np.zeros(BLOCK)
    for center in range(len(centers.starts)):
        sq_lengths[center] = centers.sq_lengths[center, 0] + centers.sq_lengths[center, 1]
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        _measure_rows(points, start, stop, centers, block, sq_lengths, gathered, sq_dists)
        part = next_part(parts)


@routine
def _measure_rows(
    points: Points,
    start: int,
    stop: int,
    centers: Centers,
    block: Floats,
    sq_lengths: Floats,
    gathered: Floats,
    sq_dists: Floats,
) -> None:
    lengths, slots, values = load(sq_lengths, 0, BLOCK), pointer(points.slots, 0), pointer(points.values, 0)
    for row in range(start, stop):
        inside = covered = splat(0.0, BLOCK)
        for at in range(points.indptr[row], points.indptr[row + 1]):
            shared = load(block, slots[at] * BLOCK, BLOCK)
            inside = multiply_add(shared - values[at], shared - values[at], inside)
            covered = multiply_add(shared, shared, covered)
        found = splat(AT_RIGHT_ANGLES, BLOCK) if has_no_direction(points, row) else inside + (lengths - covered)
        store(sq_dists, row * BLOCK, found)
        cancelled = bits(found < lengths * PLAIN_SUM_LIMIT)
        while cancelled:
            center, cancelled = lowest_bit(cancelled), cancelled & (cancelled - 1)
            scattered = pointer(block, center)
            sq_dists[row, center] = _measure_scattered(points, row, centers, center, scattered, BLOCK, gathered)
