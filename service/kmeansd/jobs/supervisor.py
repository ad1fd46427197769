"""Claims jobs for one worker process, keeps their leases, and records how they end."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from kmeansd.jobs.child import Child, DiedError
from kmeansd.jobs.messages import Done, Task
from kmeansd.runtime.logs import log
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import UnavailableError
from kmeansd.schema.records import Problem, Progress
from kmeansd.storage.queue import Attempt
from kmeansd.storage.store import Store

_BEAT_SECONDS = 0.2  # also how soon a cancellation is seen
_LAST_WORD_SECONDS = 0.25


class Supervisor:
    def __init__(self, store: Store, settings: Settings, stopping: threading.Event) -> None:
        self._store = store
        self._settings = settings
        self._stopping = stopping
        self._child = Child(settings)

    @property
    def device(self) -> dict[str, str] | None:
        """What the worker last said of its device."""
        report = self._child.device
        return report.summary if report else None

    def run_one(self) -> str | None:
        """Make one attempt at the oldest queued job, if there is one, and give its id."""
        if not self._child.can_work():
            self._child.kill()
            self._child = Child(self._settings)
        if not self._store.jobs.has_work():
            return None
        # Leaving this block without an ending, for whatever reason, hands the job back to the queue.
        with self._store.folders.draft("result") as result, self._store.folders.draft("model") as model:
            if attempt := self._store.jobs.claim(result.name):
                log("Job started", job=attempt.id)
                log(f"Job {self._attempt(attempt, result, model)}", job=attempt.id)
        return attempt.id if attempt else None

    def close(self) -> None:
        self._child.kill()

    def _attempt(self, attempt: Attempt, result: Path, model: Path) -> str:
        jobs = self._store.jobs
        try:
            answer = self._follow(attempt, self._task(attempt, result, model))
        except DiedError as death:
            # When the whole service is being ended, the worker may merely have gone first.
            if self._stopping.wait(_LAST_WORD_SECONDS) or death.was_asked_to_stop:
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

    def _task(self, attempt: Attempt, result: Path, model: Path) -> Task:
        folders = self._store.folders
        job = folders.path(attempt.id)
        data = self._store.datasets.locate_for_job(attempt.dataset) if attempt.dataset else job
        return Task(job, data, folders.path(attempt.start_from) if attempt.start_from else None, result, model)

    def _follow(self, attempt: Attempt, task: Task) -> Done | Problem | None:
        """None if the job was cancelled or taken over, or we are stopping."""
        self._child.send(task)
        answer = None
        try:
            answer = self._await_answer(attempt)
        finally:
            if answer is None:
                self._child.abandon_task()
        return answer

    def _await_answer(self, attempt: Attempt) -> Done | Problem | None:
        progress = None
        while True:
            next_beat = time.monotonic() + _BEAT_SECONDS
            while (seconds := next_beat - time.monotonic()) > 0:
                message = self._child.receive(seconds)
                if isinstance(message, Done | Problem):
                    return message
                progress = message or progress
            if self._stopping.is_set() or not self._still_ours(attempt, progress):
                return None

    def _still_ours(self, attempt: Attempt, progress: Progress | None) -> bool:
        with suppress(UnavailableError, OSError):  # a passing outage or a full disk is no reason to lose the work
            return self._store.jobs.renew(attempt, progress)
        return True
