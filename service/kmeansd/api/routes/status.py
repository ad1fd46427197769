"""What operators and their tools ask."""

import asyncio
from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

import kmeansd
from kmeansd.api.service import Service, ServiceDependency
from kmeansd.schema.errors import UnavailableError
from kmeansd.storage.disk import available_bytes
from kmeansd_kernels import engine
from kmeansd_kernels.backends.dask.backend import report as dask_report

_COUNTING_SECONDS = 2

router = APIRouter(tags=["Status"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class DaskInfo(BaseModel):
    workers: int = Field(description="With none, device=dask is refused.")
    threads: int
    gpus: int
    reason: str


class WorkerDevice(BaseModel):
    device: str
    backend: str
    reason: str


class Info(BaseModel):
    version: str
    device: str = Field(description="Where device=auto runs large fits.")
    backend: str
    reason: str = Field(description="Why that device.")
    worker_devices: list[WorkerDevice] = Field(
        description="One for each of this server's job workers whose device or back end differs from the server's."
    )
    dask: DaskInfo
    limits: dict[str, int]


@router.get("/healthz", summary="Alive", openapi_extra={"security": []})
async def health() -> Health:
    return Health()


@router.get("/readyz", summary="Warmed up", openapi_extra={"security": []})
async def readiness(service: ServiceDependency) -> Health:
    if not service.ready.is_set():
        raise UnavailableError("The kernels are loading. On a very first start they are compiled, which takes longer.")
    return Health()


@router.get("/v1/info", summary="Version, device and limits")
async def info(service: ServiceDependency) -> Info:
    await service.ready.wait()
    return await asyncio.to_thread(_describe, service)


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
async def metrics(request: Request, service: ServiceDependency) -> Response:
    counts = None
    if service.pool:
        with suppress(UnavailableError, TimeoutError):
            counts = await asyncio.wait_for(
                service.look_up(lambda store: store.jobs.count_by_status()), _COUNTING_SECONDS
            )
    return Response(request.app.state.metrics.render(counts), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _describe(service: Service) -> Info:
    settings = service.settings
    limits = {name: value for name, value in settings if name.startswith("max_")}
    limits["max_dataset_bytes"] = settings.max_dataset_bytes or available_bytes(settings.data_dir)
    limits |= {f"max_{name}": getattr(service.limits, name) for name in ("nesting", "pixels", "columns", "categories")}
    dask = _describe_dask(settings.dask_scheduler)
    own, workers = engine.device_report(), service.pool.worker_devices() if service.pool else []
    differing = [WorkerDevice(**worker) for worker in workers if worker["backend"] != own["backend"]]
    return Info(version=kmeansd.__version__, worker_devices=differing, dask=dask, limits=limits, **own)


def _describe_dask(address: str | None) -> DaskInfo:
    members, reason = dask_report(address)
    threads, gpus = sum(member.threads for member in members), sum(member.has_gpu for member in members)
    return DaskInfo(workers=len(members), threads=threads, gpus=gpus, reason=reason)
