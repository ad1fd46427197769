"""Reads XLSX. Its XML is scanned for the memory that calamine will take, and for what calamine does not report."""

import io
import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

import numpy as np

from kmeansd.inputs.body import Buffer, check_decompressed
from kmeansd.inputs.readers.workbook import (
    BYTES_PER_CELL,
    BYTES_PER_FILLED_CELL,
    BYTES_PER_TEXT,
    CalaminePanicError,
    read_sheet,
)
from kmeansd.inputs.source import Table
from kmeansd.inputs.zipped import iter_member, open_archive
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Floats, Numbers
from kmeansd_kernels.control import Control

# These serve the estimate of calamine's memory.
_MARKUP_PER_CELL = 20
_SCAN_BYTES, _LONGEST_TAG = 2**19, 200
_LONG_TEXT = 100
_SHARED_STRINGS = "xl/sharedStrings.xml"
_LONGEST_REFERENCE = 18  # Longer ones are as far beyond the limit when cut to this.
_NO_REFERENCE = rb"(?! r=)(?:>|\s(?![^>]*\br=)[^>]*[^/]>)"
_UNREFERENCED_CELL = re.compile(rb"<c" + _NO_REFERENCE)
_UNREFERENCED_PREFIXED_CELL = re.compile(rb"<\w++:c" + _NO_REFERENCE)
_PREFIX = re.compile(rb":c")  # This is three times as quick as `in`, which "c" keeps interrupting.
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
_FORMULA = re.compile(rb"f(?<=<f)")  # "f" is far rarer than "<".
_TYPE = re.compile(rb'\st="\w*"')
# A formula whose result is the empty text has the type "str" and an empty value.
_FORMULA_ALONE = re.compile(
    rb'<c r="([A-Z]+\d+)"(?:(?![^>]*t="str")[^>]*+>\s*+%b(?:<v\s*+/>|<v></v>)?|[^>]*+>\s*+%b)\s*+</c>'
    % ((rb"<f\b[^>]*+>(?:[^<]*+</f>)?\s*+",) * 2)
)


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    with open_archive(body, limits, "XLSX") as archive:
        formulas = _scan_workbook(archive, limits, control)
        list_warnings = partial(_warn_of_formulas, archive, formulas, limits)
        with suppress(CalaminePanicError):
            return read_sheet(body, options, limits, control, list_warnings)
        return read_sheet(_replace_huge_times(archive, limits, control), options, limits, control, list_warnings)


def _scan_workbook(archive: ZipFile, limits: Limits, control: Control) -> dict[str, str]:
    """Claim calamine's memory, and return each member's first cell that has a formula but no value.

    calamine holds the rectangle around a sheet's cells, and copies a shared text into each cell that uses it.
    """
    sizes = _measure_shared_strings(archive, limits, control)
    longest, sheets = max(sizes), [0]
    formulas: dict[str, str] = {}
    for member in archive.infolist():
        scan = partial(_scan_member, archive, member.filename, formulas, control)
        cells, filled = _count_cells(scan)
        uses = (int(at) for piece in scan() for at in _SHARED_TEXT.findall(piece)) if longest > _LONG_TEXT else ()
        texts = sum(sizes[at % len(sizes)] for at in uses)
        check_decompressed(cells * BYTES_PER_CELL + texts, limits)
        if not filled:  # Styles and the like are parsed as they stream by.
            continue
        texts = texts if longest > _LONG_TEXT else longest * filled
        own_texts = max(0, member.file_size - _MARKUP_PER_CELL * filled)
        sheets.append(cells * BYTES_PER_CELL + filled * BYTES_PER_FILLED_CELL + texts + own_texts)
    limits.memory.add(kept=sum(sorted(sheets)[-2:]))  # The best sheet so far is held while the next is read.
    return formulas


def _measure_shared_strings(archive: ZipFile, limits: Limits, control: Control) -> "array[int]":
    sizes = array("q", [0])
    if _SHARED_STRINGS in archive.namelist():
        with archive.open(_SHARED_STRINGS) as member:
            while piece := member.read(_SCAN_BYTES):
                control.check()
                piece += member.read(_LONGEST_TAG) if b"<" in piece[-4:] else b""
                rest, *more = map(len, piece.split(b"</si>"))
                limits.memory.add(kept=len(piece) + BYTES_PER_TEXT * len(more))
                sizes[-1] += rest
                sizes.extend(more)
    return sizes


