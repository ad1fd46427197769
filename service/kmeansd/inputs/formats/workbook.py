"""XLSX, through calamine. Cells become text, and then follow the rules of a CSV."""

import datetime
import io
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from kmeansd.errors import BadInputError, BadOptionError, UnsupportedFormatError, quoted, suggestion
from kmeansd.inputs.body import CURL_HINT, Buffer
from kmeansd.inputs.columns.cells import NO_TEXT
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
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
    batch = list(islice(rows, TOP_ROWS))
    top = read_top([list(map(_as_text, row)) for row in batch], options.header)
    batch, grids = batch[top.start :], []
    while batch:
        watch.check()
        grids.append(_grid_of(batch))
        batch = list(islice(rows, 1 + _BATCH_CELLS // top.width))
    warnings = top.warnings
    if not options.sheet and (others := [name for name in book.sheet_names if name != sheet.name]):
        skipped = ", ".join(map(quoted, others[:_SHEETS_NAMED]))
        warnings.append(f"Read the sheet {quoted(sheet.name)} and skipped {skipped}. Choose another with 'sheet'.")
    return tidy(pa.concat_tables(grids), top, warnings)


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


def _first_sheet_of_numbers(book: CalamineWorkbook) -> CalamineSheet:
    """Covers and notes often come before the data."""
    best, most_rows = None, -1
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            rows = sum(any(is_number(_as_text(cell)) for cell in row) for row in sheet.to_python(nrows=TOP_ROWS))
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
