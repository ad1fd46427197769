"""A request's body, held to a limit, for a thread to read while the event loop receives it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self
from urllib.parse import parse_qsl

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.types import Message

from kmeansd.runtime.memory import Claim, describe_bytes
from kmeansd.schema.errors import (
    BadInputError,
    BadOptionError,
    CancelledError,
    SlowUploadError,
    TooLargeError,
    UnsupportedFormatError,
)
from kmeansd.schema.options import collect

_MAX_PARTS = 1_000
_MAX_FIELD_BYTES = 2**28  # weights and a matrix of centres can be long
_COPIES_OF_A_FIELD, _BYTES_PER_ITEM = 4, 72  # while a list is parsed, each item is an object
ARRIVED = "kmeansd.arrived"  # in the scope once the server has the whole request
_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**20  # enough to make the change of thread negligible


class FormReader:
    """A multipart form as a stream: the part named `file` is passed on, and the others are options."""

    def __init__(self, boundary: bytes) -> None:
        self.fields: list[tuple[str, str]] = []
        self._boundary = boundary
        self._header = bytearray()
        self._name = ""
        self._value = bytearray()
        self._field_bytes = 0
        self._unreserved = 0
        self._file_chunks: list[bytes] = []
        self._has_file = False
        self._ended = False

    @classmethod
    def for_content_type(cls, content_type: bytes) -> Self | None:
        if content_type[:19].lower() != b"multipart/form-data":
            return None
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise BadInputError("The multipart Content-Type names no boundary.")
        return cls(boundary)

    def stream_file(self, chunks: Iterable[bytes], reserve: Callable[[int], None]) -> Iterator[bytes]:
        """`reserve` is told of the further memory that the options will take, and may refuse."""
        try:
            parser = self._make_parser()
            for chunk in chunks:
                parser.write(chunk)
                if self._unreserved:
                    reserve(self._unreserved)
                    self._unreserved = 0
                yield from self._file_chunks
                self._file_chunks.clear()
        except FormParserError:
            raise BadInputError("The multipart form is malformed.") from None
        except UnicodeDecodeError:
            raise BadOptionError("A field of the form is not UTF-8. The data goes in the field 'file'.") from None
        if not self._ended:
            raise BadInputError("The multipart form is cut short.")
        if not self._has_file:
            raise BadInputError("The form has no field 'file'. With curl, send one by -F file=@PATH.")

    def _make_parser(self) -> MultipartParser:
        return MultipartParser(
            self._boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": self._on_header_end,
                "on_part_data": self._on_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        )

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]  # the name and the value run together

    def _on_header_end(self) -> None:
        if self._header.lower().startswith(b"content-disposition"):
            self._name = parse_options_header(bytes(self._header))[1].get(b"name", b"").decode()
            if self._name == "file" and self._has_file:
                raise BadInputError("The form has more than one 'file'.")
        self._header.clear()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._name == "file":
            self._file_chunks.append(data[start:end])
            return
        self._value += data[start:end]
        self._field_bytes += end - start
        self._unreserved += _COPIES_OF_A_FIELD * (end - start) + _BYTES_PER_ITEM * data.count(b",", start, end)
        if self._field_bytes > _MAX_FIELD_BYTES:
            raise TooLargeError("The form's options are too long. The data goes in the field 'file'.")

    def _on_part_end(self) -> None:
        if self._name == "file":
            self._has_file = True
        elif len(self.fields) < _MAX_PARTS:
            self.fields.append((self._name, self._value.decode()))
        else:
            raise TooLargeError(f"The form has more than {_MAX_PARTS:,} fields.")
        self._name, self._value = "", bytearray()

    def _on_end(self) -> None:
        self._ended = True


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
        """Receive the head, which for a small body is all of it."""
        body = cls(request, limit, timeout)
        body.head = b"".join(await body._receive_chunks(_HEAD_BYTES))
        return body

    @property
    def is_small(self) -> bool:
        return self.complete and len(self.head) <= _HEAD_BYTES

    def content(self, claim: Claim) -> Iterator[bytes]:
        """Yield the body or, of a form, its file. Unless the body is complete, only a thread may iterate."""
        return self.form.stream_file(self._iter_chunks(), claim.add_lasting) if self.form else self._iter_chunks()

    def fields(self) -> dict[str, Any]:
        """Return the options beside the content, once that has been read."""
        fields = collect(self._query + self.form.fields if self.form else self._query)
        if "dataset" in fields:
            raise BadOptionError(
                """A stored dataset is named in a JSON body, as in {"dataset": "dataset_...", "k": 5}."""
            )
        return fields

    async def await_disconnect(self) -> None:
        """Return when the caller has gone. Until the body has ended, it is `content` that notices."""
        if not self.complete:
            self._ended = asyncio.Event()
            await self._ended.wait()
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def _iter_chunks(self) -> Iterator[bytes]:
        yield self.head
        while not self.complete:
            yield from asyncio.run_coroutine_threadsafe(self._receive_chunks(_CHUNK_BYTES), self._loop).result()

    async def _receive_chunks(self, wanted: int) -> list[bytes]:
        chunks, enough = [], self._received + wanted
        while not self.complete and self._received < enough:
            # A small request has arrived whole by now, and is spared the timer.
            message = await (self._receive() if ARRIVED in self._scope else self._receive_in_time())
            if message["type"] == "http.disconnect":
                raise CancelledError("The caller hung up.")
            chunks.append(message["body"])
            self._received += len(message["body"])
            self._check_size(self._received)
            self.complete = not message["more_body"]
        if self.complete and self._ended:
            self._ended.set()
        return chunks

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
