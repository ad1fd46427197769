"""A request's body, held to a limit, for a thread to read while the event loop receives it."""

import asyncio
from collections.abc import Iterator
from typing import Any, Self
from urllib.parse import parse_qsl

from fastapi import Request
from starlette.types import Message

from kmeansd.api.form import FormReader
from kmeansd.runtime.memory import Claim, describe_bytes
from kmeansd.schema.errors import BadOptionError, CancelledError, SlowUploadError, TooLargeError, UnsupportedFormatError
from kmeansd.schema.options import collect

ARRIVED = "kmeansd.arrived"  # in the scope once the server has the whole request
_HEAD_BYTES = 2**16
_PIECE_BYTES = 2**20  # enough to make the change of thread negligible


class Body:
    def __init__(self, request: Request, limit: int | None, timeout: float) -> None:
        headers = dict(request.scope["headers"])
        self._scope = request.scope
        self._receive = request.receive
        self._loop = asyncio.get_running_loop()
        self._limit = limit
        self._timeout = timeout
        self._received = 0
        self._ended: asyncio.Event | None = None
        self._query = _parse_query(request.scope["query_string"])
        self.form = FormReader.for_content_type(headers.get(b"content-type", b""))
        self.declared_size = int(headers.get(b"content-length", 0))
        self.complete = False
        self.head = b""
        self._check_size(self.declared_size)
        if headers.get(b"content-encoding", b"gzip").lower() not in (b"gzip", b"x-gzip", b"identity"):
            raise UnsupportedFormatError("The only Content-Encoding that is understood is gzip.")

    @classmethod
    async def begin(cls, request: Request, limit: int | None, timeout: float) -> Self:
        """Reads the head, which for a small body is all of it."""
        body = cls(request, limit, timeout)
        body.head = b"".join(await body._next(_HEAD_BYTES))
        return body

    @property
    def is_small(self) -> bool:
        return self.complete and len(self.head) <= _HEAD_BYTES

    def content(self, claim: Claim) -> Iterator[bytes]:
        """The body or, of a form, its file. Unless the body is complete, only a thread may iterate."""
        return self.form.file_of(self._pieces(), claim.add_lasting) if self.form else self._pieces()

    def fields(self) -> dict[str, Any]:
        """The options beside the content, once that has been read."""
        fields = collect(self._query + self.form.fields if self.form else self._query)
        if "dataset" in fields:
            raise BadOptionError(
                """A stored dataset is named in a JSON body, as in {"dataset": "dataset_...", "k": 5}."""
            )
        return fields

    async def hang_up(self) -> None:
        """Returns when the caller has gone. Until the body has ended, it is `content` that notices."""
        if not self.complete:
            self._ended = asyncio.Event()
            await self._ended.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def _pieces(self) -> Iterator[bytes]:
        yield self.head
        while not self.complete:
            yield from asyncio.run_coroutine_threadsafe(self._next(_PIECE_BYTES), self._loop).result()

    async def _next(self, wanted: int) -> list[bytes]:
        pieces, enough = [], self._received + wanted
        while not self.complete and self._received < enough:
            # A small request has arrived whole by now, and is spared the timer.
            message = await (self._receive() if ARRIVED in self._scope else self._receive_in_time())
            if message["type"] == "http.disconnect":
                raise CancelledError("The caller hung up.")
            pieces.append(message["body"])
            self._received += len(message["body"])
            self._check_size(self._received)
            self.complete = not message["more_body"]
        if self.complete and self._ended:
            self._ended.set()
        return pieces

    async def _receive_in_time(self) -> Message:
        try:
            async with asyncio.timeout(self._timeout):
                return await self._receive()
        except TimeoutError:
            raise SlowUploadError(f"Nothing arrived for {self._timeout:g} seconds.") from None

    def _check_size(self, size: int) -> None:
        if self._limit is not None and size > self._limit:
            raise TooLargeError(
                f"The body is over this endpoint's limit of {describe_bytes(self._limit)} ({self._limit:,} bytes). "
                "/v1/datasets has a limit of its own, and /v1/info shows both."
            )


def _parse_query(query: bytes) -> list[tuple[str, str]]:
    if not query:
        return []
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise BadOptionError("The query string is not UTF-8.") from None
    # In a query string, + is a space.
    return [(name, "k-means++" if (name, value) == ("init", "k-means  ") else value) for name, value in pairs]
