"""The filter for many columns: 16-bit dot products, a panel of centres to a vector.

A row keeps an upper bound on the distance to its own centre, and a lower bound for each group of the others (Ding et
al., "Yinyang K-Means", 2015). It meets only the groups whose bound is not above its own. Lower bounds are stored with
their group's drift added, so those of a skipped row are never written.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels, Singles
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
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUND_DOWN, ROUND_UP, Frame, read_framed
from kmeansd_kernels.backends.cpu.groups import Groups, follow, new_groups, regroup
from kmeansd_kernels.backends.cpu.labeller import Labeller, Pass, list_bits, set_label
from kmeansd_kernels.backends.cpu.quantized import (
    distance_above,
    distances_below,
    dot_product,
    quantize,
    relative_error,
    score_margin,
)
from kmeansd_kernels.backends.cpu.room import affordable
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.source import Source, locate, prefetch
from kmeansd_kernels.native.threads import Parts, first_part, halted, next_part, span_of
from kmeansd_kernels.native.vectors import (
    LANES,
    Memory,
    Single,
    Vector,
    address_of,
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
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

BOUNDS_BUDGET = 256 << 20  # bytes; beyond it, groups grow
KEPT_BUDGET = 384 << 20  # beyond it, rows are quantized afresh in each pass
_PREFETCH_BYTES = 1536
_NO_RIVAL = np.float32(1e37)  # above any score, but not the infinity that marks a group as not met


class Bounds(NamedTuple):
    upper: Singles  # (rows,)
    lower: Singles  # (rows × groups, and room for a vector past the end of each run of 64 rows)
    groups: int
    error: Single
    longest_center: Single


class Kept(NamedTuple):
    """The first rows' quantized form, filled in as they are needed."""

    pairs: Labels  # (rows, pairs)
    facts: Singles  # (rows, FACTS); LENGTH is 0 until then


