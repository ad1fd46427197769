"""XLSX, through calamine. Cells become text, and then follow the rules of a CSV."""

import datetime
import io
import zipfile
import zlib
from itertools import islice
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from kmeansd.errors import BadInputError, BadOptionError, UnsupportedFormatError, quoted, suggestion
from kmeansd.inputs.body import CURL_HINT, Buffer
from kmeansd.inputs.columns.cells import as_grid
from kmeansd.inputs.columns.spelling import is_number
from kmeansd.inputs.formats.header import TOP_ROWS, read_top
from kmeansd.inputs.formats.layout import tidy
from kmeansd.inputs.formats.workbook_size import check_size
from kmeansd.inputs.source import Table
from kmeansd.limits import Limits
from kmeansd.options import Options
from kmeansd_kernels.watch import Watch

_BATCH_CELLS = 200_000
_SHEETS_NAMED = 10


def read_workbook(body: Buffer, options: Options, limits: Limits, watch: Watch) -> Table:
    content = bytes(body)
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        _check_kind(archive.namelist())
        check_size(archive, limits, watch)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet = _named_sheet(book, options.sheet) if options.sheet else _first_sheet_of_numbers(book)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, CalamineError):
        raise BadInputError(f"The XLSX file is truncated or damaged. {CURL_HINT}") from None
    rows = map(_as_text, sheet.iter_rows(preserve_errors=True) if sheet.height else ())
    batch = list(islice(rows, TOP_ROWS))
    top = read_top(batch, options.header)
    batch, grids = batch[top.start :], []
    while batch:
        watch.check()
        grids.append(as_grid([row if any(row) else [None] * top.width for row in batch], top.width))
        batch = list(islice(rows, 1 + _BATCH_CELLS // top.width))
    warnings = top.warnings
    if not options.sheet and (others := [name for name in book.sheet_names if name != sheet.name]):
        skipped = ", ".join(map(quoted, others[:_SHEETS_NAMED]))
        warnings.append(f"Read the sheet {quoted(sheet.name)} and skipped {skipped}. Choose another with 'sheet'.")
    return tidy(pa.concat_tables(grids), top, warnings)


def _as_text(row: list[Any]) -> list[str]:
    return [repr(cell).removesuffix(".0") if type(cell) is float else _other_text(cell) for cell in row]


def _other_text(cell: Any) -> str:
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return cell.value if isinstance(cell, CellError) else str(cell)


def _named_sheet(book: CalamineWorkbook, wanted: str) -> CalamineSheet:
    names = book.sheet_names
    known = {str(place + 1): name for place, name in enumerate(names)} | {name.casefold(): name for name in names}
    if wanted.casefold() not in known:
        raise BadOptionError(f"The workbook has no sheet {quoted(wanted)}.{suggestion(wanted, names, cutoff=0)}")
    return book.get_sheet_by_name(known[wanted.casefold()], load_merged_cells=False)


def _first_sheet_of_numbers(book: CalamineWorkbook) -> CalamineSheet:
    """Covers and notes often come before the data."""
    best, most_rows = None, -1
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            rows = sum(any(map(is_number, _as_text(row))) for row in sheet.to_python(nrows=TOP_ROWS))
            if rows >= 5 and rows * 2 >= min(sheet.height, TOP_ROWS):
                return sheet
            if rows > most_rows:
                best, most_rows = sheet, rows
    if best is None:
        raise BadInputError("The workbook has no visible sheet. Name a hidden one with 'sheet'.")
    return best


def _check_kind(names: list[str]) -> None:
    if "xl/workbook.xml" in names:
        return
    if any(name.endswith(".npy") for name in names):
        raise UnsupportedFormatError("The data is an NPZ file; send one of its arrays as NPY.")
    raise UnsupportedFormatError("The data is a ZIP archive, but no XLSX workbook; send the file that it holds.")
