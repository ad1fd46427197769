"""The two low-precision filters. Each proves most labels, and passes on the rows that it cannot."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.card import Card, Launch
from kmeansd_kernels.backends.gpu.kernels.access import PLACES, DevicePoints, Labelling, RowList, Shortlists
from kmeansd_kernels.backends.gpu.kernels.differences import label_by_differences
from kmeansd_kernels.backends.gpu.kernels.exact import settle_shortlists
from kmeansd_kernels.backends.gpu.kernels.products import draw_up_shortlists, find_leaders, judge_leaders
from kmeansd_kernels.backends.gpu.kernels.ranking import SCORE_BITS, Leaders
from kmeansd_kernels.backends.gpu.kernels.sketch import Precision, Sketch, draw_sketch
from kmeansd_kernels.backends.reference import DeviceArray
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.reader import round_up

FRAME_SAMPLE = 64
MAX_MAGNIFICATION = 400  # bits: beyond it, a filter would tell apart what float64 squares to 0


class Frame(NamedTuple):
    """The filter's units: (point - origin) * scale. They affect speed, and never a label."""

    origin: DeviceArray
    scale: float


def choose_frame(card: Card, points: DenseMatrix) -> Frame:
    """Brings a typical row's largest value near 32, amid the range of float16."""
    sample = points.take(np.linspace(0, points.n_rows - 1, min(points.n_rows, FRAME_SAMPLE), dtype=np.int64))
    sizes = np.abs(sample - points.origin).max(axis=1)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else (points.high - points.low).max()
    return Frame(card.xp.asarray(points.origin), 2.0 ** min(5 - math.frexp(typical)[1], MAX_MAGNIFICATION))


class Worksheet(NamedTuple):
    """What one assignment reads and writes. Each list starts it empty."""

    labelling: Labelling
    unsettled: RowList  # their margins have run out
    doubtful: RowList  # the filter could not prove their labels
    crowded: RowList  # the doubtful rows that may have more than two centres to choose from
    undecided: RowList  # they must be compared with every centre in float64
    center_extremes: DeviceArray


class Filter(ABC):
    def __init__(self, card: Card, points: DevicePoints, frame: Frame, cell_type: type, precision: Precision) -> None:
        self._card, self._points, self._frame = card, points, frame
        self._cell_type, self._precision = cell_type, precision
        self._tile = tiles.for_filter(card, points.n_features)
        self._stride = round_up(points.n_features, max(self._tile.columns, tiles.NARROW.columns))
        self._rows, draw = self._sketch(points, points.length, card.xp.zeros(2, np.float32))
        draw()

    def steps(self, centers: DevicePoints, sheet: Worksheet) -> list[Launch]:
        """They give each unsettled row its label and margin, or else list it as undecided."""
        sketch, draw = self._sketch(centers, round_up(centers.length, self._tile.centers), sheet.center_extremes)
        return [draw, *self._steps(centers, sketch, sheet)]

    @abstractmethod
    def _steps(self, centers: DevicePoints, sketch: Sketch, sheet: Worksheet) -> list[Launch]: ...

    def _sketch(self, points: DevicePoints, length: int, extremes: DeviceArray) -> tuple[Sketch, Launch]:
        xp, tile = self._card.xp, tiles.for_matrix(points.n_features)
        cells = xp.empty((length, self._stride), self._cell_type)
        sketch = Sketch(cells, xp.empty(length, np.float32), xp.empty(length, np.float32), extremes, length)
        steps = self._stride // tile.columns
        return sketch, self._card.bind(draw_sketch, tile, length, points, *self._frame, self._precision, steps, sketch)


class DirectFilter(Filter):
    """Float32 differences. Few rows are left in doubt, so those go straight to the full comparison."""

    def __init__(self, card: Card, points: DevicePoints, frame: Frame) -> None:
        precision = _precision(
            ceiling=2**50, smallest=2**-60, rounding=1.01 * 2**-24, floor=2**-55, product=0, summing=0, slack=2**-18
        )
        super().__init__(card, points, frame, np.float32, precision)

    def _steps(self, centers: DevicePoints, sketch: Sketch, sheet: Worksheet) -> list[Launch]:
        search = sheet.unsettled, self._rows, sketch, centers.length, self._precision, sheet.labelling, sheet.undecided
        return [self._card.bind(label_by_differences, self._tile, self._points.length, *search, STRIDE=self._stride)]


class TensorFilter(Filter):
    """Float16 products on tensor cores. A doubtful row gets a shortlist of centres, to be compared in float64."""

    def __init__(self, card: Card, points: DevicePoints, frame: Frame) -> None:
        precision = _precision(
            ceiling=65504,
            smallest=2**-14,
            rounding=1.01 * 2**-11,
            floor=2**-14 * math.sqrt(points.n_features),
            # Tensor cores truncate as they add: allow two units in the last place for each column, twice over
            # because the score doubles the product.
            product=2**-21 * (points.n_features + 16),
            summing=2**-21,
            slack=2**-15,  # half of this covers the bits that a key takes from its score
        )
        super().__init__(card, points, frame, np.float16, precision)
        xp, count = card.xp, points.length
        self._leaders = Leaders(*(xp.empty(count, kind) for kind in 2 * [np.int32] + 3 * [np.float32]))
        self._shortlists = Shortlists(xp.empty((count, PLACES.value), np.int32), xp.empty(count, np.int32))
        self._cutoffs = xp.empty(count, np.float32)

    def _steps(self, centers: DevicePoints, sketch: Sketch, sheet: Worksheet) -> list[Launch]:
        bind, count, k = self._card.bind, self._points.length, centers.length
        steps = self._stride // self._tile.columns
        search = sheet.unsettled, self._rows, sketch, k, steps, SCORE_BITS.value, self._leaders
        evidence = sheet.unsettled, self._leaders, self._rows, sketch, self._precision, sheet.labelling
        doubts = sheet.doubtful, self._shortlists, sheet.crowded, self._cutoffs
        tile = tiles.for_shortlists(self._tile)
        second_search = sheet.crowded, self._rows, sketch, k, self._stride // tile.columns, self._cutoffs
        choice = self._points, sheet.doubtful, self._shortlists, centers.raw, sheet.labelling, sheet.undecided
        return [
            bind(find_leaders, self._tile, count, *search, ONE_STEP=steps == 1),
            bind(judge_leaders, tiles.JUDGE, count, *evidence, *doubts),
            bind(draw_up_shortlists, tile, count * -(-k // tile.centers), *second_search, self._shortlists),
            bind(settle_shortlists, tiles.WIDE, count, *choice),
        ]


def make_filter(card: Card, points: DevicePoints, frame: Frame) -> Filter:
    kind = DirectFilter if points.n_features <= tiles.MAX_DIRECT_COLUMNS else TensorFilter
    return kind(card, points, frame)


def _precision(**limits: float) -> Precision:
    return Precision(**{name: np.float32(limit) for name, limit in limits.items()})
