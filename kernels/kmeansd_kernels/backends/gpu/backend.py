"""Loads rows onto a GPU: all of them where they fit, and otherwise as many as do, with the rest streamed."""

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain, pairwise
from types import ModuleType

import numpy as np

from kmeansd_kernels.backends.gpu.device import GpuDevice
from kmeansd_kernels.backends.gpu.nearby import estimate_tile_total_bytes
from kmeansd_kernels.backends.gpu.rows import GpuRows, StreamedRows
from kmeansd_kernels.backends.gpu.transfer import N_COPY_STREAMS
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.backends.reference import choose_stored_type
from kmeansd_kernels.backends.sharded import Reply, ShardedRows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.tuning import gpu as tuning

STATE_BYTES = 350  # at most, for a row's label, lists, distances, temporary arrays and low-precision padding
MAX_RESIDENT_ROWS = 1 << 30  # Kernels count rows in 32 bits.


class GpuBackend(Backend):
    device = "gpu"

    def __init__(self, cupy: ModuleType) -> None:
        self.gpu = GpuDevice(cupy)
        self._streams = CopyStreams(self.gpu)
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
        """Keep the rows before the first cut on the device, and stream each later run."""
        if not cuts:
            return GpuRows.upload(self.gpu, points, metric, control)
        runs = (slice(start, stop) for start, stop in pairwise([0, *cuts, points.n_rows]))
        resident, *streamed = (points.subset(run, points.weights_of(run)) for run in runs)
        shards: list[Rows] = [GpuRows.upload(self.gpu, resident, metric, control)]
        shards += [StreamedRows(self.gpu, each, metric, control) for each in streamed]
        # A tensor's chunks have no copy to wait for, and only this thread's stream is sure to see its values.
        return ShardedRows(points, shards, map if points.is_on_device else self._streams, self)

    def cuts_for(self, points: DenseMatrix) -> Sequence[int]:
        """Return the first row of each chunk that must be streamed."""
        row_bytes = _estimate_row_bytes(points.n_features, _measure_copied_itemsize(points))
        n_fitting = self.count_rows_that_fit(points.n_features, _measure_copied_itemsize(points))
        if points.n_rows <= n_fitting:
            return []
        chunk = min(n_fitting // (2 * N_COPY_STREAMS), tuning.STREAMED_CHUNK_BYTES // row_bytes)
        if not chunk:
            raise MemoryError("The GPU has no room for any rows.")
        return range(n_fitting - N_COPY_STREAMS * chunk, points.n_rows, chunk)

    def count_rows_that_fit(self, n_features: int, itemsize: int) -> int:
        usable_bytes = int(self._count_unclaimed_bytes() * tuning.USABLE_MEMORY_SHARE)
        return min(usable_bytes // _estimate_row_bytes(n_features, itemsize), MAX_RESIDENT_ROWS)

    def _count_unclaimed_bytes(self) -> int:
        """Rows allocate their state only as they need it, so some memory that looks free is another job's."""
        pool = self.gpu.xp.get_default_memory_pool()
        still_to_come = max(sum(self._claims.copy().values()) - pool.used_bytes(), 0)
        return max(int(self.gpu.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes() - still_to_come), 0)

    def _reserve(self, points: DenseMatrix, cuts: Sequence[int]) -> int:
        """Return the bytes that these rows may take. Other processes see no claims, so allocate a large one now."""
        row_bytes = _estimate_row_bytes(points.n_features, _measure_copied_itemsize(points))
        resident, *chunks = (stop - start for start, stop in pairwise([0, *cuts, points.n_rows]))
        if resident * row_bytes > tuning.MIN_RESERVED_SHARE * self._count_unclaimed_bytes():
            with suppress(MemoryError):  # The arrays may still fit in separate blocks.
                self.gpu.xp.empty(resident * row_bytes, np.uint8)  # CuPy's pool keeps it for the arrays to come.
        return (resident + sum(chunks[:N_COPY_STREAMS])) * row_bytes


def _measure_copied_itemsize(points: DenseMatrix) -> int:
    """It is 0 for a tensor that is read where it lies."""
    stored = choose_stored_type(points)
    return 0 if isinstance(points.values, DeviceValues) and points.values.is_usable_as(stored) else stored.itemsize


def _estimate_row_bytes(n_features: int, itemsize: int) -> int:
    return n_features * ((itemsize and max(itemsize, 2)) + 2) + estimate_tile_total_bytes(n_features) + STATE_BYTES


class CopyStreams:
    """Runs streamed shards on threads with a CUDA stream each, so that one is copied while another is computed on.

    Resident rows stay with the caller and its stream. CuPy hands a freed array straight to the stream that made it, so
    rows that keep arrays from one task to the next must never change streams.
    """

    def __init__(self, device: GpuDevice) -> None:
        self._cuda, self._card = device.xp.cuda, device.card
        self._local = threading.local()
        self._threads = ThreadPoolExecutor(N_COPY_STREAMS, "gpu-stream", self._open_stream)

    def __call__(self, task: Callable[[Rows], Reply], shards: Sequence[Rows]) -> Iterable[Reply]:
        """Map `task` over the shards, of which the resident ones must come first."""
        streamed = self._threads.map(task, [shard for shard in shards if isinstance(shard, StreamedRows)])
        return chain([task(shard) for shard in shards if not isinstance(shard, StreamedRows)], streamed)

    def _open_stream(self) -> None:
        self._cuda.Device(self._card).use()  # A new thread starts on card 0.
        self._local.stream = self._cuda.Stream(non_blocking=True)  # Otherwise it would wait for the resident rows.
        self._local.stream.use()
