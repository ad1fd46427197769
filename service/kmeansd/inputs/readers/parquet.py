"""Reads Parquet. Its footer tells what the columns will take before any is decoded.

Large columns of vectors are spilled: decoded a batch at a time into a temporary file rather than into memory.
"""

import errno
import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ColumnChunkMetaData, ColumnSchema, ParquetFile

from kmeansd.inputs.body import Buffer, check_columns, check_decompressed
from kmeansd.inputs.cells import count_threads, is_vector
from kmeansd.inputs.readers.arrow import build_typed_table, claim_decoded, simplify_schema, translate_arrow_errors
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError, DiskFullError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.control import Control

_MIN_BYTES_PER_VALUE = 4
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT96": 12}  # any other takes 8, or its stated length
_DECIMAL_BYTES = 16
_VALUES_AT_ONCE, _COLUMNS_AT_ONCE = 2**24, 2**13  # a small part of a second, between checks of the control
_FOOTER_GROWTH = 20  # measured: a parsed footer, over its size in the file
_READER_BYTES = 8000  # measured, for each column that is being decoded

_MIN_SPILLED_VALUES = 1 << 23
_SPILL_BATCH_VALUES = 1 << 20
_SPILL_BATCH_BYTES = 40 * _SPILL_BATCH_VALUES  # values, their levels, and copies
_BYTES_PER_VECTOR = 40  # its length and offset, and copies
_MAX_LIST_VALUES = 2**31 - 1


class OpenFile(NamedTuple):
    body: Buffer
    file: ParquetFile


def read(body: Buffer, _options: Options, limits: Limits, control: Control) -> Table:
    return read_files([open_file(body, limits)], limits, control)


def open_file(body: Buffer, limits: Limits) -> OpenFile:
    footer = int.from_bytes(body[-8:-4], "little")
    limits.memory.add(kept=_FOOTER_GROWTH * footer if footer < len(body) else 0)
    with translate_arrow_errors("Parquet", limits):
        file = ParquetFile(pa.BufferReader(body))
    check_columns(file.metadata.num_columns, limits)
    return OpenFile(body, file)


def read_files(opened: Sequence[OpenFile], limits: Limits, control: Control) -> Table:
    """Read files that have the same columns as one table."""
    with translate_arrow_errors("Parquet", limits):
        control.check()
        files = [each.file for each in opened]
        spilled = _find_spilled_columns(files)
        parts = [_read_unspilled(each, spilled, limits, control) for each in opened]
        cells = pa.concat_tables(parts, promote_options="permissive") if parts[1:] else parts[0]
        if spilled:
            names = files[0].schema_arrow.names
            columns = [
                _spill_column(files, name, limits, control) if name in spilled else cells[name] for name in names
            ]
            fields = [
                files[0].schema_arrow.field(name).with_type(column.type) if name in spilled else cells.field(name)
                for name, column in zip(names, columns, strict=True)
            ]
            cells = pa.table(columns, schema=pa.schema(fields))
        control.check()
        return build_typed_table(cells, limits)


def _read_unspilled(opened: OpenFile, spilled: list[str], limits: Limits, control: Control) -> pa.Table:
    body, file = opened
    schema, leaves = file.schema_arrow, list(file.schema)
    _claim_columns(file, leaves, tuple(f"{name}." for name in spilled), limits, control)
    # Text is read as dictionaries first, since one long value may stand for millions of cells.
    # Within a nested view, Arrow could not cast it back.
    views = tuple(f"{each.name}." for each in schema if each.type.num_fields and "_view" in str(each.type))
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and not leaf.path.startswith(views)]
    as_dictionaries = ParquetFile(pa.BufferReader(body), metadata=file.metadata, read_dictionary=texts)
    control.check()
    rest = pa.schema(each for each in schema if each.name not in spilled)
    cells = _read_columns(as_dictionaries, rest.names, control)
    control.check()
    claim_decoded(cells, limits)
    return cells.cast(simplify_schema(rest))


def _claim_columns(
    file: ParquetFile, leaves: list[ColumnSchema], spilled: tuple[str, ...], limits: Limits, control: Control
) -> None:
    """`spilled` holds the prefixes of the column paths whose values go to a file."""
    expanded, sizes = 0, [0]
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        control.check()
        chunks = list(map(group.column, range(len(leaves))))
        expanded += sum(max(each.total_uncompressed_size, each.num_values * _MIN_BYTES_PER_VALUE) for each in chunks)
        sizes += [
            _estimate_bytes(*pair) for pair in zip(leaves, chunks, strict=True) if not pair[0].path.startswith(spilled)
        ]
    check_decompressed(expanded, limits)
    # Arrow's buffers double as they grow, and levels lie beside the values, so what is being read is held twice.
    reading = min(sum(sizes), max(8 * _VALUES_AT_ONCE, max(sizes)))
    limits.memory.add(kept=sum(sizes) + (COLUMN_BYTES + _READER_BYTES) * len(leaves), scratch=reading)


