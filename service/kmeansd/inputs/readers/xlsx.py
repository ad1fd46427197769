"""Reads XLSX through calamine. Cells become text, and then follow the rules of a CSV.

calamine ends the process if memory runs out, so the workbook's XML is first scanned for what it will take.
"""

import datetime
import io
import re
import string
import zipfile
import zlib
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from kmeansd.inputs.body import CURL_HINT, Buffer, check_decompressed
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

_BATCH_CELLS = 200_000
_BYTES_PER_BATCH_CELL = 200  # as an object in two batches, as text, and in arrays
_SHEETS_SHOWN = 10
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, KeyError, ParseError, CalamineError)

# These serve the estimate of calamine's memory.
_BYTES_PER_CELL = 32
_BYTES_PER_FILLED_CELL = 48  # in the list from which the rectangle is filled
_BYTES_PER_TEXT = 48
_MARKUP_PER_CELL = 20
_SCAN_BYTES, _LONGEST_TAG = 2**19, 200
_LONG_TEXT = 100
_SHARED_STRINGS = "xl/sharedStrings.xml"
_DIGITS, _LETTERS = string.digits.encode(), string.ascii_uppercase.encode()
# These open with a fixed character, which `re` finds far sooner than a boundary.
_FILLED_REFERENCE = re.compile(rb"""r=(?<!\wr=)["']([A-Za-z]+\d{1,10})["'][^>/]*+>""")
_ANY_REFERENCE = re.compile(rb"""r=(?<!\wr=)["']([A-Za-z]*\d{1,10})["']""")
_NO_REFERENCE = rb"(?! r=)(?:>|\s(?![^>]*\br=)[^>]*[^/]>)"
_UNREFERENCED_CELL = re.compile(rb"<c" + _NO_REFERENCE)
_UNREFERENCED_PREFIXED_CELL = re.compile(rb"<\w++:c" + _NO_REFERENCE)
_ROW, _CELL = re.compile(rb"<(?:\w++:)?row\b"), re.compile(rb"<(?:\w++:)?c\b")
_SHARED_TEXT = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,10})""")

_Scan = Callable[[], Iterator[bytes]]

# These find what calamine does not report or cannot read, in the workbook's own XML.
_TREE_GROWTH = 20
_LONGEST_DURATION = 999_999_999  # days, in Python
_BUILT_IN_TIMES = {str(number) for number in (*range(14, 23), 45, 46, 47)}
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*]', re.IGNORECASE)
_TIME_CODE = re.compile(r"[dmyhs]", re.IGNORECASE)
_STYLED_NUMBER = re.compile(
    rb'<c\b([^>]*?\bs="(\d+)"[^>]*)>(?:<f\b[^>]*>(?:[^<]*</f>)?)?<v>(-?\d+\.?\d*(?:[eE][-+]?\d+)?)</v>'
)
_TYPE = re.compile(rb'\st="\w*"')
# A formula whose result is the empty text has the type "str" and an empty value.
_FORMULA_ALONE = re.compile(
    rb'<c r="([A-Z]+\d+)"(?:(?![^>]*t="str")[^>]*+>\s*+%b(?:<v\s*+/>|<v></v>)?|[^>]*+>\s*+%b)\s*+</c>'
    % ((rb"<f\b[^>]*+>(?:[^<]*+</f>)?\s*+",) * 2)
)


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    limits.memory.add(kept=3 * len(body))  # our copy, and calamine's as it grows
    content = bytes(body)
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        _claim_workbook(archive, limits, control)
        try:
            return _read_sheet(content, archive, options, limits, control)
        except BaseException as error:
            # A panic in Rust has no class that can be imported.
            if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
                raise
        return _read_sheet(_replace_huge_times(archive, limits, control), archive, options, limits, control)
    except _DAMAGE_ERRORS:
        raise BadInputError(f"The XLSX file is truncated or damaged. {CURL_HINT}") from None


def _read_sheet(content: bytes, archive: zipfile.ZipFile, options: Options, limits: Limits, control: Control) -> Table:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheet = _open_named_sheet(book, options.sheet) if options.sheet else _open_numeric_sheet(book, limits, control)
    warnings = []
    if reference := _find_formula_without_value(archive, sheet.name, limits, control):
        warnings.append(
            f"Formulas with no stored value, from cell {reference} on, were read as blanks. "
            "Open the workbook in a spreadsheet and save it, so that they are worked out."
        )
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
    _claim_rows(sheet, max(TOP_ROWS, _BATCH_CELLS // max(sheet.width, 1)), limits)
    limits.memory.add(kept=COLUMN_BYTES * sheet.width)
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
    batch = list(islice(rows, TOP_ROWS))
    header = find_header([list(map(_format_cell, row)) for row in batch], options.header)
    batch, grids = batch[header.start :], []
    while batch:
        control.check()
        grids.append(_convert_rows(batch))
        limits.memory.add(kept=grids[-1].nbytes + CHUNK_BYTES * header.n_columns)
        batch = list(islice(rows, 1 + _BATCH_CELLS // header.n_columns))
    return header, pa.concat_tables(grids)


def _claim_rows(sheet: CalamineSheet, rows: int, limits: Limits) -> None:
    limits.memory.add(scratch=_BYTES_PER_BATCH_CELL * min(rows, sheet.height) * sheet.width)


def _convert_rows(rows: list[list[Any]]) -> pa.Table:
    """Convert rows to a grid. Arrow formats numbers far faster than Python, and alike if there is no exponent."""
    n_rows, n_columns = len(rows), len(rows[0])
    cells = list(chain.from_iterable(zip(*rows, strict=True)))
    numbers = np.array([cell if type(cell) is float else np.nan for cell in cells])
    is_other = ~(((np.abs(numbers) >= 1e-4) & (np.abs(numbers) < 1e9)) | (numbers == 0))
    others = pa.array([_format_cell(cells[index]) for index in np.flatnonzero(is_other).tolist()], pa.string())
    texts = pc.replace_with_mask(pa.array(numbers).cast(pa.string()), is_other, others)
    is_empty = np.asarray(pc.equal(texts, "")).reshape(n_columns, n_rows).all(axis=0)
    texts = pc.if_else(np.tile(is_empty, n_columns), NO_TEXT, texts)
    return pa.table({f"f{index}": texts.slice(index * n_rows, n_rows) for index in range(n_columns)})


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
    best, max_rows = None, -1
    for metadata in book.sheets_metadata:
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
            control.check()
            sheet = book.get_sheet_by_name(metadata.name, load_merged_cells=False)
            _claim_rows(sheet, TOP_ROWS, limits)
            rows = sum(any(is_number(_format_cell(cell)) for cell in row) for row in sheet.to_python(nrows=TOP_ROWS))
            if rows >= 5 and rows * 2 >= min(sheet.height, TOP_ROWS):
                return sheet
            if rows > max_rows:
                best, max_rows = sheet, rows
            del sheet
    if best is None:
        raise BadInputError("The workbook has no visible sheet. Name a hidden one with 'sheet'.")
    return best


def _claim_workbook(archive: ZipFile, limits: Limits, control: Control) -> None:
    """calamine holds the rectangle around a sheet's cells, and copies a shared text into each cell that uses it."""
    check_decompressed(sum(member.file_size for member in archive.infolist()), limits)
    sizes = _measure_shared_strings(archive, limits, control)
    longest, sheets = max(sizes), [0]
    for member in archive.infolist():
        scan = partial(_scan_member, archive, member.filename, control)
        cells, filled = _count_cells(scan)
        uses = (int(at) for piece in scan() for at in _SHARED_TEXT.findall(piece)) if longest > _LONG_TEXT else ()
        texts = sum(sizes[at % len(sizes)] for at in uses)
        check_decompressed(cells * _BYTES_PER_CELL + texts, limits)
        if not filled:  # Styles and the like are parsed as they stream by.
            continue
        texts = texts if longest > _LONG_TEXT else longest * filled
        own_texts = max(0, member.file_size - _MARKUP_PER_CELL * filled)
        sheets.append(cells * _BYTES_PER_CELL + filled * _BYTES_PER_FILLED_CELL + texts + own_texts)
    limits.memory.add(kept=sum(sorted(sheets)[-2:]))  # The best sheet so far is held while the next is read.


