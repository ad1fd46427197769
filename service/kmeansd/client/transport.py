"""The client's requests: arrays go as NPY, frames as Arrow and files as they are, with retries only where safe."""

import io
import mmap
import os
import random
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
from pydantic import ValidationError

from kmeansd.inputs.body import Buffer, MappedFile, iter_slices
from kmeansd.inputs.objects import read_object
from kmeansd.inputs.readers.npy import build_npy_header
from kmeansd.inputs.shards.files import find_shards
from kmeansd.inputs.source import Matrix, Sparse, Table
from kmeansd.inputs.store import write_cells
from kmeansd.runtime.archive import to_json
from kmeansd.schema.errors import BadOptionError, KmeansdError, UnavailableError
from kmeansd.schema.ids import kind_of
from kmeansd.schema.limits import DEFAULT_LIMITS
from kmeansd.schema.options import Options
from kmeansd.schema.records import Dataset, Problem
from kmeansd.schema.result import Result
from kmeansd_kernels.control import Control

Payload = Callable[[], dict[str, Any]]  # httpx's arguments, made anew for each try

_CHUNK_BYTES = 2**20
_MAX_QUERY_LENGTH = 2_000
_CONNECT_SECONDS = 10
_KEEP_ALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}  # A silent machine is given up after 30 s.
_MIN_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 30
_REFUSED_FOR_NOW = (429, 503)
_GATEWAY_FAILURES = (502, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


def encode(data: Any, options: Options) -> Payload:
    given = options.given()
    if isinstance(data, Dataset) or (isinstance(data, str) and kind_of(data) == "dataset"):
        body = to_json({"dataset": data if isinstance(data, str) else data.id, **given})
        return lambda: {"content": body}
    chunks, size = _encode_data(data, options)
    fields = {name: value if isinstance(value, str) else to_json(value).decode() for name, value in given.items()}
    if sum(map(len, fields.values())) > _MAX_QUERY_LENGTH:
        return _encode_form(fields, chunks, size)
    if size <= _CHUNK_BYTES:
        return lambda: {"params": fields, "content": b"".join(chunks())}
    return lambda: {"params": fields, "content": chunks(), "headers": {"Content-Length": str(size)}}


def encode_model(model: Result | bytes | str | os.PathLike[str]) -> Payload:
    if isinstance(model, bytes):
        content = model
    elif isinstance(model, str | os.PathLike):
        content = Path(model).read_bytes()
    elif fitted := getattr(model, "_model", None):  # `LocalResult` cannot be imported without Numba.
        content = fitted.to_bytes()
    else:
        raise BadOptionError("A model to upload is a result of kmeansd.fit, or a .model file's path or bytes.")
    return lambda: {"content": content}


def _encode_form(fields: dict[str, str], chunks: Callable[[], Iterator[bytes]], size: int) -> Payload:
    """httpx's own multipart would need the rows in one piece, or in a file."""
    boundary = secrets.token_hex(16)
    opening = f'--{boundary}\r\nContent-Disposition: form-data; name="{{}}"\r\n\r\n'
    head = "".join([*(f"{opening.format(name)}{value}\r\n" for name, value in fields.items()), opening.format("file")])
    before, after = head.encode(), f"\r\n--{boundary}--\r\n".encode()
    headers = {
        "Content-Type": f"multipart/form-data; boundary={boundary}",
        "Content-Length": str(len(before) + size + len(after)),
    }
    return lambda: {"content": chain([before], chunks(), [after]), "headers": headers}


def _encode_data(data: Any, options: Options) -> tuple[Callable[[], Iterator[bytes]], int]:
    shards = find_shards(data)
    if isinstance(data, str | os.PathLike) and not shards:
        path = Path(data)
        if path.is_file():
            return partial(_stream_file, path), path.stat().st_size
        data = path.read_bytes()  # a pipe can be read only once
    if not isinstance(data, bytes):
        source = read_object(shards or data, options, to_host=True)
        if isinstance(source, Matrix):
            header = build_npy_header(source.values.dtype, source.values.shape)
            return partial(_stream_npy, header, source), len(header) + source.values.nbytes
        if isinstance(source, Sparse):
            return _encode_data(_to_npz(source), options)
        assert isinstance(source, Table)  # only files are pictures
        if shards:
            content = _spill_arrow(source)
            return partial(iter_slices, content, _CHUNK_BYTES), len(content)
        data = _to_arrow(source)
    return lambda: iter([data]), len(data)


def _to_npz(source: Sparse) -> bytes:
    from scipy.sparse import save_npz

    save_npz(file := io.BytesIO(), source.values.to_scipy(), compressed=False)
    return file.getvalue()


def _stream_file(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _stream_npy(header: bytes, matrix: Matrix) -> Iterator[bytes]:
    yield header
    step = max(1, _CHUNK_BYTES // matrix.values[0].nbytes)
    for start in range(0, matrix.rows, step):
        yield matrix.values[start : start + step].tobytes()


def _to_arrow(table: Table) -> bytes:
    import pyarrow as pa

    sink = io.BytesIO()
    with pa.ipc.new_file(sink, table.cells.schema) as writer:
        writer.write_table(table.cells)
    return sink.getvalue()


def _spill_arrow(table: Table) -> Buffer:
    """Shards may hold more than memory does, so their table goes by way of a temporary file."""
    with tempfile.TemporaryFile() as file:
        write_cells(table, file, DEFAULT_LIMITS, Control())
        file.flush()
        return MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float | None, retries: int) -> None:
        self._retries, self._has_timeout = retries, timeout is not None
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
            pause = _MIN_PAUSE_SECONDS * 2 ** (self._retries - tries_left)
            try:
                response = self._http.send(request)
            except httpx.TransportError as error:
                was_lost = not (self._has_timeout and isinstance(error, httpx.TimeoutException))
                if not tries_left or not (isinstance(error, _NEVER_SENT) or (repeatable and was_lost)):
                    raise UnavailableError(f"No answer from {request.url.netloc.decode()}: {error}") from error
            else:
                status = response.status_code
                if response.is_success:
                    break
                if not tries_left or not (status in _REFUSED_FOR_NOW or (repeatable and status in _GATEWAY_FAILURES)):
                    raise _to_error(response)
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, int(asked))
            time.sleep(min(pause, _MAX_PAUSE_SECONDS) * random.uniform(1, 1.5))
        return response

    def _build(self, method: str, path: str, params: dict[str, str] | None = None, **body: Any) -> httpx.Request:
        """Given a base, a path and a query apart, httpx would parse the URL three times: a fifth of a small call."""
        url = self._url + path + (f"?{urlencode(params)}" if params else "")
        return self._http.build_request(method, url, extensions={"trace": _probe_while_silent}, **body)


def _probe_while_silent(event: str, details: dict[str, Any]) -> None:
    """A fit may rightly be silent for hours, so only TCP's probes can tell that its server has been cut off.

    httpx takes socket options only with a transport of our own, which would ignore the environment's proxies.
    """
    if event == "connection.connect_tcp.complete":
        connected = details["return_value"].get_extra_info("socket")
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):  # macOS lacks the first.
                connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _to_error(response: httpx.Response) -> KmeansdError:
    try:
        return Problem.model_validate_json(response.content).to_error()
    except ValidationError:
        kind = UnavailableError if response.status_code in _REFUSED_FOR_NOW + _GATEWAY_FAILURES else KmeansdError
        return kind(f"Something other than kmeansd answered: {response.status_code} {response.reason_phrase}.")
