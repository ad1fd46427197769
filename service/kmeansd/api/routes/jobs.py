"""Durable jobs."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from kmeansd.api import openapi
from kmeansd.api.intake import read_into_folder
from kmeansd.api.replies import answer_reply
from kmeansd.api.routes import KNOWN_QUERY, PAGE_SIZE, Cursor, Id, Limit
from kmeansd.api.routes.lifetimes import read_lifetime
from kmeansd.api.service import RequestContext, Service, ServiceDependency
from kmeansd.jobs.requests import submit, write_job_result
from kmeansd.schema.errors import NotFoundError
from kmeansd.schema.options import Output
from kmeansd.schema.records import Job, Page

_MAX_WAIT_SECONDS = 600
_KEEP_ALIVE_SECONDS = 15

Key = Annotated[
    str | None, Header(max_length=255, description="Repeating a request under the same key gives the same job.")
]
Wait = Annotated[float, Query(ge=0, le=_MAX_WAIT_SECONDS, description="Seconds to hold on until the job ends.")]
ChosenOutput = Annotated[Output | None, Query(description="Unset, the output that the job asked for.")]

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], dependencies=[KNOWN_QUERY])


@router.post("", summary="Submit a job", status_code=202, openapi_extra=openapi.SUBMIT)
async def submit_job(
    request: Request, response: Response, service: ServiceDependency, idempotency_key: Key = None
) -> Job:
    """Takes the same request as `/v1/cluster`. Once accepted, it outlasts crashes and restarts."""
    lifetime = read_lifetime(request)
    body = await service.receive_upload(request)

    def accept(context: RequestContext) -> Job:
        budget = service.budget if service.settings.workers else None  # workers elsewhere may have more memory
        with service.store.folders.draft("job") as folder:
            asked = read_into_folder(service, body, folder, context)
            return submit(
                service.store, folder, asked, idempotency_key, lifetime, context.claim, budget, context.control
            )

    job = await service.run_on_thread(body, accept)
    if service.pool:
        service.pool.wake()
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("", summary="List jobs")
async def list_jobs(service: ServiceDependency, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> Page[Job]:
    return await service.look_up(lambda store: store.jobs.page(limit, cursor))


@router.get("/{id}", summary="Read a job's status")
async def get_job(identifier: Id, request: Request, service: ServiceDependency, wait: Wait = 0) -> Job:
    job = await service.get_job(identifier)
    if wait and not job.ended:
        service.waiters.admit()
        async with aclosing(service.waiters.follow(job, wait)) as states:
            async for state in states:
                job = state
                if await request.is_disconnected():
                    break
    return job


@router.get("/{id}/events", summary="Follow a job", response_class=StreamingResponse, openapi_extra=openapi.EVENTS)
async def follow_job(identifier: Id, service: ServiceDependency) -> StreamingResponse:
    """Server-sent events, each the job as JSON: now, at every change, and last when it has ended."""
    job = await service.get_job(identifier)
    service.waiters.admit()
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream_events(service, job), headers=headers, media_type="text/event-stream")


@router.get("/{id}/result", summary="Fetch a job's result", openapi_extra=openapi.RESULT)
async def get_result(
    identifier: Id, request: Request, service: ServiceDependency, output: ChosenOutput = None
) -> Response:
    def write(context: RequestContext) -> Response:
        return answer_reply(*write_job_result(service.store, identifier, output, context.claim, context.control))

    return await service.run_on_thread(await service.receive_body(request), write)


@router.post("/{id}/cancel", summary="Cancel a job")
async def cancel_job(identifier: Id, service: ServiceDependency) -> Job:
    """A job that has ended stays as it is."""
    job = await service.look_up(lambda store: store.jobs.cancel(identifier))
    service.waiters.notify(identifier)
    return job


@router.delete("/{id}", summary="Delete a job", status_code=204)
async def delete_job(identifier: Id, service: ServiceDependency) -> None:
    """Cancels it if need be, and removes its result and the rows that came with it. Its model stays."""
    await service.look_up(lambda store: store.jobs.delete(identifier))


async def _stream_events(service: Service, job: Job) -> AsyncIterator[str]:
    sent, sent_at = None, 0.0
    with suppress(NotFoundError):  # deleted meanwhile
        async with aclosing(service.waiters.follow(job, math.inf)) as states:
            async for state in states:
                if state != sent or time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
                    yield f"data: {state.model_dump_json()}\n\n" if state != sent else ": waiting\n\n"
                    sent, sent_at = state, time.monotonic()
