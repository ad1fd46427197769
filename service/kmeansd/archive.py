"""A dict as an NPZ file with no pickle: each array is an entry, and all the rest is JSON in the entry `fields`."""

import io
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from kmeansd.errors import KmeansdError
from kmeansd_kernels.arrays import Numbers

_SLICE = 100_000  # values written in one call, which holds the GIL


def to_json(value: Any) -> bytes:
    if isinstance(value, dict):
        value = {name: _in_slices(each) if _is_long(each) else each for name, each in value.items()}
    return _dumps(value)


def _dumps(value: Any) -> bytes:
    # orjson hands the arrays that are not contiguous to `default`.
    return orjson.dumps(value, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)


def _is_long(value: Any) -> bool:
    return isinstance(value, np.ndarray) and len(value) > _SLICE


def _in_slices(array: Numbers) -> orjson.Fragment:
    parts = [_dumps(array[start : start + _SLICE])[1:-1] for start in range(0, len(array), _SLICE)]
    return orjson.Fragment(b"[%s]" % b",".join(parts))


def pack(values: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    pack_into(file, values)
    return file.getvalue()


def pack_into(file: IO[bytes], values: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    rest = to_json({name: value for name, value in values.items() if name not in arrays})
    np.savez(file, fields=np.array(rest), **arrays)


def unpack(content: bytes | Path, skipped: tuple[str, ...] = ()) -> dict[str, Any]:
    """Arrays whose names start with one of `skipped` are left unread."""
    with np.load(content if isinstance(content, Path) else io.BytesIO(content), allow_pickle=False) as entries:
        values = {name: entries[name] for name in entries if not name.startswith(skipped)}
    rest: dict[str, Any] = orjson.loads(values.pop("fields").item())
    return rest | values


def check_version(stored: dict[str, Any], known: int, what: str) -> None:
    if stored["version"] > known:
        raise KmeansdError(f"This {what} is in format {stored['version']}, from a later version of kmeansd.")
