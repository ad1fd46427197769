"""Per-cluster totals that follow the labels, in fixed point wide enough to be exact for the points at hand."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, Labelling
from kmeansd_kernels.backends.gpu.kernels.ledger import Ledger, measure_extent, read_totals, transfer_rows
from kmeansd_kernels.backends.interface import Totals

MAX_COPIES = 32
UNCROWDED_COUNTERS = 1 << 16
FLOAT64_BITS = 53


class Extent(NamedTuple):
    """Every magnitude is a multiple of 2 ** (top - span), and below 2 ** top."""

    top: int
    span: int

    @classmethod
    def between(cls, lowest_bit: float, greatest: float) -> "Extent":
        top = math.frexp(greatest)[1]
        return cls(top, top - math.frexp(min(lowest_bit, greatest))[1] + 1)


def extent_of_points(card: Card, points: DevicePoints) -> Extent:
    ends = card.xp.asarray(np.array([math.inf, 0]))
    card.launch(measure_extent, tiles.for_matrix(points.n_features), points.length, points, ends)
    return Extent.between(*ends.get())


def extent_of_weights(weights: Floats | None) -> Extent:
    if weights is None:
        return Extent.between(1, 1)
    top, span = Extent.between(weights.min(initial=math.inf, where=weights > 0), weights.max())
    return Extent(top, span + FLOAT64_BITS)


class Tally:
    def __init__(
        self, card: Card, points: DevicePoints, values: Extent, weights: Extent, k: int, labelling: Labelling
    ) -> None:
        self._card, self._k, self._sums = card, k, k * points.n_features
        cells, tile = self._sums + k, tiles.for_matrix(points.n_features)
        bits = 62 - points.length.bit_length()  # so that a digit from every row fits in one counter
        digits = math.ceil((values.span + weights.span) / bits)
        copies = min(max(UNCROWDED_COUNTERS // cells, 1), card.programs_for(points.length, tile), MAX_COPIES)
        scales = (2.0 ** min(-top, 1022) for top in (values.top + weights.top, weights.top))
        ledger = Ledger(card.xp.zeros((copies, digits, cells), np.int64), copies, digits, k, 2.0**bits, *scales)
        self.totals = card.xp.empty(cells + 2 + 2 * k)  # sums, weights, moved, tied, and room for `aim_at_means`
        counts = labelling.weighty_moves, labelling.tied
        self.steps = [  # take in the moved rows
            card.bind(transfer_rows, tile, points.length, points, labelling, ledger),
            card.bind(read_totals, tiles.TOTALS, cells, ledger, points.n_features, *counts, self.totals),
        ]

    def read(self) -> Totals:
        read = self._card.download(self.totals[: -2 * self._k])
        return Totals(read[: self._sums].reshape(self._k, -1), read[self._sums : -2], int(read[-2]), int(read[-1]))

    def read_summary(self) -> tuple[Floats, Floats, Floats]:
        """Each cluster's weight, movement and shadow."""
        read = self._card.download(self.totals[self._sums :])
        return read[: self._k], read[-2 * self._k : -self._k], read[-self._k :]