def _measure_shared_strings(archive: ZipFile, limits: Limits, control: Control) -> "array[int]":
    sizes = array("q", [0])
    if _SHARED_STRINGS in archive.namelist():
        with archive.open(_SHARED_STRINGS) as member:
            while piece := member.read(_SCAN_BYTES):
                control.check()
                piece += member.read(_LONGEST_TAG) if b"<" in piece[-4:] else b""
                rest, *more = map(len, piece.split(b"</si>"))
                limits.memory.add(kept=len(piece) + _BYTES_PER_TEXT * len(more))
                sizes[-1] += rest
                sizes.extend(more)
    return sizes


def _scan_member(archive: ZipFile, name: str, control: Control) -> Iterator[bytes]:
    with archive.open(name) as member:
        piece = b""
        while more := member.read(_SCAN_BYTES):
            control.check()
            yield (piece := piece[-_LONGEST_TAG:] + more)


def _count_cells(scan: _Scan) -> tuple[int, int]:
    """Count the cells in the rectangle around a sheet's cells, and the filled ones among them."""
    corner, filled = (0, 0), 0
    for piece in scan():
        if _UNREFERENCED_CELL.search(piece) or (b":c" in piece and _UNREFERENCED_PREFIXED_CELL.search(piece)):
            return _bound_unreferenced_cells(scan)
        references = _FILLED_REFERENCE.findall(piece)
        corner, filled = _extend_corner(corner, references), filled + len(references)
    return corner[0] * corner[1], filled