class WideLabeller(Labeller):
    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        super().__init__(points, source, centers, norm, watch)
        k, width = centers.shape
        self._groups = new_groups(k, width, max(1, affordable(BOUNDS_BUDGET) // (4 * source.rows)))
        groups = len(self._groups.scales) // self._groups.size
        upper, lower = (
            np.empty(source.rows, np.float32),
            np.empty(source.rows * groups + (source.rows // 64 + 1) * LANES, np.float32),
        )
        self._bounds = upper, lower, groups, relative_error(width)
        self._keep(0)

    def _keep(self, rows: int) -> None:
        pairs = self._groups.pairs.shape[1]
        rows = min(rows, affordable(KEPT_BUDGET) // (4 * (pairs + FACTS)))
        self._kept = Kept(np.empty((rows, pairs), np.int32), np.zeros((rows, FACTS), np.float32))

    def _reframe(self, frame: Frame) -> None:
        super()._reframe(frame)
        self._kept.facts.fill(0)

    def _label(self, current: Pass) -> None:
        if self._passes < 2:  # rows that are seen only once are not worth keeping
            self._keep(self._passes * current.source.rows)
        if current.fresh:
            regroup(current.centers, self._groups)
        bounds = Bounds(*self._bounds, np.float32(follow(current.centers, self._groups, current.fresh)))
        self._run(_label_parts, current, self._groups, bounds, self._kept)


@inline
def _lower_at(row: int, groups: int) -> int:
    """A row's last vector runs on into the next row's bounds, so gaps keep each thread's rows apart."""
    return row * groups + (row >> 6) * LANES


@kernel
def _label_parts(parts: Parts, current: Pass, groups: Groups, bounds: Bounds, kept: Kept) -> None:
    _label_claimed(parts, current, groups, bounds, kept, new_block(groups, current.source.padded))


@inline
def _label_claimed(parts: Parts, current: Pass, groups: Groups, bounds: Bounds, kept: Kept, block: Block) -> None:
    part = first_part(parts)
    while part >= 0:
        row, stop = span_of(parts, part)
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
                    _prefetch_row(current.source, block.rows[place + 4])
                _decide(current, groups, bounds, block, part, place)
            if halted(parts):
                return
        part = next_part(parts)


@inline
def _prefetch_row(source: Source, row: int) -> None:
    for byte in range(0, min(source.width * source.itemsize + 63, 512), 64):
        prefetch(locate(source, row).address + byte)


@inline
def _groups_from(bounds: Bounds, first: int) -> int:
    return (1 << min(bounds.groups - first, LANES)) - 1


@inline
def _groups_within(groups: Groups, bounds: Bounds, row: int, first: int, distance: Single) -> int:
    """A bit for each of one vector of groups that may hold a centre within this distance."""
    near = bits(
        load(bounds.lower, _lower_at(row, bounds.groups) + first, LANES) <= load(groups.drift, first, LANES) + distance
    )
    return int(near & _groups_from(bounds, first))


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
                    near |= _groups_within(groups, bounds, at, first, distance)
                upper[at] = distance
            mask |= int(near != 0) << at - row
        row, count = end, list_bits(mask, row, rows, count)
    store(rows, count, splat(row - 1, 16))  # for looking ahead
    return row, count


@inline
def _quantize_row(current: Pass, kept: Kept, block: Block, place: int) -> None:
    source, rows, facts = current.source, pointer(block.rows, place), pointer(block.facts, place * FACTS)
    pairs = pointer(block.pairs, place * block.pairs.shape[1])
    if rows[0] < len(kept.facts):
        pairs, facts = pointer(kept.pairs, rows[0] * kept.pairs.shape[1]), pointer(kept.facts, rows[0] * FACTS)
    if rows[0] < len(kept.facts) and facts[LENGTH] > 0:
        size = 4 * kept.pairs.shape[1]
        coming = rows[min(1 + _PREFETCH_BYTES // size, 16)]
        prefetch(address_of(pointer(kept.facts, 0)) + coming * FACTS * 4)
        for byte in range(0, size, 64):
            prefetch(address_of(pointer(kept.pairs, 0)) + coming * size + byte)
    else:
        located = locate(source, rows[0])
        coming = locate(source, rows[min(1 + _PREFETCH_BYTES // (source.width * source.itemsize), 16)]).address
        for column in range(0, source.padded, 8):
            prefetch(coming + column * source.itemsize)
            store(block.values, column, read_framed(source, current.frame, located, column))
        scale, facts[SQUARE], facts[LENGTH] = quantize(block.values, pairs)
        facts[SCALE], facts[OWN_SCORE] = np.float32(-2) * scale, INFINITY
    pointer(block.addresses, 0)[place] = address_of(pairs)
    store(block.facts, place * FACTS, load(facts, 0, FACTS))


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
    distance = distance_above(facts[OWN_SCORE] + facts[SQUARE], facts[LENGTH], bounds.error)
    pointer(bounds.upper, 0)[row] = distance
    for first in range(0, bounds.groups, LANES):
        near = _groups_from(bounds, first) if current.fresh else _groups_within(groups, bounds, row, first, distance)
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
    pointer(bounds.upper, 0)[row] = distance = distance_above(score + facts[SQUARE], facts[LENGTH], bounds.error)
    cut = score + score_margin(distance, facts[LENGTH], bounds.longest_center, bounds.error)
    count = _list_candidates(groups, bounds, block, place, own, cut)
    nearest = block.candidates[0] if count == 1 else nearest_among(current, row, block.point, block.candidates, count)

    slots, lower = pointer(groups.slot_of, 0), pointer(bounds.lower, _lower_at(row, bounds.groups))
    group = slots[nearest] // groups.size
    if minima[group] < INFINITY:
        minima[group] = _least_rival(groups, block, place, group, nearest)
    _renew_lower(groups, bounds, lower, minima, facts)
    if own >= 0 and own != nearest:  # its group's bound has not counted it
        group = slots[own] // groups.size
        stored = _stored_lower(bounds, splat(facts[OWN_SCORE], 1), facts, load(groups.drift, group, 1))
        lower[group] = min(lower[group], least(stored))
    set_label(current, part, row, nearest)


@inline
def _list_candidates(groups: Groups, bounds: Bounds, block: Block, place: int, own: int, cut: Single) -> int:
    candidates = pointer(block.candidates, 0)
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
def _least_rival(groups: Groups, block: Block, place: int, group: int, center: int) -> Single:
    scores = splat(_NO_RIVAL, LANES)
    for slot in range(group * groups.size, (group + 1) * groups.size, LANES):
        is_center = load(groups.center_at, slot, LANES) == center
        scores = minimum(scores, where(is_center, INFINITY, scores_at(block, slot, place)))
    return least(scores)


@inline
def _stored_lower(bounds: Bounds, scores: Vector, facts: Memory, drift: Vector) -> Vector:
    return (distances_below(scores + facts[SQUARE], facts[LENGTH], bounds.error) + drift) * ROUND_DOWN


@inline
def _renew_lower(groups: Groups, bounds: Bounds, lower: Memory, minima: Memory, facts: Memory) -> None:
    """Store the bounds of the groups that were met, and leave `minima` ready for the next row."""
    for first in range(0, bounds.groups, LANES):
        scores = load(minima, first, LANES)
        stored = _stored_lower(bounds, scores, facts, load(groups.drift, first, LANES))
        store(lower, first, where(scores < INFINITY, stored, load(lower, first, LANES)))
        store(minima, first, splat(INFINITY, LANES))
