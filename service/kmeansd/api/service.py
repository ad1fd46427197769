"""What the routes share: readiness, the store, the worker pool, and the bounds on concurrent work and on waiting."""

import asyncio
import gc
import threading
import time
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, NamedTuple, TypeVar

from fastapi import Depends, Request

from kmeansd.api.body import Body
from kmeansd.inputs.read import preload_readers
from kmeansd.jobs.pool import WorkerPool
from kmeansd.runtime.logs import log, log_failure
from kmeansd.runtime.memory import Claim, MemoryBudget
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import KmeansdError, OverloadedError, QueueFullError, UnavailableError
from kmeansd.schema.records import Job
from kmeansd.storage.models import Opened
from kmeansd.storage.store import Store
from kmeansd_kernels import warmup
from kmeansd_kernels.control import Control

T = TypeVar("T")

_LOOKUP_THREADS = 12
_REOPEN_SECONDS = 5
_SHARED_FAILURE_SECONDS = 1
# Waiters poll for progress, and for what other processes do. The pause is a share of the job's age, within limits.
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS, _POLL_SHARE = 0.02, 0.2, 0.2


class RequestContext(NamedTuple):
    """What a request has while it runs on a thread."""

    control: Control  # cancelled when the caller hangs up
    claim: Claim


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.resources = settings.resources
        self.budget = MemoryBudget(settings.max_memory_bytes - settings.model_cache_bytes)
        self.ready = asyncio.Event()
        self.in_progress = 0
        self.waiters = Waiters(settings.max_waiters, self.get_job)
        self.pool: WorkerPool | None = None
        self._store: Store | None = None
        self._store_failure, self._no_attempt_before = "", 0.0
        self._stopping = False
        self._opening = threading.Lock()
        # A thread for each request and no queue, so that a small one never waits behind a large one.
        self._request_threads = ThreadPoolExecutor(settings.max_requests, "request")
        self._lookup_threads = ThreadPoolExecutor(_LOOKUP_THREADS, "lookup")

    async def warm_up(self) -> None:
        self._loop = asyncio.get_running_loop()
        await _run_on_daemon_thread(self._load)
        gc.freeze()
        gc.enable()
        self.ready.set()

    async def start_jobs(self) -> None:
        """Clustering needs no database, so it goes on while we wait for one."""
        while self._store is None:
            try:
                await self.look_up(lambda _: None)
            except Exception as error:
                if isinstance(error, KmeansdError):
                    log(str(error), "error")
                else:
                    log_failure("The store cannot be opened", error)
                await asyncio.sleep(_REOPEN_SECONDS)

    async def stop(self) -> None:
        self._stopping = True
        self.waiters.dismiss()
        await asyncio.to_thread(self._close_store)

    @property
    def store(self) -> Store:
        """This blocks while the store is first opened, so the event loop uses `look_up` instead."""
        return self._store or self._open_store()

    async def look_up(self, query: Callable[[Store], T]) -> T:
        """Run a brief query on the store, off the event loop."""
        await self.ready.wait()
        return await asyncio.get_running_loop().run_in_executor(self._lookup_threads, lambda: query(self.store))

    async def get_job(self, identifier: str) -> Job:
        return await self.look_up(lambda store: store.jobs.get(identifier))

    async def open_model(self, name: str) -> Opened:
        """A model that was just used comes from the cache, with no change of thread."""
        cached = self._store.models.get_cached(name) if self._store else None
        return cached or await self.look_up(lambda store: store.models.open(name))

    async def receive_body(self, request: Request) -> Body:
        """Begin a body that will be held in memory."""
        return await Body.begin(request, self.limits.body_bytes, self.settings.body_timeout_seconds)

    async def receive_upload(self, request: Request) -> Body:
        """Begin a body that goes to the disk."""
        return await Body.begin(request, self.settings.max_dataset_bytes, self.settings.body_timeout_seconds)

    async def run_on_thread(self, body: Body, task: Callable[[RequestContext], T]) -> T:
        """Run work of any length, with a claim on memory, and cancel it if the caller hangs up."""
        if self.in_progress >= self.settings.max_requests:
            raise OverloadedError(f"{self.in_progress} requests are in progress already. Try again shortly.")
        claim = self.budget.claim()
        control = Control(on_progress=claim.follow_progress, resources=self.resources)
        context = RequestContext(control, claim)
        disconnect = asyncio.create_task(body.await_disconnect())
        disconnect.add_done_callback(lambda _: control.cancel())
        self.in_progress += 1
        try:
            await self.ready.wait()
            return await asyncio.get_running_loop().run_in_executor(self._request_threads, self._run, task, context)
        finally:
            self.in_progress -= 1
            disconnect.cancel()

    def _load(self) -> None:
        """Load the readers too: an import after readiness would hold the GIL against the first requests."""
        warmup.warm_up(log)
        preload_readers()

    def _run(self, task: Callable[[RequestContext], T], context: RequestContext) -> T:
        with context.claim:
            try:
                return task(context)
            except Exception as error:
                _release_locals(error)
                raise

    def _open_store(self) -> Store:
        def on_end(job: str) -> None:
            self._loop.call_soon_threadsafe(self.waiters.notify, job)

        with self._opening:
            if self._stopping:
                raise UnavailableError("The server is shutting down.")
            if self._store is None:
                store = self._try_store()
                self.pool = WorkerPool(store, self.settings, on_end)
                self._store = store
            return self._store

    def _try_store(self) -> Store:
        """Requests that queued behind an attempt share its failure, or each would wait for the database in turn."""
        if time.monotonic() < self._no_attempt_before:
            raise UnavailableError(self._store_failure)
        try:
            return Store(self.settings)
        except UnavailableError as error:
            self._store_failure, self._no_attempt_before = str(error), time.monotonic() + _SHARED_FAILURE_SECONDS
            raise

    def _close_store(self) -> None:
        with self._opening:
            if self.pool and self._store:
                self.pool.stop()
                self._store.close()


