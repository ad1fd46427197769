"""What the routes share: readiness, the store, and the bounds on concurrent work."""

import asyncio
import gc
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated, NamedTuple, TypeVar

from fastapi import Depends, Request

from kmeansd.api.batching import Batcher
from kmeansd.api.body import Body
from kmeansd.api.waiters import Waiters
from kmeansd.inputs.read import preload_readers
from kmeansd.jobs.crew import Crew
from kmeansd.runtime.logs import log, log_failure
from kmeansd.runtime.memory import Claim, MemoryBudget
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import KmeansdError, OverloadedError, UnavailableError
from kmeansd.schema.records import Job
from kmeansd.storage.store import Store
from kmeansd_kernels import engine
from kmeansd_kernels.control import Control

T = TypeVar("T")

_LOOKUP_THREADS = 12
_REOPEN_SECONDS = 5


class Work(NamedTuple):
    """What a request has while it runs on a thread."""

    control: Control  # cancelled when the caller hangs up
    claim: Claim


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.resources = settings.resources
        self.budget = MemoryBudget(settings.max_memory_bytes - settings.model_cache_bytes)
        self.batcher = Batcher(self.resources)
        self.ready = asyncio.Event()
        self.performing = 0
        self.waiters = Waiters(settings.max_waiters, self.job)
        self.crew: Crew | None = None
        self._stopping = False
        self._opening = threading.Lock()
        # A thread for each request and no queue, so that a small one never waits behind a large one.
        self._heavy = ThreadPoolExecutor(settings.max_requests, "request")
        self._lookups = ThreadPoolExecutor(_LOOKUP_THREADS, "lookup")

    async def warm_up(self) -> None:
        self._loop = asyncio.get_running_loop()
        await _on_daemon_thread(self._load)
        gc.freeze()
        gc.enable()
        self.ready.set()

    async def start_jobs(self) -> None:
        """Clustering needs no database, so it goes on while we wait for one."""
        while self.crew is None:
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
        await asyncio.to_thread(self._stop_crew)

    @property
    def store(self) -> Store:
        """Blocks while it is first opened, so the event loop uses `look_up` instead."""
        return (self.crew or self._start_crew()).store

    async def look_up(self, query: Callable[[Store], T]) -> T:
        """For brief work on the store."""
        await self.ready.wait()
        return await asyncio.get_running_loop().run_in_executor(self._lookups, lambda: query(self.store))

    async def job(self, identifier: str) -> Job:
        return await self.look_up(lambda store: store.jobs.get(identifier))

    async def body_of(self, request: Request) -> Body:
        """One that will be held in memory."""
        return await Body.begin(request, self.limits.body_bytes, self.settings.body_timeout_seconds)

    async def upload_of(self, request: Request) -> Body:
        """One that goes to the disk."""
        return await Body.begin(request, self.settings.max_dataset_bytes, self.settings.body_timeout_seconds)

    async def perform(self, body: Body, task: Callable[[Work], T]) -> T:
        """For work of any length."""
        if self.performing >= self.settings.max_requests:
            raise OverloadedError(f"{self.performing} requests are in progress already. Try again shortly.")
        control = Control(resources=self.resources)
        hang_up = asyncio.create_task(body.hang_up())
        hang_up.add_done_callback(lambda _: control.cancel())
        self.performing += 1
        try:
            await self.ready.wait()
            return await asyncio.get_running_loop().run_in_executor(self._heavy, self._run, task, control)
        finally:
            self.performing -= 1
            hang_up.cancel()

    def _load(self) -> None:
        """The readers too: an import after readiness would hold the GIL against the first second's requests."""
        engine.warm_up(log)
        preload_readers()

    def _run(self, task: Callable[[Work], T], control: Control) -> T:
        with self.budget.claim(control.cancel) as claim:
            try:
                return task(Work(control, claim))
            except Exception as error:
                _release_locals(error)
                raise

    def _start_crew(self) -> Crew:
        def on_end(job: str) -> None:
            self._loop.call_soon_threadsafe(self.waiters.tell, job)

        with self._opening:
            if self._stopping:
                raise UnavailableError("The server is shutting down.")
            self.crew = self.crew or Crew(Store(self.settings), self.settings, on_end)
            return self.crew

    def _stop_crew(self) -> None:
        with self._opening:
            if self.crew:
                self.crew.stop()


async def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(service_of)]


def _release_locals(error: BaseException | None) -> None:
    """A traceback would keep the request's body until the next collection, long after its claim has ended."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


async def _on_daemon_thread(task: Callable[[], object]) -> None:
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
