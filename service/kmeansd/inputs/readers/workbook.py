"""Reads a sheet of any workbook through calamine. Cells become text, and then follow the rules of a CSV.

calamine ends the process if memory runs out, so each format's own reader first claims what it will take.
"""

import datetime
import io
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from kmeansd.inputs.body import CURL_HINT, Buffer
from kmeansd.inputs.cells import NO_TEXT
from kmeansd.inputs.numbers import is_number
from kmeansd.inputs.readers.delimited import split_single_column
from kmeansd.inputs.sniff.data_rows import build_table
from kmeansd.inputs.sniff.header import TOP_ROWS, Header, find_header
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError, BadOptionError, quoted, suggestion
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

BYTES_PER_CELL = 32  # in the rectangle that calamine holds around a sheet's cells
BYTES_PER_FILLED_CELL = 48  # in the list from which the rectangle is filled
BYTES_PER_TEXT = 48
_BATCH_CELLS = 200_000
_BYTES_PER_BATCH_CELL = 200  # as an object in two batches, as text, and in arrays
_SHEETS_SHOWN = 10
_MIN_NUMERIC_ROWS = 5


class CalaminePanicError(BadInputError):
    """calamine met something that it cannot hold, such as a time beyond any clock."""


def read_sheet(
    body: Buffer,
    options: Options,
    limits: Limits,
    control: Control,
    list_warnings: Callable[[str], list[str]] = lambda _: [],
) -> Table:
    """`list_warnings` is given the name of the sheet that is read."""
    limits.memory.add(kept=3 * len(body))  # our copy, and calamine's as it grows
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(body))
        return _read_chosen_sheet(book, options, limits, control, list_warnings)
    except CalamineError:
        raise BadInputError(f"The workbook is truncated or damaged, or has a password. {CURL_HINT}") from None
    except BaseException as error:
        # A panic in Rust has no class that can be imported.
        if isinstance(error, OverflowError) or type(error).__name__ == "PanicException":
            raise CalaminePanicError("The workbook is damaged, or has a date or time beyond any clock.") from None
        raise


def _read_chosen_sheet(
    book: CalamineWorkbook,
    options: Options,
    limits: Limits,
    control: Control,
    list_warnings: Callable[[str], list[str]],
) -> Table:
    sheet = _open_named_sheet(book, options.sheet) if options.sheet else _open_numeric_sheet(book, limits, control)
    warnings = list_warnings(sheet.name)
    try:
        header, grid = _read_cells(sheet, options, limits, control)
    except BadInputError as error:
        raise type(error)(" ".join([str(error), *warnings])) from None
    warnings += header.warnings
    if not options.sheet and (others := [name for name in book.sheet_names if name != sheet.name]):
        skipped = ", ".join(map(quoted, others[:_SHEETS_SHOWN]))
        warnings.append(f"Read the sheet {quoted(sheet.name)} and skipped {skipped}. Choose another with 'sheet'.")
    return split_single_column(build_table(grid, header, warnings, limits, control), options, limits, control)


def _read_cells(sheet: CalamineSheet, options: Options, limits: Limits, control: Control) -> tuple[Header, pa.Table]:
    batch_rows = max(TOP_ROWS, _BATCH_CELLS // max(sheet.width, 1))  # The first batch shows the header.
    _claim_rows(sheet, batch_rows, limits)
    limits.memory.add(kept=COLUMN_BYTES * sheet.width)
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
    grids = []
    while batch := list(islice(rows, batch_rows)):
        control.check()
        grids.append(_convert_rows(batch))
        limits.memory.add(kept=grids[-1].nbytes + CHUNK_BYTES * len(batch[0]))
        batch_rows = 1 + _BATCH_CELLS // len(batch[0])
    top = ([cell or "" for cell in column.to_pylist()] for column in grids[0][:TOP_ROWS].columns) if grids else ()
    header = find_header(list(map(list, zip(*top, strict=True))), options.header)
    return header, pa.concat_tables(grids)[header.start :]


def _claim_rows(sheet: CalamineSheet, rows: int, limits: Limits) -> None:
    limits.memory.add(scratch=_BYTES_PER_BATCH_CELL * min(rows, sheet.height) * sheet.width)


def _convert_rows(rows: list[list[Any]]) -> pa.Table:
    """Convert rows to a grid. Arrow formats numbers far faster than Python, and alike if there is no exponent."""
    n_rows, n_columns = len(rows), len(rows[0])
    cells = np.fromiter(chain.from_iterable(zip(*rows, strict=True)), object, n_rows * n_columns)
    types = np.fromiter(map(type, cells), object, len(cells))
    is_numeric = np.equal(types, np.array(float)) | np.equal(types, np.array(int))
    numbers = np.where(is_numeric, cells, np.nan).astype(np.float64)
    is_other = ~(((np.abs(numbers) >= 1e-4) & (np.abs(numbers) < 1e9)) | (numbers == 0))
    others = pa.array(_format_cells(cells[is_other].tolist()), pa.string())
    texts = pc.replace_with_mask(pa.array(numbers).cast(pa.string()), is_other, others)
    is_empty = np.asarray(pc.equal(texts, "")).reshape(n_columns, n_rows).all(axis=0)
    if is_empty.any():
        texts = pc.if_else(np.tile(is_empty, n_columns), NO_TEXT, texts)
    return pa.table({f"f{index}": texts.slice(index * n_rows, n_rows) for index in range(n_columns)})


def _format_cells(cells: list[Any]) -> list[str]:
    return [cell if type(cell) is str else _format_cell(cell) for cell in cells]


def _format_cell(cell: Any) -> str:
    if type(cell) is float:
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return cell.value if isinstance(cell, CellError) else str(cell)


def _open_named_sheet(book: CalamineWorkbook, wanted: str) -> CalamineSheet:
    names = book.sheet_names
    known = {str(index + 1): name for index, name in enumerate(names)} | {name.casefold(): name for name in names}
    if wanted.casefold() not in known:
        raise BadOptionError(f"The workbook has no sheet {quoted(wanted)}.{suggestion(wanted, names, cutoff=0)}")
    return book.get_sheet_by_name(known[wanted.casefold()], load_merged_cells=False)


def _open_numeric_sheet(book: CalamineWorkbook, limits: Limits, control: Control) -> CalamineSheet:
    """Open the first sheet with a table of numbers, since covers and notes often come before the data."""
    kind = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    names = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == kind]
    best, max_rows = None, -1
    for name in names:
        control.check()
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if len(names) == 1:
            return sheet
        _claim_rows(sheet, TOP_ROWS, limits)
        rows = sum(any(map(is_number, _format_cells(row))) for row in sheet.to_python(nrows=TOP_ROWS))
        if rows >= _MIN_NUMERIC_ROWS and rows * 2 >= min(sheet.height, TOP_ROWS):
            return sheet
        if rows > max_rows:
            best, max_rows = sheet, rows
        del sheet
    if best is None:
        raise BadInputError("The workbook has no visible sheet. Name a hidden one with 'sheet'.")
    return best
