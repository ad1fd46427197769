"""One fit's connection to a Dask scheduler. Whatever the fit left on the cluster goes when it closes, or dies."""

import asyncio
import concurrent.futures
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future

from kmeansd_kernels.backends.dask import Member, declares_gpu
from kmeansd_kernels.backends.dask.shard import ShardLostError
from kmeansd_kernels.backends.probe import brief
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import ClusteringError, DeviceUnavailableError

CONNECT_SECONDS = 2.0
SILENT_SECONDS = 120.0  # once connected: a scheduler that is relaying gigabytes answers nothing else
WORKERLESS_SECONDS = 30.0  # for a worker to come back, when the last one is lost
_CENSUS_SECONDS = 0.5
_POLL_SECONDS = 0.05

# The centres travel with each task on purpose: scattered data is lost with its worker.
warnings.filterwarnings("ignore", "Sending large graph", UserWarning)


class Cluster:
    """The client runs on a thread of its own, so that no wait outlasts a cancellation, its worker or the scheduler."""

    def __init__(self, address: str) -> None:
        self.members: dict[str, Member] = {}  # the running workers, by address
        self._homes: dict[int, str] = {}
        self._placing = threading.Lock()
        self._connected: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._ended = False
        self._thread = threading.Thread(target=asyncio.run, args=[self._stay_connected(address)], daemon=True)
        self._thread.start()
        if error := self._connected.exception():
            cause = "no answer" if isinstance(error, TimeoutError) else brief(error.__cause__ or error)
            raise DeviceUnavailableError(f"The Dask scheduler cannot be reached ({cause}).") from error

    def home_of(self, shard: int, control: Control) -> str:
        """Where a shard belongs: it moves if its worker is gone, or if another worker has fewer."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while not (members := self.members):
            self._check(control)
            if time.monotonic() > deadline:
                raise DeviceUnavailableError("The Dask cluster has lost all its workers.")
            time.sleep(_POLL_SECONDS)
        with self._placing:
            home = self._homes.pop(shard, "")
            others = Counter(self._homes.values())
            self._homes[shard] = min(members, key=lambda worker: (others[worker], worker != home))
            return self._homes[shard]

    def submit(self, worker: str, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start a task whose result stays on the worker. One with a GPU runs such tasks one at a time."""
        member = self.members.get(worker)
        resources = {"GPU": 1} if member and member.has_gpu else None
        with _failures_explained():
            future: Future[Any] = self._client.submit(
                task, *arguments, workers=[worker], resources=resources, pure=False
            )
            return future

    def run(self, worker: str, control: Control, task: Callable[..., Any], *arguments: Any) -> Any:
        self._check(control)
        with _failures_explained():
            fetching = asyncio.run_coroutine_threadsafe(_result_of(self.submit(worker, task, *arguments)), self._loop)
            try:
                while not concurrent.futures.wait([fetching], _POLL_SECONDS).done:
                    self._check(control)
                    if worker not in self.members:
                        raise ShardLostError
                return fetching.result()
            finally:
                fetching.cancel()

    def close(self) -> None:
        with suppress(RuntimeError):  # the loop has ended already
            self._loop.call_soon_threadsafe(self._census.cancel)
        self._thread.join(CONNECT_SECONDS)

    def _check(self, control: Control) -> None:
        control.check()
        if self._ended:
            raise DeviceUnavailableError("The connection to the Dask scheduler was lost.")

    async def _stay_connected(self, address: str) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, asynchronous=True)
            async with asyncio.timeout(CONNECT_SECONDS + 1):  # Dask's own does not cover a port that stays silent
                await self._client
                await self._count()
        except Exception as error:
            self._connected.set_exception(error)
        else:
            self._client.rpc.timeout = SILENT_SECONDS  # the client opens more connections as it needs them
            self._census = asyncio.create_task(self._keep_counting())
            self._connected.set_result(None)
            await asyncio.gather(self._census, return_exceptions=True)
        self._ended = True
        with suppress(Exception):
            await self._client.close()

    async def _keep_counting(self) -> None:
        while self._client.status == "running":
            await asyncio.sleep(_CENSUS_SECONDS)
            await asyncio.wait_for(self._count(), SILENT_SECONDS)

    async def _count(self) -> None:
        workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        self.members = {
            address: Member(worker["nthreads"], declares_gpu(worker["resources"]))
            for address, worker in sorted(workers.items())
            if worker["status"] == "running"
        }


async def _result_of(future: Future[Any]) -> Any:
    return await future


@contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except (ClusteringError, ShardLostError):
        raise
    except Exception as error:
        raise DeviceUnavailableError(f"The Dask cluster failed ({brief(error)}).") from error
