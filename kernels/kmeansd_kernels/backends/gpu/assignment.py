"""One set of rows on the device, followed from each set of centres to the next."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.filters import Frame, Worksheet, make_filter
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, RowList
from kmeansd_kernels.backends.gpu.kernels.exact import scan_centers
from kmeansd_kernels.backends.gpu.kernels.margins import list_unsettled, measure_drifts
from kmeansd_kernels.backends.gpu.tally import Extent, Tally
from kmeansd_kernels.backends.gpu.transfer import unscaled_points
from kmeansd_kernels.backends.interface import Totals


class Setting(NamedTuple):
    """What holds for any rows taken from the same points."""

    card: Card
    norm: int
    frame: Frame
    values: Extent
    weights: Extent


class Assignment:
    def __init__(self, setting: Setting, points: DevicePoints) -> None:
        self._setting, self._points = setting, points
        card, xp = setting.card, setting.card.xp
        self._filter = make_filter(card, points, setting.frame) if setting.norm == 2 else None
        # One array, to be cleared in one call; each counter has a row, to be aligned as kernels expect.
        self._counters = xp.zeros((7, 4), np.int32)
        *lengths, tied, longest, widest = (counter[:1] for counter in self._counters)
        self._widest_drift = widest.view(np.float32)
        self._moved, *lists = (RowList(xp.empty(points.length, np.int32), length) for length in lengths)
        self.labels, self._former = xp.empty(points.length, np.int32), xp.empty(points.length, np.int32)
        margins = xp.zeros(points.length, np.float32)
        unsettled, doubtful, undecided = lists
        self._sheet = Worksheet(self.labels, margins, unsettled, doubtful, undecided, tied, longest.view(np.float32))
        self.centers = unscaled_points(card, xp.empty((0, points.width)))

    def assign(self, centers: Floats) -> Totals:
        """Queues every step, then waits once."""
        card, norm, frame = self._setting[:3]
        previous = self.centers
        self.centers = previous._replace(raw=card.xp.asarray(centers, order="C"), length=len(centers))
        if previous.length != len(centers):
            self._start_over()
            previous = self.centers
        self._counters.fill(0)
        self._list_unsettled(previous)
        sheet, undecided = self._sheet, self._sheet.unsettled
        if self._filter is not None:
            self._filter.label(self.centers, sheet)
            undecided = sheet.undecided
        search = self._points, undecided, card.xp.ascontiguousarray(self.centers.raw.T), len(centers), norm, frame.scale
        card.launch(scan_centers, tiles.SCAN, self._points.length, *search, self.labels, sheet.margins, sheet.tied)
        return self._tally.follow(self.labels, self._former, self._moved, sheet.tied)

    def _start_over(self) -> None:
        setting = self._setting
        self.labels.fill(-1)
        self._tally = Tally(setting.card, self._points, setting.values, setting.weights, self.centers.length)

    def _list_unsettled(self, previous: DevicePoints) -> None:
        card, norm, frame = self._setting[:3]
        count, k, sheet = self._points.length, self.centers.length, self._sheet
        drifts = card.xp.empty(k, np.float32), self._widest_drift
        card.launch(measure_drifts, tiles.WIDE, k, self.centers, previous.raw, norm, frame.scale, *drifts)
        state = self.labels, self._former, sheet.margins
        card.launch(list_unsettled, tiles.PER_ROW, count, count, *state, *drifts, sheet.unsettled)
