"""The FastAPI app, and its life under uvicorn from warm-up to shutdown."""

import asyncio
import socket
import sys
from functools import cache, partial

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.routing import Match

import kmeansd
from kmeansd.api import openapi
from kmeansd.api.access import Access, choose_key
from kmeansd.api.middleware import FastRouting, RequestMiddleware, ServerMetrics
from kmeansd.api.protocol import HttpProtocol
from kmeansd.api.replies import describe_invalid, problem_reply
from kmeansd.api.routes import aliases, clustering, datasets, jobs, lifetimes, models, pages, status
from kmeansd.api.service import Service
from kmeansd.runtime.logs import log, log_failure
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import BadOptionError, NotFoundError
from kmeansd.schema.records import Problem

_SHUTDOWN_GRACE_SECONDS = 5
_KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep an idle connection, so they close it first
_SWITCH_SECONDS = 0.0005  # the longest that the event loop waits for a thread that is running Python code


def create_app(service: Service, access: Access) -> FastAPI:
    parts = (clustering, status, datasets, jobs, models, aliases, lifetimes, pages)
    app = FastAPI(
        title="kmeansd",
        summary="Fast, exact k-means.",
        version=kmeansd.__version__,
        routes=[route for part in parts for route in part.router.routes],
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _reply_unrouted, RequestValidationError: _reply_invalid},
    )
    app.state.service = service
    app.state.batcher = clustering.Batcher()
    app.state.metrics = ServerMetrics(service)
    app.add_middleware(FastRouting, router=clustering.router)
    app.add_middleware(
        RequestMiddleware, access=access, metrics=app.state.metrics, timeout=service.settings.body_timeout_seconds
    )
    app.openapi = cache(partial(openapi.describe, app, has_key=access.key is not None))  # type: ignore[method-assign]
    return app


async def _reply_unrouted(request: Request, error: HTTPException) -> Response:
    if error.status_code != 405:
        return problem_reply(Problem.of(NotFoundError("There is nothing at this path. /docs lists the endpoints.")))
    routes = [route for route in request.app.routes if isinstance(route, APIRoute)]
    here = [route for route in routes if route.matches(request.scope)[0] != Match.NONE]
    first = [route for route in here if route.path == here[0].path]  # /generate also looks like an id
    allowed = ", ".join(sorted({method for route in first for method in route.methods or ()})) or "GET"
    return problem_reply(Problem.titled("Method not allowed", 405, f"This path takes {allowed}."), {"Allow": allowed})


async def _reply_invalid(_request: Request, error: RequestValidationError) -> Response:
    return problem_reply(Problem.of(BadOptionError(describe_invalid(error.errors(), 1))))


def serve(settings: Settings, listener: socket.socket) -> int:
    host, port = listener.getsockname()[:2]
    service = Service(settings)
    config = uvicorn.Config(
        create_app(service, Access(choose_key(settings, host), settings.allowed_hosts)),
        http=partial(HttpProtocol, timeout=settings.body_timeout_seconds),  # type: ignore[arg-type]
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_GRACE_SECONDS,
    )
    sys.setswitchinterval(_SWITCH_SECONDS)
    server = _Server(config, service, f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    server.run([listener])
    return 0 if service.ready.is_set() else 1


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, url: str) -> None:
        super().__init__(config)
        self._service = service
        self._url = url

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        log("Listening", url=self._url)
        self._starting = asyncio.create_task(self._start_service())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._starting.cancel()
        await asyncio.gather(self._service.stop(), super().shutdown(sockets))

    async def _start_service(self) -> None:
        try:
            await self._service.warm_up()
        except Exception as error:
            log_failure(f"The kernels cannot be loaded: {error}", error)
            self.should_exit = True
        else:
            log("Ready", url=self._url)
            await self._service.start_jobs()