def _scan_member(archive: ZipFile, name: str, formulas: dict[str, str], control: Control) -> Iterator[bytes]:
    """Yield overlapping pieces. Formulas are noted on the way, which saves inflating the sheet again."""
    piece = b""
    for block in iter_member(archive, name, control):
        piece = piece[-_LONGEST_TAG:] + block
        if name not in formulas and _FORMULA.search(piece) and (found := _FORMULA_ALONE.search(piece)):
            formulas[name] = found[1].decode()
        yield piece


def _count_cells(scan: _Scan) -> tuple[int, int]:
    """Count the cells in the rectangle around a sheet's cells, and the filled ones among them."""
    corner, filled = (0, 0), 0
    for piece in scan():
        if _UNREFERENCED_CELL.search(piece) or (_PREFIX.search(piece) and _UNREFERENCED_PREFIXED_CELL.search(piece)):
            return _bound_unreferenced_cells(scan)
        rows, columns, is_filled = _parse_references(piece)
        corner, filled = _extend_corner(corner, rows[is_filled], columns[is_filled]), filled + int(is_filled.sum())
    return corner[0] * corner[1], filled


def _bound_unreferenced_cells(scan: _Scan) -> tuple[int, int]:
    """A row or cell with no reference such as "B2" follows the one before it, even an empty one."""
    corner, rows, widest, unfinished, filled = (0, 0), 0, 0, 0, 0
    for piece in scan():
        corner = _extend_corner(corner, *_parse_references(piece)[:2])
        widths = [len(_CELL.findall(row)) for row in _ROW.split(piece)]
        filled += sum(widths)
        widths[0] += unfinished
        rows, widest, unfinished = rows + len(widths) - 1, max(widest, *widths), widths[-1]
    return (corner[0] + rows) * (corner[1] + widest), filled


def _extend_corner(corner: tuple[int, int], rows: Floats, columns: Floats) -> tuple[int, int]:
    return int(rows.max(initial=corner[0])), int(columns.max(initial=corner[1]))


def _parse_references(xml: bytes) -> tuple[Floats, Floats, Numbers]:
    """Return the row and column of each reference such as r="AB12", and whether it is a filled cell's."""
    content = np.frombuffer(xml[: xml.rfind(b">") + 1], np.uint8)
    starts = np.flatnonzero((content[1:-2] == ord("r")) & (content[2:-1] == ord("=")) & (content[:-3] <= ord(" "))) + 4
    rows, columns, is_open = np.zeros(len(starts)), np.zeros(len(starts)), np.ones(len(starts), bool)
    for offset in range(_LONGEST_REFERENCE):
        byte = content.take(starts + offset, mode="clip")
        digit, letter = byte - ord("0"), (byte | 0x20) - ord("a")  # These wrap around, and 0x20 lowers the case.
        is_digit, is_letter = is_open & (digit < 10), is_open & (letter < 26)
        if not (is_open := is_digit | is_letter).any():
            break
        rows, columns = (
            np.where(is_digit, 10 * rows + digit, rows),
            np.where(is_letter, 26 * columns + letter + 1, columns),
        )
    tag_ends = np.flatnonzero(content == ord(">"))
    is_empty = content[tag_ends.take(np.searchsorted(tag_ends, starts), mode="clip") - 1] == ord("/")
    return rows, columns, (rows > 0) & (columns > 0) & ~is_empty


def _warn_of_formulas(archive: ZipFile, formulas: dict[str, str], limits: Limits, sheet: str) -> list[str]:
    """Programs that write formulas leave Excel to compute them."""
    for member in _find_sheet_members(archive, sheet, limits) if formulas else ():
        if member in formulas:
            return [
                f"Formulas with no stored value, from cell {formulas[member]} on, were read as blanks. "
                "Open the workbook in a spreadsheet and save it, so that they are worked out."
            ]
    return []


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
