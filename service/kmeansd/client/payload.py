"""Rows and options as a request: arrays as NPY, frames as Arrow, files as they are."""

import io
import os
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from kmeansd.inputs.objects import read_object
from kmeansd.inputs.readers.npy import npy_header
from kmeansd.inputs.source import Matrix, Table
from kmeansd.runtime.archive import to_json
from kmeansd.schema.ids import kind_of
from kmeansd.schema.options import Options
from kmeansd.schema.records import Dataset

Payload = Callable[[], dict[str, Any]]  # httpx's arguments, made anew for each try

_PIECE_BYTES = 2**20
_LONGEST_QUERY = 2_000


def encode(data: Any, options: Options) -> Payload:
    given = options.given()
    if isinstance(data, Dataset) or (isinstance(data, str) and kind_of(data) == "dataset"):
        body = to_json({"dataset": data if isinstance(data, str) else data.id, **given})
        return lambda: {"content": body}
    pieces, size = _content(data, options)
    fields = {name: value if isinstance(value, str) else to_json(value).decode() for name, value in given.items()}
    if sum(map(len, fields.values())) > _LONGEST_QUERY:
        return _form(fields, pieces, size)
    if size <= _PIECE_BYTES:
        return lambda: {"params": fields, "content": b"".join(pieces())}
    return lambda: {"params": fields, "content": pieces(), "headers": {"Content-Length": str(size)}}


def _form(fields: dict[str, str], pieces: Callable[[], Iterator[bytes]], size: int) -> Payload:
    """httpx's own multipart would need the rows in one piece, or in a file."""
    boundary = secrets.token_hex(16)
    opening = f'--{boundary}\r\nContent-Disposition: form-data; name="{{}}"\r\n\r\n'
    head = "".join([*(f"{opening.format(name)}{value}\r\n" for name, value in fields.items()), opening.format("file")])
    before, after = head.encode(), f"\r\n--{boundary}--\r\n".encode()
    headers = {
        "Content-Type": f"multipart/form-data; boundary={boundary}",
        "Content-Length": str(len(before) + size + len(after)),
    }
    return lambda: {"content": chain([before], pieces(), [after]), "headers": headers}


def _content(data: Any, options: Options) -> tuple[Callable[[], Iterator[bytes]], int]:
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.is_file():
            return partial(_file_pieces, path), path.stat().st_size
        data = path.read_bytes()  # a pipe can be read only once
    if not isinstance(data, bytes):
        source = read_object(data, options)
        if isinstance(source, Matrix):
            header = npy_header(source.values.dtype, source.values.shape)
            return partial(_npy_pieces, header, source), len(header) + source.values.nbytes
        assert isinstance(source, Table)  # only files are pictures
        data = _arrow(source)
    return lambda: iter([data]), len(data)


def _file_pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _PIECE_BYTES), b"")


def _npy_pieces(header: bytes, matrix: Matrix) -> Iterator[bytes]:
    yield header
    for rows in np.array_split(matrix.values, min(matrix.values.nbytes // _PIECE_BYTES + 1, matrix.rows)):
        yield rows.tobytes()


def _arrow(table: Table) -> bytes:
    import pyarrow as pa

    sink = io.BytesIO()
    with pa.ipc.new_file(sink, table.cells.schema) as writer:
        writer.write_table(table.cells)
    return sink.getvalue()
