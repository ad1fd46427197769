"""What calamine would take to open a workbook. It cannot be asked, and it ends the process if memory runs out."""

import re
import string
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from zipfile import ZipFile

from kmeansd.inputs.body import check_expanded
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

_BYTES_PER_CELL = 32
_BYTES_PER_FILLED_CELL = 48  # in the list from which the rectangle is filled
_BYTES_PER_TEXT = 48
_MARKUP_PER_CELL = 20
_SCAN_BYTES, _LONGEST_TAG = 2**19, 200
_LONG_TEXT = 100
_TEXTS = "xl/sharedStrings.xml"
_DIGITS, _LETTERS = string.digits.encode(), string.ascii_uppercase.encode()
# These open with a fixed character, which `re` finds far sooner than a boundary.
_FILLED_PLACE = re.compile(rb"""r=(?<!\wr=)["']([A-Za-z]+\d{1,10})["'][^>/]*+>""")
_ANY_PLACE = re.compile(rb"""r=(?<!\wr=)["']([A-Za-z]*\d{1,10})["']""")
_NO_PLACE = rb"(?! r=)(?:>|\s(?![^>]*\br=)[^>]*[^/]>)"
_UNPLACED_CELL, _UNPLACED_PREFIXED_CELL = re.compile(rb"<c" + _NO_PLACE), re.compile(rb"<\w++:c" + _NO_PLACE)
_ROW, _CELL = re.compile(rb"<(?:\w++:)?row\b"), re.compile(rb"<(?:\w++:)?c\b")
_SHARED_TEXT = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,10})""")

Pieces = Callable[[], Iterator[bytes]]


def check_size(archive: ZipFile, limits: Limits, control: Control) -> None:
    """calamine holds the rectangle around a sheet's cells, and copies a shared text into each cell that uses it."""
    check_expanded(sum(member.file_size for member in archive.infolist()), limits)
    sizes = _sizes_of_texts(archive, limits, control)
    longest, sheets = max(sizes), [0]
    for member in archive.infolist():
        pieces = partial(pieces_of, archive, member.filename, control)
        cells, filled = _cells_in_rectangle(pieces)
        uses = (int(at) for piece in pieces() for at in _SHARED_TEXT.findall(piece)) if longest > _LONG_TEXT else ()
        texts = sum(sizes[at % len(sizes)] for at in uses)
        check_expanded(cells * _BYTES_PER_CELL + texts, limits)
        if not filled:  # styles and the like are parsed as they stream by
            continue
        texts = texts if longest > _LONG_TEXT else longest * filled
        own_texts = max(0, member.file_size - _MARKUP_PER_CELL * filled)
        sheets.append(cells * _BYTES_PER_CELL + filled * _BYTES_PER_FILLED_CELL + texts + own_texts)
    limits.memory.add(kept=sum(sorted(sheets)[-2:]))  # the best sheet so far is held while the next is judged


def _sizes_of_texts(archive: ZipFile, limits: Limits, control: Control) -> "array[int]":
    sizes = array("q", [0])
    if _TEXTS in archive.namelist():
        with archive.open(_TEXTS) as member:
            while piece := member.read(_SCAN_BYTES):
                control.check()
                piece += member.read(_LONGEST_TAG) if b"<" in piece[-4:] else b""
                rest, *more = map(len, piece.split(b"</si>"))
                limits.memory.add(kept=len(piece) + _BYTES_PER_TEXT * len(more))
                sizes[-1] += rest
                sizes.extend(more)
    return sizes


def pieces_of(archive: ZipFile, name: str, control: Control) -> Iterator[bytes]:
    with archive.open(name) as member:
        piece = b""
        while more := member.read(_SCAN_BYTES):
            control.check()
            yield (piece := piece[-_LONGEST_TAG:] + more)


def _cells_in_rectangle(pieces: Pieces) -> tuple[int, int]:
    """With how many of them are filled."""
    corner, filled = (0, 0), 0
    for piece in pieces():
        if _UNPLACED_CELL.search(piece) or (b":c" in piece and _UNPLACED_PREFIXED_CELL.search(piece)):
            return _most_cells_without_places(pieces)
        places = _FILLED_PLACE.findall(piece)
        corner, filled = _widened(corner, places), filled + len(places)
    return corner[0] * corner[1], filled


def _most_cells_without_places(pieces: Pieces) -> tuple[int, int]:
    """A row or cell that names no place follows the one before it, even an empty one."""
    corner, rows, widest, unfinished, filled = (0, 0), 0, 0, 0, 0
    for piece in pieces():
        corner = _widened(corner, _ANY_PLACE.findall(piece))
        widths = [len(_CELL.findall(row)) for row in _ROW.split(piece)]
        filled += sum(widths)
        widths[0] += unfinished
        rows, widest, unfinished = rows + len(widths) - 1, max(widest, *widths), widths[-1]
    return (corner[0] + rows) * (corner[1] + widest), filled


def _widened(corner: tuple[int, int], places: list[bytes]) -> tuple[int, int]:
    """The last row and column, given more places such as "AB12"."""
    text = b" ".join(places).upper()
    numbers, letters = (set(text.translate(None, others).split()) for others in (_LETTERS, _DIGITS))
    return max([corner[0], *map(int, numbers)]), max([corner[1], *map(_column_number, letters)])


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:8])))
