"""Guesses a text table's encoding and delimiter, and with them decodes the text and splits its lines into cells."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from kmeansd.inputs.body import SUPPORTED_FORMATS, Buffer, align_to_lines, iter_slices
from kmeansd.inputs.numbers import is_number
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

# A table has too few words to tell more encodings apart: with cp1250 here, many a Western file is taken for it.
_LIKELY_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp932", "gb18030", "cp949"]
_LIKELY_ENCODINGS += ["cp1251", "cp1252", "cp1253", "cp1254"]
_BLOCK_BYTES = 2**22
_SEARCHED_BYTES = 2**19
_HEAD_BYTES = 1024
_SAMPLE_BYTES = 2**14
_CONTROL_CODE = re.compile(rb"[\x00-\x08\x0e-\x19]")
_CELL_END = re.compile(rb"[,;\t\r\n]")  # "|" can be half of an East Asian letter.
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)

ONE_COLUMN = "\x1f"  # a delimiter that no text holds
_CANDIDATES = ("\t", ";", "|", ",", " ")
_ROWS_SCORED = 30
_CELLS_SCORED = 40
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)


def has_bom(body: Buffer) -> bool:
    return bytes(body[:4]).startswith(_BYTE_ORDER_MARKS)


def choose_encoding(body: Buffer, named: str | None, control: Control) -> tuple[str, list[str]]:
    """Return the encoding, and a warning if a legacy one was guessed."""
    encoding = named or _detect_encoding(body, control)
    warning = f"The file is not UTF-8, and was read as {encoding}. If its text looks wrong, set 'encoding'."
    return encoding, [] if named or encoding.startswith("utf") else [warning]


def _detect_encoding(body: Buffer, control: Control) -> str:
    """Ask chardet about the first lines that are not ASCII, since one line may hold too few letters to tell."""
    for block in iter_slices(body, _SEARCHED_BYTES):
        control.check()
        if not block.isascii():
            import chardet

            sample = block[:_HEAD_BYTES] if has_bom(body) else _sample_cells(_read_non_ascii_lines(block))
            guess = chardet.detect(sample, include_encodings=_LIKELY_ENCODINGS, compat_names=False)
            return guess["encoding"] or "utf-8"
    return "utf-8"


def _sample_cells(lines: bytes) -> bytes:
    """Take each cell once, whatever its digits, or a column of "20°C" would outvote the words.

    Where most are UTF-8 the rest are left out, so that a stray byte is refused and no letter is misread.
    """
    cells = {cell.translate(None, b"0123456789."): cell for cell in _CELL_END.split(lines)}.values()
    damaged = {cell for cell in cells if cell.decode(errors="ignore").encode() != cell}
    is_utf8 = sum(not cell.isascii() for cell in cells) > 2 * len(damaged)
    return b",".join(cell for cell in cells if not (is_utf8 and cell in damaged)) + b"\n"


def _read_non_ascii_lines(block: bytes) -> bytes:
    is_ascii, sample, end = (np.frombuffer(block, np.uint8) < 128).tobytes(), b"", 0
    while len(sample) < _SAMPLE_BYTES and (found := is_ascii.find(0, end)) >= 0:
        start = max(end, found - _HEAD_BYTES, block.rfind(b"\n", end, found) + 1)
        end = block.find(b"\n", found, found + _SAMPLE_BYTES) + 1 or found + _SAMPLE_BYTES
        sample += block[start:end]
    return sample


def decode_blocks(body: Buffer, encoding: str, limits: Limits) -> Iterator[bytes]:
    try:
        for number, block in enumerate(align_to_lines(_recode_to_utf8(body, encoding), limits)):
            if number == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                _refuse_binary(block[:_HEAD_BYTES])
            yield block
    except UnicodeError:
        _refuse_binary(body[:_HEAD_BYTES])
        raise BadInputError(f"The file is not valid {encoding} text. Name its encoding with 'encoding'.") from None


def _recode_to_utf8(body: Buffer, encoding: str) -> Iterator[bytes]:
    """Yield the body as UTF-8. Text that already is UTF-8 is decoded only to check it."""
    decoder, is_utf8 = codecs.getincrementaldecoder(encoding)(), codecs.lookup(encoding).name.startswith("utf-8")
    for block in iter_slices(body, _BLOCK_BYTES):
        is_plain = is_utf8 and block.isascii() and not decoder.getstate()[0]
        text = "" if is_plain else decoder.decode(block)
        yield block if is_utf8 else text.encode()
    if last := decoder.decode(b"", final=True):
        yield last.encode()


def _refuse_binary(head: bytes | bytearray) -> None:
    if len(_CONTROL_CODE.findall(head)) > max(2, len(head) // 25):
        raise UnsupportedFormatError(
            f"The data is in no supported format: {SUPPORTED_FORMATS}. "
            "If it is text, name its encoding with 'encoding'."
        )


def split_lines(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[tuple[list[str], int]]:
    """Yield each row's cells and the number of lines read so far. A space stands for any run of spaces and tabs."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip().removeprefix("# ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((row, reader.line_num) for row in reader)


def is_closed(lines: list[str], delimiter: str) -> bool:
    """Tell whether every quote that these lines open is closed."""
    try:
        return bool(list(split_lines(lines, delimiter, strict=True)))
    except csv.Error:
        return False


def build_quote_error(line: int) -> BadInputError:
    return BadInputError(
        f"Line {line} opens a quote that is not closed within {csv.field_size_limit():,} characters: "
        "the file is truncated, or has a stray quote."
    )


def parse_delimiter_hint(line: str) -> str | None:
    hint = _EXCEL_HINT.match(line)
    return hint[1] if hint and hint[1] in _CANDIDATES else None


def find_delimiter(lines: list[str], control: Control) -> str:
    """Choose the one that gives rows of one length with the most text in numbers: "1,5;2,3" splits at ";"."""
    lines = [line for line in lines if line.strip()]
    scores = {
        mark: _score_delimiter(lines, mark, control) for mark in _CANDIDATES if any(mark in line for line in lines)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or not scores[best]:
        return ONE_COLUMN
    return ONE_COLUMN if best in ", " and _is_one_column(lines, best) else best


def _is_one_column(lines: list[str], mark: str) -> bool:
    """Tell whether the mark lies within numbers: each line is one, and the heading or many lines lack it."""
    first, *rest = lines
    is_everywhere = sum(mark not in line for line in rest) <= 0.1 * len(rest)
    if mark in first and (is_everywhere or (mark == "," and not is_number(first))):
        return False
    return sum(map(is_number, rest)) >= 0.9 * len(rest)


def _score_delimiter(lines: list[str], delimiter: str, control: Control) -> float:
    control.check()
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The reader will name the faulty line.
        rows.extend(row for row, _ in split_lines(lines, delimiter))
    lengths = Counter(map(len, rows[len(rows) // 3 :]))  # The first third may be titles and notes.
    n_columns = max(lengths, key=lambda length: (lengths[length], length), default=1)
    if n_columns == 1:
        return 0
    regular = list(islice((row for row in reversed(rows) if len(row) == n_columns), _ROWS_SCORED))
    cells = [cell.strip() for row in regular for cell in row[:_CELLS_SCORED]]
    numbers = [cell for cell in cells if is_number(cell)]
    score = lengths[n_columns] / lengths.total() * (0.1 + sum(map(len, numbers)) * n_columns / len(cells))
    # Spaces also occur within prose, dates and units, so they count only where they mostly separate numbers.
    return score * (0.01 + (len(numbers) / len(cells)) ** 3) / 3 if delimiter == " " else score