async def get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDependency = Annotated[Service, Depends(get_service)]


def _release_locals(error: BaseException | None) -> None:
    """A traceback would keep the request's body until the next collection, long after its claim has ended."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


async def _run_on_daemon_thread(task: Callable[[], object]) -> None:
    """A pool's thread would hold up the process's exit until compiling was done."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            task()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(future)


class Waiters:
    """The callers that wait on a job, by long poll or event stream."""

    def __init__(self, limit: int, read: Callable[[str], Awaitable[Job]]) -> None:
        self._limit = limit
        self._read = read
        self._jobs: dict[asyncio.Event, str] = {}
        self._dismissed = False

    def __len__(self) -> int:
        return len(self._jobs)

    def admit(self) -> None:
        if len(self) >= self._limit:
            raise QueueFullError(f"{len(self)} callers are waiting on jobs already. Poll without waiting.")

    def notify(self, identifier: str) -> None:
        """Wake the callers that wait on a job which this process has changed."""
        for changed, awaited in self._jobs.items():
            if awaited == identifier:
                changed.set()

    def dismiss(self) -> None:
        self._dismissed = True

    async def follow(self, job: Job, seconds: float) -> AsyncGenerator[Job]:
        """Yield the job again and again, until it ends or the time is up. It stays as it was during an outage."""
        deadline, changed = time.monotonic() + seconds, asyncio.Event()
        self._jobs[changed] = job.id
        try:
            while True:
                changed.clear()
                with suppress(UnavailableError):
                    job = await self._read(job.id)
                yield job
                if job.ended or self._dismissed or (left := deadline - time.monotonic()) <= 0:
                    return
                pause = max(_POLL_SHARE * (time.time() - job.created_at.timestamp()), _MIN_POLL_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(pause, _MAX_POLL_SECONDS, left))
        finally:
            del self._jobs[changed]
