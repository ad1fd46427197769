"""The calling process's side of a Dask fit: its connection to the scheduler, and its handles on the shards.

Whatever the fit left on the cluster goes when the connection closes, or the process dies.
"""

import asyncio
import concurrent.futures
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from operator import methodcaller
from typing import Any

import numpy as np
from distributed import Client, Future
from distributed.client import FutureCancelledError

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.cpu.neighbours import find_neighbours
from kmeansd_kernels.backends.dask import WorkerInfo, declares_gpu, shard
from kmeansd_kernels.backends.dask.shard import Call, ShardLostError, ShardSpec
from kmeansd_kernels.backends.dask.span import Span
from kmeansd_kernels.backends.gpu.probe import log, summarize_error
from kmeansd_kernels.backends.interface import Costs, Rows, Totals
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals
from kmeansd_kernels.backends.sharded import ShardedRows
from kmeansd_kernels.backends.shortlist import Shortlists
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.errors import ClusteringError, DeviceUnavailableError
from kmeansd_kernels.metric import Metric

CONNECT_SECONDS = 2.0
SILENT_SECONDS = 120.0  # once connected: a scheduler that is relaying gigabytes answers nothing else
WORKERLESS_SECONDS = 30.0  # for a worker to come back, when the last one is lost
_REFRESH_SECONDS = 0.5
_POLL_SECONDS = 0.05
_MAX_TRIES = 4  # for one call: a shard that kills its workers must not go through the whole cluster
_SCHEDULER_LOST = "The connection to the Dask scheduler was lost."

# The centres travel with each task on purpose: scattered data is lost with its worker.
warnings.filterwarnings("ignore", "Sending large graph", UserWarning)


class Cluster:
    """The client runs on a thread of its own, so that no wait outlasts a cancellation, its worker or the scheduler."""

    def __init__(self, address: str) -> None:
        self.workers: dict[str, WorkerInfo] = {}  # the running workers, by address
        self._placements: dict[int, str] = {}
        self._placing = threading.Lock()
        self._connected: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._ended = False
        self._thread = threading.Thread(target=asyncio.run, args=[self._stay_connected(address)], daemon=True)
        self._thread.start()
        if error := self._connected.exception():
            origin = error.__cause__ or error
            is_silent = isinstance(error, TimeoutError) or isinstance(origin, TimeoutError)
            cause = "no answer" if is_silent else summarize_error(origin)
            raise DeviceUnavailableError(f"The Dask scheduler cannot be reached ({cause}).") from error

    def choose_worker(self, number: int, control: Control) -> str:
        """Return the worker for a shard. The shard moves if its worker is gone, or if another worker has fewer."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while not (workers := self.workers):
            self._check(control)
            if time.monotonic() > deadline:
                raise DeviceUnavailableError("The Dask cluster has lost all its workers.")
            time.sleep(_POLL_SECONDS)
        with self._placing:
            address = self._placements.pop(number, "")
            others = Counter(self._placements.values())
            self._placements[number] = min(workers, key=lambda worker: (others[worker], worker != address))
            return self._placements[number]

    def submit(self, worker: str, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start a task whose result stays on the worker. One with a GPU runs such tasks one at a time."""
        info = self.workers.get(worker)
        resources = {"GPU": 1} if info and info.has_gpu else None
        with _translate_errors():
            future: Future[Any] = self._client.submit(
                task, *arguments, workers=[worker], resources=resources, pure=False
            )
            return future

    def run(self, worker: str, control: Control, task: Callable[..., Any], *arguments: Any) -> Any:
        self._check(control)
        with _translate_errors():
            fetching = asyncio.run_coroutine_threadsafe(
                _await_result(self.submit(worker, task, *arguments)), self._loop
            )
            try:
                while not concurrent.futures.wait([fetching], _POLL_SECONDS).done:
                    self._check(control)
                    if worker not in self.workers:
                        raise ShardLostError
                return fetching.result()
            finally:
                fetching.cancel()

    def close(self) -> None:
        with suppress(RuntimeError):  # The loop has ended already.
            self._loop.call_soon_threadsafe(self._watcher.cancel)
        self._thread.join(CONNECT_SECONDS)

    def _check(self, control: Control) -> None:
        control.check()
        if self._ended:
            raise DeviceUnavailableError(_SCHEDULER_LOST)

    async def _stay_connected(self, address: str) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, asynchronous=True)
            async with asyncio.timeout(CONNECT_SECONDS + 1):  # Dask's own timeout misses a port that stays silent.
                await self._client
                await self._refresh_workers()
        except Exception as error:
            self._connected.set_exception(error)
        else:
            self._client.rpc.timeout = SILENT_SECONDS  # The client opens more connections as it needs them.
            self._watcher = asyncio.create_task(self._watch_workers())
            self._connected.set_result(None)
            await asyncio.gather(self._watcher, return_exceptions=True)
        self._ended = True
        with suppress(Exception):
            await self._client.close()

    async def _watch_workers(self) -> None:
        while self._client.status == "running":
            await asyncio.sleep(_REFRESH_SECONDS)
            await asyncio.wait_for(self._refresh_workers(), SILENT_SECONDS)

    async def _refresh_workers(self) -> None:
        workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        self.workers = {
            address: WorkerInfo(worker["nthreads"], declares_gpu(worker["resources"]))
            for address, worker in sorted(workers.items())
            if worker["status"] == "running"
        }


async def _await_result(future: Future[Any]) -> Any:
    return await future


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (ClusteringError, ShardLostError):
        raise
    except Exception as error:
        if isinstance(error, FutureCancelledError) and error.reason == "scheduler-connection-lost":
            raise DeviceUnavailableError(_SCHEDULER_LOST) from error
        raise DeviceUnavailableError(f"The Dask cluster failed ({summarize_error(error)}).") from error


