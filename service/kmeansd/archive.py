"""A dict as an NPZ file with no pickle: each array is an entry, and all the rest is JSON in the entry `fields`."""

import io
from typing import Any

import numpy as np
import orjson

from kmeansd.errors import KmeansdError


def to_json(value: Any) -> bytes:
    # orjson hands the arrays that are not contiguous to `default`.
    return orjson.dumps(value, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)


def pack(values: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    rest = to_json({name: value for name, value in values.items() if name not in arrays})
    file = io.BytesIO()
    np.savez(file, fields=np.array(rest), **arrays)
    return file.getvalue()


def unpack(content: bytes) -> dict[str, Any]:
    with np.load(io.BytesIO(content), allow_pickle=False) as entries:
        values = dict(entries)
    rest: dict[str, Any] = orjson.loads(values.pop("fields").item())
    return rest | values


def check_version(stored: dict[str, Any], known: int, what: str) -> None:
    if stored["version"] > known:
        raise KmeansdError(f"This {what} is in format {stored['version']}, from a later version of kmeansd.")
