"""Builds tables from Python or parsed JSON values: a list of records, or a mapping of columns or records."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from kmeansd.inputs.body import check_columns
from kmeansd.inputs.cells import make_unique_names
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, RECORDS_PER_BATCH, Table
from kmeansd.schema.errors import BadInputError, TooLargeError, counted, quoted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

_MAX_UNIQUE_KEYS = 1000
_PYTHON_GROWTH = 8  # from values in Arrow to objects and their texts
_NO_CONTROL = Control()


def read_records(records: Iterable[Any], limits: Limits, control: Control = _NO_CONTROL) -> Table:
    """Read a batch at a time, so that few Python objects are alive at once."""
    columns: dict[Any, list[pa.Array]] = {}
    key_counts: Counter[Any] = Counter()  # of each key, in the batches whose records differ
    rows, remaining = 0, iter(records)
    while batch := list(islice(remaining, RECORDS_PER_BATCH)):
        if not all(are_objects := list(map(isinstance, batch, repeat(dict)))):
            raise BadInputError(f"Row {rows + are_objects.index(False)} is not an object, as row 0 is.")
        keys = list(chain.from_iterable(batch))
        by_column: Iterator[list[Any] | None]
        if keys == list(columns) * len(batch):  # In this usual case no key needs looking up.
            flat = list(chain.from_iterable(map(dict.values, batch)))
            by_column = (flat[index :: len(columns)] for index in range(len(columns)))
        else:
            key_counts.update(keys)
            _refuse_unique_keys(key_counts, rows + len(batch))
            check_columns(len(key_counts), limits)
            limits.memory.add(kept=COLUMN_BYTES * (len(key_counts) - len(columns)))
            blanks, present = [pa.nulls(rows)] if rows else [], dict.fromkeys(keys)
            columns |= {name: blanks.copy() for name in present if name not in columns}
            by_column = ([record.get(name) for record in batch] if name in present else None for name in columns)
        _check_cells(rows + len(batch), len(columns), limits)
        absent = pa.nulls(len(batch))
        for parts, cells in zip(columns.values(), by_column, strict=True):
            control.check()
            parts.append(absent if cells is None else build_column(cells))
            limits.memory.add(kept=0 if cells is None else parts[-1].nbytes + CHUNK_BYTES)
        rows += len(batch)
    return _assemble_table(columns, [_join_parts(parts, rows, limits, control) for parts in columns.values()])


def _refuse_unique_keys(key_counts: Counter[Any], rows: int) -> None:
    """Keys that hold data, such as ids, would make a table of every record by every record."""
    if min(rows, len(key_counts)) > _MAX_UNIQUE_KEYS:
        unique = [key for key, count in key_counts.items() if count == 1]
        if len(unique) > max(_MAX_UNIQUE_KEYS, 0.9 * len(key_counts)):
            raise BadInputError(
                f"In the first {rows:,} records, {len(unique):,} keys occur only once, such as "
                f"{quoted(str(unique[0]))}. Each key is a column, so records must share their keys. "
                "Send an id as a value, not as a key."
            )


def _check_cells(rows: int, keys: int, limits: Limits) -> None:
    if 8 * rows * keys > limits.body_bytes:
        raise TooLargeError(
            f"Each distinct key is a column, and {rows:,} rows of {keys:,} columns are over the limit of "
            f"{limits.body_bytes:,} bytes."
        )


def _join_parts(parts: list[pa.Array], rows: int, limits: Limits, control: Control) -> pa.Array:
    if len(parts) == 1:
        return parts[0]
    control.check()
    size = 8 * rows + sum(part.nbytes for part in parts if part.null_count < len(part))
    limits.memory.add(kept=size)
    if len(dtypes := {part.type for part in parts} - {pa.null()}) != 1:
        limits.memory.add(scratch=_PYTHON_GROWTH * size)
        return build_column([cell for part in parts for cell in part.to_pylist()])
    [dtype] = dtypes
    return pa.chunked_array([part.cast(dtype) for part in parts]).combine_chunks()


def read_mapping(entries: Mapping[Any, Any], limits: Limits, control: Control = _NO_CONTROL) -> Table:
    """Read a mapping of columns, of records by their keys, or around one list, as in {"customers": [...]}."""
    if _are_rows(entries):
        return read_records(entries.values(), limits, control)
    only = next(iter(entries.values())) if len(entries) == 1 else None
    if isinstance(only, list) and only and isinstance(only[0], dict):
        return read_records(only, limits, control)
    return _read_columns(entries, limits, control)


def _read_columns(columns: Mapping[Any, Any], limits: Limits, control: Control) -> Table:
    """Each column is a list, or an object keyed by row as pandas writes it. Plain values are a single record."""
    check_columns(len(columns), limits)
    limits.memory.add(kept=(COLUMN_BYTES + CHUNK_BYTES) * len(columns))
    values: Iterable[Any] = columns.values()
    if all(isinstance(cells, dict) for cells in values):
        rows = dict.fromkeys(row for cells in values for row in cells)
        _check_cells(len(rows), len(columns), limits)
        limits.memory.add(kept=8 * len(rows) * len(columns))
        values = ([cells.get(row) for row in rows] for cells in values)
    elif any(isinstance(cells, str | dict) or not hasattr(cells, "__len__") for cells in values):
        values = [[cell] for cell in values]
    arrays = []
    for cells in values:
        control.check()
        arrays.append(build_column(cells))
    return _assemble_table(columns, arrays)


def _assemble_table(names: Iterable[Any], columns: list[pa.Array]) -> Table:
    headings = [str(name).encode(errors="replace").decode() for name in names]
    if not columns or not len(columns[0]):
        raise BadInputError("The table has no rows, or no columns.")
    for name, cells in zip(headings, columns, strict=True):
        if len(cells) != len(columns[0]):
            raise BadInputError(
                f"Column {quoted(name)} has {counted(len(cells), 'row')}, but the first has {len(columns[0])}."
            )
    return Table(pa.table(columns, make_unique_names(headings)), headings)


def _are_rows(entries: Mapping[Any, Any]) -> bool:
    """Tell whether each key holds a record rather than a column. Rows are the numbered side, or else the longer."""
    if not entries or not all(isinstance(each, dict) for each in entries.values()):
        return False
    first = next(iter(entries.values()))
    outer, inner = ((all(str(key).isdigit() for key in keys), len(keys)) for keys in (entries, first))
    return outer > inner


def build_column(cells: Any) -> pa.Array:
    """Give the cells their common type, or else make them text, which is then parsed like a CSV's."""
    dtypes = set(map(type, cells)) - {type(None)}
    if dict not in dtypes and not (bool in dtypes and len(dtypes) > 1):
        try:
            return pa.array(cells)
        except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
            pass
    texts = [None if cell is None else _format_cell(cell).encode(errors="replace") for cell in cells]
    return pa.array(texts, pa.string())


def _format_cell(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, dict | list) else str(cell)
