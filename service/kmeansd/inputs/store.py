"""Saves a source in a folder, and maps it into memory when it is opened again. docs/storage.md describes the files."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from kmeansd.inputs.body import GZIP_MAGIC, inflate_into, map_file
from kmeansd.inputs.read import Request, detect_format, read_request
from kmeansd.inputs.readers.npy import build_npy_header, read_npy, view_npy
from kmeansd.inputs.source import Matrix, Picture, Source, Sparse, Table
from kmeansd.runtime.archive import check_version
from kmeansd.schema.errors import kernel_errors_translated
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.data.sparse import SparseValues

_VERSION = 2  # Only a sparse matrix needs it. The other kinds are written in format 1, which 0.1.0 reads.
_BLOCK_BYTES = 2**24
_MANIFEST = "source.json"
_VALUES = "values.npy"
_TRUE_CENTERS = "true_centers.npy"
_CELLS = "cells.arrow"
_SPARSE_ARRAYS = ("data", "indices", "indptr")
_PICTURE_ARRAYS = ("colors", "counts", "inverse", "alpha", "icc_profile")


def store_file(
    upload: Path,
    folder: Path,
    fields: dict[str, Any],
    limits: Limits = DEFAULT_LIMITS,
    reserve: Callable[[int], None] = lambda _: None,
    control: Control | None = None,
) -> Request:
    """Read an upload and save its source, if it has one. An NPY file in row order is moved into the folder unread.

    `reserve` is told how much memory the reading will take, and may refuse.
    """
    limits, control = limits.claiming(reserve), control or Control()
    if map_file(upload)[:2] == GZIP_MAGIC:
        inflated = folder / "inflated"
        with inflated.open("wb") as file, kernel_errors_translated():
            inflate_into(file, map_file(upload), limits, control)
        inflated.replace(upload)
    body = map_file(upload)
    request = read_request(body, fields, limits, control)
    if (
        detect_format(body)[0] == "npy"
        and isinstance(request.source, Matrix)
        and _is_mapped_in_row_order(request.source.values)
    ):
        upload.rename(folder / _VALUES)
        _write_manifest(folder, kind="matrix")
    elif not isinstance(request.source, str):
        with kernel_errors_translated():
            save_source(request.source, folder, limits, control)
    return request


def save_source(source: Source, folder: Path, limits: Limits = DEFAULT_LIMITS, control: Control | None = None) -> None:
    """Save into a folder that exists. Syncing it to the disk is the caller's job."""
    control = control or Control()
    if isinstance(source, Matrix):
        limits.memory.add(scratch=min(source.values.nbytes, _BLOCK_BYTES))
        _save_by_rows(source.values, folder / _VALUES, control)
        _write_manifest(folder, kind="matrix")
    elif isinstance(source, Sparse):
        for name in _SPARSE_ARRAYS:
            _save_by_rows(getattr(source.values, name), folder / f"{name}.npy", control)
        counting = {"first_index": source.first_index, "states_first_index": source.states_first_index}
        _write_manifest(folder, _VERSION, kind="sparse", shape=source.values.shape, **counting)
    elif isinstance(source, Picture):
        for name in _PICTURE_ARRAYS:
            if (array := getattr(source, name)) is not None:
                np.save(folder / f"{name}.npy", array)
        _write_manifest(folder, kind="image")
    else:
        with (folder / _CELLS).open("wb") as file:
            write_cells(source, file, limits, control)
        details = {name: getattr(source, name) for name in ("headings", "delimiter", "decimal", "warnings")}
        _write_manifest(folder, kind="table", **details, **({"has_bom": True} if source.has_bom else {}))


def save_true_centers(centers: Floats, folder: Path) -> None:
    np.save(folder / _TRUE_CENTERS, centers)


def open_source(folder: Path) -> Source:
    manifest = orjson.loads((folder / _MANIFEST).read_bytes())
    check_version(manifest, _VERSION, "dataset")
    if manifest["kind"] == "matrix":
        centers = np.load(folder / _TRUE_CENTERS, "r") if (folder / _TRUE_CENTERS).exists() else None
        return Matrix(read_npy(map_file(folder / _VALUES)).values, centers)
    if manifest["kind"] == "sparse":
        data, indices, indptr = (view_npy(map_file(folder / f"{name}.npy")).ravel() for name in _SPARSE_ARRAYS)
        values = SparseValues(data, indices, indptr, tuple(manifest["shape"]))
        return Sparse(values, manifest["first_index"], manifest.get("states_first_index", False))
    if manifest["kind"] == "image":
        files = {name: folder / f"{name}.npy" for name in _PICTURE_ARRAYS}
        return Picture(**{name: np.asarray(np.load(file, "r")) for name, file in files.items() if file.exists()})
    import pyarrow as pa

    cells = pa.ipc.open_file(pa.py_buffer(map_file(folder / _CELLS))).read_all()
    details = manifest["headings"], manifest["delimiter"], manifest["decimal"], tuple(manifest["warnings"])
    return Table(cells, *details, has_bom=manifest.get("has_bom", False))


def _is_mapped_in_row_order(values: DenseValues) -> bool:
    """Tell whether these are the file's own bytes. A converted copy would be remade at every opening."""
    return isinstance(values, np.ndarray) and values.flags.c_contiguous and not values.flags.writeable


def _save_by_rows(values: DenseValues, path: Path, control: Control) -> None:
    """Save in row order, since a matrix in column order, as pandas gives, would be copied by every fit."""
    step = max(1, _BLOCK_BYTES // max(values[:1].nbytes, 1))
    with path.open("wb") as file:
        file.write(build_npy_header(values.dtype, values.shape))
        for start in range(0, len(values), step):
            control.check()
            file.write(np.ascontiguousarray(values[start : start + step]).data)


def write_cells(table: Table, file: IO[bytes], limits: Limits, control: Control) -> None:
    import pyarrow as pa

    from kmeansd.inputs.cells import is_vector

    # Vectors in one chunk can be viewed as a matrix, but the writer would split them wherever another column is split.
    has_matrix = any(is_vector(column.type) and column.num_chunks == 1 for column in table.cells.columns)
    cells = table.cells
    if has_matrix:
        limits.memory.add(scratch=sum(column.nbytes for column in cells.columns if column.num_chunks > 1))
        cells = cells.combine_chunks()
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with pa.ipc.new_file(file, cells.schema, options=options) as writer:
        for batch in cells.to_batches():
            control.check()
            writer.write_batch(batch)


def _write_manifest(folder: Path, version: int = 1, **fields: Any) -> None:
    (folder / _MANIFEST).write_bytes(orjson.dumps({"version": version, **fields}))
