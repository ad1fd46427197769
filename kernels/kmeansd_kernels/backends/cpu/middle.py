"""The filter for many columns and few centres: 16-bit dot products, a tile of rows to a vector."""

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.frame import Centers
from kmeansd_kernels.backends.cpu.kept import Kept, QuantizingLabeller
from kmeansd_kernels.backends.cpu.labeller import Pass, steps_on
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
from kmeansd_kernels.backends.cpu.quantized import (
    distance_above,
    distance_below,
    length_of,
    score_margin,
)
from kmeansd_kernels.backends.cpu.scores import Rivals, Tile, load_tile, new_rivals, new_tile, score_tile, set_rivals
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.source import Source
from kmeansd_kernels.native.threads import Parts, first_part, halted, next_part, reopen, span_of
from kmeansd_kernels.native.vectors import (
    bits,
    load,
    lowest_bit,
    maximum,
    pointer,
    stack,
    store,
)
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch


class MiddleLabeller(QuantizingLabeller):
    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        super().__init__(points, source, centers, norm, watch)
        self._leads, self._rivals = new_leads(source.rows, len(centers)), new_rivals(*centers.shape)

    def _label(self, current: Pass) -> None:
        _follow(current.centers, self._leads, self._rivals, current.fresh)
        self._run(_label_parts, current, self._leads, self._rivals, self._kept_rows(current.source))


@kernel
def _follow(centers: Centers, leads: Leads, rivals: Rivals, fresh: bool) -> None:
    spend(leads, centers.steps, fresh)
    set_rivals(rivals, centers)


@kernel
def _label_parts(parts: Parts, current: Pass, leads: Leads, rivals: Rivals, kept: Kept) -> None:
    batch, tile = new_batch(len(leads.spent), current.source.padded), new_tile(rivals)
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
            row, count = fill_batch(current, leads, batch, row, stop)
            for at in range(0, count, TILE):
                load_tile(current.source, current.frame, kept, pointer(batch.rows, at), tile)
                _label_tile(current, rivals, batch, at, tile)
                if halted(parts):
                    return
            record(current, leads, batch, count, part)
        part = next_part(parts)


@inline
def _label_tile(current: Pass, rivals: Rivals, batch: Batch, at: int, tile: Tile) -> None:
    best, second = two_nearest(score_tile(rivals, tile, current.source.width), pointer(batch.labels, at))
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
    store(batch.leads, at, distance_below(second, length, rivals.error) - distance)
