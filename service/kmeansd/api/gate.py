"""What every request passes: a request id, the access checks, failures as problems, a log line and metrics."""

import asyncio
import random
import re
import time
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kmeansd.api.access import PROBES, Access
from kmeansd.api.lingering import Lingering, closes_after_a_body
from kmeansd.api.metrics import Metrics
from kmeansd.api.replies import problem_reply
from kmeansd.runtime.logs import log_each, log_failure
from kmeansd.schema.errors import UnavailableError, explain
from kmeansd.schema.records import Problem

_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")
_METHODS = frozenset({"GET", "HEAD", "POST", "DELETE"})


class Gate:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics, timeout: float) -> None:
        self._app = app
        self._access = access
        self._metrics = metrics
        self._timeout = timeout
        self._unreported: list[dict[str, Any]] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 0
        headers = dict(scope["headers"])
        if closes_after_a_body(scope, headers):
            lingering = Lingering(receive, send, self._timeout)
            receive, send = lingering.receive, lingering.send
        request_id = headers.get(b"x-request-id", b"")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = new_request_id()

        async def send_stamped(message: Message) -> None:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message["headers"], *stamps(request_id)]
            await send(message)

        try:
            self._access.check(scope["path"], headers)
            await self._app(scope, receive, send_stamped)
        except (Exception, asyncio.CancelledError) as error:
            problem = _problem(error, request_id.decode())
            if not status:
                await problem_reply(problem)(scope, receive, send_stamped)
        self._record(scope, status, time.perf_counter() - began, request_id.decode())

    def _record(self, scope: Scope, status: int, seconds: float, request_id: str) -> None:
        """The route's pattern stands for the path, which holds ids and whatever else a caller typed."""
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        if not self._unreported:
            asyncio.get_running_loop().call_soon(self._report)
        self._unreported.append(
            {"method": method, "route": route, "status": status, "seconds": round(seconds, 6), "request_id": request_id}
        )

    def _report(self) -> None:
        """Once the replies of this turn of the event loop have left, and for all of them together."""
        requests, self._unreported = self._unreported, []
        for each in requests:
            self._metrics.observe(each["method"], each["route"], each["status"], each["seconds"])
        log_each("Request", [each for each in requests if each["route"] not in PROBES])


def new_request_id() -> bytes:
    return b"%016x" % random.getrandbits(64)


def stamps(request_id: bytes) -> list[tuple[bytes, bytes]]:
    """The headers of every reply."""
    return [(b"x-request-id", request_id), (b"x-content-type-options", b"nosniff")]


def _problem(error: BaseException, request_id: str) -> Problem:
    if isinstance(error, asyncio.CancelledError):
        error = UnavailableError("The server is shutting down.")
    elif not explain(error):
        log_failure("A request met a fault", error, request_id=request_id)
    return Problem.of(error)
