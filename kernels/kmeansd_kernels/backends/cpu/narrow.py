"""The filter for few columns, and for Manhattan distance: float32 differences, a tile of rows to a vector.

A row is skipped while its lead over the second-nearest centre outlasts the centres' moves (G. Hamerly, "Making
k-means even faster", 2010). The lead is stored with the moves so far added, so skipped rows are never written.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.exact import add_gap, nearest_among
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUND_DOWN, ROUND_UP, ROUNDING, TINY, Centers, read_framed
from kmeansd_kernels.backends.cpu.labeller import Labeller, Pass, list_bits, set_label
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.source import Row, Source, locate, prefetch, round_up
from kmeansd_kernels.native.squares import transpose
from kmeansd_kernels.native.threads import Parts, first_part, halted, next_part, span_of
from kmeansd_kernels.native.vectors import (
    LANES,
    Vector,
    load,
    maximum,
    minimum,
    pointer,
    reinterpret,
    splat,
    square_root,
    stack,
    store,
)
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

TILE = 2 * LANES
_CENTERS_AT_ONCE = 4  # with two registers each, enough sums in flight to hide their latency
_BLOCK = 2048
_ZERO = np.float32(0)


class Leads(NamedTuple):
    of_row: Singles
    spent: Singles  # (k,): how much of a lead the moves so far can have used up, for a row of this cluster
    panels: Singles  # (k / 4, width, 4): the centres, padded with infinitely far ones
    label_bits: int  # a mask that holds any of their numbers


class Scratch(NamedTuple):
    active: Indices
    tile: Singles  # (padded, TILE)
    point: Floats
    every_center: Labels


class NarrowLabeller(Labeller):
    def __init__(self, points: Points, source: Source, centers: Floats, norm: int, watch: Watch) -> None:
        super().__init__(points, source, centers, norm, watch)
        k, width = centers.shape
        panels = np.full((round_up(k, _CENTERS_AT_ONCE) // _CENTERS_AT_ONCE, width, _CENTERS_AT_ONCE), INFINITY)
        label_bits = (1 << (len(panels) * _CENTERS_AT_ONCE - 1).bit_length()) - 1
        self._leads = Leads(np.empty(source.rows, np.float32), np.empty(k, np.float32), panels, label_bits)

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
        for column in range(leads.panels.shape[1]):
            leads.panels[center // _CENTERS_AT_ONCE, column, center % _CENTERS_AT_ONCE] = centers.framed[center, column]


@kernel
def _label_parts(parts: Parts, current: Pass, leads: Leads) -> None:
    padded, every_center = current.source.padded, np.empty(len(leads.spent), np.int32)
    for center in range(len(every_center)):
        every_center[center] = center
    active, tile = np.empty(_BLOCK + 3 * TILE, np.int64), np.empty((padded, TILE), np.float32)
    _label_claimed(parts, current, leads, Scratch(active, tile, np.empty(padded), every_center))


@inline
def _label_claimed(parts: Parts, current: Pass, leads: Leads, scratch: Scratch) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = span_of(parts, part)
        for first in range(start, stop, _BLOCK):
            count = _find_active(current, leads, first, min(first + _BLOCK, stop), scratch.active)
            for at in range(0, count, TILE):
                _load_tile(current, scratch, at)
                _label_tile(current, leads, scratch, part, at, min(TILE, count - at))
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
    addresses, gains, square = stack(np.int64, 8), stack(np.float64, 8), stack(np.float32, 64)
    for first in range(0, TILE, 8):
        for lane in range(8):
            addresses[lane], gains[lane] = locate(source, rows[first + lane])
            coming = locate(source, rows[first + lane + 2 * TILE]).address
            prefetch(coming)
            prefetch(coming + source.width * source.itemsize - 1)
        for column in range(0, source.padded, 8):
            for lane in range(8):
                store(square, 8 * lane, read_framed(source, current.frame, Row(addresses[lane], gains[lane]), column))
            transpose(square, 0, scratch.tile, column * TILE + first, TILE)


@inline
def _two_nearest(tile: Singles, panels: Singles, norm: int, label_bits: int) -> tuple[Vector, Vector, Vector, Vector]:
    """For each row: its nearest centre, its distance to that and to the next, and its own length.

    Positive floats sort as integers do, so a gap carries its centre's number in its last bits through plain minima.
    """
    count, width, _ = panels.shape
    best = second = reinterpret(splat(INFINITY, TILE), np.int32) | label_bits
    gaps, center = stack(np.float32, 128), splat(np.int32(0), TILE)
    for panel in range(count):
        for slot in range(_CENTERS_AT_ONCE):
            store(gaps, slot * TILE, splat(_ZERO, TILE))
        for column in range(width):
            values = load(tile, column * TILE, TILE)
            centers = pointer(panels, (panel * width + column) * _CENTERS_AT_ONCE)
            for slot in range(_CENTERS_AT_ONCE):
                store(gaps, slot * TILE, add_gap(load(gaps, slot * TILE, TILE), values - centers[slot], norm))
        for slot in range(_CENTERS_AT_ONCE):
            gap = reinterpret(load(gaps, slot * TILE, TILE), np.int32) & ~label_bits | center
            best, second, center = minimum(best, gap), minimum(second, maximum(best, gap)), center + 1
    length = splat(_ZERO, TILE)
    for column in range(width):
        length = add_gap(length, load(tile, column * TILE, TILE), norm)
    # Setting the bits rounds up, and clearing them rounds down.
    above, below = reinterpret(best | label_bits, np.float32), reinterpret(second & ~label_bits, np.float32)
    if norm == 1:
        return best & label_bits, above, below, length
    return best & label_bits, square_root(above), square_root(below), square_root(length)


@inline
def _label_tile(current: Pass, leads: Leads, scratch: Scratch, part: int, at: int, count: int) -> None:
    # Two calls with a constant each, so that neither inner loop tests the norm.
    tile, panels = scratch.tile, leads.panels
    if current.norm == 1:
        label, best, second, length = _two_nearest(tile, panels, 1, leads.label_bits)
    else:
        label, best, second, length = _two_nearest(tile, panels, 2, leads.label_bits)
    # Summing errs in proportion to the distance; framing, to the lengths of the row and of a centre near it.
    error = np.float32((current.source.width + 8) * ROUNDING)
    labels, lead = stack(np.int32, TILE), stack(np.float32, TILE)
    store(labels, 0, label)
    store(lead, 0, second * (1 - error) - best * (1 + error) - length * (5 * ROUNDING) - TINY)
    rows, of_row, spent = pointer(scratch.active, at), pointer(leads.of_row, 0), pointer(leads.spent, 0)
    everyone = scratch.every_center
    for lane in range(count):
        row, nearest = rows[lane], labels[lane]
        of_row[row] = (lead[lane] + spent[nearest]) * ROUND_DOWN
        if not lead[lane] > 0:
            of_row[row], nearest = 0, nearest_among(current, row, scratch.point, everyone, len(everyone))
        set_label(current, part, row, nearest)
