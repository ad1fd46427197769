"""Lets a caller that has keep-alive off hear why it was refused.

uvicorn closes such a connection as the reply ends. If the body is still arriving, the system resets the connection,
and a caller that writes before it reads, as urllib does, gets a broken pipe in place of the reply.
"""

import asyncio
from contextlib import suppress

from starlette.types import Message, Receive, Scope, Send

from kmeansd.schema.errors import SlowUploadError

_LONGEST_SECONDS = 30


def closes_after_a_body(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    closes = scope["http_version"] == "1.0" or b"close" in headers.get(b"connection", b"").lower()
    return closes and (headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in headers)


class Lingering:
    """Sends the whole reply at once, and ends it only when the body has ended too."""

    def __init__(self, receive: Receive, send: Send, timeout: float) -> None:
        self._receive = receive
        self._send = send
        self._timeout = timeout
        self._has_more = True

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_more = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message.get("status") == SlowUploadError.status:
            self._has_more = False  # the body has had its time
        if self._has_more and message["type"] == "http.response.body" and not message.get("more_body"):
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_SECONDS):
                    while self._has_more:
                        await asyncio.wait_for(self.receive(), self._timeout)
            message = {"type": "http.response.body"}
        await self._send(message)
