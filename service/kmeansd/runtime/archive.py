"""A dict as an NPZ file with no pickle: each array is an entry, and all the rest is JSON in the entry `fields`."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import orjson
from numpy.lib import format as npy

from kmeansd.runtime.cancellation import cancellable, cancellable_file
from kmeansd.schema.errors import KmeansdError, kernel_errors_translated
from kmeansd_kernels.control import Control

_VALUES_AT_ONCE = 100_000  # values written in one call, which holds the GIL and cannot be cancelled


def to_json(value: Any, control: Control | None = None) -> bytes:
    if _count_values(value) <= _VALUES_AT_ONCE:
        return _dumps(value)
    file = io.BytesIO()
    with kernel_errors_translated():
        file.writelines(cancellable(_iter_json(value), control or Control()))
    return file.getvalue()


def _iter_json(value: Any) -> Iterator[bytes]:
    """Yield the JSON text in pieces, between which a cancellation can be seen."""
    if (count := _count_values(value)) <= _VALUES_AT_ONCE:
        yield _dumps(value)
    elif isinstance(value, dict):
        for index, (name, each) in enumerate(value.items()):
            yield (b"," if index else b"{") + _dumps(name) + b":"
            yield from _iter_json(each)
        yield b"}"
    else:
        step = _VALUES_AT_ONCE * len(value) // count
        for start in range(0, len(value), step or 1):
            yield b"," if start else b"["
            yield from [_dumps(value[start : start + step])[1:-1]] if step else _iter_json(value[start])
        yield b"]"


def _dumps(value: Any) -> bytes:
    # orjson hands the arrays that are not contiguous to `default`.
    return orjson.dumps(value, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)


def _count_values(value: Any) -> int:
    """Estimate the number of values, taking a list's first item to stand for the rest."""
    kind = type(value)
    if kind is dict:
        return sum(map(_count_values, value.values()))
    if kind is list and value:
        return len(value) * _count_values(value[0])
    return value.size if kind is np.ndarray else 1


def pack(values: dict[str, Any], control: Control | None = None) -> bytes:
    file = io.BytesIO()
    pack_into(file, values, control or Control())
    return file.getvalue()


def pack_into(file: IO[bytes], values: dict[str, Any], control: Control) -> None:
    arrays: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    rest = {name: value for name, value in values.items() if name not in arrays}
    with kernel_errors_translated(), ZipFile(cancellable_file(file, control), "w") as archive:
        pieces = list(cancellable(_iter_json(rest), control))
        # As `np.savez` writes it, which would first copy the text three times.
        with archive.open("fields.npy", "w", force_zip64=True) as entry:
            header = {"descr": f"|S{sum(map(len, pieces))}", "fortran_order": False, "shape": ()}
            npy.write_array_header_1_0(entry, header)
            entry.writelines(pieces)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, array, allow_pickle=False)


def unpack(content: bytes | Path | IO[bytes], skipped: tuple[str, ...] = ()) -> dict[str, Any]:
    """Arrays whose names start with one of `skipped` are left unread."""
    with np.load(io.BytesIO(content) if isinstance(content, bytes) else content, allow_pickle=False) as entries:
        values = {name: entries[name] for name in entries if not name.startswith(skipped)}
    rest: dict[str, Any] = orjson.loads(values.pop("fields").item())
    return rest | values


def check_version(stored: dict[str, Any], known: int, what: str) -> None:
    if stored["version"] > known:
        raise KmeansdError(f"This {what} is in format {stored['version']}, from a later version of kmeansd.")
