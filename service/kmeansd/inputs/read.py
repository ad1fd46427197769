"""A body, in memory or in a file, to a source and its options. The content tells the format."""

from __future__ import annotations

import mmap
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kmeansd.errors import BadInputError, UnsupportedFormatError
from kmeansd.inputs import npy
from kmeansd.inputs.json_body import read_json
from kmeansd.inputs.source import Source
from kmeansd.limits import DEFAULT_LIMITS, Limits
from kmeansd.options import Options
from kmeansd_kernels.watch import Watch

if TYPE_CHECKING:
    from kmeansd.inputs.source import Buffer

_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?=[\[{])")


class Request(NamedTuple):
    source: Source | str  # a string is a stored dataset's id
    options: Options


def read_request(
    body: Buffer | Path, fields: Mapping[str, Any], limits: Limits = DEFAULT_LIMITS, watch: Watch | None = None
) -> Request:
    """`fields` are the options that came beside the body; those in a JSON object override them."""
    if isinstance(body, Path):
        body = map_file(body)
    if opening := _JSON.match(body):
        source, inside = read_json(body, opening.end(), limits)
        dataset = inside.pop("dataset", None)
        if (source is None) == (dataset is None):
            raise BadInputError("A JSON object needs either 'data' or 'dataset'.")
        return Request(source or str(dataset), Options.parse({**fields, **inside}))
    options = Options.parse(fields)
    if body[:6] == npy.MAGIC:
        return Request(npy.read_npy(body), options)
    raise UnsupportedFormatError("The format is not supported.")


def memory_to_read(head: bytes, size: int, limits: Limits = DEFAULT_LIMITS) -> int:
    """Bytes that reading takes, beyond the body itself, judged by its first bytes and its size."""
    return 0 if head.startswith(npy.MAGIC) else 4 * size


def map_file(path: Path) -> Buffer:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else file.read()
