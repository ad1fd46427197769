"""Rows that do not fit on the device. Their labels and gaps stay on the host, and their values visit for each pass."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.array import ArrayGaps
from kmeansd_kernels.backends.copying import upload
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.rows import GpuRows
from kmeansd_kernels.backends.interface import Costs, Rows, Totals
from kmeansd_kernels.backends.sharded import Answer
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

LANES = 2


class Lanes:
    """Threads with a stream each for visiting rows, so that one chunk is copied while another is worked on.

    Resident rows stay with the caller and its stream. CuPy hands a freed array straight to the stream that made it, so
    rows that keep arrays from one task to the next must never change streams.
    """

    def __init__(self, card: Card) -> None:
        self._cuda = card.xp.cuda
        self._own = threading.local()
        self._threads = ThreadPoolExecutor(LANES, "gpu-lane", self._open_stream)

    def __call__(self, task: Callable[[Rows], Answer], shards: Sequence[Rows]) -> Iterable[Answer]:
        """Resident shards come first."""
        visits = self._threads.map(task, [shard for shard in shards if isinstance(shard, VisitingRows)])
        return chain([task(shard) for shard in shards if not isinstance(shard, VisitingRows)], visits)

    def _open_stream(self) -> None:
        self._own.stream = self._cuda.Stream(non_blocking=True)  # or it would wait for the resident rows' work
        self._own.stream.use()


class VisitingRows(ArrayGaps):
    def __init__(self, card: Card, points: Points, norm: int, watch: Watch) -> None:
        super().__init__(points, norm, watch)
        self._live_on(np, points.count, points.weights)
        self._card = card
        self._centers: Floats = np.empty((0, points.width))
        self._labels: Labels = np.empty(0, np.int32)

    def assign(self, centers: Floats) -> Totals:
        visit = self._visit()
        totals, labels = visit.assign(centers), visit.labels()
        if len(centers) == len(self._centers):
            totals = totals._replace(moved=int(np.count_nonzero((labels != self._labels) & (self._weights > 0))))
        self._centers, self._labels = centers.copy(), labels
        return totals

    def measure(self) -> Costs:
        return self._costs_on_host(len(self._centers))

    def labels(self) -> Labels:
        return self._labels

    def assigned_gaps(self) -> Floats:
        xp = self._card.xp
        labels = upload(xp, self._labels, self.watch, np.int32)
        gaps: Floats = self._visit().own_gaps(xp.asarray(self._centers, order="C"), labels).get()
        return gaps

    def gaps_to(self, center: Floats) -> Floats:
        gaps: Floats = self._visit().gaps_to(center).get()
        return gaps

    def trial_costs(self, candidates: Floats) -> Floats:
        visit = self._visit()
        visit.gaps = upload(self._card.xp, self.gaps, self.watch)
        return visit.trial_costs(candidates)

    def _visit(self) -> GpuRows:
        return GpuRows.upload(self._card, self.points, self.norm, self.watch)
