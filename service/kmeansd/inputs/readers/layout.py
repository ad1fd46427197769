"""Below the header: rows that are no data, such as repeated headers, notes and totals, are taken out."""

from collections.abc import Callable
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.cells import take_rows
from kmeansd.inputs.columns.names import unique_names
from kmeansd.inputs.columns.parallel import map_batches, threads_for
from kmeansd.inputs.columns.spelling import is_blank, is_number
from kmeansd.inputs.readers.header import NO_ROWS, Top
from kmeansd.inputs.readers.totals import drop_totals, rows_from_the_end
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, counted, quoted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.control import Control

_NAMED = 3
_FOOTER_ROWS = 8
_HEADINGS_JUDGED = 100
_SEARCHED_ROWS, _BYTES_PER_SEARCHED_ROW = 2**16, 60  # on each thread
_BYTES_PER_SPARSE_ROW = 150  # the arrays of _drop_notes, and a string


def tidy(
    grid: pa.Table, top: Top, warnings: list[str], limits: Limits, control: Control, delimiter: str | None = None
) -> Table:
    """`grid` holds strings. A row that the reader knows to be blank or a note has a null in its last cell."""
    if not grid.num_rows:
        raise BadInputError(NO_ROWS)
    searched = min(grid.num_rows, threads_for(*grid.shape) * _SEARCHED_ROWS)
    limits.memory.add(kept=_BYTES_PER_SEARCHED_ROW * searched + grid.num_rows)
    headings = top.headings
    kept = np.ones(grid.num_rows, bool)
    repeats = _repeated_headers(grid, headings, control) if headings else np.empty(0, np.int64)
    kept[repeats] = False
    if len(repeats):
        warnings.append(f"Skipped {counted(len(repeats), 'repeat')} of the header.")
    if notes := _drop_notes(grid, kept, limits, control) + _drop_footer(grid, kept) + drop_totals(grid, kept):
        shown = ", ".join(map(quoted, notes[:_NAMED]))
        warnings.append(f"Skipped {counted(len(notes), 'row')} of titles, notes or totals: {shown}.")
    if not kept.any():
        raise BadInputError(NO_ROWS)
    width = grid.num_columns
    while width > 1 and not (headings and headings[width - 1].strip()) and not _is_filled(grid[width - 1]).any():
        control.check()
        width -= 1
    cells = grid.select(range(width))
    if not kept.all():
        limits.memory.add(kept=_bytes_of_broken_batches(cells, kept) + 8 * len(kept))
        cells = take_rows(cells, np.flatnonzero(kept), control)
    headings = headings and headings[:width]
    names = unique_names(headings or [""] * width)
    return Table(cells.rename_columns(names), headings, delimiter, warnings=tuple(warnings))


def _bytes_of_broken_batches(cells: pa.Table, kept: Numbers) -> int:
    """A batch that loses a row is copied."""
    return sum(map_batches(lambda start, batch: 0 if kept[start : start + len(batch)].all() else batch.nbytes, cells))


def _is_filled(cells: pa.ChunkedArray) -> Numbers:
    return np.asarray(pc.binary_length(pc.ascii_trim_whitespace(cells)).fill_null(0)) > 0


def _rows_where(
    grid: pa.Table, misses: Callable[[int, pa.Array], Numbers], allowed: int, control: Control
) -> tuple[Indices, Numbers]:
    """The rows with at most `allowed` misses, and their misses. Nearly all rows drop out in the first few columns."""

    def search(start: int, batch: pa.RecordBatch) -> tuple[Indices, Numbers]:
        rows, missed = np.arange(batch.num_rows), np.zeros(batch.num_rows, np.uint8)
        for place in range(batch.num_columns):
            control.check()
            missed += misses(place, batch[place] if len(rows) == batch.num_rows else batch[place].take(rows))
            rows, missed = rows[missed <= allowed], missed[missed <= allowed]
            if not len(rows):
                break
        return start + rows, missed

    rows, missed = zip(*map_batches(search, grid, _SEARCHED_ROWS), strict=True)
    return np.concatenate(rows), np.concatenate(missed)


def _repeated_headers(grid: pa.Table, headings: list[str], control: Control) -> Indices:
    """In any letter case, and with a name or two changed."""
    words = sum(not is_number(heading) and not is_blank(heading) for heading in headings[:_HEADINGS_JUDGED])
    if not words:
        return np.empty(0, np.int64)

    def differs(place: int, cells: pa.Array) -> Numbers:
        trimmed = pc.ascii_lower(pc.utf8_trim(cells, " \t\ufeff")).fill_null("")
        return np.asarray(pc.not_equal(trimmed, pc.ascii_lower(headings[place].strip(" \t"))))

    return _rows_where(grid, differs, min(words // 4, 2), control)[0]


def _drop_notes(grid: pa.Table, kept: Numbers, limits: Limits, control: Control) -> list[str]:
    """Clears `kept` for notes and for the empty rows around them. A lone empty row amid the data stays, as data."""
    rows, filled = _rows_where(grid, lambda _, cells: _is_filled(cells), 1 if grid.num_columns > 1 else 0, control)
    if not len(rows):
        return []
    limits.memory.add(scratch=len(rows) * (_BYTES_PER_SPARSE_ROW + 3 * grid.nbytes // grid.num_rows))
    sparse = take_rows(grid, rows, control)
    texts = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*sparse.columns, "", null_handling="replace"))
    is_marked = np.asarray(sparse.columns[-1].is_null())
    has_words = np.asarray(pc.match_substring_regex(texts, r"\pL.*\s|^[#`(]|^[-=_*]{3}"))
    is_misplaced = has_words & _is_filled(sparse[0]) & _is_numeric(grid[0]) & (grid.num_columns > 2)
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
    """Pairs such as "Exported by,Ann" that follow an empty row, at the end of a wider table."""
    notes: list[str] = []
    for row in islice(rows_from_the_end(kept), _FOOTER_ROWS) if grid.num_columns > 3 else ():
        cells = list(islice(filter(None, ((column[row].as_py() or "").strip() for column in grid.columns)), 3))
        if not cells and notes:
            kept[row:] = False
            return notes
        if len(cells) != 2 or is_number(cells[0]):
            break
        notes.insert(0, " ".join(cells))
    return []


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    return sum(is_number(cell) for cell in cells[:50].to_pylist() if cell) > min(len(cells), 50) / 2
