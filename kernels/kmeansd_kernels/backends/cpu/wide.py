"""The filter for many columns and many centres: 16-bit dot products, a panel of centres to a vector."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.backends.cpu.block import (
    FACTS,
    LENGTH,
    OWN_SCORE,
    SCALE,
    SQUARE,
    Block,
    meet_group,
    new_block,
    scores_at,
)
from kmeansd_kernels.backends.cpu.bounds import (
    Bounds,
    groups_from,
    groups_within,
    lower_at,
    new_bounds,
    renew_lower,
    stored_lower,
    upper_bound,
)
from kmeansd_kernels.backends.cpu.doubts import resolve
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUND_UP
from kmeansd_kernels.backends.cpu.groups import Groups, follow, new_groups, regroup
from kmeansd_kernels.backends.cpu.kept import PREFETCH_BYTES, Kept, kept_address, kept_by_pass, quantized_row
from kmeansd_kernels.backends.cpu.passes import Filter, Pass, list_bits, prefetch_row, set_label, steps_on
from kmeansd_kernels.backends.cpu.quantized import (
    dot_product,
    length_of,
    score_margin,
)
from kmeansd_kernels.backends.cpu.room import affordable
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, reopen, rows_of_part
from kmeansd_kernels.native.reader import Reader, prefetch
from kmeansd_kernels.native.simd import (
    LANES,
    Single,
    bits,
    least,
    load,
    lowest_bit,
    minimum,
    pointer,
    pointer_at,
    splat,
    store,
    where,
)

BOUNDS_BUDGET = 256 << 20  # bytes; beyond it, groups grow
_NO_RIVAL = np.float32(1e37)  # above any score, but not the infinity that marks a group as not met


def bounds_bytes(rows: int, k: int) -> int:
    return min(rows * k // 2, max(affordable(BOUNDS_BUDGET), 4 * rows))


class WideFilter(Filter):
    def __init__(self, reader: Reader, k: int, seen: bool) -> None:
        self._groups = new_groups(k, reader.n_features, max(1, affordable(BOUNDS_BUDGET) // (4 * reader.rows)))
        self._bounds = new_bounds(reader.rows, len(self._groups.scales) // self._groups.size, reader.n_features)
        self._kept = kept_by_pass(reader, seen)

    def prepare(self, current: Pass) -> tuple[Callable[..., None], tuple[Any, ...]]:
        if current.fresh:
            regroup(current.centers, self._groups)
        follow(current.centers, self._groups, current.fresh)
        return _label_parts, (self._groups, self._bounds, next(self._kept))

    def renumber(self, order: Indices) -> None:
        self._groups.slot_of[:] = self._groups.slot_of[order]
        self._groups.center_at[self._groups.slot_of] = np.arange(len(order))


@kernel
def _label_parts(parts: Parts, current: Pass, groups: Groups, bounds: Bounds, kept: Kept) -> None:
    block = new_block(groups, current.reader.padded)
    while True:
        _label_claimed(parts, current, groups, bounds, kept, block)
        if not steps_on(parts, current):
            return
        follow(current.centers, groups, current.fresh)
        reopen(parts)


@inline
def _label_claimed(parts: Parts, current: Pass, groups: Groups, bounds: Bounds, kept: Kept, block: Block) -> None:
    part = first_part(parts)
    while part >= 0:
        row, stop = rows_of_part(parts, part)
        while row < stop:
            row, count = _fill_block(current, groups, bounds, block, row, stop)
            for place in range(count):
                _quantize_row(current, kept, block, place)
                if not current.fresh:
                    _score_own_center(current, groups, block, place)
            for place in range(count):
                _choose_groups(current, groups, bounds, block, place)
            for group in range(bounds.groups):
                meet_group(groups, block, group, count)
            for place in range(count):
                if current.fresh:  # every row is about to be added to a sum
                    prefetch_row(current.reader, block.rows[place + 4])
                _decide(current, groups, bounds, block, part, place)
            if halted(parts):
                return
        part = next_part(parts)


@inline
def _fill_block(current: Pass, groups: Groups, bounds: Bounds, block: Block, row: int, stop: int) -> tuple[int, int]:
    """List rows that the bounds cannot skip. Returns the next row to look at, and how many were listed."""
    rows, upper, count = pointer(block.rows, 0), pointer(bounds.upper, 0), 0
    labels, steps = pointer(current.labels, 0), pointer(current.centers.steps, 0)
    while row < stop and count + 64 <= len(block.addresses):
        mask, end = 0, min(row + 64, stop)
        for at in range(row, end):
            near = 1
            if not current.fresh:
                distance, near = (upper[at] + steps[labels[at]]) * ROUND_UP, 0
                for first in range(0, bounds.groups, LANES):
                    near |= groups_within(groups, bounds, at, first, distance)
                upper[at] = distance
            mask |= int(near != 0) << at - row
        row, count = end, list_bits(mask, row, rows, count)
    store(rows, count, splat(row - 1, 16))  # for looking ahead
    return row, count


@inline
def _quantize_row(current: Pass, kept: Kept, block: Block, place: int) -> None:
    rows, facts, size = pointer(block.rows, place), pointer(block.facts, place * FACTS), 4 * kept.pairs.shape[1]
    coming = kept_address(kept, rows[min(1 + PREFETCH_BYTES // size, 16)])
    for byte in range(0, size, 64):
        prefetch(coming + byte)
    spare = pointer(block.pairs, place * block.pairs.shape[1])
    address, scale, square = quantized_row(current.reader, current.frame, kept, rows, block.values, spare)
    pointer(block.addresses, 0)[place], facts[SQUARE] = address, square
    facts[SCALE], facts[LENGTH], facts[OWN_SCORE] = np.float32(-2) * scale, length_of(scale), INFINITY


@inline
def _score_own_center(current: Pass, groups: Groups, block: Block, place: int) -> None:
    own = pointer(groups.slot_of, 0)[pointer(current.labels, 0)[pointer(block.rows, 0)[place]]]
    pair_count, facts = groups.pairs.shape[1], pointer(block.facts, place * FACTS)
    pairs = pointer_at(pointer(block.addresses, 0)[place], np.int32)
    product = dot_product(pairs, pointer(groups.pairs, own * pair_count), pair_count)
    facts[OWN_SCORE] = product * pointer(groups.scales, 0)[own] * facts[SCALE] + pointer(groups.squares, 0)[own]


@inline
def _choose_groups(current: Pass, groups: Groups, bounds: Bounds, block: Block, place: int) -> None:
    row, facts = pointer(block.rows, 0)[place], pointer(block.facts, place * FACTS)
    distance = upper_bound(bounds, facts[OWN_SCORE], facts)
    pointer(bounds.upper, 0)[row] = distance
    for first in range(0, bounds.groups, LANES):
        near = groups_from(bounds, first) if current.fresh else groups_within(groups, bounds, row, first, distance)
        pointer(block.needs, place)[first // LANES * block.needs.shape[1]] = near


@inline
def _decide(current: Pass, groups: Groups, bounds: Bounds, block: Block, part: int, place: int) -> None:
    """Label a row that has met its groups, and renew its bounds."""
    row, facts = pointer(block.rows, 0)[place], pointer(block.facts, place * FACTS)
    minima, met = pointer(block.minima, place * block.minima.shape[1]), splat(INFINITY, LANES)
    for first in range(0, bounds.groups, LANES):
        met = minimum(met, load(minima, first, LANES))
    if least(met) == INFINITY:
        return
    own, score = -1 if current.fresh else pointer(current.labels, 0)[row], min(least(met), facts[OWN_SCORE])
    pointer(bounds.upper, 0)[row] = distance = upper_bound(bounds, score, facts)
    cut = score + least(score_margin(splat(distance, 1), facts[LENGTH], groups.longest[0], bounds.error))
    count = _list_candidates(groups, bounds, block, place, own, cut)
    nearest = block.doubt.centers[0]
    if count > 1:
        _describe_candidates(groups, block, place, own, count)
        nearest = resolve(current, row, block.doubt, count, distance, facts[LENGTH], bounds.error)

    slots, lower = pointer(groups.slot_of, 0), pointer(bounds.lower, lower_at(row, bounds.groups))
    group = slots[nearest] // groups.size
    if minima[group] < INFINITY:
        minima[group] = _least_rival(groups, block, place, group, nearest)
    renew_lower(groups, bounds, lower, minima, facts)
    if own >= 0 and own != nearest:  # its group's bound has not counted it
        group = slots[own] // groups.size
        stored = stored_lower(bounds, splat(facts[OWN_SCORE], 1), facts, load(groups.drift, group, 1))
        lower[group] = min(lower[group], least(stored))
    set_label(current, part, row, nearest)


@inline
def _list_candidates(groups: Groups, bounds: Bounds, block: Block, place: int, own: int, cut: Single) -> int:
    candidates = pointer(block.doubt.centers, 0)
    candidates[0], count = own, int(pointer(block.facts, place * FACTS)[OWN_SCORE] <= cut)
    for first in range(0, bounds.groups, LANES):
        near = bits(load(block.minima, place * block.minima.shape[1] + first, LANES) <= cut)
        while near:
            start = (first + lowest_bit(near)) * groups.size
            near &= near - 1
            for slot in range(start, start + groups.size, LANES):
                rivals = bits(scores_at(block, slot, place) <= cut) & bits(load(groups.center_at, slot, LANES) != own)
                while rivals:
                    candidates[count] = pointer(groups.center_at, slot)[lowest_bit(rivals)]
                    count += 1
                    rivals &= rivals - 1
    return count


@inline
def _describe_candidates(groups: Groups, block: Block, place: int, own: int, count: int) -> None:
    centers, scores, lengths, _ = block.doubt
    for at in range(count):
        slot = groups.slot_of[centers[at]]
        scores[at] = (
            block.facts[place, OWN_SCORE] if centers[at] == own else block.scores[slot // LANES, place, slot % LANES]
        )
        lengths[at] = length_of(groups.scales[slot])


@inline
def _least_rival(groups: Groups, block: Block, place: int, group: int, center: int) -> Single:
    scores = splat(_NO_RIVAL, LANES)
    for slot in range(group * groups.size, (group + 1) * groups.size, LANES):
        is_center = load(groups.center_at, slot, LANES) == center
        scores = minimum(scores, where(is_center, INFINITY, scores_at(block, slot, place)))
    return least(scores)
