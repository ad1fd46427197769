"""The job table, which is also the queue.

An attempt is named by the id of its result folder. Each of its writes is conditional on the job still being that
attempt's, so a cancelled or superseded attempt changes nothing.
"""

import time
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import sqlalchemy as sa

from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import ConflictError, NotFoundError, QueueFullError, WorkerDiedError
from kmeansd.schema.records import ACTIVE, Job, Problem, Progress
from kmeansd.storage.datasets import Datasets
from kmeansd.storage.disk import release_spare_if_full
from kmeansd.storage.folders import Folders
from kmeansd.storage.models import Models
from kmeansd.storage.schema import jobs
from kmeansd.storage.tables import Condition, Records, compute_expiry

MAX_DEATHS = 3
_QUEUED = jobs.c.status == "queued"
_RUNNING = jobs.c.status == "running"
_ACTIVE = jobs.c.status.in_(ACTIVE)
_BACK_IN_QUEUE = {"status": "queued", "result": None, "progress": None}


class Attempt(NamedTuple):
    result: str
    id: str
    dataset: str | None
    start_from: str | None
    deaths: int


class Queue(Records[Job]):
    kind = "job"
    table = jobs
    record = Job

    def __init__(
        self, database: sa.Engine, folders: Folders, datasets: Datasets, models: Models, settings: Settings
    ) -> None:
        super().__init__(database, folders)
        self._datasets = datasets
        self._models = models
        self._settings = settings

    # For callers

    def find_by_key(self, key: str) -> Job | None:
        """The key is the digest of an `Idempotency-Key`."""
        return next(map(self._to_record, self._fetch_rows(jobs.c.idempotency_key == key)), None)

    def submit(
        self, identifier: str, dataset: str | None, start_from: str | None, key: str | None, lifetime: int | None = None
    ) -> Job:
        """Queue the job, or return another job if that took the key first. An alias in `start_from` is read now."""
        row = {"id": identifier, "created_at": time.time(), "status": "queued", "dataset": dataset, "attempts": 0}
        hidden = {"start_from": start_from, "deaths": 0, "idempotency_key": key, "expires_at": compute_expiry(lifetime)}
        try:
            with self._database.begin() as connection:
                limit = self._settings.max_queued_jobs
                if connection.execute(sa.select(sa.func.count()).where(_QUEUED)).scalar_one() >= limit:
                    raise QueueFullError(f"{limit:,} jobs are waiting already. Try again later.")
                if dataset:
                    self._datasets.lock_row(connection, dataset)
                if start_from:
                    hidden["start_from"] = self._models.lock(connection, start_from)
                connection.execute(jobs.insert().values(row | hidden))
        except sa.exc.IntegrityError:
            if key and (existing := self.find_by_key(key)):
                return existing
            raise
        return Job.model_validate(row)

    def result_of(self, identifier: str) -> tuple[Job, str]:
        row = self._fetch_row(identifier)
        job = self._to_record(row)
        if job.problem:
            raise ConflictError(f"The job failed, so it has no result. {job.problem.detail}")
        if job.status != "succeeded":
            raise ConflictError(f"The job is {job.status}, so it has no result{'' if job.ended else ' yet'}.")
        return job, row["result"]

    def cancel(self, identifier: str) -> Job:
        """A job that has ended stays as it is."""
        release_spare_if_full(self._folders.root)
        self._end(self._where_id(identifier) & _ACTIVE, status="cancelled")
        return self.get(identifier)

    def delete(self, identifier: str) -> None:
        self.cancel(identifier)
        result = self._fetch_row(identifier)["result"]
        with self._folders.lock_marker(identifier), self._folders.lock_marker(result) if result else nullcontext():
            self._change(jobs.delete().where(jobs.c.id == identifier))

    def expire(self, oldest: float | None) -> None:
        for identifier in self._fetch_ids(self._where_expired(oldest, jobs.c.finished_at)):
            with suppress(NotFoundError):  # another process was quicker
                self.delete(identifier)

    def count_by_status(self) -> dict[str, int]:
        with self._database.connect() as connection:
            return dict(connection.execute(sa.select(jobs.c.status, sa.func.count()).group_by(jobs.c.status)).all())

    # For supervisors

    def has_work(self) -> bool:
        return bool(self._fetch_rows(_QUEUED, 1))

    def claim(self, result: str) -> Attempt | None:
        oldest = sa.select(jobs.c.number).where(_QUEUED).order_by(jobs.c.number).limit(1)
        chosen = jobs.c.number == oldest.with_for_update(skip_locked=True).correlate(None).scalar_subquery()
        begun = {"status": "running", "result": result, "attempts": jobs.c.attempts + 1, "started_at": time.time()}
        self._update(chosen & _QUEUED, **begun, lease_until=self._lease_end)
        for row in self._fetch_rows(_where_held_by(result)):
            return Attempt._make(row[name] for name in Attempt._fields)
        return None

    def renew(self, attempt: Attempt, progress: Progress | None) -> bool:
        """Extend the lease, and return False once the job is no longer this attempt's."""
        shown = progress.model_dump() if progress else None
        return bool(self._update(_where_held_by(attempt.result), lease_until=self._lease_end, progress=shown))

    def succeed(self, attempt: Attempt, model: str, summary: dict[str, Any]) -> None:
        ended = {"status": "succeeded", "model": model, "progress": None, "finished_at": time.time()}
        with self._database.begin() as connection:
            if connection.execute(jobs.update().where(_where_held_by(attempt.result)).values(ended)).rowcount:
                expires_at = connection.scalar(sa.select(jobs.c.expires_at).where(jobs.c.id == attempt.id))
                self._models.insert(connection, model, summary, expires_at=expires_at)
        self._free_inputs()

    def fail(self, attempt: Attempt, problem: Problem) -> None:
        self._end(_where_held_by(attempt.result), status="failed", problem=problem.model_dump())

    def record_death(self, attempt: Attempt, cause: str) -> None:
        if attempt.deaths + 1 < MAX_DEATHS:
            self._update(_where_held_by(attempt.result), **_BACK_IN_QUEUE, deaths=attempt.deaths + 1)
        else:
            died = WorkerDiedError(f"The worker died {MAX_DEATHS} times on this job. The last time it {cause}.")
            self.fail(attempt, Problem.of(died))

    def end_attempt(self, result: str) -> bool:
        """Hand the job back if it is unfinished, and return whether the result is a job's."""
        if self._fetch_ids(_where_held_by(result)):
            self._update(_where_held_by(result), **_BACK_IN_QUEUE)
        return bool(self._fetch_ids(jobs.c.result == result))

    def recover_lapsed(self) -> None:
        """Requeue the jobs of supervisors that hang or are cut off, and so still hold their locks."""
        lapsed = _RUNNING & (jobs.c.lease_until < time.time())
        if self._fetch_ids(lapsed):
            self._update(lapsed, **_BACK_IN_QUEUE)

    def _end(self, condition: Condition, **values: Any) -> None:
        if self._update(condition, **values, result=None, finished_at=time.time()):
            self._free_inputs()

    def _free_inputs(self) -> None:
        self._datasets.purge()
        self._models.purge()

    @property
    def _lease_end(self) -> float:
        return time.time() + self._settings.lease_seconds


def _where_held_by(result: str) -> Condition:
    return (jobs.c.result == result) & _RUNNING
