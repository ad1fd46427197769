"""Requests that are tried again only where that is safe, and that fail as kmeansd's exceptions."""

import random
import time
from typing import Any
from urllib.parse import urlencode

import httpx
from pydantic import ValidationError

from kmeansd.client.payload import Payload
from kmeansd.schema.errors import KmeansdError, UnavailableError
from kmeansd.schema.records import Problem

_CONNECT_SECONDS = 10
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30
_REFUSED_FOR_NOW = (429, 503)
_GATEWAY_FAILURES = (502, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float | None, retries: int) -> None:
        self._retries = retries
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else None,
            timeout=httpx.Timeout(timeout, connect=min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)),
        )

    def close(self) -> None:
        self._http.close()

    def send(
        self, method: str, path: str, payload: Payload = dict, *, repeatable: bool = True, key: str | None = None
    ) -> httpx.Response:
        """A request that is not `repeatable` is tried again only if the server cannot have acted on it."""
        for tries_left in range(self._retries, -1, -1):
            request = self._build(method, path, **payload())
            if key:
                request.headers["Idempotency-Key"] = key
            pause = _FIRST_PAUSE_SECONDS * 2 ** (self._retries - tries_left)
            try:
                response = self._http.send(request)
            except httpx.TransportError as error:
                was_lost = not isinstance(error, httpx.TimeoutException)  # otherwise the caller's own patience ended
                if not tries_left or not (isinstance(error, _NEVER_SENT) or (repeatable and was_lost)):
                    raise UnavailableError(f"No answer from {request.url.netloc.decode()}: {error}") from error
            else:
                status = response.status_code
                if response.is_success:
                    break
                if not tries_left or not (status in _REFUSED_FOR_NOW or (repeatable and status in _GATEWAY_FAILURES)):
                    raise _failure(response)
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, int(asked))
            time.sleep(min(pause, _LONGEST_PAUSE_SECONDS) * random.uniform(1, 1.5))
        return response

    def _build(self, method: str, path: str, params: dict[str, str] | None = None, **body: Any) -> httpx.Request:
        """Given a base, a path and a query apart, httpx would parse the URL three times: a fifth of a small call."""
        return self._http.build_request(method, self._url + path + (f"?{urlencode(params)}" if params else ""), **body)


def _failure(response: httpx.Response) -> KmeansdError:
    try:
        return Problem.model_validate_json(response.content).to_error()
    except ValidationError:
        kind = UnavailableError if response.status_code in _REFUSED_FOR_NOW + _GATEWAY_FAILURES else KmeansdError
        return kind(f"Something other than kmeansd answered: {response.status_code} {response.reason_phrase}.")
