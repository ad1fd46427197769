"""Callers that wait on a job: long polls and event streams."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

from kmeansd.schema.errors import QueueFullError
from kmeansd.schema.records import Job

_POLL_SECONDS = 0.2  # for progress, and for what other processes do


class Waiters:
    def __init__(self, most: int, read: Callable[[str], Awaitable[Job]]) -> None:
        self._most = most
        self._read = read
        self._jobs: dict[asyncio.Event, str] = {}
        self._dismissed = False

    def __len__(self) -> int:
        return len(self._jobs)

    def admit(self) -> None:
        if len(self) >= self._most:
            raise QueueFullError(f"{len(self)} callers are waiting on jobs already. Poll without waiting.")

    def tell(self, identifier: str) -> None:
        """This process has changed the job."""
        for news, awaited in self._jobs.items():
            if awaited == identifier:
                news.set()

    def dismiss(self) -> None:
        self._dismissed = True

    async def follow(self, identifier: str, seconds: float) -> AsyncGenerator[Job]:
        """The job, again and again until it ends."""
        deadline, news = time.monotonic() + seconds, asyncio.Event()
        self._jobs[news] = identifier
        try:
            while True:
                news.clear()
                yield (job := await self._read(identifier))
                if job.ended or self._dismissed or (left := deadline - time.monotonic()) <= 0:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), min(_POLL_SECONDS, left))
        finally:
            del self._jobs[news]
