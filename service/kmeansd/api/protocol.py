"""What uvicorn's HTTP/1.1 lacks: a timeout before a request begins, failures as problems, and declining an upgrade."""

import asyncio
from http import HTTPStatus
from typing import Any, Literal

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserInvalidURLError,
    HttpParserUpgrade,
    HttpRequestParser,
)
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from kmeansd.api.body import ARRIVED
from kmeansd.api.middleware import new_request_id, standard_headers
from kmeansd.api.replies import problem_reply
from kmeansd.runtime.logs import log
from kmeansd.schema.errors import SlowUploadError
from kmeansd.schema.records import Problem

_MAX_TARGET_BYTES = 2**16 - 1  # the most that httptools parses
_MAX_HEAD_BYTES = 2**20


class _HeadJoiner:
    """A reply's transport, which sends the head with the body. That saves a system call, and a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close, self.is_closing = transport, transport.close, transport.is_closing
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head:
            self._transport.writelines((self._head, data))
        elif self._head is None and b"\r\ncontent-length: " in data:
            self._head = data
            return
        else:  # The head of a stream goes at once, as does "100 Continue".
            self._transport.write(data)
        self._head = b""


class HttpProtocol(HttpToolsProtocol):
    """One connection. While a request is being answered, it is `Body` that times the caller's silence."""

    def __init__(self, *arguments: Any, timeout: float, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._reading: Literal["head", "body"] | None = None
        self._head_bytes = 0
        self._unanswered = 0
        self._refusal: Problem | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._refusal:
            return
        self._unset_keepalive_if_required()
        if self._reading == "body":
            self._stop_timer()  # a body may take any time while it flows, but a head may not
        elif self._reading == "head":
            self._head_bytes += len(data)
        try:
            self._parse(data)
        except HttpParserError as error:
            self._refuse(self._explain(error))
        else:
            if self._reading == "head" and self._head_bytes > _MAX_HEAD_BYTES:
                self._refuse(_too_long_problem(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "headers", _MAX_HEAD_BYTES))
        if not self._unanswered:
            self._start_timer()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._reading, self._head_bytes = "head", 0

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.cycle and self.cycle.scope is self.scope:  # not so for an offer to upgrade
            self._reading = "body"
            if self.scope["method"] != "HEAD":
                self.cycle.transport = _HeadJoiner(self.transport)  # type: ignore[assignment]
            self._unanswered += 1
            self._stop_timer()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._reading = None
        self.scope[ARRIVED] = True  # type: ignore[literal-required]

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unanswered -= 1
        if self._unanswered or self.transport.is_closing():
            return
        if self._refusal:
            self._send_refusal(self._refusal)
        if self._reading or self._refusal:
            self._unset_keepalive_if_required()
            self._start_timer()

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(self._timeout, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        if self._reading == "head" and not self._refusal and not self.transport.is_closing():
            self._refuse(Problem.of(SlowUploadError(f"The headers did not end within {self._timeout:g} seconds.")))
        self.transport.close()

    def _parse(self, data: bytes) -> None:
        """Java's HttpClient and `curl --http2` offer an upgrade, at which the parser drops the body.

        Such a request is parsed again without the offer.
        """
        while True:
            try:
                return self.parser.feed_data(data)
            except HttpParserUpgrade as offer:
                if not self._should_upgrade():
                    return None
                data = self._head_without_offer() + data[offer.args[0] :]
                self.parser = HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own

    def _should_upgrade(self) -> bool:
        """Keep uvicorn from starting on the request. The parser also stops at CONNECT, which offers nothing."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _head_without_offer(self) -> bytes:
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [start, *(b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"), b"\r\n"]
        )

    def _explain(self, error: HttpParserError) -> Problem:
        if self._reading == "head" and len(self.url) > _MAX_TARGET_BYTES:
            return _too_long_problem(HTTPStatus.REQUEST_URI_TOO_LONG, "URL", _MAX_TARGET_BYTES)
        is_url = isinstance(error, HttpParserInvalidURLError | HttpParserCallbackError)  # uvicorn parses it in one
        if is_url or "Expected HTTP/" in str(error):  # what follows a space in the URL is taken for the version
            detail = (
                "The URL is not valid. Escape spaces and all but ASCII, as in columns=gr%C3%B6%C3%9Fe for größe. "
                "curl does so with --url-query 'columns=größe'."
            )
        elif self._reading == "head" and not self.url:
            detail = "The request does not begin with an HTTP method. This port speaks plain HTTP/1.1, not HTTPS."
        else:
            detail = f"The request is not valid HTTP/1.1: {error}."
        return Problem.titled("Bad request", HTTPStatus.BAD_REQUEST, detail)

    def _refuse(self, problem: Problem) -> None:
        """Nothing more is parsed. Earlier requests on the connection are answered first."""
        self._refusal = problem
        if self._reading == "body":
            self.cycle.disconnected, self.cycle.waiting_for_100_continue = True, False
            self.cycle.message_event.set()
            if self.cycle.response_started:
                self.transport.close()
                return
            self._unanswered -= 1
            if self.pipeline:
                self.pipeline.popleft()
        if not self._unanswered:
            self._send_refusal(problem)

    def _send_refusal(self, problem: Problem) -> None:
        """Close only our half: a full close would reset a caller that is still sending, before it read the reply."""
        reply, request_id = problem_reply(problem, {"Connection": "close"}), new_request_id()
        headers = [*self.server_state.default_headers, *reply.raw_headers, *standard_headers(request_id)]
        lines = [STATUS_LINE[problem.status], *(b"%s: %s\r\n" % header for header in headers), b"\r\n", reply.body]
        self.transport.write(b"".join(lines))
        self.transport.write_eof()
        self.flow.resume_reading()
        log("A request could not be read", "warning", status=problem.status, request_id=request_id.decode())


def _too_long_problem(status: HTTPStatus, part: str, limit: int) -> Problem:
    detail = f"The limit for a request's {part} is {limit:,} bytes. Send long options in a JSON body or a form."
    return Problem.titled("Too large", status, detail)
