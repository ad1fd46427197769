"""Maps NPY shards and vector files as one matrix."""

import mmap
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kmeansd.inputs.body import map_file
from kmeansd.inputs.readers.npy import view_npy
from kmeansd.inputs.readers.vectors import read_vectors
from kmeansd.inputs.shards.files import naming_shard, suffix_of
from kmeansd.inputs.source import Matrix
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.limits import Limits
from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.segmented import SegmentedArray

_BLOCK_BYTES = 2**24


def read_matrices(paths: Sequence[Path], limits: Limits, control: Control) -> Matrix:
    segments = view_matrices(paths)
    if not all(map(_is_readable_in_place, segments)):
        return Matrix(_spill(segments, limits, control))
    return Matrix(segments[0] if len(segments) == 1 and segments[0].flags.c_contiguous else SegmentedArray(segments))


def view_matrices(paths: Sequence[Path]) -> list[Numbers]:
    """Map the shards that have rows, and check that they agree in width and type."""
    segments: list[Numbers] = []
    for path in paths:
        with naming_shard(path):
            body, suffix = map_file(path), suffix_of(path)
            array = view_npy(body) if suffix == ".npy" else read_vectors(body, suffix)
            if array.shape[:1] == (0,):
                continue
            Matrix.of(array[:1] if array.ndim else array)  # This refuses what is no matrix, and converts only one row.
            array = array if array.ndim == 2 else array[:, None]
            if not segments:
                first = path
            elif (found := _describe_row(array)) != (expected := _describe_row(segments[0])):
                raise BadInputError(f"A row has {found}, but in {first.name} it has {expected}. Shards must agree.")
            segments.append(array)
    if not segments:
        raise BadInputError("The data has no rows.")
    return segments


def _describe_row(array: Numbers) -> str:
    return f"{array.shape[1]:,} × {array.dtype.name}"


def _is_readable_in_place(array: Numbers) -> bool:
    has_adjacent_values = array.flags.c_contiguous or array.strides[1] == array.itemsize < array.strides[0]
    return has_adjacent_values and array.dtype.isnative and array.dtype.kind != "b" and array.itemsize <= 8


def _spill(segments: list[Numbers], limits: Limits, control: Control) -> Numbers:
    """Rewrite shards in column order, or of an unusual type, into a temporary file rather than into memory."""
    limits.memory.add(scratch=2 * _BLOCK_BYTES)
    first_row = Matrix.of(segments[0][:1]).values[0]
    step = max(1, _BLOCK_BYTES // first_row.nbytes)
    with tempfile.TemporaryFile() as file:
        for array in segments:
            for start in range(0, len(array), step):
                control.check()
                file.write(np.ascontiguousarray(array[start : start + step], first_row.dtype).data)
        file.flush()
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(content, first_row.dtype).reshape(-1, len(first_row))
