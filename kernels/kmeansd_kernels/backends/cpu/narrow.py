"""The filter for few columns, and for Manhattan distance: float32, a tile of rows to a vector."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Singles
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.frame import Centers, read_framed
from kmeansd_kernels.backends.cpu.labeller import Labeller, Pass, steps_on
from kmeansd_kernels.backends.cpu.leads import (
    TILE,
    Batch,
    Leads,
    fill_batch,
    move_rows,
    new_batch,
    new_leads,
    record,
    spend,
)
from kmeansd_kernels.backends.cpu.tile import (
    ABSOLUTE,
    DIFFERENCES,
    PRODUCTS,
    Panels,
    fill_panels,
    nearest_and_lead,
    new_panels,
)
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.source import Row, Source, locate, prefetch
from kmeansd_kernels.native.squares import transpose
from kmeansd_kernels.native.threads import Parts, first_part, halted, next_part, reopen, span_of
from kmeansd_kernels.native.vectors import Memory, bits, lowest_bit, maximum, pointer, stack, store
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

# Products are given up for the rest of a pass once they leave more than one row in this many in doubt.
_ROWS_PER_DOUBT = 48
_PATIENCE = 16 * _ROWS_PER_DOUBT


class NarrowLabeller(Labeller):
    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        super().__init__(points, source, centers, norm, watch)
        self._leads, self._panels = new_leads(source.rows, len(centers)), new_panels(*centers.shape)

    def _label(self, current: Pass) -> None:
        _follow(current.centers, self._leads, self._panels, current.fresh)
        self._run(_label_parts, current, self._leads, self._panels)


@kernel
def _follow(centers: Centers, leads: Leads, panels: Panels, fresh: bool) -> None:
    spend(leads, centers.steps, fresh)
    fill_panels(panels, centers.framed)


@kernel
def _label_parts(parts: Parts, current: Pass, leads: Leads, panels: Panels) -> None:
    batch = new_batch(len(leads.spent), current.source.padded)
    tile = np.empty((current.source.padded, TILE), np.float32)
    while True:
        _label_claimed(parts, current, leads, panels, batch, tile)
        if not steps_on(parts, current):
            return
        _follow(current.centers, leads, panels, current.fresh)
        reopen(parts)


@inline
def _label_claimed(parts: Parts, current: Pass, leads: Leads, panels: Panels, batch: Batch, tile: Singles) -> None:
    form = ABSOLUTE if current.norm == 1 else PRODUCTS if current.source.width >= 4 else DIFFERENCES
    patience = _PATIENCE
    part = first_part(parts)
    while part >= 0:
        row, stop = span_of(parts, part)
        while row < stop:
            (row, count), movers = fill_batch(current, leads, batch, row, stop), 0
            for at in range(0, count, TILE):
                _load_tile(current, pointer(batch.rows, at), tile)
                lead = maximum(nearest_and_lead(tile, panels, form, leads.numbers, pointer(batch.labels, at)), 0)
                patience += TILE - _ROWS_PER_DOUBT * _settle_doubts(current, leads, batch, at, bits(lead == 0))
                if patience < 0 and form == PRODUCTS:
                    form = DIFFERENCES
                movers = record(current, leads, batch, at, count, lead, movers)
            move_rows(current, batch, part, movers)
            if halted(parts):
                return
        part = next_part(parts)


@inline
def _load_tile(current: Pass, rows: Memory, tile: Singles) -> None:
    source = current.source
    addresses, coming, gains, square = (
        stack(np.int64, 8),
        stack(np.int64, 8),
        stack(np.float64, 8),
        stack(np.float32, 64),
    )
    for first in range(0, TILE, 8):
        for lane in range(8):
            addresses[lane], gains[lane] = locate(source, rows[first + lane])
            coming[lane] = locate(source, rows[first + lane + 2 * TILE]).address
            prefetch(coming[lane] + source.width * source.itemsize - 1)
        for column in range(0, source.padded, 8):
            for lane in range(8):
                prefetch(coming[lane] + column * source.itemsize)
                store(square, 8 * lane, read_framed(source, current.frame, Row(addresses[lane], gains[lane]), column))
            transpose(square, 0, tile, column * TILE + first, TILE)


@inline
def _settle_doubts(current: Pass, leads: Leads, batch: Batch, at: int, doubtful: int) -> int:
    """Returns how many there were."""
    count, k = 0, len(current.centers.steps)
    while doubtful:
        place = at + lowest_bit(doubtful)
        batch.labels[place] = nearest_among(current, batch.rows[place], batch.point, leads.numbers, k)
        count, doubtful = count + 1, doubtful & doubtful - 1
    return count
