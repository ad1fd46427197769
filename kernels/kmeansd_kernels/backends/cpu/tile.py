"""The narrow filter's arithmetic: a tile of rows, one to a lane, against every centre."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Singles
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUNDING, TINY
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.source import round_up
from kmeansd_kernels.native.steps import EUCLIDEAN, MANHATTAN, add_step
from kmeansd_kernels.native.vectors import (
    LANES,
    Memory,
    Vector,
    load,
    maximum,
    minimum,
    multiply_add,
    pointer,
    reinterpret,
    splat,
    square_root,
    stack,
    store,
)

TILE = 2 * LANES
# Forms of the gap. PRODUCTS takes half the work of DIFFERENCES, but blurs rows that are far from the origin.
ABSOLUTE, DIFFERENCES, PRODUCTS = MANHATTAN, EUCLIDEAN, 3
_AT_ONCE = 4  # centres: with two registers each, enough sums in flight to hide their latency
_ZERO = np.float32(0)


class Panels(NamedTuple):
    """The centres, padded with ones that are farther than any other can be."""

    values: Singles  # (k / 4, width, 4)
    half_squares: Singles
    label_bits: int  # a mask that holds any of their numbers


def new_panels(k: int, width: int) -> Panels:
    padded = round_up(k, _AT_ONCE)
    values = np.full((padded // _AT_ONCE, width, _AT_ONCE), 2.0**60, np.float32)
    return Panels(values, np.full(padded, INFINITY), (1 << (padded - 1).bit_length()) - 1)


@inline
def fill_panels(panels: Panels, centers: Singles) -> None:
    for center in range(len(centers)):
        square = 0.0
        for column in range(panels.values.shape[1]):
            panels.values[center // _AT_ONCE, column, center % _AT_ONCE] = centers[center, column]
            square += np.float64(centers[center, column]) ** 2
        panels.half_squares[center] = square / 2


@inline
def nearest_and_lead(tile: Singles, panels: Panels, form: int, labels: Memory, leads: Memory) -> None:
    """A row's lead is how much farther every other centre surely is. Where it is not above 0, the label is a guess."""
    width, length = panels.values.shape[1], splat(_ZERO, TILE)
    for column in range(width):
        length = add_step(length, load(tile, column * TILE, TILE), form)
    # A call for each constant, so that no inner loop tests the form.
    if form == ABSOLUTE:
        label, best, second = _two_nearest(tile, panels, length, ABSOLUTE)
    elif form == DIFFERENCES:
        label, best, second = _two_nearest(tile, panels, length, DIFFERENCES)
    else:
        label, best, second = _two_nearest(tile, panels, length * 0.5, PRODUCTS)
        # Products err by a share of (row's length + centre's length)², which is below 8 length² + 2 distance².
        blur = length * (8 * (width + 4) * ROUNDING) + TINY * TINY
        best, second = maximum(best, 0) * 2 + blur, maximum(second * 2 - blur, 0)
    if form != ABSOLUTE:
        best, second, length = square_root(best), square_root(second), square_root(length)
    # Summing errs in proportion to the distance; framing, to the lengths of the row and of a centre near it.
    error = np.float32((width + 12) * ROUNDING)
    store(labels, 0, label)
    store(leads, 0, second * (1 - error) - best * (1 + error) - length * (5 * ROUNDING) - TINY)


@inline
def _two_nearest(tile: Singles, panels: Panels, half_square: Vector, form: int) -> tuple[Vector, Vector, Vector]:
    """For each row: its nearest centre, and its gap to that and to the next. PRODUCTS gives half of each gap.

    Positive floats sort as integers do, so a gap carries its centre's number in its last bits through plain minima.
    A gap that rounding has made negative sorts below them all.
    """
    (count, width, _), label_bits = panels.values.shape, panels.label_bits
    best = second = reinterpret(splat(INFINITY, TILE), np.int32) | label_bits
    gaps, center = stack(np.float32, 128), splat(np.int32(0), TILE)
    for panel in range(count):
        half_squares = pointer(panels.half_squares, panel * _AT_ONCE)
        for slot in range(_AT_ONCE):
            store(gaps, slot * TILE, half_square + half_squares[slot] if form == PRODUCTS else splat(_ZERO, TILE))
        for column in range(width):
            values, centers = (
                load(tile, column * TILE, TILE),
                pointer(panels.values, (panel * width + column) * _AT_ONCE),
            )
            for slot in range(_AT_ONCE):
                gap = load(gaps, slot * TILE, TILE)
                if form == PRODUCTS:
                    store(gaps, slot * TILE, multiply_add(values * -1, centers[slot], gap))
                else:
                    store(gaps, slot * TILE, add_step(gap, values - centers[slot], form))
        for slot in range(_AT_ONCE):
            tagged = reinterpret(load(gaps, slot * TILE, TILE), np.int32) & ~label_bits | center
            best, second, center = minimum(best, tagged), minimum(second, maximum(best, tagged)), center + 1
    # Setting the bits rounds up, and clearing them rounds down.
    return best & label_bits, reinterpret(best | label_bits, np.float32), reinterpret(second & ~label_bits, np.float32)
