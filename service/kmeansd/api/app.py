"""The FastAPI app."""

from functools import cache, partial

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.routing import Match

import kmeansd
from kmeansd.api import clustering, datasets, documents, jobs, models, pages, status
from kmeansd.api.access import Access
from kmeansd.api.gate import Gate
from kmeansd.api.metrics import Metrics
from kmeansd.api.replies import describe_invalid, problem_reply
from kmeansd.api.service import Service
from kmeansd.api.shortcut import Shortcut
from kmeansd.schema.errors import BadOptionError, NotFoundError
from kmeansd.schema.records import Problem


def create_app(service: Service, access: Access) -> FastAPI:
    app = FastAPI(
        title="kmeansd",
        summary="Fast, exact k-means.",
        version=kmeansd.__version__,
        routes=[route for part in (clustering, status, datasets, jobs, models, pages) for route in part.router.routes],
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _unrouted, RequestValidationError: _invalid},
    )
    app.state.service = service
    app.state.metrics = Metrics(service)
    app.add_middleware(Shortcut, router=clustering.router)
    app.add_middleware(Gate, access=access, metrics=app.state.metrics, timeout=service.settings.body_timeout_seconds)
    app.openapi = cache(partial(documents.describe, app, has_key=access.key is not None))  # type: ignore[method-assign]
    return app


async def _unrouted(request: Request, error: HTTPException) -> Response:
    if error.status_code != 405:
        return problem_reply(Problem.of(NotFoundError("There is nothing at this path. /docs lists the endpoints.")))
    routes = [route for route in request.app.routes if isinstance(route, APIRoute)]
    here = [route for route in routes if route.matches(request.scope)[0] != Match.NONE]
    first = [route for route in here if route.path == here[0].path]  # /generate also looks like an id
    allowed = ", ".join(sorted({method for route in first for method in route.methods or ()})) or "GET"
    return problem_reply(Problem.titled("Method not allowed", 405, f"This path takes {allowed}."), {"Allow": allowed})


async def _invalid(_request: Request, error: RequestValidationError) -> Response:
    return problem_reply(Problem.of(BadOptionError(describe_invalid(error.errors(), 1))))
