"""The filter for many columns and few centres: 16-bit dot products, a tile of rows to a vector."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.backends.cpu.doubts import Doubt, new_doubt, resolve
from kmeansd_kernels.backends.cpu.frame import ROUND_DOWN, Centers
from kmeansd_kernels.backends.cpu.kept import Kept, kept_by_pass
from kmeansd_kernels.backends.cpu.leads import (
    TILE,
    Batch,
    Leads,
    fill_batch,
    new_batch,
    new_leads,
    record,
    spend,
    two_nearest,
)
from kmeansd_kernels.backends.cpu.passes import Filter, Pass, steps_on
from kmeansd_kernels.backends.cpu.quantized import (
    distance_above,
    distance_below,
    length_of,
    score_margin,
)
from kmeansd_kernels.backends.cpu.scores import Rivals, Tile, load_tile, new_rivals, new_tile, score_tile, set_rivals
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, reopen, rows_of_part
from kmeansd_kernels.native.reader import Reader
from kmeansd_kernels.native.simd import (
    Memory,
    Single,
    bits,
    load,
    lowest_bit,
    maximum,
    pointer,
    square_root,
    stack,
    store,
)

_COARSE_WIDTH = 128


class MiddleFilter(Filter):
    def __init__(self, reader: Reader, k: int, seen: bool) -> None:
        self._leads, self._rivals = new_leads(reader.rows, k), new_rivals(k, reader.n_features)
        self._kept = kept_by_pass(reader, seen)

    def prepare(self, current: Pass) -> tuple[Callable[..., None], tuple[Any, ...]]:
        _follow(current.centers, self._leads, self._rivals, current.fresh)
        return _label_parts, (self._leads, self._rivals, next(self._kept))

    def renumber(self, order: Indices) -> None:
        self._leads.spent[:] = self._leads.spent[order]


@kernel
def _follow(centers: Centers, leads: Leads, rivals: Rivals, fresh: bool) -> None:
    spend(leads, centers.steps, fresh)
    set_rivals(rivals, centers)


@kernel
def _label_parts(parts: Parts, current: Pass, leads: Leads, rivals: Rivals, kept: Kept) -> None:
    batch, tile, doubt = new_batch(), new_tile(rivals), new_doubt(len(leads.spent), current.reader.padded)
    while True:
        _label_claimed(parts, current, leads, rivals, kept, batch, tile, doubt)
        if not steps_on(parts, current):
            return
        _follow(current.centers, leads, rivals, current.fresh)
        reopen(parts)


@inline
def _label_claimed(
    parts: Parts, current: Pass, leads: Leads, rivals: Rivals, kept: Kept, batch: Batch, tile: Tile, doubt: Doubt
) -> None:
    part = first_part(parts)
    while part >= 0:
        row, stop = rows_of_part(parts, part)
        while row < stop:
            row, count = fill_batch(current, leads, batch, row, stop)
            for at in range(0, count, TILE):
                load_tile(current.reader, current.frame, kept, pointer(batch.rows, at), tile)
                _label_tile(current, rivals, batch, at, tile, doubt)
                if halted(parts):
                    return
            record(current, leads, batch, count, part)
        part = next_part(parts)


@inline
def _label_tile(current: Pass, rivals: Rivals, batch: Batch, at: int, tile: Tile, doubt: Doubt) -> None:
    best, second = two_nearest(score_tile(rivals, tile, current.reader.n_features), pointer(batch.labels, at))
    length, longest, error = length_of(load(tile.facts, 0, TILE)), rivals.longest[0], rivals.error
    best, cuts, distances = maximum(best, 0), stack(np.float32, TILE), stack(np.float32, TILE)
    distance = distance_above(best, length, error)
    store(distances, 0, distance)
    store(cuts, 0, best + score_margin(distance, length, longest, error))
    rival = distance_below(second, length, error)
    if current.reader.n_features >= _COARSE_WIDTH:  # the difference of two scores is then far surer than either
        sq_dist = second - best - score_margin(distance_above(second, length, error), length, longest, error)
        rival = maximum(square_root(maximum(distance * distance + sq_dist, 0)) * ROUND_DOWN, rival)
    store(batch.leads, at, rival - distance)
    doubtful = bits(second <= load(cuts, 0, TILE))
    while doubtful:
        lane, doubtful = lowest_bit(doubtful), doubtful & doubtful - 1
        count = _list_candidates(rivals, pointer(tile.scores, lane), cuts[lane], doubt)
        row, row_length = batch.rows[at + lane], length_of(tile.facts[0, lane])
        batch.labels[at + lane] = resolve(current, row, doubt, count, distances[lane], row_length, error)


@inline
def _list_candidates(rivals: Rivals, scores: Memory, cut: Single, doubt: Doubt) -> int:
    count = 0
    for center in range(len(rivals.scales)):
        if scores[center * TILE] <= cut:
            doubt.centers[count], doubt.scores[count] = center, scores[center * TILE]
            doubt.lengths[count] = length_of(rivals.scales[center] / -2)
            count += 1
    return count
