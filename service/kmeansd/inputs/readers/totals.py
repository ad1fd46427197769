"""Rows that sum up a table. One of them would win a cluster of its own, and squash every other row together."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.measures import measure_columns
from kmeansd.inputs.columns.numbers import Notation
from kmeansd.inputs.columns.spelling import is_blank, marks_that_fit
from kmeansd_kernels.arrays import Numbers

_LABEL = re.compile(r"(?:(?:grand |sub[- ]?)?totals?|sum|average|mean|median|gesamt|summe|итого|всего|合计|合計):?")
_SUBTOTAL = r"(?i)^\s*sub[- ]?total\b"
_GROUP_TOTAL = r"(?i)\S total\s*$"  # Excel's "North Total"
_CELLS_READ = 12  # of a row
_NEIGHBOURS = 20
_ADDED_ROWS = range(6, 100_000)  # fewer rows add up by chance, and nobody sums more by hand


def drop_totals(grid: pa.Table, kept: Numbers) -> list[str]:
    """Clears `kept` for totals at the end, subtotals, and a first or last row that adds up. Returns their labels."""
    labels = _drop_closing_totals(grid, kept)
    if grid.num_rows in _ADDED_ROWS:
        pattern = f"{_SUBTOTAL}|{_GROUP_TOTAL}" if labels else _SUBTOTAL
        subtotals = kept & np.asarray(pc.match_substring_regex(grid[0], pattern).fill_null(False))
        if subtotals.sum() < kept.sum() / 2:
            labels += grid[0].filter(subtotals).to_pylist()
            kept[subtotals] = False
        for row in np.flatnonzero(kept)[[0, -1]].tolist() if kept.sum() in _ADDED_ROWS else ():
            if _is_sum_of_the_rest(grid, kept, row):
                labels.append(_filled_cells(grid, row)[0][1])
                kept[row] = False
    return labels


def rows_from_the_end(kept: Numbers) -> Iterator[int]:
    """Those that are kept, short of the first two."""
    return islice((row for row in reversed(range(len(kept))) if kept[row]), max(int(np.count_nonzero(kept)) - 2, 0))


def _drop_closing_totals(grid: pa.Table, kept: Numbers) -> list[str]:
    """With the empty rows above them."""
    labels: list[str] = []
    for row in rows_from_the_end(kept):
        if cells := _filled_cells(grid, row):
            place, label = cells[0]
            if not _LABEL.fullmatch(label.lower()) or pc.sum(pc.equal(grid[place], grid[place][row])).as_py() > 1:
                break  # a repeated label is one of the column's values
            labels.insert(0, label)
        elif not labels or any(column[row].as_py() for column in grid.columns):
            break
        kept[row] = False
    return labels


def _is_sum_of_the_rest(grid: pa.Table, kept: Numbers, row: int) -> bool:
    """In two columns, and half of those where it has a number; the others may hold means or rates."""
    cells = ((grid.field(place).name, marks_that_fit(cell)) for place, cell in _filled_cells(grid, row))
    notations = {name: Notation(marks[0]) for name, marks in cells if marks}
    sums, needed, near = 0, max(2, len(notations) / 2), max(row - _NEIGHBOURS, 0)
    neighbours = measure_columns(grid.select(list(notations))[near : row + _NEIGHBOURS], notations).values()
    if sum(abs(each.floats[row - near]) >= max(-each.low, each.high) for each in neighbours) < needed:
        return False  # a sum tops the rows near it, so few tables need parsing in full
    for values, *_ in measure_columns(grid, notations).values():
        addends = values[kept & np.isfinite(values) & (values != 0)] / 2 / len(values)  # so that no sum overflows
        sums += len(addends) > 4 and bool(np.isclose(addends.sum(), values[row] / len(values), 2e-4, 0))
    return sums >= needed


def _filled_cells(grid: pa.Table, row: int) -> list[tuple[int, str]]:
    cells = (grid[place][row].as_py() or "" for place in range(min(grid.num_columns, _CELLS_READ)))
    return [(place, cell.strip()) for place, cell in enumerate(cells) if not is_blank(cell)]