def _estimate_bytes(leaf: ColumnSchema, chunk: ColumnChunkMetaData) -> int:
    value_bytes = max(_VALUE_BYTES.get(leaf.physical_type, 8), leaf.length)
    value_bytes += _DECIMAL_BYTES * (leaf.logical_type.type == "DECIMAL") + 4 * leaf.max_repetition_level
    texts = 2 * chunk.total_uncompressed_size if leaf.physical_type == "BYTE_ARRAY" else 0
    return int(chunk.num_values * value_bytes + chunk.num_values // 8 + texts + CHUNK_BYTES)


def _read_columns(file: ParquetFile, names: list[str], control: Control) -> pa.Table:
    """Read a few row groups at a time, or a few columns of a large one, so that reading can be cancelled."""
    parts = []
    has_plain_names = len(set(names)) == len(names) and not any("." in name for name in names)
    is_whole = len(names) == len(file.schema_arrow)
    for groups, rows in _batch_row_groups(file, len(names)):
        step = max(1, min(_VALUES_AT_ONCE // max(rows, 1), _COLUMNS_AT_ONCE))
        subsets = [names[start : start + step] for start in range(0, len(names), step)]
        columns, fields = [], []
        for subset in subsets if has_plain_names and len(subsets) > 1 else [None if is_whole else names]:
            control.check()
            # With short columns, threads hold back memory unpredictably, up to a quarter more.
            part = file.read_row_groups(groups, subset, use_threads=count_threads(rows, len(names)) > 1)
            part.validate(full=True)
            columns += part.columns
            fields += list(part.schema)
        parts.append(pa.table(columns, schema=pa.schema(fields)))
    return pa.concat_tables(parts) if parts else file.read()


def _batch_row_groups(file: ParquetFile, n_columns: int) -> Iterator[tuple[list[int], int]]:
    """Yield runs of row groups, each with its number of rows."""
    run: list[int] = []
    rows = 0
    for group in range(file.num_row_groups):
        more = file.metadata.row_group(group).num_rows
        if run and (rows + more) * n_columns > _VALUES_AT_ONCE:
            yield run, rows
            run, rows = [], 0
        run.append(group)
        rows += more
    if run:
        yield run, rows


def list_vector_chunks(file: ParquetFile, name: str) -> list[ColumnChunkMetaData]:
    indices = [index for index, leaf in enumerate(file.schema) if leaf.path.startswith(f"{name}.")]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    return [group.column(index) for group in groups for index in indices]


def _count_values(files: Sequence[ParquetFile], name: str) -> int:
    return sum(chunk.num_values for file in files for chunk in list_vector_chunks(file, name))


def _find_spilled_columns(files: Sequence[ParquetFile]) -> list[str]:
    """Name the large columns of vectors."""
    schema = files[0].schema_arrow
    vectors = [each.name for each in schema if is_vector(each.type)] if len(set(schema.names)) == len(schema) else []
    return [name for name in vectors if _count_values(files, name) >= _MIN_SPILLED_VALUES]


def _spill_column(files: Sequence[ParquetFile], name: str, limits: Limits, control: Control) -> pa.Array:
    """Return the column in one chunk, so that its values can be viewed as a matrix."""
    dtype, n_rows = files[0].schema_arrow.field(name).type, sum(file.metadata.num_rows for file in files)
    limits.memory.add(kept=_BYTES_PER_VECTOR * n_rows, scratch=_SPILL_BATCH_BYTES)
    batch_rows = max(1, _SPILL_BATCH_VALUES * n_rows // _count_values(files, name))
    batches = (batch for file in files for batch in file.iter_batches(batch_rows, columns=[name]))
    try:
        content, lengths = _write_vectors((batch.column(name) for batch in batches), name, limits, control)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise DiskFullError("The temporary folder (TMPDIR) has no room for the Parquet file's vectors.") from None
    offsets, missing = np.append(0, np.cumsum(np.maximum(lengths, 0))), lengths < 0
    flat = pa.Array.from_buffers(dtype.value_type, int(offsets[-1]), [None, pa.py_buffer(content)])
    if pa.types.is_fixed_size_list(dtype) and (lengths == dtype.list_size).all():
        return pa.FixedSizeListArray.from_arrays(flat, type=dtype)
    if pa.types.is_list(dtype) and len(flat) <= _MAX_LIST_VALUES:
        return pa.ListArray.from_arrays(offsets.astype(np.int32), flat, dtype, mask=pa.array(missing))
    return pa.LargeListArray.from_arrays(offsets, flat, pa.large_list(dtype.value_field), mask=pa.array(missing))


def _write_vectors(batches: Iterable[pa.Array], name: str, limits: Limits, control: Control) -> tuple[Buffer, Indices]:
    """Return all the values, mapped from a file, and each vector's length, or -1 for a missing one."""
    lengths: list[Indices] = []
    with tempfile.TemporaryFile() as file:
        for vectors in batches:
            control.check()
            vectors.validate(full=True)
            if (flat := vectors.flatten()).null_count:
                within = pc.list_parent_indices(vectors)[pc.index(flat.is_null(), True).as_py()].as_py()
                raise BadInputError(f"Row {sum(map(len, lengths)) + within} of {quoted(name)} lacks a number.")
            check_decompressed(file.tell() + flat.nbytes, limits)
            file.write(flat.to_numpy().data)
            lengths.append(np.asarray(pc.list_value_length(vectors).fill_null(-1), np.int64))
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b"", np.concatenate(lengths)
