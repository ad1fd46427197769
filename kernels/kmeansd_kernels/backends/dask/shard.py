"""What runs on a Dask worker."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from distributed import Worker, get_worker

from kmeansd_kernels.backends.dask import declares_gpu
from kmeansd_kernels.backends.dask.span import FileSpan
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.errors import DeviceUnavailableError
from kmeansd_kernels.metric import Metric

if TYPE_CHECKING:
    from kmeansd_kernels.backends.probe import Finding

Call = Callable[[Rows], Any]

_POLL_SECONDS = 0.05
_USABLE_SHARE = 0.6  # of a worker's memory limit: beyond it Dask spills, then pauses the worker, then kills it


class ShardLostError(Exception):
    """The shard's worker is gone, or no longer has the shard as it was left."""


@dataclass(frozen=True, slots=True)
class Recipe:
    matrix: DenseMatrix  # whose values need not travel, if there is a span
    span: FileSpan | None
    metric: Metric


class Shard:
    """Rows that tasks change in place, which Dask does not expect.

    It may load them again or copy them to another worker, so each task says how many calls came before it.
    """

    def __init__(self, gpu: Finding | None = None) -> None:
        self.rows: Rows | None = None
        self.calls = 0
        self._gpu = gpu

    def failures_explained(self) -> AbstractContextManager[None]:
        from kmeansd_kernels.backends import gpu_state

        return gpu_state.failures_explained(self._gpu) if self._gpu else nullcontext()

    def __del__(self) -> None:
        if self.rows:
            self.rows.close()
            self.rows = None  # first, so that their memory is spare
        if self._gpu:
            from kmeansd_kernels.backends import gpu_state

            gpu_state.release_spare_memory(self._gpu)

    def __reduce__(self) -> tuple[type[Shard], tuple[()]]:
        return Shard, ()


def load(recipe: Recipe) -> Shard:
    from kmeansd_kernels.backends import gpu_state  # these import Numba, which the scheduler can do without
    from kmeansd_kernels.backends.cpu import CpuBackend
    from kmeansd_kernels.backends.cpu.room import set_memory
    from kmeansd_kernels.native.parallel import set_threads

    worker = get_worker()
    points = replace(recipe.matrix, values=recipe.span.open()) if recipe.span else recipe.matrix
    if (limit := worker.memory_manager.memory_limit) and points.values.nbytes > _USABLE_SHARE * limit:
        raise DeviceUnavailableError(
            "A Dask worker's share of the rows would pass its memory limit, which counts mapped files too. "
            "Start the workers with --memory-limit 0."
        )
    if limit:
        set_memory(limit)
    set_threads(worker.state.nthreads)
    found = gpu_state.finding() if declares_gpu(worker.state.total_resources) else None
    tuned = found.backend if found and found.name == "triton" else None  # plain CuPy is slower than the CPU
    shard = Shard(found if tuned else None)
    with shard.failures_explained():
        shard.rows = (tuned or CpuBackend()).load(points, recipe.metric, Control())
    return shard


def answer(shard: Shard, earlier_calls: int, calls: Sequence[Call]) -> Any:
    """Make the calls in turn, and return the last one's answer."""
    if shard.rows is None or shard.calls != earlier_calls:
        raise ShardLostError
    shard.calls += len(calls)
    worker = get_worker()
    guard = _cancel_if_abandoned(worker, worker.get_current_task(), shard.rows.control)
    guarding = asyncio.run_coroutine_threadsafe(guard, worker.loop.asyncio_loop)  # type: ignore[attr-defined]
    try:
        with shard.failures_explained():
            for call in calls[:-1]:
                call(shard.rows)
            return calls[-1](shard.rows)
    finally:
        guarding.cancel()


async def _cancel_if_abandoned(worker: Worker, key: Any, control: Control) -> None:
    """Dask lets a task run to its end, even when its client has cancelled it or died."""
    while task := worker.state.tasks.get(key):
        if task.state == "cancelled":
            return control.cancel()
        await asyncio.sleep(_POLL_SECONDS)
    return None
