"""The filter for many columns: 16-bit dot products, a panel of centres to a vector.

A row keeps an upper bound on the distance to its own centre, and a lower bound for each group of the others (Ding et
al., "Yinyang K-Means", 2015). It meets only the groups whose bound is not above its own. Lower bounds are stored with
their group's drift added, so those that are passed over are never written.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, Singles
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUND_DOWN, ROUND_UP, read_framed
from kmeansd_kernels.backends.cpu.groups import Groups, follow, new_groups, regroup
from kmeansd_kernels.backends.cpu.labeller import Labeller, Pass, set_label
from kmeansd_kernels.backends.cpu.quantized import (
    distance_above,
    distances_below,
    dot_product,
    quantize,
    relative_error,
    score_margin,
)
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.source import Source, address_of, prefetch, read_row
from kmeansd_kernels.native.squares import row_minima
from kmeansd_kernels.native.threads import Parts, first_part, halted, next_part, run_parts, span_of
from kmeansd_kernels.native.vectors import (
    LANES,
    Vector,
    bits,
    convert,
    least,
    load,
    lowest_bit,
    minimum,
    multiply_add,
    pair_products,
    pointer,
    splat,
    stack,
    store,
    where,
)
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

BOUNDS_BUDGET = 1 << 28  # bytes; beyond it, groups grow
_BLOCK_BYTES = 1 << 18  # of quantized rows, which should stay in the second-level cache
_PREFETCH_BYTES = 1024
_SCALE, _SQUARE, _LENGTH, _OWN_SCORE, _LEAST_SCORE, _OWN_DISTANCE = range(6)
_FACTS = 8
_TWO = np.float32(2)


class Bounds(NamedTuple):
    upper: Singles  # (rows,)
    lower: Singles  # (rows × groups, and one vector to read past the end)
    groups: int
    error: float
    longest_center: float


class Block(NamedTuple):
    """One thread's rows that have groups to meet. A row's *place* is its position here."""

    waiting: Indices  # rows that the bounds could not skip, not yet in the block
    rows: Indices  # (places,)
    pairs: Labels  # (places, pairs)
    facts: Singles  # (places, _FACTS)
    needs: Numbers  # (groups / LANES, places): a bit for each group
    scores: Singles  # (panels, places, LANES)
    places: Labels  # those that need the group at hand
    values: Singles
    point: Floats
    candidates: Labels


class WideLabeller(Labeller):
    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        super().__init__(points, source, centers, norm, watch)
        k, width = centers.shape
        self._groups = new_groups(k, width, max(1, BOUNDS_BUDGET // (4 * source.rows)))
        groups = len(self._groups.scales) // self._groups.size
        upper, lower = np.empty(source.rows, np.float32), np.empty(source.rows * groups + LANES, np.float32)
        self._bounds = upper, lower, groups, relative_error(width)
        self._cycles = source.rows * (width + k * width / 32)

    def _label(self, current: Pass) -> None:
        if current.fresh:
            regroup(current.centers, self._groups)
        bounds = Bounds(*self._bounds, np.float32(follow(current.centers, self._groups, current.fresh)))
        parts = len(current.ledger.changes)
        run_parts(_label_parts, current.source.rows, parts, self._cycles, self._watch, current, self._groups, bounds)


@kernel
def _label_parts(parts: Parts, current: Pass, groups: Groups, bounds: Bounds) -> None:
    pairs = groups.pairs.shape[1]
    places = min(max(_BLOCK_BYTES // (4 * pairs) // 64, 2), 8) * 64
    block = Block(
        np.empty(places + 64, np.int64),
        np.empty(places, np.int64),
        np.empty((places, pairs | LANES), np.int32),  # an odd number of vectors, so rows use all the cache's sets
        np.empty((places, _FACTS), np.float32),
        np.zeros((len(groups.drift) // LANES, places), np.int16),
        np.empty((len(groups.panels), places + 1, LANES), np.float32),
        np.empty(places + 8, np.int32),
        np.zeros(2 * pairs, np.float32),
        np.empty(current.source.padded),
        np.empty(len(groups.scales) + 1, np.int32),
    )
    _label_claimed(parts, current, groups, bounds, block)


@inline
def _label_claimed(parts: Parts, current: Pass, groups: Groups, bounds: Bounds, block: Block) -> None:
    part = first_part(parts)
    while part >= 0:
        row, stop = span_of(parts, part)
        while row < stop:
            count = 0
            while row < stop and 8 * count <= 7 * len(block.rows):
                row, waiting = _find_waiting(current, groups, bounds, block, row, stop, len(block.rows) - count)
                count = _admit(current, groups, bounds, block, waiting, count)
            for group in range(bounds.groups):
                _meet_group(groups, bounds, block, group, _places_needing(block, group, count))
            for place in range(count):
                set_label(current, part, block.rows[place], _decide(current, groups, bounds, block, place))
            if halted(parts):
                return
        part = next_part(parts)


@inline
def _groups_within(groups: Groups, bounds: Bounds, row: int, first: int, distance: float) -> int:
    """A bit for each of one vector of groups that may hold a centre within this distance."""
    near = bits(load(bounds.lower, row * bounds.groups + first, LANES) <= load(groups.drift, first, LANES) + distance)
    return near & _groups_from(bounds, first)  # type: ignore[no-any-return]


@inline
def _groups_from(bounds: Bounds, first: int) -> int:
    return (1 << min(bounds.groups - first, LANES)) - 1


@inline
def _find_waiting(
    current: Pass, groups: Groups, bounds: Bounds, block: Block, row: int, stop: int, room: int
) -> tuple[int, int]:
    """Go through the rows until `room` of them cannot be skipped. Returns the next row, and how many were found."""
    waiting, upper, count = pointer(block.waiting, 0), pointer(bounds.upper, 0), 0
    labels, steps = pointer(current.labels, 0), pointer(current.centers.steps, 0)
    while row < stop and count < room:
        near = 1
        if not current.fresh:
            upper[row], near = (upper[row] + steps[labels[row]]) * ROUND_UP, 0
            for first in range(0, bounds.groups, LANES):
                near |= _groups_within(groups, bounds, row, first, upper[row])
        waiting[count] = row
        count += near != 0
        row += 1
    for at in range(count, count + 64):
        waiting[at] = row - 1
    return row, count


@inline
def _admit(current: Pass, groups: Groups, bounds: Bounds, block: Block, waiting: int, count: int) -> int:
    """Quantize the waiting rows and tighten their upper bounds. Those with groups still to meet join the block."""
    source, rows, pair_count = current.source, pointer(block.waiting, 0), groups.pairs.shape[1]
    ahead = min(1 + _PREFETCH_BYTES // (source.width * source.itemsize), 16)
    for index in range(waiting):
        row, pairs = rows[index], pointer(block.pairs, count * block.pairs.shape[1])
        for column in range(0, source.padded, 8):
            prefetch(address_of(source, rows[index + ahead], column))
            store(block.values, column, read_framed(source, current.frame, row, column))
        scale, square, length = quantize(block.values, pairs)
        score = distance = INFINITY
        if not current.fresh:
            own = pointer(groups.slot_of, 0)[pointer(current.labels, 0)[row]]
            product = dot_product(pairs, pointer(groups.pairs, own * pair_count), pair_count)
            score = square + pointer(groups.squares, 0)[own] - product * pointer(groups.scales, 0)[own] * _TWO * scale
            pointer(bounds.upper, 0)[row] = distance = distance_above(score, length, bounds.error)
        needs, near = pointer(block.needs, count), 0
        for first in range(0, bounds.groups, LANES):
            mask = (
                _groups_from(bounds, first) if current.fresh else _groups_within(groups, bounds, row, first, distance)
            )
            needs[first // LANES * len(block.rows)] = mask
            near |= mask
        facts = pointer(block.facts, count * _FACTS)
        facts[_SCALE], facts[_SQUARE], facts[_LENGTH] = -_TWO * scale, square, length
        facts[_OWN_SCORE], facts[_LEAST_SCORE], facts[_OWN_DISTANCE] = score, score, distance
        pointer(block.rows, 0)[count] = row
        count += near != 0
    return count


@inline
def _places_needing(block: Block, group: int, count: int) -> int:
    """List them, repeating the last to fill a tile of eight."""
    places, found = pointer(block.places, 0), 0
    for first in range(0, count, 64):
        needs = load(block.needs, group // LANES * len(block.rows) + first, 64)
        mask = bits((needs & (1 << group % LANES)) != 0)
        if count - first < 64:
            mask &= (1 << count - first) - 1
        while mask:
            places[found] = first + lowest_bit(mask)
            found += 1
            mask &= mask - 1
    if found:
        store(places, found, splat(places[found - 1], 8))
    return found


@inline
def _meet_group(groups: Groups, bounds: Bounds, block: Block, group: int, found: int) -> None:
    """Score eight rows at a time against a group, and renew their lower bounds."""
    minima, lanes = stack(np.float32, 128), stack(np.float32, 16)
    panels, rows, lower = groups.size // LANES, pointer(block.rows, 0), pointer(bounds.lower, group)
    for first in range(0, found, 8):
        places, scores = pointer(block.places, first), splat(INFINITY, 8)
        for panel in range(group * panels, (group + 1) * panels):
            _score_tile(groups, block, panel, places, minima)
            scores = minimum(scores, row_minima(minima, 0, LANES))
        for lane in range(8):
            lanes[lane] = pointer(block.facts, places[lane] * _FACTS)[_LENGTH]
        store(lanes, 0, _stored_lower(groups, bounds, group, scores, load(lanes, 0, 8)))
        store(lanes, 8, scores)
        for lane in range(8):
            facts = pointer(block.facts, places[lane] * _FACTS)
            facts[_LEAST_SCORE] = lanes[8 + lane] if lanes[8 + lane] < facts[_LEAST_SCORE] else facts[_LEAST_SCORE]
            lower[rows[places[lane]] * bounds.groups] = lanes[lane]


@inline
def _score_tile(groups: Groups, block: Block, panel: int, places: Labels, tile: Singles) -> None:
    pair_count, stride = groups.panels.shape[1], block.pairs.shape[1]
    products = stack(np.int32, 128)
    for lane in range(8):
        store(products, lane * LANES, splat(np.int32(0), LANES))
    for pair in range(pair_count):
        centers = load(groups.panels, (panel * pair_count + pair) * LANES, LANES)
        for lane in range(8):
            row = splat(pointer(block.pairs, places[lane] * stride)[pair], LANES)
            store(products, lane * LANES, load(products, lane * LANES, LANES) + pair_products(row, centers))
    scales, squares = load(groups.scales, panel * LANES, LANES), load(groups.squares, panel * LANES, LANES)
    for lane in range(8):
        facts = pointer(block.facts, places[lane] * _FACTS)
        product = convert(load(products, lane * LANES, LANES), np.float32) * scales
        scores = multiply_add(product, facts[_SCALE], squares + facts[_SQUARE])
        store(tile, lane * LANES, scores)
        store(block.scores, (panel * block.scores.shape[1] + places[lane]) * LANES, scores)


@inline
def _stored_lower(groups: Groups, bounds: Bounds, group: int, scores: Vector, lengths: Vector) -> Vector:
    return (distances_below(scores, lengths, bounds.error) + pointer(groups.drift, 0)[group]) * ROUND_DOWN


@inline
def _scores_at(block: Block, slot: int, place: int) -> Vector:
    return load(block.scores, (slot // LANES * block.scores.shape[1] + place) * LANES, LANES)


@inline
def _decide(current: Pass, groups: Groups, bounds: Bounds, block: Block, place: int) -> int:
    """The nearest centre of a row that has met its groups. Leaves the row's bounds true for that centre."""
    row, facts = pointer(block.rows, 0)[place], pointer(block.facts, place * _FACTS)
    own, length = -1 if current.fresh else pointer(current.labels, 0)[row], facts[_LENGTH]
    # Never past the bound that chose the groups, so every group within it has been met.
    distance = min(distance_above(facts[_LEAST_SCORE], length, bounds.error), facts[_OWN_DISTANCE])
    cut = facts[_LEAST_SCORE] + score_margin(distance, length, bounds.longest_center, bounds.error)
    candidates = pointer(block.candidates, 0)
    candidates[0], count = own, int(facts[_OWN_SCORE] <= cut)
    for first in range(0, bounds.groups, LANES):
        near = _groups_within(groups, bounds, row, first, distance)
        while near:
            start = (first + lowest_bit(near)) * groups.size
            near &= near - 1
            for slot in range(start, start + groups.size, LANES):
                close = bits(_scores_at(block, slot, place) <= cut)
                while close:
                    candidates[count] = pointer(groups.center_at, slot)[lowest_bit(close)]
                    count += candidates[count] != own
                    close &= close - 1
    nearest = candidates[0] if count == 1 else _nearest_exactly(current, block, row, count)

    pointer(bounds.upper, 0)[row] = distance
    lower, slots = pointer(bounds.lower, row * bounds.groups), pointer(groups.slot_of, 0)
    if own >= 0 and own != nearest:
        group = slots[own] // groups.size
        lower[group] = min(lower[group], _lower_from(groups, bounds, group, facts[_OWN_SCORE], length))
    group = slots[nearest] // groups.size
    if pointer(block.needs, place)[group // LANES * len(block.rows)] >> group % LANES & 1:
        lower[group] = _lower_from(groups, bounds, group, _least_rival(groups, block, place, group, nearest), length)
    return nearest  # type: ignore[no-any-return]


@inline
def _lower_from(groups: Groups, bounds: Bounds, group: int, score: float, length: float) -> float:
    return least(_stored_lower(groups, bounds, group, splat(score, 1), splat(length, 1)))  # type: ignore[no-any-return]


@inline
def _least_rival(groups: Groups, block: Block, place: int, group: int, center: int) -> float:
    scores = splat(INFINITY, LANES)
    for slot in range(group * groups.size, (group + 1) * groups.size, LANES):
        is_center = load(groups.center_at, slot, LANES) == center
        scores = minimum(scores, where(is_center, INFINITY, _scores_at(block, slot, place)))
    return least(scores)  # type: ignore[no-any-return]


@routine
def _nearest_exactly(current: Pass, block: Block, row: int, count: int) -> int:
    read_row(current.source, row, block.point)
    return nearest_among(block.point, current.centers.exact, 2, block.candidates, count, current.tied)
