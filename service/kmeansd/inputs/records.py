"""Tables from JSON or Python values: a list of records, or an object of columns or records."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from kmeansd.errors import BadInputError, counted, quoted
from kmeansd.inputs.body import check_expanded, check_width
from kmeansd.inputs.column_names import unique_names
from kmeansd.inputs.source import Table
from kmeansd.limits import Limits

_BATCH_ROWS = 128


def from_records(records: Iterable[Any], limits: Limits) -> Table:
    columns: dict[str, list[Any]] = {}
    rows, remaining = 0, iter(records)
    while batch := list(islice(remaining, _BATCH_ROWS)):
        if not all(are_objects := list(map(isinstance, batch, repeat(dict)))):
            raise BadInputError(f"Row {rows + are_objects.index(False)} is not an object, as row 0 is.")
        new = [name for name in dict.fromkeys(chain.from_iterable(batch)) if name not in columns]
        check_width(len(columns) + len(new), limits)
        check_expanded(8 * rows * (len(columns) + len(new)), limits)
        columns |= {name: [None] * rows for name in new}
        for name, cells in columns.items():
            cells.extend(map(dict.get, batch, repeat(name)))
        rows += len(batch)
    return _from_columns(columns, limits)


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
    headings = [str(name).encode(errors="replace").decode() for name in columns]
    values = list(columns.values())
    if all(isinstance(cells, dict) for cells in values):
        rows = dict.fromkeys(row for cells in values for row in cells)
        check_expanded(8 * len(rows) * len(values), limits)
        values = [[cells.get(row) for row in rows] for cells in values]
    elif any(isinstance(cells, str | dict) or not hasattr(cells, "__len__") for cells in values):
        values = [[cell] for cell in values]
    if not values or not len(values[0]):
        raise BadInputError("The table has no rows, or no columns.")
    for name, cells in zip(headings, values, strict=True):
        if len(cells) != len(values[0]):
            raise BadInputError(
                f"Column {quoted(name)} has {counted(len(cells), 'row')}, but the first has {len(values[0])}."
            )
    return Table(pa.table(list(map(column_of, values)), unique_names(headings)), headings)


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
