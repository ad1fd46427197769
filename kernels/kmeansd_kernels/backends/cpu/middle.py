"""The filter for many columns and few centres: 16-bit dot products, a tile of rows to a vector."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.frame import INFINITY, Centers
from kmeansd_kernels.backends.cpu.kept import Kept, QuantizingLabeller, kept_address, quantized_row
from kmeansd_kernels.backends.cpu.labeller import Pass, steps_on
from kmeansd_kernels.backends.cpu.leads import (
    AT_ONCE,
    TILE,
    Batch,
    Leads,
    Ranking,
    fill_batch,
    move_rows,
    new_batch,
    new_leads,
    new_ranking,
    ranked,
    record,
    spend,
    two_nearest,
)
from kmeansd_kernels.backends.cpu.quantized import (
    CHUNK,
    distance_above,
    distance_below,
    length_of,
    quantize,
    relative_error,
    score_margin,
)
from kmeansd_kernels.native.jit import allocating, inline, kernel
from kmeansd_kernels.native.source import Source, prefetch, round_up
from kmeansd_kernels.native.squares import transpose
from kmeansd_kernels.native.threads import Parts, first_part, halted, next_part, reopen, span_of
from kmeansd_kernels.native.vectors import (
    LANES,
    Memory,
    Single,
    Vector,
    bits,
    convert,
    load,
    lowest_bit,
    maximum,
    multiply_add,
    pair_products,
    pointer,
    pointer_at,
    splat,
    stack,
    store,
)
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

_PAIRS_IN_LINE = 16  # of the cache


class Rivals(NamedTuple):
    """The centres, quantized, and padded to an even number with one that is infinitely far."""

    pairs: Labels  # (centres, pairs)
    scales: Singles  # times -2
    squares: Singles
    longest: Singles  # (1,): the greatest length
    error: Single


class Tile(NamedTuple):
    pairs: Labels  # (pairs, TILE)
    facts: Singles  # (2, TILE): scales and squares
    scores: Singles  # (centres, TILE)
    coming: Indices  # addresses of the rows to be fetched meanwhile
    spare: Labels  # (8, pairs): room for rows that are not kept quantized
    values: Singles


class MiddleLabeller(QuantizingLabeller):
    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        super().__init__(points, source, centers, norm, watch)
        count = round_up(len(centers), 2)
        pairs = np.zeros((count, round_up(source.width, CHUNK) // 2), np.int32)
        scales, squares, longest = np.zeros(count, np.float32), np.full(count, INFINITY), np.empty(1, np.float32)
        self._rivals = Rivals(pairs, scales, squares, longest, relative_error(source.width))
        self._leads = new_leads(source.rows, len(centers))

    def _label(self, current: Pass) -> None:
        _follow(current.centers, self._leads, self._rivals, current.fresh)
        self._run(_label_parts, current, self._leads, self._rivals, self._kept_rows(current.source))


@kernel
def _follow(centers: Centers, leads: Leads, rivals: Rivals, fresh: bool) -> None:
    spend(leads, centers.steps, fresh)
    (k, stride), pair_count = centers.framed.shape, rivals.pairs.shape[1]
    values, longest = np.zeros(2 * pair_count, np.float32), np.float32(0)
    for center in range(k):
        for column in range(0, stride, 8):
            store(values, column, load(centers.framed, center * stride + column, 8))
        scale, square = quantize(values, pointer(rivals.pairs, center * pair_count))
        rivals.scales[center], rivals.squares[center], longest = -2 * scale, square, max(longest, square)
    rivals.longest[0] = np.sqrt(longest)


@allocating
def _new_tile(count: int, pairs: int) -> Tile:
    return Tile(
        np.empty((pairs, TILE), np.int32),
        np.empty((2, TILE), np.float32),
        np.empty((count, TILE), np.float32),
        np.empty(TILE, np.int64),
        np.empty((8, pairs), np.int32),
        np.zeros(2 * pairs, np.float32),
    )


@kernel
def _label_parts(parts: Parts, current: Pass, leads: Leads, rivals: Rivals, kept: Kept) -> None:
    batch, tile = new_batch(len(leads.spent), current.source.padded), _new_tile(*rivals.pairs.shape)
    while True:
        _label_claimed(parts, current, leads, rivals, kept, batch, tile)
        if not steps_on(parts, current):
            return
        _follow(current.centers, leads, rivals, current.fresh)
        reopen(parts)


@inline
def _label_claimed(
    parts: Parts, current: Pass, leads: Leads, rivals: Rivals, kept: Kept, batch: Batch, tile: Tile
) -> None:
    part = first_part(parts)
    while part >= 0:
        row, stop = span_of(parts, part)
        while row < stop:
            (row, count), movers = fill_batch(current, leads, batch, row, stop), 0
            for at in range(0, count, TILE):
                _load_tile(current, kept, pointer(batch.rows, at), tile)
                lead = _label_tile(current, leads, rivals, batch, at, tile)
                movers = record(current, leads, batch, at, count, lead, movers)
                if halted(parts):
                    return
            move_rows(current, batch, part, movers)
        part = next_part(parts)


@inline
def _load_tile(current: Pass, kept: Kept, rows: Memory, tile: Tile) -> None:
    addresses, square, pair_count = stack(np.int64, 8), stack(np.int32, 64), len(tile.pairs)
    for first in range(0, TILE, 8):
        facts, coming = pointer(tile.facts, first), pointer(tile.coming, first)
        for lane in range(8):
            row, spare = pointer(rows, first + lane), pointer(tile.spare, lane * pair_count)
            addresses[lane], facts[lane], facts[TILE + lane] = quantized_row(current, kept, row, tile.values, spare)
            coming[lane] = kept_address(kept, row[2 * TILE])
        for pair in range(0, pair_count, 8):
            for lane in range(8):
                store(square, 8 * lane, load(pointer_at(addresses[lane], np.int32), pair, 8))
            transpose(square, 0, tile.pairs, pair * TILE + first, TILE)


@inline
def _label_tile(current: Pass, leads: Leads, rivals: Rivals, batch: Batch, at: int, tile: Tile) -> Vector:
    """Put the labels in the batch, and return the leads."""
    count, width, ranking = len(rivals.scales), current.source.width, new_ranking(len(rivals.scales))
    share = -(-TILE * AT_ONCE // count)  # of the coming rows, to be fetched in each round
    for first in range(0, count - 2, AT_ONCE):
        ranking = _meet(leads, rivals, tile, width, first, True, share, ranking)
    if count % AT_ONCE:
        ranking = _meet(leads, rivals, tile, width, count - 2, False, share, ranking)
    best, second = two_nearest(ranking, pointer(batch.labels, at))
    length, cuts = length_of(load(tile.facts, 0, TILE)), stack(np.float32, TILE)
    distance = distance_above(best, length, rivals.error)
    store(cuts, 0, maximum(best, 0) + score_margin(distance, length, rivals.longest[0], rivals.error))
    doubtful = bits(second <= load(cuts, 0, TILE))
    while doubtful:
        lane, found, candidates = lowest_bit(doubtful), 0, pointer(batch.candidates, 0)
        for center in range(len(current.centers.steps)):
            candidates[found] = center
            found += pointer(tile.scores, lane)[center * TILE] <= cuts[lane]
        batch.labels[at + lane] = nearest_among(current, batch.rows[at + lane], batch.point, batch.candidates, found)
        doubtful &= doubtful - 1
    return distance_below(second, length, rivals.error) - distance


@inline
def _meet(
    leads: Leads, rivals: Rivals, tile: Tile, width: int, first: int, full: bool, share: int, ranking: Ranking
) -> Ranking:
    """Score the tile against AT_ONCE centres, or else two, while fetching a share of the coming rows line by line."""
    products, stride, pair_count = stack(np.int32, 128), rivals.pairs.shape[1], (width + 1) >> 1
    for at in range(0, AT_ONCE * TILE, LANES):
        store(products, at, splat(np.int32(0), LANES))
    centers, fetched = pointer(rivals.pairs, first * stride), first // AT_ONCE * share
    for line in range(0, pair_count, _PAIRS_IN_LINE):
        for lane in range(fetched, min(fetched + share, TILE)):
            prefetch(pointer(tile.coming, 0)[lane] + 4 * line)
        for pair in range(line, min(line + _PAIRS_IN_LINE, pair_count)):
            for slot in range(AT_ONCE):
                if full or slot < 2:
                    center = splat(centers[slot * stride + pair], LANES)
                    for half in range(0, TILE, LANES):
                        product = pair_products(load(tile.pairs, pair * TILE + half, LANES), center)
                        store(products, slot * TILE + half, load(products, slot * TILE + half, LANES) + product)
    for slot in range(AT_ONCE):
        if full or slot < 2:
            product = convert(load(products, slot * TILE, TILE), np.float32) * pointer(rivals.scales, first)[slot]
            squares = load(tile.facts, TILE, TILE) + pointer(rivals.squares, first)[slot]
            scores = multiply_add(product, load(tile.facts, 0, TILE), squares)
            store(tile.scores, (first + slot) * TILE, scores)
            ranking = ranked(ranking, scores, pointer(leads.numbers, first)[slot])
    return ranking
