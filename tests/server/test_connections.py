"""Callers that go silent, or send what is not HTTP."""

import json
import select
import socket
import time
from http.client import HTTPResponse

import pytest

from tests.server.samples import LABELS, POINTS
from tests.servers import serve

TIMEOUT = 0.4
PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST /v1/cluster?k=2 HTTP/1.1\r\nHost: localhost\r\n"
UNREAD = b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"


@pytest.fixture(scope="module")
def impatient():
    with serve(body_timeout_seconds=TIMEOUT, workers=0) as server:
        yield server
        assert "traceback" not in server.output


@pytest.fixture
def caller(impatient):
    with socket.create_connection(("127.0.0.1", impatient.http.base_url.port), timeout=5) as connection:
        yield connection


def read_reply(caller):
    with HTTPResponse(caller) as reply:
        reply.begin()
        return reply.status, reply.headers, reply.read()


def read_until_closed(caller):
    return b"".join(iter(lambda: caller.recv(2**16), b""))


@pytest.mark.parametrize(
    ("sent", "last_status"),
    [
        (b"", b""),
        (POST, b"408"),
        (POST + b"Content-Length: 9\r\n\r\n", b"408"),
        (POST + b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n", b"408"),
        (PROBE + POST, b"408"),
        (UNREAD + b"\r\n12", b"404"),
        (UNREAD + b"Connection: close\r\n\r\n12", b"404"),
    ],
)
def test_a_silent_connection_is_closed(caller, sent, last_status):
    caller.sendall(sent)
    assert read_until_closed(caller).rpartition(b"HTTP/1.1 ")[2][:3] == last_status


@pytest.mark.parametrize(("start", "drop"), [(POST + b"X-Slow: ", b"x"), (b"", b"\r\n")])
def test_trickling_does_not_keep_a_used_connection_open(caller, start, drop):
    caller.sendall(PROBE)
    assert read_reply(caller)[0] == 200
    caller.sendall(start)
    for _ in range(50):
        caller.sendall(drop)
        if select.select([caller], [], [], TIMEOUT / 4)[0]:
            return
    pytest.fail("still open")


def test_idling_between_requests_and_a_slow_body_may_outlast_the_timeout(caller):
    caller.sendall(PROBE)
    assert read_reply(caller)[0] == 200
    time.sleep(1.5 * TIMEOUT)
    body = json.dumps(POINTS).encode()
    caller.sendall(POST + b"Content-Length: %d\r\n\r\n" % len(body))
    for byte in body:
        caller.sendall(bytes([byte]))
        time.sleep(1.5 * TIMEOUT / len(body))
    assert json.loads(read_reply(caller)[2])["labels"] == LABELS


REFUSALS = {
    "raw query": ("POST /v1/cluster?columns=größe HTTP/1.1\r\n\r\n".encode() + bytes(2**23), 400, "Escape"),
    "raw path": ("GET /größe HTTP/1.1\r\n\r\n".encode(), 400, "Escape"),
    "space": (b"POST /v1/cluster?columns=unit price HTTP/1.1\r\n\r\n", 400, "Escape"),
    "no path": (b"GET http://localhost HTTP/1.1\r\n\r\n", 400, "URL"),
    "TLS": (b"\x16\x03\x01\x02\x00\x01", 400, "HTTPS"),
    "length": (POST + b"Content-Length: many\r\n\r\n", 400, "Content-Length"),
    "chunk": (POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\n[\r\nzz\r\n", 400, "chunk size"),
    "long URL": (b"GET /?" + b"x" * 2**16 + b" HTTP/1.1\r\n\r\n", 414, "65,535"),
    "long headers": (POST + b"X-Long: " + b"x" * 2**21, 431, "headers"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_the_parser_refuses_is_a_problem(caller, case):
    sent, expected, cause = REFUSALS[case]
    caller.sendall(sent)
    status, headers, body = read_reply(caller)
    assert (status, headers["Content-Type"]) == (expected, "application/problem+json")
    assert headers["X-Request-ID"]
    assert cause in json.loads(body)["detail"]
    assert read_until_closed(caller) == b""


@pytest.mark.parametrize("case", ["raw path", "chunk"])
def test_a_request_before_a_refused_one_is_answered_first(caller, case):
    caller.sendall(PROBE + REFUSALS[case][0])
    replies = read_until_closed(caller)
    assert replies.startswith(b"HTTP/1.1 200")
    assert replies.count(b"urn:kmeansd:bad-request") == 1
