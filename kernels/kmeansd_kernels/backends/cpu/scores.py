"""The middle filter's arithmetic: a tile of quantized rows, one to a lane, against every centre."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.frame import INFINITY, Centers, Frame
from kmeansd_kernels.backends.cpu.kept import Kept, kept_address, quantized_row
from kmeansd_kernels.backends.cpu.leads import (
    AT_ONCE,
    TILE,
    Ranking,
    new_ranking,
    ranked,
)
from kmeansd_kernels.backends.cpu.quantized import (
    CHUNK,
    longest_length,
    quantize,
    relative_error,
)
from kmeansd_kernels.native.jit import allocating, inline, kernel
from kmeansd_kernels.native.reader import Reader, prefetch, round_up
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Single,
    convert,
    load,
    multiply_add,
    pair_products,
    pointer,
    pointer_at,
    splat,
    stack,
    store,
    transpose,
)

_PAIRS_IN_LINE = 16  # of the cache


class Rivals(NamedTuple):
    """The centres, quantized, and padded to an even number with one that is infinitely far."""

    pairs: Labels  # (centres, pairs)
    scales: Singles  # times -2
    squares: Singles
    longest: Singles  # (1,): the greatest length
    numbers: Labels
    error: Single


class Tile(NamedTuple):
    pairs: Labels  # (pairs, TILE)
    facts: Singles  # (2, TILE): scales and squares
    scores: Singles  # (centres, TILE)
    coming: Indices  # addresses of the rows to be fetched meanwhile
    spare: Labels  # (8, pairs): room for rows that are not kept quantized
    values: Singles


def new_rivals(k: int, n_features: int) -> Rivals:
    count = round_up(k, 2)
    pairs = np.zeros((count, round_up(n_features, CHUNK) // 2), np.int32)
    scales, squares, longest = np.zeros(count, np.float32), np.full(count, INFINITY), np.empty(1, np.float32)
    return Rivals(pairs, scales, squares, longest, np.arange(count, dtype=np.int32), relative_error(n_features))


@kernel
def set_rivals(rivals: Rivals, centers: Centers) -> None:
    (k, stride), pair_count = centers.framed.shape, rivals.pairs.shape[1]
    values, longest = np.zeros(2 * pair_count, np.float32), np.float32(0)
    for center in range(k):
        for column in range(0, stride, 8):
            store(values, column, load(centers.framed, center * stride + column, 8))
        scale, square = quantize(values, pointer(rivals.pairs, center * pair_count))
        rivals.scales[center], rivals.squares[center], longest = -2 * scale, square, max(longest, square)
    rivals.longest[0] = longest_length(longest)


@allocating
def new_tile(rivals: Rivals) -> Tile:
    count, pairs = rivals.pairs.shape
    return Tile(
        np.empty((pairs, TILE), np.int32),
        np.empty((2, TILE), np.float32),
        np.empty((count, TILE), np.float32),
        np.empty(TILE, np.int64),
        np.empty((8, pairs), np.int32),
        np.zeros(2 * pairs, np.float32),
    )


@inline
def load_tile(reader: Reader, frame: Frame, kept: Kept, rows: Memory, tile: Tile) -> None:
    """`rows` holds this tile's, and two more tiles' to come."""
    addresses, square, pair_count = stack(np.int64, 8), stack(np.int32, 64), len(tile.pairs)
    for first in range(0, TILE, 8):
        facts, coming = pointer(tile.facts, first), pointer(tile.coming, first)
        for lane in range(8):
            row, spare = pointer(rows, first + lane), pointer(tile.spare, lane * pair_count)
            addresses[lane], facts[lane], facts[TILE + lane] = quantized_row(
                reader, frame, kept, row, tile.values, spare
            )
            coming[lane] = kept_address(kept, row[2 * TILE])
        for pair in range(0, pair_count, 8):
            for lane in range(8):
                store(square, 8 * lane, load(pointer_at(addresses[lane], np.int32), pair, 8))
            transpose(square, 0, tile.pairs, pair * TILE + first, TILE)


@inline
def score_tile(rivals: Rivals, tile: Tile, n_features: int) -> Ranking:
    count, ranking = len(rivals.scales), new_ranking(len(rivals.scales))
    share = -(-TILE * AT_ONCE // count)  # of the coming rows, to be fetched in each round
    for first in range(0, count - 2, AT_ONCE):
        ranking = _meet(rivals, tile, n_features, first, True, share, ranking)
    if count % AT_ONCE:
        ranking = _meet(rivals, tile, n_features, count - 2, False, share, ranking)
    return ranking


@inline
def _meet(rivals: Rivals, tile: Tile, n_features: int, first: int, full: bool, share: int, ranking: Ranking) -> Ranking:
    """Score the tile against AT_ONCE centres, or else two, while fetching a share of the coming rows line by line."""
    products, stride, pair_count = stack(np.int32, 128), rivals.pairs.shape[1], (n_features + 1) >> 1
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
            ranking = ranked(ranking, scores, pointer(rivals.numbers, first)[slot])
    return ranking
