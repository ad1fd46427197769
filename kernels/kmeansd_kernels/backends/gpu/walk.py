"""Lloyd's steps with the centres kept on the device."""

from functools import cached_property

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.assignment import Assignment
from kmeansd_kernels.backends.gpu.card import Card, Launch
from kmeansd_kernels.backends.gpu.kernels.means import aim_at_means
from kmeansd_kernels.backends.interface import UNIT_ROUNDING, Totals, Walk
from kmeansd_kernels.control import Control


class DeviceWalk(Walk):
    """Each move also aims the next, so that a step is one launch and one wait."""

    def __init__(self, card: Card, assignment: Assignment, spherical: bool, control: Control) -> None:
        self._card, self._assignment, self._spherical, self._control = card, assignment, spherical, control
        means = assignment.tally.totals, int(spherical), assignment.centers
        aim = card.bind(aim_at_means, tiles.CENTERS, assignment.k, *means)
        aim()
        self._steps = [*assignment.steps, aim]  # they own the arrays that the graph points to
        _, self._movements, self._shadows = assignment.tally.read_summary()

    @cached_property
    def _queue_step(self) -> Launch:
        return self._card.record(self._steps)

    def aim(self) -> float:
        return float(self._movements.sum())

    def move(self) -> bool:
        self._control.check()
        self._queue_step()
        nearly_equal = 2 * UNIT_ROUNDING * self._assignment.centers.n_features
        may_have_twins = self._spherical and (np.diff(np.sort(self._shadows)) <= nearly_equal).any()
        weights, self._movements, self._shadows = self._assignment.tally.read_summary()
        return bool(weights.all() and not may_have_twins)

    def position(self) -> tuple[Floats, Totals]:
        return self._card.download(self._assignment.centers.current), self._assignment.tally.read()
