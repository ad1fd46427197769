"""One set of rows on the device, followed from each set of centres to the next."""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.card import Card, Launch
from kmeansd_kernels.backends.gpu.filters import Frame, Worksheet, make_filter
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, Labelling, RowList
from kmeansd_kernels.backends.gpu.kernels.exact import scan_centers
from kmeansd_kernels.backends.gpu.kernels.margins import Centers, advance_centers, list_unsettled
from kmeansd_kernels.backends.gpu.tally import Extent, Tally
from kmeansd_kernels.backends.gpu.transfer import unscaled_points
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.metric import Metric


class Setting(NamedTuple):
    """What holds for any rows taken from the same points."""

    card: Card
    metric: Metric
    frame: Frame
    values: Extent
    weights: Extent
    origin_spacing: float


class Assignment:
    # Made afresh whenever k changes.
    centers: Centers
    tally: Tally
    steps: list[Launch]  # an assignment to the coming centres

    def __init__(self, setting: Setting, points: DevicePoints) -> None:
        self._setting, self._points = setting, points
        xp, count = setting.card.xp, points.length
        self._filter = make_filter(setting.card, points, setting.frame) if setting.metric.norm == 2 else None
        # One array, to be cleared in one call; each counter has a row, to be aligned as kernels expect.
        self._counters = xp.zeros((9, 4), np.int32)
        *lengths, weighty_moves, tied, widest_drift, extremes = self._counters
        moved, unsettled, doubtful, crowded, undecided = (
            RowList(xp.empty(count, np.int32), length) for length in lengths
        )
        self.labels, former = xp.empty(count, np.int32), xp.empty(count, np.int32)
        labelling = Labelling(self.labels, xp.zeros(count, np.float32), former, moved, weighty_moves, tied)
        self._sheet = Worksheet(labelling, unsettled, doubtful, crowded, undecided, extremes.view(np.float32))
        self._widest_drift = widest_drift.view(np.float32)
        self.k = 0

    def assign(self, centers: Floats) -> Totals:
        """Queues every step, then waits once."""
        if len(centers) != self.k:
            self._start_over(len(centers))
        self.centers.coming.set(np.ascontiguousarray(centers))
        for step in self.steps:
            step()
        return self.tally.read()

    def _start_over(self, k: int) -> None:
        card, metric, frame, values, weights, _ = self._setting
        xp, points, sheet = card.xp, self._points, self._sheet
        count, n_features = points.length, points.n_features
        self.k = 0  # until all is in place
        self.labels.fill(-1)
        matrices = xp.empty((k, n_features)), xp.zeros((k, n_features)), xp.empty((n_features, k))
        self.centers = Centers(*matrices, xp.empty(k, np.float32), self._widest_drift, k, n_features)
        self.tally = Tally(card, points, values, weights, k, sheet.labelling)
        filtering = self._filter.steps(unscaled_points(card, self.centers.current), sheet) if self._filter else []
        scan = points, sheet.undecided if self._filter else sheet.unsettled, self.centers.by_column, k, metric.norm
        self.steps = [
            partial(self._counters.fill, 0),
            card.bind(advance_centers, tiles.CENTERS, k, self.centers, metric.norm, frame.scale),
            card.bind(list_unsettled, tiles.PER_ROW, count, count, sheet.labelling, self.centers, sheet.unsettled),
            *filtering,
            card.bind(scan_centers, tiles.SCAN, count, *scan, frame.scale, sheet.labelling),
            *self.tally.steps,
        ]
        self.k = k
