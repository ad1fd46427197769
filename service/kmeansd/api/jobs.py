"""Durable jobs."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from kmeansd.api import documents
from kmeansd.api.intake import read_into_folder
from kmeansd.api.parameters import KNOWN_QUERY, PAGE_SIZE, Cursor, Id, Limit
from kmeansd.api.replies import answer_reply
from kmeansd.api.service import Service, TheService, Work
from kmeansd.jobs.results import write_job_result
from kmeansd.jobs.submit import submit
from kmeansd.schema.errors import NotFoundError
from kmeansd.schema.options import Output
from kmeansd.schema.records import Job, Page

_LONGEST_WAIT_SECONDS = 600
_KEEP_ALIVE_SECONDS = 15

Key = Annotated[
    str | None, Header(max_length=255, description="Repeating a request under the same key gives the same job.")
]
Wait = Annotated[float, Query(ge=0, le=_LONGEST_WAIT_SECONDS, description="Seconds to hold on until the job ends.")]
ChosenOutput = Annotated[Output | None, Query(description="Unset, the output that the job asked for.")]

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], dependencies=[KNOWN_QUERY])


@router.post("", summary="Submit a job", status_code=202, openapi_extra=documents.SUBMIT)
async def submit_job(request: Request, response: Response, service: TheService, idempotency_key: Key = None) -> Job:
    """Takes the same request as `/v1/cluster`. Once accepted, it outlasts crashes and restarts."""
    body = await service.upload_of(request)

    def accept(work: Work) -> Job:
        budget = service.budget if service.settings.workers else None  # workers elsewhere may have more memory
        with service.store.folders.draft("job") as folder:
            asked = read_into_folder(service, body, folder, work)
            return submit(service.store, folder, asked, idempotency_key, work.claim, budget, service.resources)

    job = await service.perform(body, accept)
    if service.crew:
        service.crew.wake()
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("", summary="List jobs")
async def list_jobs(service: TheService, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> Page[Job]:
    return await service.look_up(lambda store: store.jobs.page(limit, cursor))


@router.get("/{id}", summary="Read a job's status")
async def get_job(identifier: Id, request: Request, service: TheService, wait: Wait = 0) -> Job:
    job = await service.job(identifier)
    if wait and not job.ended:
        service.waiters.admit()
        async with aclosing(service.waiters.follow(identifier, wait)) as states:
            async for state in states:
                job = state
                if await request.is_disconnected():
                    break
    return job


@router.get("/{id}/events", summary="Follow a job", response_class=StreamingResponse, openapi_extra=documents.EVENTS)
async def follow_job(identifier: Id, service: TheService) -> StreamingResponse:
    """Server-sent events, each the job as JSON: now, at every change, and last when it has ended."""
    await service.job(identifier)  # so that a wrong id gets 404
    service.waiters.admit()
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(service, identifier), headers=headers, media_type="text/event-stream")


@router.get("/{id}/result", summary="Fetch a job's result", openapi_extra=documents.RESULT)
async def get_result(identifier: Id, request: Request, service: TheService, output: ChosenOutput = None) -> Response:
    def write(work: Work) -> Response:
        return answer_reply(*write_job_result(service.store, identifier, output, work.claim, work.control))

    return await service.perform(await service.body_of(request), write)


@router.post("/{id}/cancel", summary="Cancel a job")
async def cancel_job(identifier: Id, service: TheService) -> Job:
    """A job that has ended stays as it is."""
    job = await service.look_up(lambda store: store.jobs.cancel(identifier))
    service.waiters.tell(identifier)
    return job


@router.delete("/{id}", summary="Delete a job", status_code=204)
async def delete_job(identifier: Id, service: TheService) -> None:
    """Cancels it if need be, and removes its result and the rows that came with it. Its model stays."""
    await service.look_up(lambda store: store.jobs.delete(identifier))


async def _events(service: Service, identifier: str) -> AsyncIterator[str]:
    sent, sent_at = None, 0.0
    with suppress(NotFoundError):  # deleted meanwhile
        async with aclosing(service.waiters.follow(identifier, math.inf)) as states:
            async for state in states:
                if state != sent or time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
                    yield f"data: {state.model_dump_json()}\n\n" if state != sent else ": waiting\n\n"
                    sent, sent_at = state, time.monotonic()
