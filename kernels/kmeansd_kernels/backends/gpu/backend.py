"""Loads rows onto a GPU: all of them where they fit, and otherwise as many as do, with the rest streamed."""

import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from types import ModuleType

import numpy as np

from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.rows import GpuRows
from kmeansd_kernels.backends.gpu.streamed import LANES, Lanes, VisitingRows
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.backends.reference import stored_type
from kmeansd_kernels.backends.sharded import ShardedRows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric

USABLE_SHARE = 0.75  # the rest is for centres, sums and samples
STATE_BYTES = 350  # at most, for a row's label, lists, gaps, temporary arrays and the padding of its sketch
CHUNK_BYTES = 1 << 30
MAX_RESIDENT_ROWS = 1 << 30  # kernels count rows in 32 bits
MIN_RESERVED_SHARE = 0.05  # of the free memory: a smaller job fits in what another leaves unused


class GpuBackend(Backend):
    device = "gpu"

    def __init__(self, cupy: ModuleType) -> None:
        self.card = Card(cupy)
        self._lanes = Lanes(self.card)
        self._claims: dict[object, int] = {}  # the bytes that each set of loaded rows may come to take
        self._claiming = threading.Lock()

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        claim = object()
        with ExitStack() as on_failure:
            on_failure.callback(self._claims.pop, claim, None)
            with self._claiming:
                cuts = self.cuts_for(points)
                self._claims[claim] = self._reserve(points, cuts)
            rows = self.load_split(points, cuts, metric, control)
            weakref.finalize(rows, on_failure.pop_all().close)
            return rows

    def load_split(self, points: DenseMatrix, cuts: Sequence[int], metric: Metric, control: Control) -> Rows:
        """The rows before the first cut stay on the card, and each later run is streamed."""
        if not cuts:
            return GpuRows.upload(self.card, points, metric, control)
        runs = (slice(start, stop) for start, stop in pairwise([0, *cuts, points.n_rows]))
        resident, *visiting = (points.subset(run, points.weights_of(run)) for run in runs)
        shards: list[Rows] = [GpuRows.upload(self.card, resident, metric, control)]
        shards += [VisitingRows(self.card, each, metric, control) for each in visiting]
        return ShardedRows(points, shards, self._lanes, self)

    def cuts_for(self, points: DenseMatrix) -> Sequence[int]:
        """The first row of each streamed chunk."""
        row_bytes = _row_bytes(points.n_features, stored_type(points).itemsize)
        room = self.rows_that_fit(points.n_features, stored_type(points).itemsize)
        if points.n_rows <= room:
            return []
        chunk = min(room // (2 * LANES), CHUNK_BYTES // row_bytes)
        if not chunk:
            raise MemoryError("The GPU has no room for any rows.")
        return range(room - LANES * chunk, points.n_rows, chunk)

    def rows_that_fit(self, n_features: int, itemsize: int) -> int:
        return min(int(self._unclaimed_bytes() * USABLE_SHARE) // _row_bytes(n_features, itemsize), MAX_RESIDENT_ROWS)

    def _unclaimed_bytes(self) -> int:
        """Rows allocate their state only as they need it, so some memory that looks free is another job's."""
        pool = self.card.xp.get_default_memory_pool()
        still_to_come = max(sum(self._claims.copy().values()) - pool.used_bytes(), 0)
        return max(int(self.card.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes() - still_to_come), 0)

    def _reserve(self, points: DenseMatrix, cuts: Sequence[int]) -> int:
        """The bytes that these rows may take. Other processes see no claims, so a large one is taken at once."""
        row_bytes = _row_bytes(points.n_features, stored_type(points).itemsize)
        resident, *chunks = (stop - start for start, stop in pairwise([0, *cuts, points.n_rows]))
        if resident * row_bytes > MIN_RESERVED_SHARE * self._unclaimed_bytes():
            with suppress(MemoryError):  # the arrays may still fit in separate blocks
                self.card.xp.empty(resident * row_bytes, np.uint8)  # CuPy's pool keeps it, and cuts the arrays from it
        return (resident + sum(chunks[:LANES])) * row_bytes


def _row_bytes(n_features: int, itemsize: int) -> int:
    return n_features * (max(itemsize, 2) + 2) + STATE_BYTES
