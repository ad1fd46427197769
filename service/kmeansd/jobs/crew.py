"""The background threads of one process: a supervisor for each worker, and one that tidies the store."""

import threading
from collections.abc import Callable
from contextlib import closing

from kmeansd.jobs.supervisor import Supervisor
from kmeansd.runtime.logs import log, log_failure
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import explain
from kmeansd.storage.store import Store

_POLL_SECONDS = 0.25  # how soon a job from another process is seen
_TIDY_SECONDS = 2.0
_RETRY_SECONDS = 2.0


class Crew:
    def __init__(self, store: Store, settings: Settings, on_end: Callable[[str], object] = lambda _: None) -> None:
        """`on_end` is given a job's id after each attempt at it."""
        self.store = store
        self._settings = settings
        self._on_end = on_end
        self._stopping = threading.Event()
        self._news = threading.Event()
        self._supervisors: list[Supervisor] = []
        duties = [self._tidy, *[self._supervise] * settings.workers]
        self._threads = [threading.Thread(target=duty, daemon=True) for duty in duties]
        for thread in self._threads:
            thread.start()

    def worker_devices(self) -> list[dict[str, str]]:
        """Of the workers that have warmed up."""
        return [device for supervisor in self._supervisors if (device := supervisor.device)]

    def wake(self) -> None:
        """There is a new job."""
        self._news.set()

    def stop(self) -> None:
        """Returns once running jobs are back in the queue and the workers are gone."""
        self._stopping.set()
        self._news.set()
        for thread in self._threads:
            thread.join()
        self.store.close()

    def _supervise(self) -> None:
        with closing(Supervisor(self.store, self._settings, self._stopping)) as supervisor:
            self._supervisors.append(supervisor)
            while not self._stopping.is_set():
                self._news.clear()
                if job := self._surviving(supervisor.run_one):
                    self._on_end(job)
                else:
                    self._news.wait(_POLL_SECONDS)

    def _tidy(self) -> None:
        while not self._stopping.is_set():
            self._surviving(self.store.tidy)
            self._stopping.wait(_TIDY_SECONDS)

    def _surviving(self, step: Callable[[], str | None]) -> str | None:
        try:
            return step()
        except Exception as error:
            if known := explain(error):
                log(str(known), "warning")
            else:
                log_failure("Background work met a fault", error)
            self._stopping.wait(_RETRY_SECONDS)
            return None
