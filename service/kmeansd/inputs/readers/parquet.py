"""Parquet. Its footer tells what the columns will take before any is decoded."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow.parquet import ColumnChunkMetaData, ColumnSchema, ParquetFile

from kmeansd.inputs.body import Buffer, check_expanded, check_width
from kmeansd.inputs.readers.columnar import claim_decoded, damage_named, ordinary_schema, typed_table
from kmeansd.inputs.readers.spill import spill, spilled_columns
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, Table
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

_MIN_BYTES_PER_VALUE = 4
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT96": 12}  # any other takes 8, or its stated length
_DECIMAL_BYTES = 16
_VALUES_AT_ONCE, _COLUMNS_AT_ONCE = 2**24, 2**13  # a small part of a second, between looks at the control
_FOOTER_GROWTH = 20  # measured: a parsed footer, over its size in the file
_READER_BYTES = 8000  # measured, for each column that is being decoded


def read_parquet(body: Buffer, limits: Limits, control: Control) -> Table:
    footer = int.from_bytes(body[-8:-4], "little")
    limits.memory.add(kept=_FOOTER_GROWTH * footer if footer < len(body) else 0)
    with damage_named("Parquet", limits):
        file = ParquetFile(pa.BufferReader(body))
        check_width(file.metadata.num_columns, limits)
        control.check()
        schema, leaves, spilled = file.schema_arrow, list(file.schema), spilled_columns(file)
        _claim(file, leaves, tuple(f"{name}." for name in spilled), limits, control)
        # Text is read as dictionaries first, since one long value may stand for millions of cells.
        # Within a nested view, Arrow could not cast it back.
        views = tuple(f"{each.name}." for each in schema if each.type.num_fields and "_view" in str(each.type))
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and not leaf.path.startswith(views)]
        as_dictionaries = ParquetFile(pa.BufferReader(body), metadata=file.metadata, read_dictionary=texts)
        control.check()
        rest = [name for name in schema.names if name not in spilled]
        cells = _read(as_dictionaries, rest, control)
        control.check()
        claim_decoded(cells, limits)
        if spilled:
            columns = [
                spill(file, name, spilled[name], limits, control) if name in spilled else cells[name]
                for name in schema.names
            ]
            cells = pa.table(columns, schema.names)
            for name in spilled:
                schema = schema.set(schema.get_field_index(name), cells.field(name))
        control.check()
        cells = cells.cast(ordinary_schema(schema))
        control.check()
        return typed_table(cells, limits)


def _claim(
    file: ParquetFile, leaves: list[ColumnSchema], spilled: tuple[str, ...], limits: Limits, control: Control
) -> None:
    """`spilled` are the starts of the paths whose values go to a file."""
    expanded, sizes = 0, [0]
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        control.check()
        chunks = list(map(group.column, range(len(leaves))))
        expanded += sum(max(each.total_uncompressed_size, each.num_values * _MIN_BYTES_PER_VALUE) for each in chunks)
        sizes += [_size(*pair) for pair in zip(leaves, chunks, strict=True) if not pair[0].path.startswith(spilled)]
    check_expanded(expanded, limits)
    # Arrow's buffers double as they grow, and levels lie beside the values, so what is being read is held twice.
    reading = min(sum(sizes), max(8 * _VALUES_AT_ONCE, max(sizes)))
    limits.memory.add(kept=sum(sizes) + (COLUMN_BYTES + _READER_BYTES) * len(leaves), scratch=reading)


def _size(leaf: ColumnSchema, chunk: ColumnChunkMetaData) -> int:
    width = max(_VALUE_BYTES.get(leaf.physical_type, 8), leaf.length)
    width += _DECIMAL_BYTES * (leaf.logical_type.type == "DECIMAL") + 4 * leaf.max_repetition_level
    texts = 2 * chunk.total_uncompressed_size if leaf.physical_type == "BYTE_ARRAY" else 0
    return int(chunk.num_values * width + chunk.num_values // 8 + texts + CHUNK_BYTES)


def _read(file: ParquetFile, names: list[str], control: Control) -> pa.Table:
    """Some row groups at a time, or some columns of a large one."""
    parts = []
    has_plain_names = len(set(names)) == len(names) and not any("." in name for name in names)
    is_whole = len(names) == len(file.schema_arrow)
    for groups, rows in _runs_of_groups(file, len(names)):
        step = max(1, min(_VALUES_AT_ONCE // max(rows, 1), _COLUMNS_AT_ONCE))
        subsets = [names[start : start + step] for start in range(0, len(names), step)]
        columns, fields = [], []
        for subset in subsets if has_plain_names and len(subsets) > 1 else [None if is_whole else names]:
            control.check()
            part = file.read_row_groups(groups, subset)
            part.validate(full=True)
            columns += part.columns
            fields += list(part.schema)
        parts.append(pa.table(columns, schema=pa.schema(fields)))
    return pa.concat_tables(parts) if parts else file.read()


def _runs_of_groups(file: ParquetFile, width: int) -> Iterator[tuple[list[int], int]]:
    """With the rows in each run."""
    run: list[int] = []
    rows = 0
    for group in range(file.num_row_groups):
        more = file.metadata.row_group(group).num_rows
        if run and (rows + more) * width > _VALUES_AT_ONCE:
            yield run, rows
            run, rows = [], 0
        run.append(group)
        rows += more
    if run:
        yield run, rows
