"""The worker pool: a supervisor thread for each worker process, and one thread that cleans up the store.

A supervisor claims jobs for its worker, keeps their leases, and records how they end.
"""

import math
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing import Pipe
from pathlib import Path

from kmeansd.jobs.messages import Cancel, DeviceReport, Done, Task
from kmeansd.runtime.logs import log, log_failure
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import UnavailableError, explain
from kmeansd.schema.records import Problem, Progress
from kmeansd.storage.queue import Attempt
from kmeansd.storage.store import Store

# How soon a job from another process is seen. Jobs come in runs, so the pause is a share of the time since the last.
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS, _POLL_SHARE = 0.025, 0.25, 0.01
_CLEAN_UP_SECONDS = 2.0
_RETRY_SECONDS = 2.0
_HEARTBEAT_SECONDS = 0.2  # also how soon a cancellation is seen
_SHUTDOWN_NOTICE_SECONDS = 0.25
_CANCEL_GRACE_SECONDS = 0.5


class WorkerExitedError(Exception):
    def __init__(self, exit_code: int) -> None:
        self.was_asked_to_stop = exit_code == -signal.SIGTERM
        if exit_code == -signal.SIGKILL:
            super().__init__("was killed by SIGKILL, which usually means that the machine ran out of memory")
        elif exit_code < 0:
            super().__init__(f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})")
        else:
            super().__init__(f"exited with code {exit_code}")


class WorkerProcess:
    """A supervisor's handle on its worker process."""

    def __init__(self, settings: Settings) -> None:
        self.device: DeviceReport | None = None  # until the worker has warmed up
        self._pipe, far_end = Pipe()
        with far_end:
            command = [sys.executable, "-P", "-m", "kmeansd.jobs.worker", str(far_end.fileno())]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[far_end.fileno()])
        self.send(settings)

    def can_work(self) -> bool:
        """Check the worker between tasks, taking in what it has said of its device meanwhile."""
        if self._process.poll() is not None:
            return False
        try:
            self.receive(0)
        except WorkerExitedError:
            return False
        return not (self.device and self.device.needs_new_process)

    def send(self, message: Settings | Task | Cancel) -> None:
        with suppress(OSError):  # `receive` reports a death
            self._pipe.send(message)

    def receive(self, seconds: float) -> Progress | Done | Problem | None:
        deadline = time.monotonic() + seconds
        try:
            while self._pipe.poll(max(deadline - time.monotonic(), 0)):
                message: DeviceReport | Progress | Done | Problem = self._pipe.recv()
                if not isinstance(message, DeviceReport):
                    return message
                self.device = message
        except (EOFError, OSError):
            raise WorkerExitedError(self._process.wait()) from None
        return None

    def abandon_task(self) -> None:
        """Return once the worker has let go of its task: by itself if it is quick, which keeps it warm."""
        self.send(Cancel())
        deadline = time.monotonic() + _CANCEL_GRACE_SECONDS
        with suppress(WorkerExitedError):
            while (seconds := deadline - time.monotonic()) > 0:
                if isinstance(self.receive(seconds), Done | Problem):
                    return
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


