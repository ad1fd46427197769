"""A Parquet file's large columns of vectors, decoded a batch at a time into a temporary file rather than memory."""

import errno
import mmap
import tempfile
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ColumnChunkMetaData, ParquetFile

from kmeansd.inputs.body import Buffer, check_expanded
from kmeansd.inputs.columns.vectors import is_vector
from kmeansd.schema.errors import BadInputError, DiskFullError, quoted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.control import Control

MIN_VALUES = 1 << 23
_BATCH_VALUES = 1 << 20
_BATCH_BYTES = 40 * _BATCH_VALUES  # values, their levels, and copies
_BYTES_PER_VECTOR = 40  # its length and offset, and copies
_MAX_IN_A_LIST = 2**31 - 1


def spilled_columns(file: ParquetFile) -> dict[str, list[ColumnChunkMetaData]]:
    """By name, with the metadata of their chunks."""
    about, found = file.metadata, {}
    names = file.schema_arrow.names
    vectors = [each.name for each in file.schema_arrow if is_vector(each.type) and len(set(names)) == len(names)]
    for name in vectors:
        places = [place for place, leaf in enumerate(file.schema) if leaf.path.startswith(f"{name}.")]
        chunks = [about.row_group(group).column(place) for group in range(about.num_row_groups) for place in places]
        if sum(chunk.num_values for chunk in chunks) >= MIN_VALUES:
            found[name] = chunks
    return found


def spill(
    file: ParquetFile, name: str, chunks: list[ColumnChunkMetaData], limits: Limits, control: Control
) -> pa.Array:
    """The column in one piece, so that its values are a matrix as they lie."""
    kind = file.schema_arrow.field(name).type
    values = sum(chunk.num_values for chunk in chunks)
    limits.memory.add(kept=_BYTES_PER_VECTOR * file.metadata.num_rows, scratch=_BATCH_BYTES)
    batches = file.iter_batches(max(1, _BATCH_VALUES * file.metadata.num_rows // values), columns=[name])
    try:
        content, lengths = _written((batch.column(name) for batch in batches), name, limits, control)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise DiskFullError("The temporary folder (TMPDIR) has no room for the Parquet file's vectors.") from None
    offsets, missing = np.append(0, np.cumsum(np.maximum(lengths, 0))), lengths < 0
    flat = pa.Array.from_buffers(kind.value_type, int(offsets[-1]), [None, pa.py_buffer(content)])
    if pa.types.is_fixed_size_list(kind) and not missing.any():
        return pa.FixedSizeListArray.from_arrays(flat, type=kind)
    if pa.types.is_list(kind) and len(flat) <= _MAX_IN_A_LIST:
        return pa.ListArray.from_arrays(offsets.astype(np.int32), flat, kind, mask=pa.array(missing))
    return pa.LargeListArray.from_arrays(offsets, flat, pa.large_list(kind.value_field), mask=pa.array(missing))


def _written(batches: Iterable[pa.Array], name: str, limits: Limits, control: Control) -> tuple[Buffer, Indices]:
    """All the values, mapped, and each vector's length, which is -1 for a missing one."""
    lengths: list[Indices] = []
    with tempfile.TemporaryFile() as file:
        for vectors in batches:
            control.check()
            vectors.validate(full=True)
            if (flat := vectors.flatten()).null_count:
                within = pc.list_parent_indices(vectors)[pc.index(flat.is_null(), True).as_py()].as_py()
                raise BadInputError(f"Row {sum(map(len, lengths)) + within} of {quoted(name)} lacks a number.")
            check_expanded(file.tell() + flat.nbytes, limits)
            file.write(flat.to_numpy().data)
            lengths.append(np.asarray(pc.list_value_length(vectors).fill_null(-1), np.int64))
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"", np.concatenate(lengths)
