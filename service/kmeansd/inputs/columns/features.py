"""A table's columns to its matrix of features, by a preprocessor."""

from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.cells import as_compared, categories_of, take_rows
from kmeansd.inputs.columns.measures import Measure
from kmeansd.inputs.columns.parallel import map_over
from kmeansd.inputs.preprocess.preprocessor import ColumnSpec, Prepared, Preprocessor
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, counted, quoted
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control

_NAMED = 5
_FAULTS_READ = 200  # of a column, for distinct ones to name
_MAX_WARNINGS = 10
_TILE_VALUES, _MIN_TILE_ROWS = 2**16, 128  # a tile stays in the cache while it is turned from columns to rows


def follow(
    table: Table, preprocessor: Preprocessor, names: list[str], measures: dict[str, Measure], control: Control
) -> Prepared:
    """`names` are the table's for the preprocessor's ingredients. A row with nothing but blanks gets no weight."""
    values, is_known = np.empty((table.rows, preprocessor.width)), np.zeros(table.rows, bool)
    offsets = accumulate((each.width for each in preprocessor.ingredients), initial=0)
    numeric, warnings = [], []
    for ingredient, name, offset in zip(preprocessor.ingredients, names, offsets, strict=False):
        control.check()
        if ingredient.categories:
            out = values[:, offset : offset + ingredient.width]
            if len(unseen := _write_categories(table.cells[name], ingredient, out, is_known, control)):
                warnings.append(_name_faults(table, name, unseen, "that the model has not seen"))
            continue
        numeric.append((measure := measures[name], ingredient.fill, offset))
        if measure.damaged:
            damaged = np.flatnonzero(np.isinf(measure.floats))
            warnings.append(_name_faults(table, name, damaged, "with no valid number, read as blank"))
        elif not measure.known:
            warnings.append(f"Column {quoted(name)} has no values, so the model's mean stands in for them.")
    if numeric:
        _write_numbers(numeric, values, is_known, control)
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"{len(warnings) - _MAX_WARNINGS:,} more columns have such cells."]
    prepared = Prepared(table, preprocessor, values, warnings=warnings)
    if len(blank := np.flatnonzero(~is_known)):
        prepared.weights = is_known.astype(np.float64)
        warnings.append(
            f"Found {counted(len(blank), 'row')} with nothing but blanks, labelled by the column means and moving no "
            f"centre: row {', '.join(map(str, blank[:_NAMED]))} (counted from 0)."
        )
    return prepared


def _write_numbers(
    columns: list[tuple[Measure, float, int]], values: Floats, is_known: Numbers, control: Control
) -> None:
    """Each column comes with what fills its blanks, and its place in `values`."""
    measures, fills, offsets = zip(*columns, strict=True)
    places = slice(None) if len(columns) == values.shape[1] else np.array(offsets)
    gapped = [place for place, each in enumerate(measures) if each.known < len(values)]
    step = max(_TILE_VALUES // len(columns), _MIN_TILE_ROWS)

    def write(start: int) -> None:
        control.check()
        rows = slice(start, start + step)
        tile = np.array([each.floats[rows] for each in measures])
        is_finite = np.isfinite(with_gaps := tile[gapped])
        tile[gapped] = np.where(is_finite, with_gaps, gap_fills)
        is_known[rows] |= len(gapped) < len(columns) or is_finite.any(axis=0)
        values[rows, places] = tile.T

    gap_fills = np.array(fills)[gapped, None]
    map_over(write, range(0, len(values), step), len(values), len(columns))


def _write_categories(
    cells: pa.ChunkedArray, ingredient: ColumnSpec, out: Floats, is_known: Numbers, control: Control
) -> Indices:
    """Returns the rows with a value that the preprocessor lacks."""
    if pa.types.is_nested(cells.type):
        raise BadInputError(f"Column {quoted(ingredient.name)} must hold text, not {str(cells.type)[:40]}.")
    words, codes = categories_of(cells, control)
    places = pc.index_in(as_compared(words), as_compared(pa.array(ingredient.categories))).fill_null(-1)
    which, is_filled = np.append(places, -1)[codes], codes >= 0
    step = max(_TILE_VALUES // out.shape[1], _MIN_TILE_ROWS)
    for start in range(0, len(out), step):
        control.check()
        rows = slice(start, start + step)
        np.equal(which[rows, None], np.arange(out.shape[1]), out=out[rows])
        out[rows][~is_filled[rows]] = ingredient.shares
    is_known |= is_filled
    return np.flatnonzero(is_filled & (which < 0))


def _name_faults(table: Table, name: str, rows: Indices, fault: str) -> str:
    first_rows: dict[str, int] = {}
    for row, cell in zip(rows, take_rows(table.cells.select([name]), rows[:_FAULTS_READ])[0].to_pylist(), strict=False):
        first_rows.setdefault(str(cell), row)
    cells = ", ".join(f"{quoted(cell)} in row {row}" for cell, row in list(first_rows.items())[:_NAMED])
    return f"Column {quoted(name)} has {counted(len(rows), 'cell')} {fault}: {cells} (counted from 0)."
