"""Per-cluster totals that follow the labels, in fixed point wide enough to be exact for the points at hand."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.array import DeviceArray
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, RowList
from kmeansd_kernels.backends.gpu.kernels.ledger import Ledger, list_moved, measure_extent, read_totals, transfer_rows
from kmeansd_kernels.backends.interface import Totals

MOST_COPIES = 32
UNCROWDED_COUNTERS = 1 << 16
FLOAT64_BITS = 53


class Extent(NamedTuple):
    """Every magnitude but 0 is at least 2 ** (top - span) and below 2 ** top."""

    top: int
    span: int

    @classmethod
    def between(cls, least: float, greatest: float) -> "Extent":
        top = math.frexp(greatest)[1]
        return cls(top, top - math.frexp(min(least, greatest))[1] + 1)


def extent_of_points(card: Card, points: DevicePoints) -> Extent:
    ends = card.xp.asarray(np.array([math.inf, 0]))
    card.launch(measure_extent, tiles.for_matrix(points.width), points.length, points, ends)
    return Extent.between(*ends.get())


def extent_of_weights(weights: Floats | None) -> Extent:
    if weights is None:
        return Extent.between(1, 1)
    return Extent.between(weights.min(initial=math.inf, where=weights > 0), weights.max())


class Tally:
    def __init__(self, card: Card, points: DevicePoints, values: Extent, weights: Extent, k: int) -> None:
        self._card, self._points = card, points
        self._cells = k * (points.width + 1)
        bits = 62 - points.length.bit_length()  # so that a digit from every row fits in one counter
        digits = math.ceil((values.span + weights.span + FLOAT64_BITS) / bits)
        programs = card.programs_for(points.length, tiles.for_matrix(points.width))
        copies = min(max(UNCROWDED_COUNTERS // self._cells, 1), programs, MOST_COPIES)
        counters = card.xp.zeros((copies, digits, self._cells), np.int64)
        scales = (2.0 ** min(-top, 1022) for top in (values.top + weights.top, weights.top))
        self._ledger = Ledger(counters, copies, digits, k, 2.0**bits, *scales)

    def follow(self, labels: DeviceArray, former: DeviceArray, moved: RowList, tied: DeviceArray) -> Totals:
        """Take in the rows whose labels differ from `former`. This is where an assignment waits for the device."""
        card, points, k = self._card, self._points, self._ledger.k
        card.launch(list_moved, tiles.PER_ROW, points.length, points, labels, former, moved)
        tile = tiles.for_matrix(points.width)
        card.launch(transfer_rows, tile, points.length, points, moved, labels, former, self._ledger)
        totals = card.xp.empty(self._cells + 2)
        arguments = self._ledger, points.width, moved.length, tied, totals
        card.launch(read_totals, tiles.TOTALS, self._cells, *arguments, COPIES=MOST_COPIES)
        read = card.download(totals)
        return Totals(read[: k * points.width].reshape(k, -1), read[-k - 2 : -2], int(read[-2]), int(read[-1]))
