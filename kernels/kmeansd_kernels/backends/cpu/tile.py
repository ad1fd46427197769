"""The narrow filter's arithmetic: a tile of rows, one to a lane, against every centre."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Labels, Singles
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUNDING, TINY, Frame, read_framed
from kmeansd_kernels.backends.cpu.leads import AT_ONCE, TILE, Ranking, new_ranking, ranked, two_nearest
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.source import Row, Source, prefetch, round_up
from kmeansd_kernels.native.squares import transpose
from kmeansd_kernels.native.steps import EUCLIDEAN, MANHATTAN, add_step
from kmeansd_kernels.native.vectors import (
    Memory,
    Single,
    Vector,
    gather,
    load,
    maximum,
    multiply_add,
    pointer,
    splat,
    square_root,
    stack,
    store,
    where,
)

# Forms of the gap. PRODUCTS takes half the work of DIFFERENCES, but blurs rows that are far from the origin.
ABSOLUTE, DIFFERENCES, PRODUCTS = MANHATTAN, EUCLIDEAN, 3
FAR = np.float32(2.0**60)  # a coordinate beyond any in the frame
_ZERO = np.float32(0)


class Panels(NamedTuple):
    """The centres, padded with ones that are farther than any other can be."""

    values: Singles  # (k / 4, width, 4)
    half_squares: Singles


def new_panels(k: int, width: int) -> Panels:
    padded = round_up(k, AT_ONCE)
    values = np.full((padded // AT_ONCE, width, AT_ONCE), FAR, np.float32)
    return Panels(values, np.full(padded, INFINITY))


@inline
def fill_panels(panels: Panels, centers: Singles) -> None:
    for center in range(len(centers)):
        square = 0.0
        for column in range(panels.values.shape[1]):
            panels.values[center // AT_ONCE, column, center % AT_ONCE] = centers[center, column]
            square += np.float64(centers[center, column]) ** 2
        panels.half_squares[center] = square / 2


@inline
def load_tile(source: Source, frame: Frame, rows: Memory, tile: Singles) -> None:
    addresses, gains = stack(np.int64, 8), stack(np.float64, 8)
    coming, square, size = stack(np.int64, 8), stack(np.float32, 64), source.width * source.itemsize
    for first in range(0, TILE, 8):
        stored = _stored_rows(source, rows, first)
        starts = where(stored < source.tail_start, splat(source.address, 8), source.tail_address)
        store(addresses, 0, starts + stored * size)
        store(gains, 0, gather(pointer(source.row_gain, 0), stored) if len(source.row_gain) else splat(1.0, 8))
        store(coming, 0, _stored_rows(source, rows, first + 2 * TILE) * size + source.address)
        for lane in range(8):
            prefetch(coming[lane] + size - 1)
        for column in range(0, source.padded, 8):
            for lane in range(8):
                prefetch(coming[lane] + column * source.itemsize)
                store(square, 8 * lane, read_framed(source, frame, Row(addresses[lane], gains[lane]), column))
            transpose(square, 0, tile, column * TILE + first, TILE)


@inline
def _stored_rows(source: Source, rows: Memory, first: int) -> Vector:
    return gather(pointer(source.picks, 0), load(rows, first, 8)) if len(source.picks) else load(rows, first, 8)


@inline
def lengths_of(tile: Singles, width: int, form: int) -> Vector:
    """Each row's gap from the origin."""
    length = splat(_ZERO, TILE)
    for column in range(width):
        length = add_step(length, load(tile, column * TILE, TILE), form)
    return length


@inline
def as_distances(gaps: Vector, form: int) -> Vector:
    return gaps if form == ABSOLUTE else square_root(gaps)


@inline
def summing_error(width: int) -> Single:
    """As a share of the distance."""
    return np.float32((width + 12) * ROUNDING)


@inline
def lead_of(best: Vector, second: Vector, length: Vector, width: int) -> Vector:
    """From distances. Framing errs in proportion to the lengths of the row and of a centre near it."""
    error = summing_error(width)
    return maximum(second * (1 - error) - best * (1 + error) - length * (5 * ROUNDING) - TINY, 0)


@inline
def nearest_and_lead(tile: Singles, panels: Panels, form: int, numbers: Labels, labels: Memory) -> Vector:
    """A row's lead is how much farther every other centre surely is. Where it is 0, the label is a guess."""
    width = panels.values.shape[1]
    length = lengths_of(tile, width, form)
    # A call for each constant, so that no inner loop tests the form.
    if form == ABSOLUTE:
        best, second = two_nearest(_rank(tile, panels, numbers, length, ABSOLUTE), labels)
    elif form == DIFFERENCES:
        best, second = two_nearest(_rank(tile, panels, numbers, length, DIFFERENCES), labels)
    else:
        best, second = two_nearest(_rank(tile, panels, numbers, length * 0.5, PRODUCTS), labels)
        # Products err by a share of (row's length + centre's length)², which is below 8 length² + 2 distance².
        blur = length * (8 * (width + 4) * ROUNDING) + TINY * TINY
        best, second = maximum(best, 0) * 2 + blur, maximum(second * 2 - blur, 0)
    return lead_of(as_distances(best, form), as_distances(second, form), as_distances(length, form), width)


@inline
def _rank(tile: Singles, panels: Panels, numbers: Labels, half_square: Vector, form: int) -> Ranking:
    """PRODUCTS gives half of each gap."""
    count, width, _ = panels.values.shape
    gaps, ranking = stack(np.float32, 128), new_ranking(count * AT_ONCE)
    for panel in range(count):
        half_squares = pointer(panels.half_squares, panel * AT_ONCE)
        for slot in range(AT_ONCE):
            store(gaps, slot * TILE, half_square + half_squares[slot] if form == PRODUCTS else splat(_ZERO, TILE))
        for column in range(width):
            values = load(tile, column * TILE, TILE)
            centers = pointer(panels.values, (panel * width + column) * AT_ONCE)
            for slot in range(AT_ONCE):
                gap = load(gaps, slot * TILE, TILE)
                if form == PRODUCTS:
                    store(gaps, slot * TILE, multiply_add(values * -1, centers[slot], gap))
                else:
                    store(gaps, slot * TILE, add_step(gap, values - centers[slot], form))
        for slot in range(AT_ONCE):
            ranking = ranked(ranking, load(gaps, slot * TILE, TILE), pointer(numbers, panel * AT_ONCE)[slot])
    return ranking
