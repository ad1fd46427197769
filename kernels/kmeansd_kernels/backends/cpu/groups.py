"""Centres in groups of near neighbours, quantized and laid out for the wide filter."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Labels, Singles
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUND_UP, Centers
from kmeansd_kernels.backends.cpu.quantized import CHUNK, longest_length, quantize
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.reader import round_up
from kmeansd_kernels.native.simd import LANES, Single, load, multiply_add, pointer, splat, store, total


class Groups(NamedTuple):
    """A centre's *slot* is its place in the grouped order. A *panel* is one vector of slots; a group, `size` slots."""

    size: int
    center_at: Labels  # (slots,)
    slot_of: Labels  # (k,)
    pairs: Labels  # (slots, pairs): each centre by itself
    panels: Labels  # (slots / LANES, width / 2, LANES): a panel's centres side by side
    scales: Singles  # (slots,)
    squares: Singles  # (slots,); infinite in unused slots
    drift: Singles  # (groups, rounded up to LANES): the sum over passes of each group's longest step
    longest: Singles  # (1,): the greatest length of a centre


def new_groups(k: int, n_features: int, most_groups: int) -> Groups:
    # Small groups skip more distances, and large ones have fewer bounds to keep up.
    size = round_up(max(-(-k // most_groups), math.isqrt(32 * k // n_features)), LANES)
    slots = round_up(k, size)
    return Groups(
        size,
        np.zeros(slots, np.int32),
        np.zeros(k, np.int32),
        np.zeros((slots, round_up(n_features, CHUNK) // 2), np.int32),
        np.zeros((slots // LANES, -(-n_features // 2), LANES), np.int32),
        np.zeros(slots, np.float32),
        np.full(slots, INFINITY),
        np.zeros(round_up(slots // size, LANES), np.float32),
        np.zeros(1, np.float32),
    )


@kernel
def regroup(centers: Centers, groups: Groups) -> None:
    """Each group is the first centre that is left, and those nearest to it."""
    order, k = groups.center_at, len(groups.slot_of)
    sq_dists = np.empty(k, np.float32)
    for slot in range(k):
        order[slot] = slot
    for first in range(0, k - groups.size, groups.size):
        for slot in range(first + 1, k):
            sq_dists[slot] = _sq_dist(centers.framed, order[first], order[slot])
        for slot in range(first + 1, first + groups.size):
            nearest = slot
            for other in range(slot + 1, k):
                nearest = other if sq_dists[other] < sq_dists[nearest] else nearest
            order[slot], order[nearest], sq_dists[nearest] = order[nearest], order[slot], sq_dists[slot]
    for slot in range(k):
        groups.slot_of[order[slot]] = slot


@inline
def _sq_dist(framed: Singles, first: int, second: int) -> Single:
    stride, squares = framed.shape[1], splat(np.float32(0), 8)
    for column in range(0, stride, 8):
        step = load(framed, first * stride + column, 8) - load(framed, second * stride + column, 8)
        squares = multiply_add(step, step, squares)
    return total(squares)


@kernel
def follow(centers: Centers, groups: Groups, fresh: bool) -> None:
    """Take in the centres' latest moves."""
    k, stride = centers.framed.shape
    values, longest = np.zeros(2 * groups.pairs.shape[1], np.float32), np.float32(0)
    for first in range(0, k, groups.size):
        step = np.float32(0)
        for slot in range(first, min(first + groups.size, k)):
            center = groups.center_at[slot]
            step = max(step, centers.steps[center])
            if fresh or centers.steps[center] > 0:
                for column in range(0, stride, 8):
                    store(values, column, load(centers.framed, center * stride + column, 8))
                pairs = pointer(groups.pairs, slot * groups.pairs.shape[1])
                groups.scales[slot], groups.squares[slot] = quantize(values, pairs)
                for pair in range(groups.panels.shape[1]):
                    groups.panels[slot // LANES, pair, slot % LANES] = pairs[pair]
            longest = max(longest, groups.squares[slot])
        group = first // groups.size
        groups.drift[group] = 0 if fresh else (groups.drift[group] + step) * ROUND_UP
    groups.longest[0] = longest_length(longest)