class DaskRows(ShardedRows):
    """One shard for each worker. `may_send` allows the values to be sent to a worker that has no file of them."""

    def __init__(
        self,
        cluster: Cluster,
        points: DenseMatrix,
        span: Span | None,
        may_send: bool,
        metric: Metric,
        control: Control,
    ) -> None:
        shares = np.cumsum([0] + [info.threads for info in cluster.workers.values()])
        runs = [slice(*ends) for ends in pairwise(np.unique(shares * points.n_rows // shares[-1]).tolist())]
        shards = []
        for number, run in enumerate(runs):
            spec = ShardSpec(points.subset(run, points.weights_of(run)), span and span.rows(run), metric)
            shards.append(RemoteRows(cluster, number, spec, may_send, control))
        self._cluster = cluster
        self._threads = concurrent.futures.ThreadPoolExecutor(len(shards), "kmeansd-shard")
        super().__init__(points, shards, self._threads.map, CpuBackend())

    def assign(self, centers: Floats) -> Totals:
        return super().assign(centers.copy())  # The shards keep the array, to replay the call.

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        return super().assign_nearby(deepcopy(search))

    def add_center(self, center: Floats) -> float:
        return super().add_center(center.copy())

    def localize(self) -> Rows:
        return self._for_subsets.load(self.matrix, self.metric, self.control)

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        return self._sample_totals_by_shard(indices, centers)

    def close(self) -> None:
        self._cluster.close()
        self._threads.shutdown(wait=False)


class RemoteRows(Rows):
    """A handle on one shard. It records the calls that made the shard's state, and replays them if that is lost."""

    def __init__(self, cluster: Cluster, number: int, spec: ShardSpec, may_send: bool, control: Control) -> None:
        super().__init__(spec.matrix, spec.metric, control)
        self._cluster, self._number, self._span, self._may_send = cluster, number, spec.span, may_send
        self._address = cluster.choose_worker(number, control)
        self._shard: Future[shard.Shard] | None = None
        self._calls_made = 0
        self._label_calls: list[Call] = []
        self._sq_dist_calls: list[Call] = []  # since the last assignment

    def assign(self, centers: Floats) -> Totals:
        call = methodcaller("assign", centers)
        totals: Totals = self._call(call)
        self._label_calls, self._sq_dist_calls = [call], []
        return totals

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        call = methodcaller("assign_nearby", search)
        totals: NearbyTotals = self._call(call)
        self._label_calls.append(call)
        return totals

    def find_neighbours(self, centers: Floats, n_neighbours: int) -> Labels:
        """It reads no rows, so it runs here, which saves a round trip."""
        return find_neighbours(centers, n_neighbours, self.control)

    def nearby_labels(self) -> Labels:
        return np.asarray(self._call(methodcaller("nearby_labels")))

    def reset_sq_dists(self, assigned: bool) -> float:
        call = methodcaller("reset_sq_dists", assigned)
        cost: float = self._call(call)
        self._sq_dist_calls = [call]
        return cost

    def add_center(self, center: Floats) -> float:
        call = methodcaller("add_center", center)
        cost: float = self._call(call)
        self._sq_dist_calls.append(call)
        return cost

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        totals: Totals = self._call(methodcaller("sample_totals", indices, centers))
        return totals

    def shortlist(self, centers: Floats, prices: Floats, m: int) -> Shortlists:
        return Shortlists(*map(np.array, self._call(methodcaller("shortlist", centers, prices, m))))

    def measure(self) -> Costs:
        costs: Costs = self._call(methodcaller("measure"))
        return costs

    def labels(self) -> Labels:
        return np.asarray(self._call(methodcaller("labels")))

    def distances(self) -> Floats:
        return np.asarray(self._call(methodcaller("distances")))

    def candidate_costs(self, candidates: Floats) -> Floats:
        return np.asarray(self._call(methodcaller("candidate_costs", candidates)))

    def draw(self, fractions: Floats) -> Indices:
        return np.asarray(self._call(methodcaller("draw", fractions)))

    def sq_dists_at(self, indices: Indices) -> Floats:
        return np.asarray(self._call(methodcaller("sq_dists_at", indices)))

    def farthest(self) -> tuple[int, float]:
        row, sq_dist = self._call(methodcaller("farthest"))
        return row, sq_dist

    def _call(self, call: Call) -> Any:
        self.control.check()
        for _ in range(_MAX_TRIES):
            address, calls = self._cluster.choose_worker(self._number, self.control), [call]
            try:
                if self._shard is None or address != self._address:
                    self._shard, self._address, self._calls_made = self._load(address), address, 0
                    calls = [*self._label_calls, *self._sq_dist_calls, call]
                answer = self._cluster.run(address, self.control, shard.run_calls, self._shard, self._calls_made, calls)
            except ShardLostError:
                log.warning("The Dask worker %s has lost its shard, which is being rebuilt.", address)
                self._shard = None
            else:
                self._calls_made += len(calls)
                return answer
        raise DeviceUnavailableError(f"One shard was lost {_MAX_TRIES} times running. Dask's workers may lack memory.")

    def _load(self, address: str) -> Future[shard.Shard]:
        if self._span and self._cluster.run(address, self.control, self._span.is_here):
            spec = ShardSpec(replace(self.matrix, values=self.matrix.values[:0]), self._span, self.metric)
        elif self._may_send:
            spec = ShardSpec(self.matrix, None, self.metric)
        else:
            raise DeviceUnavailableError(
                "A Dask worker cannot read the dataset's file. Every worker needs the same folder at the same path."
            )
        return self._cluster.submit(address, shard.load, spec)
