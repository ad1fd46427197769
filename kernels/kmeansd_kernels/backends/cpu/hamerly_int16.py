"""Hamerly's algorithm in int16, for many features and few centres. `hamerly` explains slack, and `int16` scores.

A tile of quantized rows, one to a lane, is scored against every centre. A row whose two least scores are within
`score_margin` of each other is ambiguous.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Indices, Labels, Singles
from kmeansd_kernels.backends.cpu import hamerly, int16, passes
from kmeansd_kernels.backends.cpu.hamerly import PANEL, TILE, Batch, TopTwo
from kmeansd_kernels.backends.cpu.passes import Pass
from kmeansd_kernels.backends.cpu.recheck import Candidates, choose_candidate, new_candidates
from kmeansd_kernels.backends.cpu.transform import INFINITY, ROUND_DOWN, Centers, Transform
from kmeansd_kernels.native.jit import allocating, implements, inline, kernel
from kmeansd_kernels.native.parallel import Parts, halted
from kmeansd_kernels.native.reader import CACHE_LINE, Reader, prefetch, round_up
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Single,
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
    square_root,
    stack,
    store,
    transpose,
)
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.tuning import cpu as tuning

_PAIRS_PER_LINE = CACHE_LINE // 4


class QuantizedCenters(NamedTuple):
    """They are padded to an even number with one that is infinitely far."""

    pairs: Labels  # (centres, pairs)
    factors: Singles  # -2 × each one's scale, as it enters a score
    sq_norms: Singles
    max_norm: Singles  # (1,)
    numbers: Labels  # 0, 1, 2 and on
    error: Single  # see `int16.relative_error`


def new_quantized_centers(k: int, n_features: int) -> QuantizedCenters:
    n_padded = round_up(k, 2)
    return QuantizedCenters(
        pairs=np.zeros((n_padded, int16.count_pairs(n_features)), np.int32),
        factors=np.zeros(n_padded, np.float32),
        sq_norms=np.full(n_padded, INFINITY),
        max_norm=np.empty(1, np.float32),
        numbers=np.arange(n_padded, dtype=np.int32),
        error=int16.relative_error(n_features),
    )


@kernel
def quantize_centers(centers: Centers, quantized: QuantizedCenters) -> None:
    n_pairs = quantized.pairs.shape[1]
    values, max_sq_norm = np.zeros(2 * n_pairs, np.float32), np.float32(0)
    for center in range(len(centers.exact)):
        scale, sq_norm = int16.quantize_center(centers, center, values, pointer(quantized.pairs, center * n_pairs))
        quantized.factors[center], quantized.sq_norms[center] = -2 * scale, sq_norm
        max_sq_norm = max(max_sq_norm, sq_norm)
    quantized.max_norm[0] = int16.max_norm_of(max_sq_norm)


class Tile(NamedTuple):
    pairs: Labels  # (pairs, TILE)
    scales: Singles  # (TILE,)
    sq_norms: Singles  # (TILE,)
    scores: Singles  # (centres, TILE)
    coming: Indices  # (TILE,): the addresses of the rows to prefetch while this tile is scored
    spare: Labels  # (8, pairs): room for rows that are not in the cache
    values: Singles  # room for one row in float32


@allocating
def new_tile(centers: QuantizedCenters) -> Tile:
    n_centers, n_pairs = centers.pairs.shape
    return Tile(
        pairs=np.empty((n_pairs, TILE), np.int32),
        scales=np.empty(TILE, np.float32),
        sq_norms=np.empty(TILE, np.float32),
        scores=np.empty((n_centers, TILE), np.float32),
        coming=np.empty(TILE, np.int64),
        spare=np.empty((8, n_pairs), np.int32),
        values=np.zeros(2 * n_pairs, np.float32),
    )


class HamerlyInt16(NamedTuple):
    bounds: hamerly.Bounds
    centers: QuantizedCenters

    @staticmethod
    def create(n_rows: int, n_features: int, k: int, resources: Resources) -> "HamerlyInt16":
        return HamerlyInt16(hamerly.new_bounds(n_rows, k), new_quantized_centers(k, n_features))

    @staticmethod
    def estimate_bytes(n_rows: int, n_features: int, k: int, resources: Resources) -> int:
        return int16.cache_bytes(n_rows, n_features, resources)

    def renumber(self, order: Indices) -> None:
        self.bounds.drift[:] = self.bounds.drift[order]


@implements(passes.new_scratch, HamerlyInt16, allocates=True)
def _new_scratch(state: HamerlyInt16, current: Pass) -> tuple[Batch, Tile, Candidates]:
    return hamerly.new_batch(), new_tile(state.centers), new_candidates(len(state.bounds.drift), current.reader.padded)


@implements(passes.update_centers, HamerlyInt16, allocates=True)
def _update_centers(state: HamerlyInt16, current: Pass) -> None:
    hamerly.add_drift(state.bounds, current)
    quantize_centers(current.centers, state.centers)


@implements(passes.label_batch, HamerlyInt16)
def _label_batch(
    state: HamerlyInt16,
    current: Pass,
    scratch: tuple[Batch, Tile, Candidates],
    parts: Parts,
    part: int,
    start: int,
    stop: int,
) -> int:
    batch, tile, candidates = scratch
    next_row, n_listed = hamerly.fill_batch(current, state.bounds, batch, start, stop)
    for first in range(0, n_listed, TILE):
        load_tile(current.reader, current.transform, current.cache, pointer(batch.rows, first), tile)
        _label_tile(current, state.centers, batch, first, tile, candidates)
        if halted(parts):  # A whole batch of very long rows would keep a cancellation waiting.
            return stop
    hamerly.store_batch(current, state.bounds, batch, n_listed, part)
    return next_row


@inline
def _label_tile(
    current: Pass, centers: QuantizedCenters, batch: Batch, at: int, tile: Tile, candidates: Candidates
) -> None:
    """Store the labels and slack of the tile at this position in the batch."""
    top = score_tile(centers, tile, current.reader.n_features)
    best, second = hamerly.unpack_top_two(top, pointer(batch.labels, at))
    best = maximum(best, 0)
    norms, max_norm, error = int16.norm_of(load(tile.scales, 0, TILE)), centers.max_norm[0], centers.error
    upper, lower = int16.max_distance(best, norms, error), int16.min_distance(second, norms, error)
    if current.reader.n_features >= tuning.MIN_FEATURES_FOR_SCORE_MARGIN:
        # The difference of two scores is far surer than either, so it may prove more slack.
        excess = second - best - int16.score_margin(int16.max_distance(second, norms, error), norms, max_norm, error)
        lower = maximum(square_root(maximum(upper * upper + excess, 0)) * ROUND_DOWN, lower)
    store(batch.slack, at, lower - upper)

    cutoffs, uppers = stack(np.float32, TILE), stack(np.float32, TILE)
    store(cutoffs, 0, best + int16.score_margin(upper, norms, max_norm, error))
    store(uppers, 0, upper)
    ambiguous = bits(second <= load(cutoffs, 0, TILE))
    while ambiguous:
        lane = lowest_bit(ambiguous)
        n_listed = _list_candidates(centers, pointer(tile.scores, lane), cutoffs[lane], candidates)
        row, norm = batch.rows[at + lane], int16.norm_of(tile.scales[lane])
        batch.labels[at + lane] = choose_candidate(current, row, candidates, n_listed, uppers[lane], norm, error)
        ambiguous &= ambiguous - 1


@inline
def _list_candidates(centers: QuantizedCenters, scores: Memory, cutoff: Single, candidates: Candidates) -> int:
    n_listed = 0
    for center in range(len(centers.factors)):
        if scores[center * TILE] <= cutoff:
            candidates.centers[n_listed], candidates.scores[n_listed] = center, scores[center * TILE]
            candidates.norms[n_listed] = int16.norm_of(centers.factors[center] / -2)
            n_listed += 1
    return n_listed


@inline
def load_tile(reader: Reader, transform: Transform, cache: int16.QuantizedCache, rows: Memory, tile: Tile) -> None:
    """Quantize the rows and transpose them into the tile. `rows` must hold `hamerly.LOOK_AHEAD` of them."""
    addresses, square, n_pairs = stack(np.int64, 8), stack(np.int32, 64), len(tile.pairs)
    for first in range(0, TILE, 8):
        scales, sq_norms = pointer(tile.scales, first), pointer(tile.sq_norms, first)
        for lane in range(8):
            row, spare = pointer(rows, first + lane), pointer(tile.spare, lane * n_pairs)
            quantized = int16.quantize_row(reader, transform, cache, row, tile.values, spare)
            addresses[lane], scales[lane], sq_norms[lane] = quantized
            pointer(tile.coming, first)[lane] = int16.prefetch_scaling(cache, row[2 * TILE])
        for pair in range(0, n_pairs, 8):
            for lane in range(8):
                store(square, 8 * lane, load(pointer_at(addresses[lane], np.int32), pair, 8))
            transpose(square, 0, tile.pairs, pair * TILE + first, TILE)


@inline
def score_tile(centers: QuantizedCenters, tile: Tile, n_features: int) -> TopTwo:
    """Fill `tile.scores`, and return each row's two least."""
    n_centers = len(centers.factors)
    top, n_prefetched = hamerly.new_top_two(n_centers), -(-TILE * PANEL // n_centers)
    for first in range(0, n_centers - 2, PANEL):
        top = _score_panel(centers, tile, n_features, first, True, n_prefetched, top)
    if n_centers % PANEL:
        top = _score_panel(centers, tile, n_features, n_centers - 2, False, n_prefetched, top)
    return top


@inline
def _score_panel(
    centers: QuantizedCenters, tile: Tile, n_features: int, first: int, whole: bool, n_prefetched: int, top: TopTwo
) -> TopTwo:
    """Score a whole panel of centres, or else two. Each panel also prefetches its share of the coming rows."""
    products, stride, n_pairs = stack(np.int32, 128), centers.pairs.shape[1], (n_features + 1) >> 1
    for at in range(0, PANEL * TILE, LANES):
        store(products, at, splat(np.int32(0), LANES))
    panel, first_prefetched = pointer(centers.pairs, first * stride), first // PANEL * n_prefetched
    for line in range(0, n_pairs, _PAIRS_PER_LINE):
        for lane in range(first_prefetched, min(first_prefetched + n_prefetched, TILE)):
            prefetch(pointer(tile.coming, 0)[lane] + 4 * line)
        for pair in range(line, min(line + _PAIRS_PER_LINE, n_pairs)):
            for slot in range(PANEL):
                if whole or slot < 2:
                    center = splat(panel[slot * stride + pair], LANES)
                    for half in range(0, TILE, LANES):
                        product = pair_products(load(tile.pairs, pair * TILE + half, LANES), center)
                        store(products, slot * TILE + half, load(products, slot * TILE + half, LANES) + product)
    for slot in range(PANEL):
        if whole or slot < 2:
            product = convert(load(products, slot * TILE, TILE), np.float32) * pointer(centers.factors, first)[slot]
            sq_norms = load(tile.sq_norms, 0, TILE) + pointer(centers.sq_norms, first)[slot]
            scores = multiply_add(product, load(tile.scales, 0, TILE), sq_norms)
            store(tile.scores, (first + slot) * TILE, scores)
            top = hamerly.update_top_two(top, scores, pointer(centers.numbers, first)[slot])
    return top
