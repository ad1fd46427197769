"""Lloyd's steps with the centres kept on the device."""

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.assignment import Assignment
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.kernels.means import aim_at_means
from kmeansd_kernels.backends.interface import Totals, Walk
from kmeansd_kernels.watch import Watch


class DeviceWalk(Walk):
    """A step waits once, for each cluster's weight and movement."""

    def __init__(self, card: Card, assignment: Assignment, spherical: bool, watch: Watch) -> None:
        self._card, self._assignment, self._watch = card, assignment, watch
        means = assignment.tally.totals, int(spherical), assignment.centers
        aim = card.bind(aim_at_means, tiles.CENTERS, assignment.k, *means)
        aim()
        self._steps = [*assignment.steps, aim]  # they own the arrays that the graph points to
        self._queue_step = card.record(self._steps)
        self._weights, self._movements = assignment.tally.read_summary()

    def aim(self) -> float:
        return float(self._movements.sum())

    def move(self) -> bool:
        self._watch.check()
        self._queue_step()
        self._weights, self._movements = self._assignment.tally.read_summary()
        return bool(self._weights.all())

    def position(self) -> tuple[Floats, Totals]:
        return self._card.download(self._assignment.centers.current), self._assignment.tally.read()
