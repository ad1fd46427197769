"""What runs on a Dask worker."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distributed import Worker, get_worker

from kmeansd_kernels.backends.dask.span import FileSpan
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.errors import DeviceUnavailableError
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

Call = Callable[[Rows], Any]

_POLL_SECONDS = 0.05
_USABLE_SHARE = 0.6  # of a worker's memory limit: beyond it Dask spills, then pauses the worker, then kills it


class ShardLostError(Exception):
    """The shard's worker is gone, or no longer has the shard as it was left."""


@dataclass(frozen=True, slots=True)
class Recipe:
    points: Points  # whose values need not travel, if there is a span
    span: FileSpan | None
    norm: int


class Shard:
    """Rows that tasks change in place, which Dask does not expect.

    It may load them again or copy them to another worker, so each task says how many calls came before it.
    """

    def __init__(self, rows: Rows | None = None) -> None:
        self.rows = rows
        self.calls = 0
        if rows:
            weakref.finalize(self, rows.close)

    def __reduce__(self) -> tuple[type["Shard"], tuple[()]]:
        return Shard, ()


def load(recipe: Recipe) -> Shard:
    from kmeansd_kernels.backends import devices  # imports Numba, which the scheduler can do without
    from kmeansd_kernels.backends.cpu.room import set_memory
    from kmeansd_kernels.native.threads import set_threads

    worker = get_worker()
    points = replace(recipe.points, values=recipe.span.open()) if recipe.span else recipe.points
    if (limit := worker.memory_manager.memory_limit) and points.values.nbytes > _USABLE_SHARE * limit:
        raise DeviceUnavailableError(
            "A Dask worker's share of the rows would pass its memory limit, which counts mapped files too. "
            "Start the workers with --memory-limit 0."
        )
    if limit:
        set_memory(limit)
    set_threads(worker.state.nthreads)
    return Shard(devices.strongest().load(points, recipe.norm, Watch()))


def answer(shard: Shard, earlier_calls: int, calls: Sequence[Call]) -> Any:
    """Make the calls in turn, and return the last one's answer."""
    if shard.rows is None or shard.calls != earlier_calls:
        raise ShardLostError
    shard.calls += len(calls)
    worker = get_worker()
    guard = _cancel_if_abandoned(worker, worker.get_current_task(), shard.rows.watch)
    guarding = asyncio.run_coroutine_threadsafe(guard, worker.loop.asyncio_loop)  # type: ignore[attr-defined]
    try:
        for call in calls[:-1]:
            call(shard.rows)
        return calls[-1](shard.rows)
    finally:
        guarding.cancel()


async def _cancel_if_abandoned(worker: Worker, key: Any, watch: Watch) -> None:
    """Dask lets a task run to its end, even when its client has cancelled it or died."""
    while task := worker.state.tasks.get(key):
        if task.state == "cancelled":
            return watch.cancel()
        await asyncio.sleep(_POLL_SECONDS)
    return None
