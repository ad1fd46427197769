"""JSON bodies: an array, or an object with `data` beside the options."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import orjson

from kmeansd.errors import BadInputError
from kmeansd.inputs.json_matrix import read_numbers
from kmeansd.inputs.source import Matrix, Source
from kmeansd.limits import Limits

if TYPE_CHECKING:
    from kmeansd.inputs.source import Buffer

_ARRAY = re.compile(rb'"(data|weights)"\s*:\s*(?=\[)')


def read_json(body: Buffer, start: int, limits: Limits) -> tuple[Source | None, dict[str, Any]]:
    if body[start] == ord("["):
        return Matrix.of(read_numbers(body, start, "data", limits)[0]), {}
    rest, arrays, position = bytearray(), {}, start
    while key := _ARRAY.search(body, position):
        name = key[1].decode()
        rest += body[position : key.end()] + b"0"
        arrays[name], position = read_numbers(body, key.end(), name, limits)
    try:
        fields = orjson.loads(rest + body[position:]) | arrays
    except orjson.JSONDecodeError as error:
        raise BadInputError(f"Invalid JSON: {error.msg}.") from None
    return (Matrix.of(fields.pop("data")) if "data" in arrays else None), fields
