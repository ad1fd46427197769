"""The narrow filter's arithmetic: a tile of rows, one to a lane, against every centre."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Labels, Singles
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUNDING, TINY, Frame, read_framed
from kmeansd_kernels.backends.cpu.leads import AT_ONCE, TILE, Ranking, new_ranking, ranked, two_nearest
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN
from kmeansd_kernels.native.distances import add_difference
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.reader import Reader, Row, prefetch, round_up
from kmeansd_kernels.native.simd import (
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
    transpose,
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


def new_panels(k: int, n_features: int) -> Panels:
    padded = round_up(k, AT_ONCE)
    values = np.full((padded // AT_ONCE, n_features, AT_ONCE), FAR, np.float32)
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
def load_tile(reader: Reader, frame: Frame, rows: Memory, tile: Singles) -> None:
    addresses, gains = stack(np.int64, 8), stack(np.float64, 8)
    coming, square, size = stack(np.int64, 8), stack(np.float32, 64), reader.n_features * reader.itemsize
    for first in range(0, TILE, 8):
        stored = _stored_rows(reader, rows, first)
        starts = where(stored < reader.tail_start, splat(reader.address, 8), reader.tail_address)
        store(addresses, 0, starts + stored * size)
        store(gains, 0, gather(pointer(reader.row_gain, 0), stored) if len(reader.row_gain) else splat(1.0, 8))
        store(coming, 0, _stored_rows(reader, rows, first + 2 * TILE) * size + reader.address)
        for lane in range(8):
            prefetch(coming[lane] + size - 1)
        for column in range(0, reader.padded, 8):
            for lane in range(8):
                prefetch(coming[lane] + column * reader.itemsize)
                store(square, 8 * lane, read_framed(reader, frame, Row(addresses[lane], gains[lane]), column))
            transpose(square, 0, tile, column * TILE + first, TILE)


@inline
def _stored_rows(reader: Reader, rows: Memory, first: int) -> Vector:
    return gather(pointer(reader.picks, 0), load(rows, first, 8)) if len(reader.picks) else load(rows, first, 8)


@inline
def lengths_of(tile: Singles, n_features: int, form: int) -> Vector:
    """Each row's gap from the origin."""
    length = splat(_ZERO, TILE)
    for column in range(n_features):
        length = add_difference(length, load(tile, column * TILE, TILE), form)
    return length


@inline
def as_distances(sq_dists: Vector, form: int) -> Vector:
    return sq_dists if form == ABSOLUTE else square_root(sq_dists)


@inline
def summing_error(n_features: int) -> Single:
    """As a share of the distance."""
    return np.float32((n_features + 12) * ROUNDING)


@inline
def lead_of(best: Vector, second: Vector, length: Vector, n_features: int) -> Vector:
    """From distances. Framing errs in proportion to the lengths of the row and of a centre near it."""
    error = summing_error(n_features)
    return maximum(second * (1 - error) - best * (1 + error) - length * (5 * ROUNDING) - TINY, 0)


@inline
def nearest_and_lead(tile: Singles, panels: Panels, form: int, numbers: Labels, labels: Memory) -> Vector:
    """A row's lead is how much farther every other centre surely is. Where it is 0, the label is a guess."""
    n_features = panels.values.shape[1]
    length = lengths_of(tile, n_features, form)
    # A call for each constant, so that no inner loop tests the form.
    if form == ABSOLUTE:
        best, second = two_nearest(_rank(tile, panels, numbers, length, ABSOLUTE), labels)
    elif form == DIFFERENCES:
        best, second = two_nearest(_rank(tile, panels, numbers, length, DIFFERENCES), labels)
    else:
        best, second = two_nearest(_rank(tile, panels, numbers, length * 0.5, PRODUCTS), labels)
        # Products err by a share of (row's length + centre's length)², which is below 8 length² + 2 distance².
        blur = length * (8 * (n_features + 4) * ROUNDING) + TINY * TINY
        best, second = maximum(best, 0) * 2 + blur, maximum(second * 2 - blur, 0)
    return lead_of(as_distances(best, form), as_distances(second, form), as_distances(length, form), n_features)


@inline
def _rank(tile: Singles, panels: Panels, numbers: Labels, half_square: Vector, form: int) -> Ranking:
    """PRODUCTS gives half of each gap."""
    count, n_features, _ = panels.values.shape
    sq_dists, ranking = stack(np.float32, 128), new_ranking(count * AT_ONCE)
    for panel in range(count):
        half_squares = pointer(panels.half_squares, panel * AT_ONCE)
        for slot in range(AT_ONCE):
            store(sq_dists, slot * TILE, half_square + half_squares[slot] if form == PRODUCTS else splat(_ZERO, TILE))
        for column in range(n_features):
            values = load(tile, column * TILE, TILE)
            centers = pointer(panels.values, (panel * n_features + column) * AT_ONCE)
            for slot in range(AT_ONCE):
                sq_dist = load(sq_dists, slot * TILE, TILE)
                if form == PRODUCTS:
                    store(sq_dists, slot * TILE, multiply_add(values * -1, centers[slot], sq_dist))
                else:
                    store(sq_dists, slot * TILE, add_difference(sq_dist, values - centers[slot], form))
        for slot in range(AT_ONCE):
            ranking = ranked(ranking, load(sq_dists, slot * TILE, TILE), pointer(numbers, panel * AT_ONCE)[slot])
    return ranking
