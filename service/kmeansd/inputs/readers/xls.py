"""Reads XLS. xlrd finds its records, which are scanned for the memory that calamine, far the quicker, will take."""

import io
from array import array

import numpy as np
import xlrd
from numpy.typing import NDArray

from kmeansd.inputs.body import CURL_HINT, Buffer, check_decompressed
from kmeansd.inputs.readers.workbook import BYTES_PER_CELL, BYTES_PER_FILLED_CELL, read_sheet
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

_SCAN_GROWTH = 12  # from the file to xlrd's shared texts, and to the arrays of its records
_SCAN_BYTES = 2**20

# A record opens with its type and length. A cell's goes on with its row and column. Each is a 16-bit word.
_END_OF_SHEET, _DIMENSIONS, _SHARED_TEXT, _RUN_OF_NUMBERS = 0x0A, 0x200, 0xFD, 0xBD
_CELL_TYPES = (0x06, 0xD6, 0x203, 0x204, 0x205, 0x27E, _SHARED_TEXT, _RUN_OF_NUMBERS)
_BYTES_PER_NUMBER_OF_A_RUN = 6
_DIMENSIONS_LENGTH = 14  # since Excel 97
_LARGEST_SHEET = 65_536 * 256
_BYTES_PER_FORMULA = 24  # A rectangle of these is held beside that of the values.


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    limits.memory.add(scratch=_SCAN_GROWTH * len(body))
    needed = _estimate_memory(bytes(body), control)
    check_decompressed(needed, limits)
    limits.memory.add(kept=needed)
    return read_sheet(body, options, limits, control)


def _estimate_memory(content: bytes, control: Control) -> int:
    """calamine holds every sheet at once, and copies a shared text into each cell that uses it."""
    try:
        book = xlrd.open_workbook(file_contents=content, on_demand=True, logfile=io.StringIO())
    except xlrd.XLRDError:
        raise UnsupportedFormatError(
            "The data is a workbook with a password or a damaged one, or another kind of Office file."
        ) from None
    except MemoryError:
        raise
    except Exception:  # Damage comes out of xlrd as an error of almost any class.
        raise BadInputError(f"The XLS file is truncated or damaged. {CURL_HINT}") from None
    text_sizes = np.array([*(len(text.encode(errors="replace")) for text in book._sharedstrings), 0])
    stream = book.mem[book.base : book.base + book.stream_len]
    return sum(_measure_sheet(stream, start - book.base, text_sizes, control) for start in book._sh_abs_posn)


def _measure_sheet(stream: bytes, start: int, text_sizes: NDArray[np.int64], control: Control) -> int:
    content, records = np.frombuffer(stream, np.uint8), _find_records(stream, start, control)

    def read_words(starts: NDArray[np.int64], offset: int) -> NDArray[np.int64]:
        low, high = (content.take(starts + offset + byte, mode="clip").astype(np.int64) for byte in (0, 1))
        return low + 256 * high

    types = read_words(records, 0)
    is_cell = np.isin(types, _CELL_TYPES)
    cells, texts, declared = records[is_cell], records[types == _SHARED_TEXT], records[types == _DIMENSIONS]
    counts = np.where(types[is_cell] == _RUN_OF_NUMBERS, read_words(cells, 2) // _BYTES_PER_NUMBER_OF_A_RUN - 1, 1)
    rectangle = (read_words(cells, 4) + 1).max(initial=0) * (read_words(cells, 6) + counts).max(initial=0)
    text_bytes = text_sizes.take(read_words(texts, 10) + 2**16 * read_words(texts, 12), mode="clip").sum()
    # Room for the rows and columns that the sheet declares is reserved, though not touched.
    declared = declared[read_words(declared, 2) == _DIMENSIONS_LENGTH]
    reserved = ((read_words(declared, 8) + 2**16 * read_words(declared, 10)) * read_words(declared, 14)).sum()
    listed = max(counts.sum(), reserved if reserved > _LARGEST_SHEET else 0)
    return int((BYTES_PER_CELL + _BYTES_PER_FORMULA) * rectangle + BYTES_PER_FILLED_CELL * listed + text_bytes)


def _find_records(stream: bytes, position: int, control: Control) -> NDArray[np.int64]:
    """Return where each of a sheet's records starts."""
    starts, end = array("q"), len(stream) - 4
    while 0 <= position < end:
        control.check()
        pause = min(position + _SCAN_BYTES, end)
        while position < pause:
            if stream[position] == _END_OF_SHEET and not stream[position + 1]:
                return np.array(starts)
            starts.append(position)
            position += 4 + stream[position + 2] + 256 * stream[position + 3]
    return np.array(starts)
