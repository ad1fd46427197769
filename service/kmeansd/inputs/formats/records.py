"""Tables from JSON or Python values: a list of records, or an object of columns or records."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from kmeansd.errors import BadInputError, counted, quoted
from kmeansd.inputs.body import check_expanded, check_width
from kmeansd.inputs.columns.names import unique_names
from kmeansd.inputs.source import Table
from kmeansd.limits import Limits

_BATCH_ROWS = 512


def from_records(records: Iterable[Any], limits: Limits) -> Table:
    """A batch at a time, so that few Python objects are alive at once."""
    columns: dict[Any, list[pa.Array]] = {}
    rows, remaining = 0, iter(records)
    while batch := list(islice(remaining, _BATCH_ROWS)):
        if not all(are_objects := list(map(isinstance, batch, repeat(dict)))):
            raise BadInputError(f"Row {rows + are_objects.index(False)} is not an object, as row 0 is.")
        keys = list(chain.from_iterable(batch))
        if keys == list(columns) * len(batch):  # as nearly always, so no key needs looking up
            flat = list(chain.from_iterable(map(dict.values, batch)))
            by_column = (flat[place :: len(columns)] for place in range(len(columns)))
        else:
            blanks = [pa.nulls(rows)] if rows else []
            columns |= {name: blanks.copy() for name in dict.fromkeys(keys) if name not in columns}
            by_column = ([record.get(name) for record in batch] for name in columns)
        check_width(len(columns), limits)
        check_expanded(8 * (rows + len(batch)) * len(columns), limits)
        for parts, cells in zip(columns.values(), by_column, strict=True):
            parts.append(column_of(cells))
        rows += len(batch)
    return _table(columns, list(map(_joined, columns.values())))


def _joined(parts: list[pa.Array]) -> pa.Array:
    if len(parts) == 1:
        return parts[0]
    if len(kinds := {part.type for part in parts} - {pa.null()}) != 1:
        return column_of([cell for part in parts for cell in part.to_pylist()])
    [kind] = kinds
    return pa.chunked_array([part.cast(kind) for part in parts]).combine_chunks()


def from_object(entries: Mapping[Any, Any], limits: Limits) -> Table:
    """An object of columns, of records by their keys, or around one list of records, as in {"customers": [...]}."""
    if _are_rows(entries):
        return from_records(entries.values(), limits)
    only = next(iter(entries.values())) if len(entries) == 1 else None
    if isinstance(only, list) and only and isinstance(only[0], dict):
        return from_records(only, limits)
    return _from_columns(entries, limits)


def _from_columns(columns: Mapping[Any, Any], limits: Limits) -> Table:
    """Each column is a list, or an object keyed by row as pandas writes it. Plain values are a single record."""
    check_width(len(columns), limits)
    values = list(columns.values())
    if all(isinstance(cells, dict) for cells in values):
        rows = dict.fromkeys(row for cells in values for row in cells)
        check_expanded(8 * len(rows) * len(values), limits)
        values = [[cells.get(row) for row in rows] for cells in values]
    elif any(isinstance(cells, str | dict) or not hasattr(cells, "__len__") for cells in values):
        values = [[cell] for cell in values]
    return _table(columns, list(map(column_of, values)))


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