def _bound_unreferenced_cells(scan: _Scan) -> tuple[int, int]:
    """A row or cell with no reference such as "B2" follows the one before it, even an empty one."""
    corner, rows, widest, unfinished, filled = (0, 0), 0, 0, 0, 0
    for piece in scan():
        corner = _extend_corner(corner, _ANY_REFERENCE.findall(piece))
        widths = [len(_CELL.findall(row)) for row in _ROW.split(piece)]
        filled += sum(widths)
        widths[0] += unfinished
        rows, widest, unfinished = rows + len(widths) - 1, max(widest, *widths), widths[-1]
    return (corner[0] + rows) * (corner[1] + widest), filled


def _extend_corner(corner: tuple[int, int], references: list[bytes]) -> tuple[int, int]:
    """Return the last row and column, given more references such as "AB12"."""
    text = b" ".join(references).upper()
    numbers, letters = (set(text.translate(None, others).split()) for others in (_LETTERS, _DIGITS))
    return max([corner[0], *map(int, numbers)]), max([corner[1], *map(_parse_column_letters, letters)])


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:8])))


def _find_formula_without_value(archive: ZipFile, sheet: str, limits: Limits, control: Control) -> str | None:
    """Return the first one's reference. Programs that write formulas leave Excel to compute them."""
    for member in _find_sheet_members(archive, sheet, limits):
        for piece in _scan_member(archive, member, control):
            if b"<f" in piece and (found := _FORMULA_ALONE.search(piece)):
                return found[1].decode()
    return None


def _replace_huge_times(archive: ZipFile, limits: Limits, control: Control) -> bytes:
    """Copy the workbook with an error for each time that Python cannot hold, or calamine loses its row."""
    limits.memory.add(kept=4 * sum(member.file_size for member in archive.infolist()))
    styles = _parse_xml(archive, "xl/styles.xml", limits)
    codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
    times = _BUILT_IN_TIMES | {key for key, code in codes.items() if _TIME_CODE.search(_LITERALS.sub("", code))}
    formats = enumerate(styles.iterfind("{*}cellXfs/*"))
    time_styles = {b"%d" % index for index, each in formats if each.get("numFmtId") in times}

    def replace_if_huge(cell: re.Match[bytes]) -> bytes:
        control.check()
        is_huge = cell[2] in time_styles and abs(float(cell[3])) >= _LONGEST_DURATION
        return b'<c%b t="e"><v>#NUM!</v>' % _TYPE.sub(b"", cell[1]) if is_huge else cell[0]

    file = io.BytesIO()
    with ZipFile(file, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, _STYLED_NUMBER.sub(replace_if_huge, archive.read(name)))
    return file.getvalue()


def _find_sheet_members(archive: ZipFile, sheet: str, limits: Limits) -> list[str]:
    sheets = _parse_xml(archive, "xl/workbook.xml", limits).iterfind("{*}sheets/*")
    links = {link for each in sheets if each.get("name") == sheet for key, link in each.items() if key.endswith("}id")}
    relations = _parse_xml(archive, "xl/_rels/workbook.xml.rels", limits)
    targets = tuple(each.get("Target", "").lstrip("/") for each in relations if each.get("Id") in links)
    return [name for name in archive.namelist() if name.endswith(targets)]


def _parse_xml(archive: ZipFile, name: str, limits: Limits) -> Element:
    limits.memory.add(scratch=_TREE_GROWTH * archive.getinfo(name).file_size)
    return fromstring(archive.read(name))
