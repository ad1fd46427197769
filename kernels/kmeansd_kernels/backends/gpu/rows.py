"""Rows that stay on the device from loading to the last label."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.assignment import Assignment, Setting
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.filters import choose_frame
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, Labelling, RowList
from kmeansd_kernels.backends.gpu.kernels.exact import candidate_costs, own_sq_dists
from kmeansd_kernels.backends.gpu.tally import Tally, extent_of_points, extent_of_weights
from kmeansd_kernels.backends.gpu.transfer import take_points, unscaled_points, upload_points, weighted
from kmeansd_kernels.backends.gpu.walk import DeviceWalk
from kmeansd_kernels.backends.interface import Costs, Rows, Totals, Walk
from kmeansd_kernels.backends.reference import ArraySqDists, DeviceArray
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.sums import sums_by_label


class GpuRows(ArraySqDists):
    def __init__(
        self, find_points: Callable[[], DenseMatrix], control: Control, setting: Setting, placed: DevicePoints
    ) -> None:
        self._find_points, self.metric, self.control = find_points, setting.metric, control
        self._card, self._setting, self._placed = setting.card, setting, placed
        self._live_on(setting.card.xp, placed.length, placed.weights if placed.has_weights else None)

    @classmethod
    def upload(cls, card: Card, points: DenseMatrix, metric: Metric, control: Control) -> "GpuRows":
        placed = upload_points(card, points, control)
        extents = extent_of_points(card, placed), extent_of_weights(points.weights)
        setting = Setting(card, metric, choose_frame(card, points), *extents, points.origin_spacing)
        return cls(lambda: points, control, setting, placed)

    @cached_property
    def matrix(self) -> DenseMatrix:  # type: ignore[override]
        """A subset is copied on the host only if it is wanted there, which takes longer than many passes here."""
        return self._find_points()

    @cached_property
    def _assignment(self) -> Assignment:
        """Made on first use, since rows that only seed need no sketch."""
        return Assignment(self._setting, self._placed)

    def assign(self, centers: Floats) -> Totals:
        self.control.check()
        totals = self._assignment.assign(centers)
        if spacing := self._setting.origin_spacing:  # The device sums about zero, so the host sums such rows.
            sums, weights = sums_by_label(self.matrix, self.labels(), centers, self.control)
            return Totals(sums, weights, totals.moved, totals.tied, spacing)
        return totals

    def walk(self, spherical: bool) -> Walk | None:
        if self._setting.origin_spacing:
            return None
        return DeviceWalk(self._card, self._assignment, spherical, self.control)

    def labels(self) -> Labels:
        labels: Labels = self._assignment.labels.get()
        return labels

    def measure(self) -> Costs:
        xp, count = self.xp, self._placed.length
        powers = unscaled_points(self._card, xp.stack(self._distance_powers(), axis=1))
        powers = weighted(powers, self._placed.weights if self._placed.has_weights else None)
        extents = extent_of_points(self._card, powers), self._setting.weights
        everything = RowList(xp.arange(count, dtype=np.int32), xp.full(1, count, np.int32))
        labels, unused = self._assignment.labels, xp.zeros(1, np.int32)
        arrivals = Labelling(labels, unused.view(np.float32), xp.full(count, -1, np.int32), everything, unused, unused)
        tally = Tally(self._card, powers, *extents, self._assignment.k, arrivals)
        for step in tally.steps:
            step()
        return Costs(*tally.read().sums.T.copy())

    def assigned_sq_dists(self) -> DeviceArray:
        return self.own_sq_dists(self._assignment.centers.current, self._assignment.labels)

    def sq_dists_to(self, center: Floats) -> DeviceArray:
        self.control.check()
        return self.own_sq_dists(self.xp.asarray(center), None)

    def candidate_costs(self, candidates: Floats) -> Floats:
        self.control.check()
        count, tile = self._placed.length, tiles.TRIALS
        shares = self.xp.empty((self._card.programs_for(count, tile), tile.centers))
        trials = self.xp.asarray(candidates.T, order="C"), len(candidates)
        self._card.launch(candidate_costs, tile, count, self._placed, *trials, self.sq_dists, self.metric.norm, shares)
        costs: Floats = shares.sum(axis=0).get()[: len(candidates)]
        return costs

    def subset(self, indices: Indices, weights: Floats | None) -> Rows:
        placed = take_points(weighted(self._placed, None), self.xp.asarray(indices))
        placed = weighted(placed, None if weights is None else self.xp.asarray(weights))
        setting = self._setting._replace(weights=extent_of_weights(weights))
        return GpuRows(partial(self.matrix.subset, indices.copy(), weights), self.control, setting, placed)

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        if self._setting.origin_spacing:
            return super().sample_totals(indices, centers)
        self.control.check()
        return Assignment(self._setting, take_points(self._placed, self.xp.asarray(indices))).assign(centers)

    def own_sq_dists(self, centers: DeviceArray, labels: DeviceArray | None) -> DeviceArray:
        """From each row to the centre that it is labelled with, or without labels, to the only one."""
        sq_dists = self.xp.empty(self._placed.length)
        choice = (self.xp.empty(1, np.int32), 0) if labels is None else (labels, 1)
        tile = tiles.for_matrix(self._placed.n_features)
        self._card.launch(own_sq_dists, tile, len(sq_dists), self._placed, centers, *choice, self.metric.norm, sq_dists)
        return sq_dists