class Supervisor:
    def __init__(self, store: Store, settings: Settings, stopping: threading.Event) -> None:
        self._store = store
        self._settings = settings
        self._stopping = stopping
        self._worker = WorkerProcess(settings)

    @property
    def device(self) -> dict[str, str] | None:
        """Return what the worker last said of its device."""
        report = self._worker.device
        return report.summary if report else None

    def run_one(self) -> str | None:
        """Make one attempt at the oldest queued job, if there is one, and give its id."""
        if not self._worker.can_work():
            self._worker.kill()
            self._worker = WorkerProcess(self._settings)
        if not self._store.jobs.has_work():
            return None
        # Leaving this block without an ending, for whatever reason, hands the job back to the queue.
        with self._store.folders.draft("result") as result, self._store.folders.draft("model") as model:
            if attempt := self._store.jobs.claim(result.name):
                log("Job started", job=attempt.id)
                log(f"Job {self._run_attempt(attempt, result, model)}", job=attempt.id)
        return attempt.id if attempt else None

    def close(self) -> None:
        self._worker.kill()

    def _run_attempt(self, attempt: Attempt, result: Path, model: Path) -> str:
        jobs = self._store.jobs
        try:
            answer = self._run_task(attempt, self._build_task(attempt, result, model))
        except WorkerExitedError as death:
            # When the whole service is being ended, the worker may merely have gone first.
            if self._stopping.wait(_SHUTDOWN_NOTICE_SECONDS) or death.was_asked_to_stop:
                return "interrupted"
            jobs.record_death(attempt, str(death))
            return f"lost its worker, which {death}"
        if isinstance(answer, Done):
            jobs.succeed(attempt, model.name, answer.model_summary)
            return "finished"
        if isinstance(answer, Problem):
            jobs.fail(attempt, answer)
            return "failed"
        return "interrupted"

    def _build_task(self, attempt: Attempt, result: Path, model: Path) -> Task:
        folders = self._store.folders
        job = folders.path(attempt.id)
        data = self._store.datasets.locate_for_job(attempt.dataset) if attempt.dataset else job
        return Task(job, data, folders.path(attempt.start_from) if attempt.start_from else None, result, model)

    def _run_task(self, attempt: Attempt, task: Task) -> Done | Problem | None:
        """Return the worker's answer, or None if the job was cancelled or taken over, or we are stopping."""
        self._worker.send(task)
        answer = None
        try:
            answer = self._await_answer(attempt)
        finally:
            if answer is None:
                self._worker.abandon_task()
        return answer

    def _await_answer(self, attempt: Attempt) -> Done | Problem | None:
        progress = None
        while True:
            next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
            while (seconds := next_heartbeat - time.monotonic()) > 0:
                message = self._worker.receive(seconds)
                if isinstance(message, Done | Problem):
                    return message
                progress = message or progress
            if self._stopping.is_set() or not self._renew_lease(attempt, progress):
                return None

    def _renew_lease(self, attempt: Attempt, progress: Progress | None) -> bool:
        with suppress(UnavailableError, OSError):  # a passing outage or a full disk is no reason to lose the work
            return self._store.jobs.renew(attempt, progress)
        return True


class WorkerPool:
    def __init__(self, store: Store, settings: Settings, on_end: Callable[[str], object] = lambda _: None) -> None:
        """`on_end` is given a job's id after each attempt at it."""
        self._store = store
        self._settings = settings
        self._on_end = on_end
        self._stopping = threading.Event()
        self._has_news = threading.Event()
        self._supervisors: list[Supervisor] = []
        loops = [self._clean_up, *[self._supervise] * settings.workers]
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in loops]
        for thread in self._threads:
            thread.start()

    def worker_devices(self) -> list[dict[str, str]]:
        """Return the devices of the workers that have warmed up."""
        return [device for supervisor in self._supervisors if (device := supervisor.device)]

    def wake(self) -> None:
        """Tell the supervisors that there is a new job."""
        self._has_news.set()

    def stop(self) -> None:
        """Return once running jobs are back in the queue and the workers are gone."""
        self._stopping.set()
        self._has_news.set()
        for thread in self._threads:
            thread.join()

    def _supervise(self) -> None:
        with closing(Supervisor(self._store, self._settings, self._stopping)) as supervisor:
            self._supervisors.append(supervisor)
            idle_since = -math.inf
            while not self._stopping.is_set():
                self._has_news.clear()
                if job := self._run_logging_errors(supervisor.run_one):
                    self._on_end(job)
                    idle_since = time.monotonic()
                else:
                    pause = _MIN_POLL_SECONDS + _POLL_SHARE * (time.monotonic() - idle_since)
                    self._has_news.wait(min(pause, _MAX_POLL_SECONDS))

    def _clean_up(self) -> None:
        while not self._stopping.is_set():
            self._run_logging_errors(self._store.clean_up)
            self._stopping.wait(_CLEAN_UP_SECONDS)

    def _run_logging_errors(self, step: Callable[[], str | None]) -> str | None:
        try:
            return step()
        except Exception as error:
            if known := explain(error):
                log(str(known), "warning")
            else:
                log_failure("Background work met a fault", error)
            self._stopping.wait(_RETRY_SECONDS)
            return None
