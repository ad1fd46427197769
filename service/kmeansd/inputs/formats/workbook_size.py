"""What calamine would take to open a workbook. It cannot be asked, and it ends the process if memory runs out."""

import re
import string
from collections.abc import Callable, Iterator
from functools import partial
from zipfile import ZipFile

from kmeansd.inputs.body import check_expanded
from kmeansd.limits import Limits
from kmeansd_kernels.watch import Watch

_BYTES_PER_CELL = 32
_SCAN_BYTES, _LONGEST_TAG = 2**19, 200
_LONG_TEXT = 1000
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


def check_size(archive: ZipFile, limits: Limits, watch: Watch) -> None:
    """calamine holds the rectangle around a sheet's cells, and copies a shared text into each cell that uses it."""
    check_expanded(sum(member.file_size for member in archive.infolist()), limits)
    sizes = [len(text) for text in archive.read(_TEXTS).split(b"</si>")] if _TEXTS in archive.namelist() else [0]
    has_long_text = max(sizes) > _LONG_TEXT
    for name in archive.namelist():
        pieces = partial(_pieces, archive, name, watch)
        uses = (int(at) for piece in pieces() for at in _SHARED_TEXT.findall(piece)) if has_long_text else ()
        check_expanded(
            _cells_in_rectangle(pieces) * _BYTES_PER_CELL + sum(sizes[at % len(sizes)] for at in uses), limits
        )


def _pieces(archive: ZipFile, name: str, watch: Watch) -> Iterator[bytes]:
    with archive.open(name) as member:
        piece = b""
        while more := member.read(_SCAN_BYTES):
            watch.check()
            yield (piece := piece[-_LONGEST_TAG:] + more)


def _cells_in_rectangle(pieces: Pieces) -> int:
    corner = 0, 0
    for piece in pieces():
        if _UNPLACED_CELL.search(piece) or (b":c" in piece and _UNPLACED_PREFIXED_CELL.search(piece)):
            return _most_cells_without_places(pieces)
        corner = _widened(corner, _FILLED_PLACE.findall(piece))
    return corner[0] * corner[1]


def _most_cells_without_places(pieces: Pieces) -> int:
    """A row or cell that names no place follows the one before it, even an empty one."""
    corner, rows, widest, unfinished = (0, 0), 0, 0, 0
    for piece in pieces():
        corner = _widened(corner, _ANY_PLACE.findall(piece))
        widths = [len(_CELL.findall(row)) for row in _ROW.split(piece)]
        widths[0] += unfinished
        rows, widest, unfinished = rows + len(widths) - 1, max(widest, *widths), widths[-1]
    return (corner[0] + rows) * (corner[1] + widest)


def _widened(corner: tuple[int, int], places: list[bytes]) -> tuple[int, int]:
    """The last row and column, given more places such as "AB12"."""
    text = b" ".join(places).upper()
    numbers, letters = (set(text.translate(None, others).split()) for others in (_LETTERS, _DIGITS))
    return max([corner[0], *map(int, numbers)]), max([corner[1], *map(_column_number, letters)])


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:8])))
