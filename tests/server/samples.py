"""Data and checks that the server's tests share."""

import io
import re
import socket

import numpy as np

POINTS = [[1, 1], [1.5, 2], [1, 2], [5, 7], [4.5, 5]]
LABELS = [0, 0, 0, 1, 1]
PEOPLE = b"name,age,income\nAnn,23,30\nBo,25,34\nCy,24,31\nDi,58,91\nEd,61,88\n"
ENDLESS = {"k": 50, "algorithm": "batch", "n_init": 10**8}


def noise(rows=5_000, columns=8, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def problem(response, status):
    """Check that the reply is an RFC 9457 problem, and return its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body.keys() == {"type", "title", "status", "detail"}
    assert body["status"] == status
    return body["detail"]


def metric(server, name):
    return float(re.search(rf"^{re.escape(name)} (\S+)$", server.http.get("/metrics").text, re.M)[1])


def begin_post(server, target, content, length=None):
    """Return a socket on which a request has been sent, or with `length` only begun."""
    connection = socket.create_connection((server.http.base_url.host, server.http.base_url.port), timeout=120)
    head = f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content)
    return connection


def stored_names(server):
    return {path.name for path in server.data_dir.glob("*/*")}
