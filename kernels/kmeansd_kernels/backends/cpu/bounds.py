"""The wide filter's bounds.

A row keeps an upper bound on the distance to its own centre, and a lower bound for each group of the others (Ding et
al., "Yinyang K-Means", 2015). It meets only the groups whose bound is not above its own. Lower bounds are stored with
their group's drift added, so those of a skipped row are never written.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Singles
from kmeansd_kernels.backends.cpu.block import (
    LENGTH,
    SQUARE,
)
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUND_DOWN
from kmeansd_kernels.backends.cpu.groups import Groups
from kmeansd_kernels.backends.cpu.quantized import (
    distance_above,
    distance_below,
    relative_error,
)
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Single,
    Vector,
    bits,
    least,
    load,
    splat,
    store,
    where,
)


class Bounds(NamedTuple):
    upper: Singles  # (rows,)
    lower: Singles  # (rows × groups, and room for a vector past the end of each run of 64 rows)
    groups: int
    error: Single


def new_bounds(rows: int, groups: int, n_features: int) -> Bounds:
    lower = np.empty(rows * groups + (rows // 64 + 1) * LANES, np.float32)
    return Bounds(np.empty(rows, np.float32), lower, groups, relative_error(n_features))


@inline
def lower_at(row: int, groups: int) -> int:
    """A row's last vector runs on into the next row's bounds, so gaps keep each thread's rows apart."""
    return row * groups + (row >> 6) * LANES


@inline
def groups_from(bounds: Bounds, first: int) -> int:
    return (1 << min(bounds.groups - first, LANES)) - 1


@inline
def groups_within(groups: Groups, bounds: Bounds, row: int, first: int, distance: Single) -> int:
    """A bit for each of one vector of groups that may hold a centre within this distance."""
    near = bits(
        load(bounds.lower, lower_at(row, bounds.groups) + first, LANES) <= load(groups.drift, first, LANES) + distance
    )
    return int(near & groups_from(bounds, first))


@inline
def upper_bound(bounds: Bounds, score: Single, facts: Memory) -> Single:
    return least(distance_above(splat(score + facts[SQUARE], 1), facts[LENGTH], bounds.error))


@inline
def stored_lower(bounds: Bounds, scores: Vector, facts: Memory, drift: Vector) -> Vector:
    return (distance_below(scores + facts[SQUARE], facts[LENGTH], bounds.error) + drift) * ROUND_DOWN


@inline
def renew_lower(groups: Groups, bounds: Bounds, lower: Memory, minima: Memory, facts: Memory) -> None:
    """Store the bounds of the groups that were met, and leave `minima` ready for the next row."""
    for first in range(0, bounds.groups, LANES):
        scores = load(minima, first, LANES)
        stored = stored_lower(bounds, scores, facts, load(groups.drift, first, LANES))
        store(lower, first, where(scores < INFINITY, stored, load(lower, first, LANES)))
        store(minima, first, splat(INFINITY, LANES))
