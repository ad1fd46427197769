"""The wide filter's arithmetic: scoring a block of quantized rows against the groups that each of them needs."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from kmeansd_kernels.arrays import Indices, Labels, Numbers, Singles
from kmeansd_kernels.backends.cpu.doubts import Doubt, new_doubt
from kmeansd_kernels.backends.cpu.frame import INFINITY
from kmeansd_kernels.backends.cpu.groups import Groups
from kmeansd_kernels.backends.cpu.passes import first_bits, list_bits
from kmeansd_kernels.native.jit import allocating, inline
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Vector,
    bits,
    convert,
    load,
    minimum,
    multiply_add,
    pair_products,
    pointer,
    pointer_at,
    row_minima,
    splat,
    stack,
    store,
)

# What is known of a row. Scores here leave out the row's own SQUARE, which is the same for every centre.
SCALE, SQUARE, LENGTH, OWN_SCORE = range(4)
FACTS = 4
_BLOCK_BYTES = 1 << 18  # of quantized rows, which should stay in the second-level cache


class Block(NamedTuple):
    """One thread's rows that have groups to meet. A row's *place* is its position here."""

    rows: Indices  # (places, and some to look ahead)
    addresses: Indices  # (places,): of each one's quantized pairs
    facts: Singles  # (places, FACTS)
    needs: Numbers  # (groups / LANES, places): a bit for each group
    scores: Singles  # (panels, places, LANES)
    minima: Singles  # (places, groups): the least score in each; infinite where not met
    pairs: Labels  # (places, pairs): room for rows that are not kept quantized
    places: Labels  # those that need the group at hand
    values: Singles
    doubt: Doubt


@register_jitable  # type: ignore[untyped-decorator]
def _places_for(pairs: int) -> int:
    return min(max(_BLOCK_BYTES // (4 * pairs) // 64, 2), 8) * 64


def block_bytes(k: int, n_features: int) -> int:
    """Of the scores, which with many centres are nearly all of a block."""
    return int(4 * k * _places_for(-(-n_features // 2)))


@allocating
def new_block(groups: Groups, padded_width: int) -> Block:
    pairs = groups.pairs.shape[1]
    places = _places_for(pairs)
    # Strides of an odd number of vectors spread over all of the cache's sets.
    return Block(
        np.empty(places + 64, np.int64),
        np.empty(places, np.int64),
        np.empty((places, FACTS), np.float32),
        np.zeros((len(groups.drift) // LANES, places), np.int16),
        np.empty((len(groups.panels), places + 1, LANES), np.float32),
        np.full((places, len(groups.drift) | LANES), INFINITY),
        np.empty((places, pairs | LANES), np.int32),
        np.empty(places + 8, np.int32),
        np.zeros(2 * pairs, np.float32),
        new_doubt(len(groups.scales), padded_width),
    )


@inline
def scores_at(block: Block, slot: int, place: int) -> Vector:
    return load(block.scores, (slot // LANES * block.scores.shape[1] + place) * LANES, LANES)


@inline
def meet_group(groups: Groups, block: Block, group: int, count: int) -> None:
    tile, lanes, panels = stack(np.float32, 128), stack(np.float32, 8), groups.size // LANES
    for first in range(0, _list_places(block, group, count), 8):
        places, minima = pointer(block.places, first), splat(INFINITY, 8)
        for panel in range(group * panels, (group + 1) * panels):
            _score_tile(groups, block, panel, places, tile)
            minima = minimum(minima, row_minima(tile, 0, LANES))
        store(lanes, 0, minima)
        for lane in range(8):
            pointer(block.minima, group)[places[lane] * block.minima.shape[1]] = lanes[lane]


@inline
def _list_places(block: Block, group: int, count: int) -> int:
    """List those that need a group, repeating the last to fill a tile of eight."""
    places, found = pointer(block.places, 0), 0
    for first in range(0, count, 64):
        needs = load(block.needs, group // LANES * block.needs.shape[1] + first, 64)
        mask = bits((needs & (1 << group % LANES)) != 0)
        found = list_bits(mask & first_bits(count - first), first, places, found)
    if found:
        store(places, found, splat(places[found - 1], 8))
    return found


@inline
def _score_tile(groups: Groups, block: Block, panel: int, places: Memory, tile: Memory) -> None:
    pair_count, products = groups.panels.shape[1], stack(np.int32, 128)
    for lane in range(8):
        store(products, lane * LANES, splat(np.int32(0), LANES))
    for pair in range(pair_count):
        centers = load(groups.panels, (panel * pair_count + pair) * LANES, LANES)
        for lane in range(8):
            row = splat(pointer_at(pointer(block.addresses, 0)[places[lane]], np.int32)[pair], LANES)
            store(products, lane * LANES, load(products, lane * LANES, LANES) + pair_products(row, centers))
    scales, squares = load(groups.scales, panel * LANES, LANES), load(groups.squares, panel * LANES, LANES)
    for lane in range(8):
        product = convert(load(products, lane * LANES, LANES), np.float32) * scales
        store(tile, lane * LANES, multiply_add(product, pointer(block.facts, SCALE)[places[lane] * FACTS], squares))
    for lane in range(8):
        store(block.scores, (panel * block.scores.shape[1] + places[lane]) * LANES, load(tile, lane * LANES, LANES))
