"""The kernels of `Rows.find_neighbours`, which write no matrix of all the distances.

The centres are dealt into groups, and a centre's neighbours are the nearest of its nearest in each group.
So a neighbour is missed only if a nearer one shares its group. Chern and others, "TPU-KNN", 2022.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.reference import DeviceArray


class SplitCenters(NamedTuple):
    """Each coordinate is the sum of two float32s. That resolves far groups, without the float64 that many GPUs lack."""

    high: DeviceArray  # (n_features, k)
    low: DeviceArray
    k: int
    n_features: int


class GroupMinima(NamedTuple):
    """For each of a run of centres, the nearest centre in each group. Centre j is in group j % n_groups."""

    sq_dists: DeviceArray  # (n_centers, n_groups); -1 for the centre itself
    nearest: DeviceArray  # the same
    first_center: int
    n_centers: int
    n_groups: int


@triton.jit
def measure_centers(centers: SplitCenters, these: tl.tensor, those: tl.tensor) -> tl.tensor:
    """Return the squared distances between a column of centres and a row of them, by direct differences."""
    high, low = centers.high, centers.low
    sq_dists = tl.zeros((these.shape[0], those.shape[1]), tl.float32)
    for _ in range(centers.n_features):
        step = (tl.load(high + these) - tl.load(high + those)) + (tl.load(low + these) - tl.load(low + those))
        sq_dists = tl.fma(step, step, sq_dists)
        high += centers.k
        low += centers.k
    return sq_dists


@triton.jit
def find_group_minima(centers: SplitCenters, minima: GroupMinima, ROWS: tl.constexpr, CENTERS: tl.constexpr) -> None:
    n_tiles, last = tl.cdiv(minima.n_groups, CENTERS), centers.k - 1
    for task in range(tl.program_id(0), tl.cdiv(minima.n_centers, ROWS) * n_tiles, tl.num_programs(0)):
        slot = task // n_tiles * ROWS + tl.arange(0, ROWS)[:, None]
        group = task % n_tiles * CENTERS + tl.arange(0, CENTERS)[None, :]
        own = tl.minimum(minima.first_center + slot, last)
        least = tl.full((ROWS, CENTERS), float("inf"), tl.float32)
        nearest = tl.zeros((ROWS, CENTERS), tl.int32)
        for first in range(0, centers.k, minima.n_groups):
            other = first + group
            sq_dists = tl.where(other == own, -1.0, measure_centers(centers, own, tl.minimum(other, last)))
            is_nearer = (sq_dists < least) & (other <= last)
            least, nearest = tl.where(is_nearer, sq_dists, least), tl.where(is_nearer, other, nearest)
        cell, valid = slot * minima.n_groups + group, (slot < minima.n_centers) & (group < minima.n_groups)
        tl.store(minima.sq_dists + cell, least, valid)
        tl.store(minima.nearest + cell, nearest, valid)


@triton.jit
def rank_group_minima(
    minima: GroupMinima, neighbours: tl.tensor, n_neighbours: tl.tensor, ROWS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Write the run's rows of `neighbours`. A group's rank is the count of those that come before it."""
    n_tiles = tl.cdiv(minima.n_groups, ROWS)
    for task in range(tl.program_id(0), minima.n_centers * n_tiles, tl.num_programs(0)):
        slot, group = task // n_tiles, task % n_tiles * ROWS + tl.arange(0, ROWS)
        sq_dists, valid = minima.sq_dists + slot * minima.n_groups, group < minima.n_groups
        own = tl.load(sq_dists + group, valid, 0.0)[:, None]
        n_before = tl.zeros((ROWS, CENTERS), tl.int32)
        for first in range(0, minima.n_groups, CENTERS):
            other_group = first + tl.arange(0, CENTERS)[None, :]
            other = tl.load(sq_dists + other_group, other_group < minima.n_groups, float("inf"))
            n_before += tl.where(other_group < group[:, None], other <= own, other < own).to(tl.int32)
        rank, nearest = tl.sum(n_before, 1), tl.load(minima.nearest + slot * minima.n_groups + group, valid, 0)
        listed = neighbours + (minima.first_center + slot).to(tl.int64) * n_neighbours
        tl.store(listed + rank, nearest, valid & (rank < n_neighbours))
