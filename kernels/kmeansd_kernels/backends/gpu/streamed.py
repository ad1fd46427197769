"""Rows that do not fit on the device. Their labels and gaps stay on the host, and their values visit for each pass."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.copying import upload
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.rows import GpuRows
from kmeansd_kernels.backends.interface import Costs, Rows, Totals
from kmeansd_kernels.backends.reference import ArraySqDists
from kmeansd_kernels.backends.sharded import Answer
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric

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


class VisitingRows(ArraySqDists):
    def __init__(self, card: Card, points: DenseMatrix, metric: Metric, control: Control) -> None:
        super().__init__(points, metric, control)
        self._live_on(np, points.n_rows, points.weights)
        self._card = card
        self._centers: Floats = np.empty((0, points.n_features))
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

    def assigned_sq_dists(self) -> Floats:
        xp = self._card.xp
        labels = upload(xp, self._labels, self.control, np.int32)
        sq_dists: Floats = self._visit().own_sq_dists(xp.asarray(self._centers, order="C"), labels).get()
        return sq_dists

    def sq_dists_to(self, center: Floats) -> Floats:
        sq_dists: Floats = self._visit().sq_dists_to(center).get()
        return sq_dists

    def candidate_costs(self, candidates: Floats) -> Floats:
        visit = self._visit()
        visit.sq_dists = upload(self._card.xp, self.sq_dists, self.control)
        return visit.candidate_costs(candidates)

    def _visit(self) -> GpuRows:
        return GpuRows.upload(self._card, self.matrix, self.metric, self.control)
