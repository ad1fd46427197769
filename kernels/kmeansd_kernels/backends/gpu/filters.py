"""The two low-precision filters. Each proves most labels, and passes on the rows that it cannot."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.backends.array import DeviceArray
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, RowList
from kmeansd_kernels.backends.gpu.kernels.exact import settle_shortlists
from kmeansd_kernels.backends.gpu.kernels.nearest import draw_up_shortlists, nearest_by_differences, nearest_by_products
from kmeansd_kernels.backends.gpu.kernels.sketch import Precision, Scores, Sketch, draw_sketch, judge_scores
from kmeansd_kernels.native.source import round_up
from kmeansd_kernels.points import Points

SHORTLIST_PLACES = 16
FRAME_SAMPLE = 64


class Frame(NamedTuple):
    """The filter's units: (point - origin) * scale. They affect speed, and never a label."""

    origin: DeviceArray
    scale: float


def choose_frame(card: Card, points: Points) -> Frame:
    """Brings a typical row's largest value near 32, amid the range of float16."""
    sample = points.take(np.linspace(0, points.count - 1, min(points.count, FRAME_SAMPLE), dtype=np.int64))
    sizes = np.abs(sample - points.origin).max(axis=1)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else (points.high - points.low).max()
    return Frame(card.xp.asarray(points.origin), 2.0 ** min(5 - math.frexp(typical)[1], 1000))


class Worksheet(NamedTuple):
    """What one assignment reads and writes. Each list starts it empty."""

    labels: DeviceArray
    margins: DeviceArray
    unsettled: RowList  # their margins have run out
    doubtful: RowList  # the filter could not prove their labels
    undecided: RowList  # they must be compared with every centre in float64
    tied: DeviceArray
    longest_center: DeviceArray


class Filter(ABC):
    def __init__(self, card: Card, points: DevicePoints, frame: Frame, cell_type: type, precision: Precision) -> None:
        self._card, self._points, self._frame = card, points, frame
        self._cell_type, self._precision = cell_type, precision
        self._tile = tiles.for_filter(card, points.width)
        self._stride = round_up(points.width, max(self._tile.columns, tiles.NARROW.columns))
        self._rows = self._sketch(points, points.length, card.xp.zeros(1, np.float32))
        best, second, self._cutoffs = (card.xp.empty(points.length, np.float32) for _ in range(3))
        self._scores = Scores(best, second)

    @abstractmethod
    def label(self, centers: DevicePoints, sheet: Worksheet) -> None:
        """Give each unsettled row its label and margin, or else list it as undecided."""

    def _sketch(self, points: DevicePoints, length: int, longest: DeviceArray) -> Sketch:
        xp, tile = self._card.xp, tiles.for_matrix(points.width)
        cells = xp.empty((length, self._stride), self._cell_type)
        sketch = Sketch(cells, xp.empty(length, np.float32), xp.empty(length, np.float32), longest, length)
        steps = self._stride // tile.columns
        self._card.launch(draw_sketch, tile, length, points, *self._frame, self._precision, steps, sketch)
        return sketch

    def _sketch_centers(self, centers: DevicePoints, sheet: Worksheet) -> Sketch:
        return self._sketch(centers, round_up(centers.length, max(self._tile.centers, 1)), sheet.longest_center)

    def _judge(self, centers: Sketch, sheet: Worksheet, doubtful: RowList) -> None:
        evidence = sheet.unsettled, self._scores, self._rows, centers, self._precision, sheet.labels
        verdicts = sheet.margins, self._cutoffs, doubtful
        self._card.launch(judge_scores, tiles.PER_ROW, self._points.length, *evidence, *verdicts)


class DirectFilter(Filter):
    """Float32 differences. Few rows are left in doubt, so those go straight to the full comparison."""

    def __init__(self, card: Card, points: DevicePoints, frame: Frame) -> None:
        precision = _precision(
            ceiling=2**50, smallest=2**-60, rounding=1.01 * 2**-24, floor=2**-55, product=0, summing=0, slack=2**-18
        )
        super().__init__(card, points, frame, np.float32, precision)

    def label(self, centers: DevicePoints, sheet: Worksheet) -> None:
        sketch = self._sketch_centers(centers, sheet)
        arguments = sheet.unsettled, self._rows, sketch, centers.length, sheet.labels, self._scores
        self._card.launch(nearest_by_differences, self._tile, self._points.length, *arguments, STRIDE=self._stride)
        self._judge(sketch, sheet, sheet.undecided)


class TensorFilter(Filter):
    """Float16 products on tensor cores. A second pass shortlists the centres that a doubtful row could belong to."""

    def __init__(self, card: Card, points: DevicePoints, frame: Frame) -> None:
        precision = _precision(
            ceiling=65504,
            smallest=2**-14,
            rounding=1.01 * 2**-11,
            floor=2**-14 * math.sqrt(points.width),
            # Tensor cores truncate as they add: allow two units in the last place for each column, twice over
            # because the score doubles the product.
            product=2**-21 * (points.width + 16),
            summing=2**-21,
            slack=2**-14,
        )
        super().__init__(card, points, frame, np.float16, precision)
        self._shortlists = card.xp.empty((points.length, SHORTLIST_PLACES), np.int32)
        self._lengths = card.xp.empty(points.length, np.int32)

    def label(self, centers: DevicePoints, sheet: Worksheet) -> None:
        sketch = self._sketch_centers(centers, sheet)
        steps = self._stride // self._tile.columns
        arguments = sheet.unsettled, self._rows, sketch, centers.length, steps, sheet.labels, self._scores
        self._card.launch(nearest_by_products, self._tile, self._points.length, *arguments, ONE_STEP=steps == 1)
        self._judge(sketch, sheet, sheet.doubtful)
        self._recheck(centers, sketch, sheet)

    def _recheck(self, centers: DevicePoints, sketch: Sketch, sheet: Worksheet) -> None:
        launch, count, shortlists = self._card.launch, self._points.length, (self._shortlists, self._lengths)
        tile = tiles.SHORTLIST._replace(columns=min(self._tile.columns, tiles.SHORTLIST.columns))
        search = sheet.doubtful, self._rows, sketch, centers.length, self._stride // tile.columns, self._cutoffs
        launch(draw_up_shortlists, tile, count, *search, *shortlists, sheet.undecided, PLACES=SHORTLIST_PLACES)
        choice = self._points, sheet.doubtful, *shortlists, centers.raw, sheet.labels, sheet.tied
        launch(settle_shortlists, tiles.WIDE, count, *choice, PLACES=SHORTLIST_PLACES)


def make_filter(card: Card, points: DevicePoints, frame: Frame) -> Filter:
    kind = DirectFilter if points.width <= tiles.MOST_DIRECT_COLUMNS else TensorFilter
    return kind(card, points, frame)


def _precision(**limits: float) -> Precision:
    return Precision(**{name: np.float32(limit) for name, limit in limits.items()})
