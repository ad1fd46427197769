"""Tables from JSON or Python values: a list of records, or an object of columns or records."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from kmeansd.inputs.body import check_width
from kmeansd.inputs.columns.names import unique_names
from kmeansd.inputs.readers.json_records import BATCH_ROWS
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError, TooLargeError, counted, quoted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

_MAX_LONE_KEYS = 1000
_PYTHON_GROWTH = 8  # from values in Arrow to objects and their texts
_NO_CONTROL = Control()


def from_records(records: Iterable[Any], limits: Limits, control: Control = _NO_CONTROL) -> Table:
    """A batch at a time, so that few Python objects are alive at once."""
    columns: dict[Any, list[pa.Array]] = {}
    uses: Counter[Any] = Counter()  # of each key, in the batches whose records differ
    rows, remaining = 0, iter(records)
    while batch := list(islice(remaining, BATCH_ROWS)):
        if not all(are_objects := list(map(isinstance, batch, repeat(dict)))):
            raise BadInputError(f"Row {rows + are_objects.index(False)} is not an object, as row 0 is.")
        keys = list(chain.from_iterable(batch))
        by_column: Iterator[list[Any] | None]
        if keys == list(columns) * len(batch):  # as nearly always, so no key needs looking up
            flat = list(chain.from_iterable(map(dict.values, batch)))
            by_column = (flat[place :: len(columns)] for place in range(len(columns)))
        else:
            uses.update(keys)
            _refuse_lone_keys(uses, rows + len(batch))
            check_width(len(uses), limits)
            limits.memory.add(kept=COLUMN_BYTES * (len(uses) - len(columns)))
            blanks, present = [pa.nulls(rows)] if rows else [], dict.fromkeys(keys)
            columns |= {name: blanks.copy() for name in present if name not in columns}
            by_column = ([record.get(name) for record in batch] if name in present else None for name in columns)
        _check_cells(rows + len(batch), len(columns), limits)
        absent = pa.nulls(len(batch))
        for parts, cells in zip(columns.values(), by_column, strict=True):
            control.check()
            parts.append(absent if cells is None else column_of(cells))
            limits.memory.add(kept=0 if cells is None else parts[-1].nbytes + CHUNK_BYTES)
        rows += len(batch)
    return _table(columns, [_joined(parts, rows, limits, control) for parts in columns.values()])


def _refuse_lone_keys(uses: Counter[Any], rows: int) -> None:
    """Keys that hold data, such as ids, would make a table of every record by every record."""
    if min(rows, len(uses)) > _MAX_LONE_KEYS:
        lone = [key for key, count in uses.items() if count == 1]
        if len(lone) > max(_MAX_LONE_KEYS, 0.9 * len(uses)):
            raise BadInputError(
                f"In the first {rows:,} records, {len(lone):,} keys occur only once, such as {quoted(str(lone[0]))}. "
                "Each key is a column, so records must share their keys. Send an id as a value, not as a key."
            )


def _check_cells(rows: int, keys: int, limits: Limits) -> None:
    if 8 * rows * keys > limits.body_bytes:
        raise TooLargeError(
            f"Each distinct key is a column, and {rows:,} rows of {keys:,} columns are over the limit of "
            f"{limits.body_bytes:,} bytes."
        )


def _joined(parts: list[pa.Array], rows: int, limits: Limits, control: Control) -> pa.Array:
    if len(parts) == 1:
        return parts[0]
    control.check()
    size = 8 * rows + sum(part.nbytes for part in parts if part.null_count < len(part))
    limits.memory.add(kept=size)
    if len(kinds := {part.type for part in parts} - {pa.null()}) != 1:
        limits.memory.add(scratch=_PYTHON_GROWTH * size)
        return column_of([cell for part in parts for cell in part.to_pylist()])
    [kind] = kinds
    return pa.chunked_array([part.cast(kind) for part in parts]).combine_chunks()


def from_object(entries: Mapping[Any, Any], limits: Limits, control: Control = _NO_CONTROL) -> Table:
    """An object of columns, of records by their keys, or around one list of records, as in {"customers": [...]}."""
    if _are_rows(entries):
        return from_records(entries.values(), limits, control)
    only = next(iter(entries.values())) if len(entries) == 1 else None
    if isinstance(only, list) and only and isinstance(only[0], dict):
        return from_records(only, limits, control)
    return _from_columns(entries, limits, control)


def _from_columns(columns: Mapping[Any, Any], limits: Limits, control: Control) -> Table:
    """Each column is a list, or an object keyed by row as pandas writes it. Plain values are a single record."""
    check_width(len(columns), limits)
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
        arrays.append(column_of(cells))
    return _table(columns, arrays)


def _table(names: Iterable[Any], columns: list[pa.Array]) -> Table:
    headings = [str(name).encode(errors="replace").decode() for name in names]
    if not columns or not len(columns[0]):
        raise BadInputError("The table has no rows, or no columns.")
    for name, cells in zip(headings, columns, strict=True):
        if len(cells) != len(columns[0]):
            raise BadInputError(
                f"Column {quoted(name)} has {counted(len(cells), 'row')}, but the first has {len(columns[0])}."
            )
    return Table(pa.table(columns, unique_names(headings)), headings)


def _are_rows(entries: Mapping[Any, Any]) -> bool:
    """Whether an object of objects has a record under each key: the rows are the numbered side, or else the longer."""
    if not entries or not all(isinstance(each, dict) for each in entries.values()):
        return False
    first = next(iter(entries.values()))
    outer, inner = ((all(str(key).isdigit() for key in keys), len(keys)) for keys in (entries, first))
    return outer > inner


def column_of(cells: Any) -> pa.Array:
    """Of their common type, or else as text, which is then read like a CSV's."""
    kinds = set(map(type, cells)) - {type(None)}
    if dict not in kinds and not (bool in kinds and len(kinds) > 1):
        try:
            return pa.array(cells)
        except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
            pass
    return pa.array([None if cell is None else _text(cell).encode(errors="replace") for cell in cells], pa.string())


def _text(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, dict | list) else str(cell)
