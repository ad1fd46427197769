"""The last step in preparing a table: writes its parsed columns as a matrix of features, as a preprocessor says."""

from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.cells import fold_case, map_in_threads, take_rows
from kmeansd.inputs.numbers import ParsedNumbers
from kmeansd.inputs.preprocess.parse import ParsedColumn
from kmeansd.inputs.preprocess.preprocessor import ColumnSpec, Prepared, Preprocessor
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import counted, quoted
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control

_CELLS_SHOWN = 5
_BAD_CELLS_READ = 200  # of a column, to find distinct ones to show
_MAX_WARNINGS = 10
_TILE_VALUES, _MIN_TILE_ROWS = 2**16, 128  # A tile stays in the cache while it is transposed.


def transform(table: Table, columns: list[ParsedColumn], preprocessor: Preprocessor, control: Control) -> Prepared:
    """`columns` has one column for each of the preprocessor's specs."""
    values = np.empty((table.rows, preprocessor.width))
    has_value = np.zeros(table.rows, bool)
    n_blanks = sum(_count_blanks(*each, control) for each in zip(columns, preprocessor.column_specs, strict=True))
    blanks = np.zeros(values.shape, bool) if n_blanks else None
    offsets = accumulate((spec.n_features for spec in preprocessor.column_specs), initial=0)
    numeric, warnings = [], []
    for column, spec, offset in zip(columns, preprocessor.column_specs, offsets, strict=False):
        control.check()
        if spec.categories:
            unseen = _write_one_hot(column, spec, values[:, offset : offset + spec.n_features], has_value, control)
            if blanks is not None:
                blanks[column.parse_categories(control).codes < 0, offset : offset + spec.n_features] = True
            if len(unseen):
                warnings.append(_describe_bad_cells(column, unseen, "that the model has not seen"))
            continue
        assert column.numbers
        numeric.append((column.numbers, spec.fill, offset))
        if blanks is not None and column.numbers.n_valid < table.rows:
            blanks[:, offset] = ~np.isfinite(column.numbers.floats)
        if column.numbers.n_damaged:
            damaged = np.flatnonzero(np.isinf(column.numbers.floats))
            fault = "that the model has not seen" if spec.scores else "with no valid number"
            warnings.append(_describe_bad_cells(column, damaged, f"{fault}, read as blank"))
    if numeric:
        _write_numbers(numeric, values, has_value, control)
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"{len(warnings) - _MAX_WARNINGS:,} more columns have such cells."]
    blank_rows = None if has_value.all() else np.flatnonzero(~has_value)
    return Prepared(table, preprocessor, values, warnings=warnings, blanks=blanks, blank_rows=blank_rows)


def _count_blanks(column: ParsedColumn, spec: ColumnSpec, control: Control) -> int:
    if spec.categories:
        column.parse_categories(control)
    return column.count_blanks()


def _write_numbers(
    columns: list[tuple[ParsedNumbers, float, int]], values: Floats, has_value: Numbers, control: Control
) -> None:
    """Write the numeric features. Each column comes with the value for its blanks and its index in `values`."""
    parsed, fills, offsets = zip(*columns, strict=True)
    features = slice(None) if len(columns) == values.shape[1] else np.array(offsets)
    with_blanks = [index for index, each in enumerate(parsed) if each.n_valid < len(values)]
    blank_fills = np.array(fills)[with_blanks, None]
    step = max(_TILE_VALUES // len(columns), _MIN_TILE_ROWS)

    def write(start: int) -> None:
        control.check()
        rows = slice(start, start + step)
        tile = np.array([each.floats[rows] for each in parsed])
        is_finite = np.isfinite(partial_columns := tile[with_blanks])
        tile[with_blanks] = np.where(is_finite, partial_columns, blank_fills)
        has_value[rows] |= len(with_blanks) < len(columns) or is_finite.any(axis=0)
        values[rows, features] = tile.T

    map_in_threads(write, range(0, len(values), step), len(values), len(columns))


def _write_one_hot(
    column: ParsedColumn, spec: ColumnSpec, out: Floats, has_value: Numbers, control: Control
) -> Indices:
    """Write one column's features, and return the rows whose category the spec lacks."""
    categories, codes = column.parse_categories(control)
    features = pc.index_in(fold_case(categories), fold_case(pa.array(spec.categories))).fill_null(-1)
    row_features, is_filled = np.append(features, -1)[codes], codes >= 0
    step = max(_TILE_VALUES // out.shape[1], _MIN_TILE_ROWS)
    for start in range(0, len(out), step):
        control.check()
        rows = slice(start, start + step)
        np.equal(row_features[rows, None], np.arange(out.shape[1]), out=out[rows])
        out[rows][~is_filled[rows]] = spec.shares
    has_value |= is_filled
    return np.flatnonzero(is_filled & (row_features < 0))


def _describe_bad_cells(column: ParsedColumn, rows: Indices, fault: str) -> str:
    first_rows: dict[str, int] = {}
    bad_cells = take_rows(column.table.cells.select([column.index]), rows[:_BAD_CELLS_READ])[0].to_pylist()
    for row, cell in zip(rows, bad_cells, strict=False):
        first_rows.setdefault(str(cell), row)
    cells = ", ".join(f"{quoted(cell)} in row {row}" for cell, row in list(first_rows.items())[:_CELLS_SHOWN])
    return f"Column {quoted(column.name)} has {counted(len(rows), 'cell')} {fault}: {cells} (counted from 0)."
