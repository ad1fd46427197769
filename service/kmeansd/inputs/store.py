"""A parsed source in a folder, memory-mapped when it is opened again. docs/inputs.md describes the files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from kmeansd.archive import check_version
from kmeansd.inputs.body import GZIP_MAGIC, inflate_into, map_file
from kmeansd.inputs.npy import read_npy
from kmeansd.inputs.read import Request, format_of, memory_to_read, read_request
from kmeansd.inputs.source import Matrix, Picture, Source, Table
from kmeansd.limits import DEFAULT_LIMITS, Limits
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.watch import Watch

_VERSION = 1
_HEAD_BYTES = 1024
_MANIFEST = "source.json"
_VALUES = "values.npy"
_TRUE_CENTERS = "true_centers.npy"
_CELLS = "cells.arrow"
_PICTURE_ARRAYS = ("colors", "counts", "inverse", "alpha", "icc_profile")


def store_file(
    upload: Path,
    folder: Path,
    fields: dict[str, Any],
    limits: Limits = DEFAULT_LIMITS,
    reserve: Callable[[int], None] = lambda _: None,
) -> Request:
    """Read an upload and save its source, if it has one. An NPY file is moved into the folder unread.

    `reserve` is told how much memory the reading will take, and may refuse.
    """
    if map_file(upload)[:2] == GZIP_MAGIC:
        inflated = folder / "inflated"
        with inflated.open("wb") as file:
            inflate_into(file, map_file(upload), limits, Watch())
        inflated.replace(upload)
    body = map_file(upload)
    reserve(memory_to_read(bytes(body[:_HEAD_BYTES]), len(body), limits))
    request = read_request(body, fields, limits)
    if format_of(body)[0] == "npy":
        upload.rename(folder / _VALUES)
        _write_manifest(folder, kind="matrix")
    elif not isinstance(request.source, str):
        save_source(request.source, folder)
    return request


def save_source(source: Source, folder: Path) -> None:
    """Into a folder that exists. Syncing it to the disk is the caller's job."""
    if isinstance(source, Matrix):
        np.save(folder / _VALUES, source.values)
        _write_manifest(folder, kind="matrix")
    elif isinstance(source, Picture):
        for name in _PICTURE_ARRAYS:
            if (array := getattr(source, name)) is not None:
                np.save(folder / f"{name}.npy", array)
        _write_manifest(folder, kind="image")
    else:
        import pyarrow as pa

        with (folder / _CELLS).open("wb") as file, pa.ipc.new_file(file, source.cells.schema) as writer:
            writer.write_table(source.cells)
        details = {name: getattr(source, name) for name in ("headings", "delimiter", "decimal", "warnings")}
        _write_manifest(folder, kind="table", **details)


def save_true_centers(centers: Floats, folder: Path) -> None:
    np.save(folder / _TRUE_CENTERS, centers)


def open_source(folder: Path) -> Source:
    manifest = orjson.loads((folder / _MANIFEST).read_bytes())
    check_version(manifest, _VERSION, "dataset")
    if manifest["kind"] == "matrix":
        centers = np.load(folder / _TRUE_CENTERS, "r") if (folder / _TRUE_CENTERS).exists() else None
        return Matrix(read_npy(map_file(folder / _VALUES)).values, centers)
    if manifest["kind"] == "image":
        files = {name: folder / f"{name}.npy" for name in _PICTURE_ARRAYS}
        return Picture(**{name: np.asarray(np.load(file, "r")) for name, file in files.items() if file.exists()})
    import pyarrow as pa

    cells = pa.ipc.open_file(pa.memory_map(str(folder / _CELLS))).read_all()
    return Table(cells, manifest["headings"], manifest["delimiter"], manifest["decimal"], tuple(manifest["warnings"]))


def _write_manifest(folder: Path, **fields: Any) -> None:
    (folder / _MANIFEST).write_bytes(orjson.dumps({"version": _VERSION, **fields}))
