"""Loads rows onto a GPU: all of them where they fit, and otherwise as many as do, with the rest streamed."""

from collections.abc import Sequence
from itertools import pairwise
from types import ModuleType

from kmeansd_kernels.backends.array import stored_type
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.rows import GpuRows
from kmeansd_kernels.backends.gpu.streamed import LANES, Lanes, VisitingRows
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.backends.sharded import ShardedRows
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

USABLE_SHARE = 0.75  # the rest is for centres, sums and samples
STATE_BYTES = 350  # at most, for a row's label, lists, gaps, temporary arrays and the padding of its sketch
CHUNK_BYTES = 1 << 30
MOST_RESIDENT_ROWS = 1 << 30  # kernels count rows in 32 bits


class GpuBackend(Backend):
    device = "gpu"

    def __init__(self, cupy: ModuleType) -> None:
        self.card = Card(cupy)
        self._lanes = Lanes(self.card)

    def load(self, points: Points, norm: int, watch: Watch) -> Rows:
        cuts = self.cuts_for(points)
        if not cuts:
            return GpuRows.upload(self.card, points, norm, watch)
        runs = (slice(start, stop) for start, stop in pairwise([0, *cuts, points.count]))
        resident, *visiting = (points.subset(run, points.weights_of(run)) for run in runs)
        shards: list[Rows] = [GpuRows.upload(self.card, resident, norm, watch)]
        shards += [VisitingRows(self.card, each, norm, watch) for each in visiting]
        return ShardedRows(points, shards, self._lanes, self)

    def cuts_for(self, points: Points) -> Sequence[int]:
        """The first row of each streamed chunk."""
        row_bytes = points.width * (stored_type(points).itemsize + 2) + STATE_BYTES
        room = min(int(self.card.free_bytes() * USABLE_SHARE) // row_bytes, MOST_RESIDENT_ROWS)
        if points.count <= room:
            return []
        chunk = min(room // (2 * LANES), CHUNK_BYTES // row_bytes)
        if not chunk:
            raise MemoryError("The GPU has no room for any rows.")
        return range(room - LANES * chunk, points.count, chunk)
