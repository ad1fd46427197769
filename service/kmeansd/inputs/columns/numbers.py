"""Cells to floats."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.cells import NO_TEXT, PIECE_ROWS, bytes_of, is_text, pieces_of, plain, trimmed
from kmeansd.inputs.columns.spelling import COMMON_SYMBOLS, GRAMMARS, OTHER_MARK, UNDRESSING
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

_DAMAGED = pa.scalar(np.inf)
_TO_FLOAT = pc.CastOptions.unsafe(pa.float64())  # `cast` takes longer to make these than to parse a short column
_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")
_PROBED = 64


class Notation(NamedTuple):
    decimal: str = "."
    unit: str = ""  # typed after each number


def to_floats(cells: pa.Array, notation: Notation) -> Floats:
    """NaN for a blank, and infinity for a damaged cell: one that is neither blank nor a finite number."""
    cells = plain(cells)
    numbers = _parsed(cells, *notation) if is_text(cells.type) else _as_float(cells)
    floats: Floats = numbers.to_numpy(zero_copy_only=False)
    return floats


def chunks_to_floats(chunks: list[pa.Array], notation: Notation, control: Control) -> Floats:
    """Piece by piece, so that a few odd cells slow only their own. Floats in one chunk are not copied."""
    if len(chunks) == 1 and (len(chunks[0]) <= PIECE_ROWS or chunks[0].type == pa.float64()):
        return to_floats(chunks[0], notation)
    floats, start = np.empty(sum(map(len, chunks))), 0
    for piece in pieces_of(chunks, control):
        floats[start : start + len(piece)] = to_floats(piece, notation)
        start += len(piece)
    return floats


def _parsed(cells: pa.Array, decimal: str, unit: str) -> pa.Array:
    """The cheapest of three ways that works: as programs write numbers, then trimmed, then as people do."""
    if unit:
        cells = pc.replace_substring_regex(cells, rf"(\d)\s*\Q{unit}\E\s*$", r"\1")
    if (numbers := _as_programs_write(cells, decimal)) is not None:
        return numbers
    cells = trimmed(cells)
    if (numbers := _as_programs_write(cells, decimal)) is not None:
        return numbers
    distinct = cells.dictionary_encode()
    return _as_people_write(distinct.dictionary, decimal).take(distinct.indices)


def _as_programs_write(cells: pa.Array, decimal: str) -> pa.Array | None:
    """Arrow's cast takes neither an empty cell nor a decimal comma, so both are mended in its buffers first."""
    content, edges = bytes_of(cells)
    is_filled = edges[1:] > edges[:-1]
    if cells.null_count:
        is_filled &= np.asarray(cells.is_valid())
    digits = content if decimal == "." else content.tobytes().translate(_SWAPPED_MARKS)
    buffers = np.packbits(is_filled, bitorder="little"), edges, digits
    cells = pa.Array.from_buffers(cells.type, len(cells), list(map(pa.py_buffer, buffers)))
    try:
        if len(cells) > 4 * _PROBED:  # a cast goes on after a failure, slowly
            _as_float(cells.take(np.arange(0, len(cells), len(cells) // _PROBED)))
        return _as_float(cells)
    except pa.ArrowInvalid:
        return None


def _as_float(cells: pa.Array) -> pa.Array:
    return pc.call_function("cast", [cells], _TO_FLOAT)


def _as_people_write(cells: pa.Array, decimal: str) -> pa.Array:
    """A cell that only the other decimal mark fits, such as "2,5" among points, is read by that one."""
    numbers = _by_grammar(pc.utf8_trim(cells, COMMON_SYMBOLS), decimal)
    if not numbers.null_count:
        return numbers
    rest = pc.utf8_normalize(cells.filter(numbers.is_null()), "NFKC")
    for pattern, replacement in UNDRESSING:
        rest = pc.replace_substring_regex(rest, pattern, replacement)
    rest = pc.coalesce(_by_grammar(rest, decimal), _by_grammar(rest, OTHER_MARK[decimal]), _DAMAGED)
    return pc.replace_with_mask(numbers, numbers.is_null(), rest)


def _by_grammar(cells: pa.Array, decimal: str) -> pa.Array:
    digits = pc.if_else(pc.match_substring_regex(cells, GRAMMARS[decimal]), cells, NO_TEXT)
    for old, new in (("_", ""), (OTHER_MARK[decimal], ""), (decimal, ".")):
        digits = pc.replace_substring(digits, old, new) if old != new else digits
    return _as_float(digits)
