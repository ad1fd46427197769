"""XLSX, through calamine. Cells become text, and then follow the rules of a CSV."""

import datetime
import io
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from kmeansd.inputs.body import CURL_HINT, Buffer
from kmeansd.inputs.columns.cells import NO_TEXT
from kmeansd.inputs.columns.spelling import is_number
from kmeansd.inputs.readers.header import TOP_ROWS, Top, read_top
from kmeansd.inputs.readers.layout import tidy
from kmeansd.inputs.readers.workbook_size import check_size
from kmeansd.inputs.readers.workbook_xml import first_formula_without_value, with_vast_times_as_errors
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError, BadOptionError, UnsupportedFormatError, quoted, suggestion
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

_BATCH_CELLS = 200_000
_BYTES_PER_BATCH_CELL = 200  # as an object in two batches, as text, and in arrays
_SHEETS_NAMED = 10
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, KeyError, ParseError, CalamineError)


def read_workbook(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    limits.memory.add(kept=3 * len(body))  # our copy, and calamine's as it grows
    content = bytes(body)
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        _check_kind(archive)
        check_size(archive, limits, control)
        try:
            return _read_sheet(content, archive, options, limits, control)
        except BaseException as error:
            # A panic in Rust has no class that can be imported.
            if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
                raise
        return _read_sheet(with_vast_times_as_errors(archive, limits, control), archive, options, limits, control)
    except _DAMAGE:
        raise BadInputError(f"The XLSX file is truncated or damaged. {CURL_HINT}") from None


def _read_sheet(content: bytes, archive: zipfile.ZipFile, options: Options, limits: Limits, control: Control) -> Table:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheet = _named_sheet(book, options.sheet) if options.sheet else _first_sheet_of_numbers(book, limits, control)
    warnings = []
    if place := first_formula_without_value(archive, sheet.name, limits, control):
        warnings.append(
            f"Formulas with no stored value, from cell {place} on, were read as blanks. "
            "Open the workbook in a spreadsheet and save it, so that they are worked out."
        )
    try:
        top, grid = _cells_of(sheet, options, limits, control)
    except BadInputError as error:
        raise type(error)(" ".join([str(error), *warnings])) from None
    warnings += top.warnings
    if not options.sheet and (others := [name for name in book.sheet_names if name != sheet.name]):
        skipped = ", ".join(map(quoted, others[:_SHEETS_NAMED]))
        warnings.append(f"Read the sheet {quoted(sheet.name)} and skipped {skipped}. Choose another with 'sheet'.")
    return tidy(grid, top, warnings, limits, control)


def _cells_of(sheet: CalamineSheet, options: Options, limits: Limits, control: Control) -> tuple[Top, pa.Table]:
    _claim_rows(sheet, max(TOP_ROWS, _BATCH_CELLS // max(sheet.width, 1)), limits)
    limits.memory.add(kept=COLUMN_BYTES * sheet.width)
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
    batch = list(islice(rows, TOP_ROWS))
    top = read_top([list(map(_as_text, row)) for row in batch], options.header)
    batch, grids = batch[top.start :], []
    while batch:
        control.check()
        grids.append(_grid_of(batch))
        limits.memory.add(kept=grids[-1].nbytes + CHUNK_BYTES * top.width)
        batch = list(islice(rows, 1 + _BATCH_CELLS // top.width))
    return top, pa.concat_tables(grids)


def _claim_rows(sheet: CalamineSheet, rows: int, limits: Limits) -> None:
    limits.memory.add(scratch=_BYTES_PER_BATCH_CELL * min(rows, sheet.height) * sheet.width)


def _grid_of(rows: list[list[Any]]) -> pa.Table:
    """Arrow spells a number far sooner than Python does, and the same way where neither uses an exponent."""
    height, width = len(rows), len(rows[0])
    cells = list(chain.from_iterable(zip(*rows, strict=True)))
    numbers = np.array([cell if type(cell) is float else np.nan for cell in cells])
    is_other = ~(((np.abs(numbers) >= 1e-4) & (np.abs(numbers) < 1e9)) | (numbers == 0))
    others = pa.array([_as_text(cells[place]) for place in np.flatnonzero(is_other).tolist()], pa.string())
    texts = pc.replace_with_mask(pa.array(numbers).cast(pa.string()), is_other, others)
    is_empty = np.asarray(pc.equal(texts, "")).reshape(width, height).all(axis=0)
    texts = pc.if_else(np.tile(is_empty, width), NO_TEXT, texts)
    return pa.table({f"f{place}": texts.slice(place * height, height) for place in range(width)})


def _as_text(cell: Any) -> str:
    if type(cell) is float:
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ")
    return cell.value if isinstance(cell, CellError) else str(cell)


def _named_sheet(book: CalamineWorkbook, wanted: str) -> CalamineSheet:
    names = book.sheet_names
    known = {str(place + 1): name for place, name in enumerate(names)} | {name.casefold(): name for name in names}
    if wanted.casefold() not in known:
        raise BadOptionError(f"The workbook has no sheet {quoted(wanted)}.{suggestion(wanted, names, cutoff=0)}")
    return book.get_sheet_by_name(known[wanted.casefold()], load_merged_cells=False)


def _first_sheet_of_numbers(book: CalamineWorkbook, limits: Limits, control: Control) -> CalamineSheet:
    """Covers and notes often come before the data."""
    best, most_rows = None, -1
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            control.check()
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            _claim_rows(sheet, TOP_ROWS, limits)
            rows = sum(any(is_number(_as_text(cell)) for cell in row) for row in sheet.to_python(nrows=TOP_ROWS))
            if rows >= 5 and rows * 2 >= min(sheet.height, TOP_ROWS):
                return sheet
            if rows > most_rows:
                best, most_rows = sheet, rows
            del sheet
    if best is None:
        raise BadInputError("The workbook has no visible sheet. Name a hidden one with 'sheet'.")
    return best


def _check_kind(archive: zipfile.ZipFile) -> None:
    names = archive.namelist()
    if "xl/workbook.xml" in names:
        return
    if "xl/workbook.bin" in names:
        raise UnsupportedFormatError("The data is an XLSB workbook, which is not supported; save it as XLSX.")
    if "content.xml" in names and "mimetype" in names:
        raise UnsupportedFormatError(
            "The data is ODS, or another OpenDocument file, which is not supported; save it as XLSX."
        )
    if any(name.endswith(".npy") for name in names):
        raise UnsupportedFormatError("The data is an NPZ file; send one of its arrays as NPY.")
    raise UnsupportedFormatError("The data is a ZIP archive, but no XLSX workbook; send the file that it holds.")
