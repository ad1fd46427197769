"""Answers and failures as HTTP responses."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO

from fastapi import Response
from fastapi.responses import StreamingResponse

from kmeansd.outputs import FORMATS
from kmeansd.schema.errors import quoted
from kmeansd.schema.options import Output
from kmeansd.schema.records import Problem
from kmeansd.schema.result import Prediction, Result

PROBLEM_JSON = "application/problem+json"
_CHUNK_BYTES = 2**20
_MAX_WARNINGS_BYTES = 3_000  # proxies refuse replies whose headers pass 4 KB
_PROBLEM_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "1"},
}


def answer_reply(answer: Result | Prediction, output: Output, content: bytes) -> Response:
    headers = None
    if output != "json":
        headers = {"Kmeansd-K": str(answer.k), "Kmeansd-Error": repr(float(answer.error))}
        headers["Kmeansd-Warnings"] = _encode_warnings(answer.warnings)
        headers |= _name_download(f"clusters{FORMATS[output].suffix}", is_shown=output not in ("npz", "parquet"))
        if answer.model:
            headers["Kmeansd-Model"] = answer.model
    return Response(content, headers=headers, media_type=FORMATS[output].media_type)


def file_reply(file: BinaryIO, name: str) -> Response:
    """Send an open file, and close it. It stays whole though it be deleted meanwhile."""

    def iter_chunks() -> Iterator[bytes]:
        with file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    headers = {"Content-Length": str(os.fstat(file.fileno()).st_size), **_name_download(name)}
    return StreamingResponse(iter_chunks(), headers=headers, media_type="application/octet-stream")


def _name_download(name: str, is_shown: bool = False) -> dict[str, str]:
    """/docs shows whatever is no attachment as text or a picture, and saves that text."""
    return {"Content-Disposition": f'{"inline" if is_shown else "attachment"}; filename="{name}"'}


def problem_reply(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    headers = headers or _PROBLEM_HEADERS.get(problem.status)
    return Response(problem.model_dump_json(), problem.status, headers, PROBLEM_JSON)


def describe_invalid(errors: Sequence[Mapping[str, Any]], name_at: int) -> str:
    """Return pydantic's most specific complaint, without the value. `name_at` is the field's index in its location."""
    error = max(errors, key=lambda each: len(each["loc"]))
    return f"{quoted(str(error['loc'][name_at]))}: {error['msg'].removeprefix('Value error, ')}."


def _encode_warnings(warnings: list[str]) -> str:
    """Encode the warnings as JSON, with everything but printable ASCII escaped."""
    kept: list[str] = []
    length = 0
    for warning in warnings:
        if (length := length + len(json.dumps(warning)) + 2) > _MAX_WARNINGS_BYTES:
            kept.append(f"{len(warnings) - len(kept)} more warnings are in output=json.")
            break
        kept.append(warning)
    return json.dumps(kept)
