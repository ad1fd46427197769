"""Guesses which rows below the header are not data, and drops them: repeated headers, notes, footers and totals.

A row of totals would get a cluster of its own, and squash every other row together.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.cells import count_threads, is_blank, make_unique_names, map_batches, read_first_bytes, take_rows
from kmeansd.inputs.numbers import Notation, find_fitting_marks, is_number, parse_numbers
from kmeansd.inputs.sniff.header import NO_ROWS, Header
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, counted, quoted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.control import Control

_NOTES_SHOWN = 3
_PADDING = " \t\ufeff"
_FOOTER_ROWS = 8
_SAMPLED_HEADINGS = 100
_SEARCHED_ROWS, _BYTES_PER_SEARCHED_ROW = 2**16, 60  # on each thread
_BYTES_PER_SPARSE_ROW = 150  # the arrays of _drop_notes, and a string

_TOTAL_LABEL = re.compile(
    r"(?:(?:grand |sub[- ]?)?totals?|sum|average|mean|median|gesamt|summe|итого|всего|合计|合計):?"
)
_SUBTOTAL = r"(?i)^\s*sub[- ]?total\b"
_GROUP_TOTAL = r"(?i)\S total\s*$"  # Excel's "North Total"
_CELLS_READ = 12  # of a row
_NEIGHBOUR_ROWS = 20
_SUMMED_ROW_COUNTS = range(6, 100_000)  # Fewer rows add up by chance, and nobody sums more by hand.


def build_table(
    grid: pa.Table, header: Header, warnings: list[str], limits: Limits, control: Control, delimiter: str | None = None
) -> Table:
    """Build a table from a grid of strings. A row that the reader knows to be blank or a note ends in a null."""
    if not grid.num_rows:
        raise BadInputError(NO_ROWS)
    searched = min(grid.num_rows, count_threads(*grid.shape) * _SEARCHED_ROWS)
    limits.memory.add(kept=_BYTES_PER_SEARCHED_ROW * searched + grid.num_rows)
    headings = header.headings
    kept = np.ones(grid.num_rows, bool)
    repeats = _find_repeated_headers(grid, headings, control) if headings else np.empty(0, np.int64)
    kept[repeats] = False
    if len(repeats):
        warnings.append(f"Skipped {counted(len(repeats), 'repeat')} of the header.")
    if notes := _drop_notes(grid, kept, limits, control) + _drop_footer(grid, kept) + _drop_totals(grid, kept):
        shown = ", ".join(map(quoted, notes[:_NOTES_SHOWN]))
        warnings.append(f"Skipped {counted(len(notes), 'row')} of titles, notes or totals: {shown}.")
    if not kept.any():
        raise BadInputError(NO_ROWS)
    n_columns = grid.num_columns
    while (
        n_columns > 1
        and not (headings and headings[n_columns - 1].strip())
        and not _is_filled(grid[n_columns - 1]).any()
    ):
        control.check()
        n_columns -= 1
    cells = grid.select(range(n_columns))
    if not kept.all():
        limits.memory.add(kept=_count_copied_bytes(cells, kept) + 8 * len(kept))
        cells = take_rows(cells, np.flatnonzero(kept), control)
    headings = headings and headings[:n_columns]
    names = make_unique_names(headings or [""] * n_columns)
    return Table(cells.rename_columns(names), headings, delimiter, warnings=tuple(warnings))


def _count_copied_bytes(cells: pa.Table, kept: Numbers) -> int:
    """Count the bytes of the batches that lose a row, since those are copied."""
    return sum(map_batches(lambda start, batch: 0 if kept[start : start + len(batch)].all() else batch.nbytes, cells))


def _is_filled(cells: pa.ChunkedArray) -> Numbers:
    return np.concatenate([np.empty(0, bool), *map(_is_chunk_filled, cells.chunks)])


def _is_chunk_filled(cells: pa.Array) -> Numbers:
    is_filled = read_first_bytes(cells) > ord(" ")
    if len(unsure := np.flatnonzero(~is_filled)):
        is_filled[unsure] = np.asarray(pc.binary_length(pc.ascii_trim_whitespace(cells.take(unsure))).fill_null(0)) > 0
    return is_filled


def _find_matching_rows(
    grid: pa.Table, misses: Callable[[int, pa.Array], Numbers], max_misses: int, control: Control
) -> tuple[Indices, Numbers]:
    """Return the rows with at most `max_misses` misses, and their misses. Most drop out in a few columns."""

    def search(start: int, batch: pa.RecordBatch) -> tuple[Indices, Numbers]:
        rows, missed = np.arange(batch.num_rows), np.zeros(batch.num_rows, np.uint8)
        for index in range(batch.num_columns):
            control.check()
            missed += misses(index, batch[index] if len(rows) == batch.num_rows else batch[index].take(rows))
            if index >= max_misses:
                rows, missed = rows[missed <= max_misses], missed[missed <= max_misses]
            if not len(rows):
                break
        return start + rows, missed

    rows, missed = zip(*map_batches(search, grid, _SEARCHED_ROWS), strict=True)
    return np.concatenate(rows), np.concatenate(missed)


def _find_repeated_headers(grid: pa.Table, headings: list[str], control: Control) -> Indices:
    """Find the rows that repeat the header, in any letter case and with a name or two changed."""
    words = sum(not is_number(heading) and not is_blank(heading) for heading in headings[:_SAMPLED_HEADINGS])
    if not words:
        return np.empty(0, np.int64)

    def differs(index: int, cells: pa.Array) -> Numbers:
        heading, first = headings[index].strip(_PADDING).encode().lower(), read_first_bytes(cells)
        is_different: Numbers = (first != heading.ljust(1)[0]) & (first != heading.upper().ljust(1)[0])
        is_different &= (first > ord(" ")) & (first != BOM_UTF8[0])
        if len(unsure := np.flatnonzero(~is_different)):
            lowered = pc.ascii_lower(pc.utf8_trim(cells.take(unsure), _PADDING)).fill_null("")
            is_different[unsure] = np.asarray(pc.not_equal(lowered, heading.decode()))
        return is_different

    return _find_matching_rows(grid, differs, min(words // 4, 2), control)[0]


def _drop_notes(grid: pa.Table, kept: Numbers, limits: Limits, control: Control) -> list[str]:
    """Clear `kept` for notes and for the empty rows around them. A lone empty row amid the data stays."""
    max_filled = 1 if grid.num_columns > 1 else 0
    rows, filled = _find_matching_rows(grid, lambda _, cells: _is_chunk_filled(cells), max_filled, control)
    if not len(rows):
        return []
    limits.memory.add(scratch=len(rows) * (_BYTES_PER_SPARSE_ROW + 3 * grid.nbytes // grid.num_rows))
    sparse = take_rows(grid, rows, control)
    texts = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*sparse.columns, "", null_handling="replace"))
    is_marked = np.asarray(sparse.columns[-1].is_null())
    has_words = np.asarray(pc.match_substring_regex(texts, r"\pL.*\s|^[#`(]|^[-=_*]{3}"))
    is_misplaced = has_words & _is_filled(sparse[0]) & _seems_numeric(grid[0]) & (grid.num_columns > 2)
    # A run of such rows that ends the table, or leads to a repeated header, is a break from its first empty row on.
    run = np.cumsum(np.diff(rows, prepend=-2) > 1) - 1
    after_run = rows[np.diff(rows, append=-2) != 1] + 1
    ends_table, ends_section = (after_run == len(kept))[run], ~np.append(kept, True)[after_run][run]
    last_empty = np.maximum.accumulate(np.where(filled == 0, run, -1))
    is_break = ((ends_table | ends_section) & (last_empty == run)) | (ends_section & has_words)
    dropped = is_marked | is_misplaced | is_break
    kept[rows[dropped]] = False
    return list(texts.filter(dropped & (filled > 0)).to_pylist())


def _drop_footer(grid: pa.Table, kept: Numbers) -> list[str]:
    """Clear `kept` for pairs such as "Exported by,Ann" that follow an empty row at the end of a wider table."""
    notes: list[str] = []
    for row in islice(_iter_last_rows(kept), _FOOTER_ROWS) if grid.num_columns > 3 else ():
        cells = list(islice(filter(None, ((column[row].as_py() or "").strip() for column in grid.columns)), 3))
        if not cells and notes:
            kept[row:] = False
            return notes
        if len(cells) != 2 or is_number(cells[0]):
            break
        notes.insert(0, " ".join(cells))
    return []


def _seems_numeric(cells: pa.ChunkedArray) -> bool:
    return sum(is_number(cell) for cell in cells[:50].to_pylist() if cell) > min(len(cells), 50) / 2


def _drop_totals(grid: pa.Table, kept: Numbers) -> list[str]:
    """Clear `kept` for closing totals, subtotals, and a first or last row that adds up. Return their labels."""
    labels = _drop_closing_totals(grid, kept)
    if grid.num_rows in _SUMMED_ROW_COUNTS:
        pattern = f"{_SUBTOTAL}|{_GROUP_TOTAL}" if labels else _SUBTOTAL
        subtotals = kept & np.asarray(pc.match_substring_regex(grid[0], pattern).fill_null(False))
        if subtotals.sum() < kept.sum() / 2:
            labels += grid[0].filter(subtotals).to_pylist()
            kept[subtotals] = False
        for row in np.flatnonzero(kept)[[0, -1]].tolist() if kept.sum() in _SUMMED_ROW_COUNTS else ():
            if _is_sum_of_the_rest(grid, kept, row):
                labels.append(_read_filled_cells(grid, row)[0][1])
                kept[row] = False
    return labels


def _iter_last_rows(kept: Numbers) -> Iterator[int]:
    """Yield the kept rows from the last one backwards, short of the first two."""
    return islice((row for row in reversed(range(len(kept))) if kept[row]), max(int(np.count_nonzero(kept)) - 2, 0))


def _drop_closing_totals(grid: pa.Table, kept: Numbers) -> list[str]:
    """Clear `kept` for the labelled totals at the end, and for the empty rows above them."""
    labels: list[str] = []
    for row in _iter_last_rows(kept):
        if cells := _read_filled_cells(grid, row):
            index, label = cells[0]
            if not _TOTAL_LABEL.fullmatch(label.lower()) or pc.sum(pc.equal(grid[index], grid[index][row])).as_py() > 1:
                break  # A repeated label is one of the column's values.
            labels.insert(0, label)
        elif not labels or any(column[row].as_py() for column in grid.columns):
            break
        kept[row] = False
    return labels


def _is_sum_of_the_rest(grid: pa.Table, kept: Numbers, row: int) -> bool:
    """Two columns must add up, and half of those where the row has a number. The others may hold means."""
    cells = ((grid.field(index).name, find_fitting_marks(cell)) for index, cell in _read_filled_cells(grid, row))
    notations = {name: Notation(marks[0]) for name, marks in cells if marks}
    sums, needed, near = 0, max(2, len(notations) / 2), max(row - _NEIGHBOUR_ROWS, 0)
    neighbours = parse_numbers(grid.select(list(notations))[near : row + _NEIGHBOUR_ROWS], notations).values()
    if sum(abs(each.floats[row - near]) >= max(-each.low, each.high) for each in neighbours) < needed:
        return False  # A sum exceeds the rows near it, so few tables need parsing in full.
    for values, *_ in parse_numbers(grid, notations).values():
        addends = values[kept & np.isfinite(values) & (values != 0)] / 2 / len(values)  # so that no sum overflows
        sums += len(addends) > 4 and bool(np.isclose(addends.sum(), values[row] / len(values), 2e-4, 0))
    return sums >= needed


def _read_filled_cells(grid: pa.Table, row: int) -> list[tuple[int, str]]:
    cells = (grid[index][row].as_py() or "" for index in range(min(grid.num_columns, _CELLS_READ)))
    return [(index, cell.strip()) for index, cell in enumerate(cells) if not is_blank(cell)]
