"""The filter for few columns, and for Manhattan distance: float32, a tile of rows to a vector.

A row is skipped while its lead over the second-nearest centre outlasts the centres' moves (G. Hamerly, "Making
k-means even faster", 2010). The lead is stored with the moves so far added, so skipped rows are never written.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.frame import ROUND_DOWN, ROUND_UP, Centers, read_framed
from kmeansd_kernels.backends.cpu.labeller import Labeller, Pass, list_bits, set_label
from kmeansd_kernels.backends.cpu.tile import (
    ABSOLUTE,
    DIFFERENCES,
    PRODUCTS,
    TILE,
    Panels,
    fill_panels,
    nearest_and_lead,
    new_panels,
)
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.source import Row, Source, locate, prefetch
from kmeansd_kernels.native.squares import transpose
from kmeansd_kernels.native.threads import Parts, first_part, halted, next_part, span_of
from kmeansd_kernels.native.vectors import (
    pointer,
    stack,
    store,
)
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

_BLOCK = 2048
# Products are given up for the rest of a pass once they leave more than one row in this many in doubt.
_ROWS_PER_DOUBT = 48
_PATIENCE = 16 * _ROWS_PER_DOUBT
_ZERO = np.float32(0)


class Leads(NamedTuple):
    of_row: Singles
    spent: Singles  # (k,): how much of a lead the moves so far can have used up, for a row of this cluster
    panels: Panels


class Scratch(NamedTuple):
    active: Indices
    tile: Singles  # (padded, TILE)
    point: Floats
    every_center: Labels


class NarrowLabeller(Labeller):
    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        super().__init__(points, source, centers, norm, watch)
        k, width = centers.shape
        self._leads = Leads(np.empty(source.rows, np.float32), np.empty(k, np.float32), new_panels(k, width))

    def _label(self, current: Pass) -> None:
        _prepare(current.centers, self._leads, current.fresh)
        self._run(_label_parts, current, self._leads)


@kernel
def _prepare(centers: Centers, leads: Leads, fresh: bool) -> None:
    steps, longest, second = centers.steps, _ZERO, _ZERO
    for step in steps:
        longest, second = max(longest, step), max(second, min(longest, step))
    for center in range(len(steps)):
        rival = second if steps[center] == longest else longest
        leads.spent[center] = 0 if fresh else (leads.spent[center] + steps[center] + rival) * ROUND_UP
    fill_panels(leads.panels, centers.framed)


@kernel
def _label_parts(parts: Parts, current: Pass, leads: Leads) -> None:
    padded, every_center = current.source.padded, np.empty(len(leads.spent), np.int32)
    for center in range(len(every_center)):
        every_center[center] = center
    active, tile = np.empty(_BLOCK + 3 * TILE, np.int64), np.empty((padded, TILE), np.float32)
    _label_claimed(parts, current, leads, Scratch(active, tile, np.empty(padded), every_center))


@inline
def _label_claimed(parts: Parts, current: Pass, leads: Leads, scratch: Scratch) -> None:
    form = ABSOLUTE if current.norm == 1 else PRODUCTS if current.source.width >= 4 else DIFFERENCES
    patience = _PATIENCE
    part = first_part(parts)
    while part >= 0:
        start, stop = span_of(parts, part)
        for first in range(start, stop, _BLOCK):
            count = _find_active(current, leads, first, min(first + _BLOCK, stop), scratch.active)
            for at in range(0, count, TILE):
                _load_tile(current, scratch, at)
                doubtful = _label_tile(current, leads, scratch, part, at, min(TILE, count - at), form)
                patience += TILE - _ROWS_PER_DOUBT * doubtful
                if patience < 0 and form == PRODUCTS:
                    form = DIFFERENCES
            if halted(parts):
                return
        part = next_part(parts)


@inline
def _find_active(current: Pass, leads: Leads, start: int, stop: int, active: Indices) -> int:
    """List the rows whose label may change, then repeat one so that whole tiles can be read."""
    labels, of_row, spent = pointer(current.labels, 0), pointer(leads.of_row, 0), pointer(leads.spent, 0)
    listed, count = pointer(active, 0), 0
    for first in range(start, stop, 64):
        mask = 0
        for row in range(first, min(first + 64, stop)):
            mask |= int(current.fresh or of_row[row] <= spent[labels[row]]) << row - first
        count = list_bits(mask, first, listed, count)
    for at in range(count, count + 3 * TILE):
        listed[at] = start
    return count


@inline
def _load_tile(current: Pass, scratch: Scratch, at: int) -> None:
    source, rows = current.source, pointer(scratch.active, at)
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
            transpose(square, 0, scratch.tile, column * TILE + first, TILE)


@inline
def _label_tile(current: Pass, leads: Leads, scratch: Scratch, part: int, at: int, count: int, form: int) -> int:
    """Returns how many rows had to be settled in float64."""
    labels, lead, doubtful = stack(np.int32, TILE), stack(np.float32, TILE), 0
    nearest_and_lead(scratch.tile, leads.panels, form, labels, lead)
    rows, of_row, spent = pointer(scratch.active, at), pointer(leads.of_row, 0), pointer(leads.spent, 0)
    everyone = scratch.every_center
    for lane in range(count):
        row, nearest = rows[lane], labels[lane]
        of_row[row] = (lead[lane] + spent[nearest]) * ROUND_DOWN
        if not lead[lane] > 0:
            of_row[row], nearest = 0, nearest_among(current, row, scratch.point, everyone, len(everyone))
            doubtful += 1
        set_label(current, part, row, nearest)
    return doubtful
