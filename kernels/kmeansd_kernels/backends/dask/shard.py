"""The Dask worker's side of a fit: it loads a shard, and runs calls on it."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from distributed import Worker, get_worker

from kmeansd_kernels.backends.dask import declares_gpu
from kmeansd_kernels.backends.dask.span import Span
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.errors import DeviceUnavailableError
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.resources import Resources

if TYPE_CHECKING:
    from kmeansd_kernels.backends.gpu.probe import GpuStatus

Call = Callable[[Rows], Any]

_POLL_SECONDS = 0.05
_USABLE_SHARE = 0.6  # of a worker's memory limit: beyond it Dask spills, then pauses the worker, then kills it


class ShardLostError(Exception):
    """The shard's worker is gone, or no longer has the shard as it was left."""


@dataclass(frozen=True, slots=True)
class ShardSpec:
    matrix: DenseMatrix  # Its values are left out if there is a span.
    span: Span | None
    metric: Metric


class Shard:
    """Rows that tasks change in place, which Dask does not expect.

    It may load them again or copy them to another worker, so each task says how many calls came before it.
    """

    def __init__(self, gpu: GpuStatus | None = None) -> None:
        self.rows: Rows | None = None
        self.n_calls = 0
        self._gpu = gpu

    def translate_errors(self) -> AbstractContextManager[None]:
        from kmeansd_kernels.backends.gpu import state

        return state.translate_errors(self._gpu) if self._gpu else nullcontext()

    def __del__(self) -> None:
        if self.rows:
            self.rows.close()
            self.rows = None  # Their memory must be free before it can be given back.
        if self._gpu:
            from kmeansd_kernels.backends.gpu import state

            state.release_spare_memory(self._gpu)

    def __reduce__(self) -> tuple[type[Shard], tuple[()]]:
        return Shard, ()


def load(spec: ShardSpec) -> Shard:
    # These import Numba, which the scheduler can do without.
    from kmeansd_kernels.backends.cpu import CpuBackend
    from kmeansd_kernels.backends.gpu import state

    worker = get_worker()
    points = replace(spec.matrix, values=spec.span.open()) if spec.span else spec.matrix
    if (limit := worker.memory_manager.memory_limit) and points.values.nbytes > _USABLE_SHARE * limit:
        raise DeviceUnavailableError(
            "A Dask worker's share of the rows would pass its memory limit, which counts mapped files too. "
            "Start the workers with --memory-limit 0."
        )
    resources = Resources(threads=worker.state.nthreads, memory_bytes=limit or sys.maxsize)
    status = state.get_status() if declares_gpu(worker.state.total_resources) else None
    tuned = status.backend if status and status.name == "triton" else None  # Plain CuPy is slower than the CPU.
    shard = Shard(status if tuned else None)
    with shard.translate_errors():
        shard.rows = (tuned or CpuBackend()).load(points, spec.metric, Control(resources=resources))
    return shard


def run_calls(shard: Shard, n_earlier_calls: int, calls: Sequence[Call]) -> Any:
    """Make the calls in turn, and return the last one's result."""
    if shard.rows is None or shard.n_calls != n_earlier_calls:
        raise ShardLostError
    shard.n_calls += len(calls)
    worker = get_worker()
    watcher = _cancel_if_abandoned(worker, worker.get_current_task(), shard.rows.control)
    watching = asyncio.run_coroutine_threadsafe(watcher, worker.loop.asyncio_loop)  # type: ignore[attr-defined]
    try:
        with shard.translate_errors():
            for call in calls[:-1]:
                call(shard.rows)
            return calls[-1](shard.rows)
    finally:
        watching.cancel()


async def _cancel_if_abandoned(worker: Worker, key: Any, control: Control) -> None:
    """Stop the pass if its client cancels it or dies. Dask itself would let the task run to its end."""
    while task := worker.state.tasks.get(key):
        if task.state == "cancelled":
            return control.cancel()
        await asyncio.sleep(_POLL_SECONDS)
    return None
