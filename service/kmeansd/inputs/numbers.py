"""Parses numbers as people write them, one cell at a time for sniffing and whole columns at a time for features.

The patterns hold for both Python's `re` and Arrow's RE2, so the two ways agree.
"""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.cells import (
    NO_CONTROL,
    NO_TEXT,
    PIECE_ROWS,
    decode_dictionary,
    is_text,
    iter_pieces,
    map_in_threads,
    trim_to_null,
    view_bytes,
)
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

_SPACE = " \t\u00a0\u2009\u202f"
CURRENCY_SIGN = "[$£¥\u20a0-\u20bf]"
_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|BRL|MXN|ZAR|AED|SGD|KRW|IDR"
_CURRENCY = f"(?:US|NZ|HK|[ACRS])\\$|{CURRENCY_SIGN}|¢|{_CURRENCY_CODES}|(?:Rs|Rp|kr)\\.?|zł|Kč|円|元"
_UNIT = f"[{_SPACE}]*(?:{_CURRENCY}|%)[{_SPACE}]*"
_COMMON_SYMBOLS = "$€£% "  # Trimming these is enough for most cells, and far quicker.

_TIMES_TEN_TO = "\x1e"  # Unlike "e", this may follow grouped digits, and no text holds it.
_MAGNITUDES = {3: "[kK]", 6: "(?:MM|[mM]n?|Mio\\.?)", 9: "(?:[bB]n?|Mrd\\.?)", 12: "(?:T|tn)"}
# With no currency, "5K" may be a heading and "12B" a seat. So these count only in a column of numbers.
_BARE_MAGNITUDES = {3: "([0-9])[kK]$", 6: "([0-9])M$", 9: "([.,][0-9]+)B$"}

# Applied in order, these leave a sign, digits and their marks: "($1,200.50)" becomes "-1,200.50".
_NORMALIZING_STEPS = (
    ("[\u2212\u2013]", "-"),
    *(
        (
            rf"((?:{_CURRENCY}).*[0-9]) ?{letters}(\)?)$|([0-9]) ?{letters}( ?(?:{_CURRENCY}))$",
            rf"\1\3{_TIMES_TEN_TO}{power}\2\4",
        )
        for power, letters in _MAGNITUDES.items()
    ),
    (f"^(?:{CURRENCY_SIGN}[{_SPACE}]*-|-[{_SPACE}]*{CURRENCY_SIGN})$", "0"),  # as accountants write it
    (f'^[{_SPACE}\'="]*([-+(]?)(?:{_UNIT})?(.*?)(?:{_UNIT})?([-)]?)(?:{_UNIT})?[{_SPACE}"]*$', r"\1\2\3"),
    (r"^(?:\((.+)\)|([0-9.,]+)-)$", r"-\1\2"),
    (f"([0-9])[{_SPACE}'\u2019]([0-9]{{3}})", r"\1_\2"),
    (f"([0-9])[{_SPACE}'\u2019]([0-9]{{3}})", r"\1_\2"),  # again, since neighbouring matches share a digit
)

_DAMAGED = pa.scalar(np.inf)
_TO_FLOAT = pc.CastOptions.unsafe(pa.float64())  # `cast` takes longer to make these than to parse a short column
_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")
_PROBED_CELLS = 64

_CELLS_AT_ONCE = 2**15
_PROBED_ROWS = 100
_SAFE_TO_ADD = 1e290


def _build_grammar(decimal: str, thousands: str) -> str:
    in_threes = f"[1-9][0-9]{{0,2}}(?:[{thousands}_][0-9]{{3}})+"
    in_lakhs = f"[1-9][0-9]?(?:[{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"
    fraction = f"(?:[{decimal}][0-9]*)?"
    ungrouped = f"(?:[0-9]+{fraction}|[{decimal}][0-9]+)"
    grouped = f"(?:{in_threes}|{in_lakhs}){fraction}"
    return f"^[-+]?(?:{ungrouped}[eE][-+]?[0-9]+|(?:{ungrouped}|{grouped})(?:{_TIMES_TEN_TO}[0-9]{{1,2}})?)$"


OTHER_MARK = {".": ",", ",": "."}
_GRAMMARS = {".": _build_grammar(".", ","), ",": _build_grammar(",", ".")}  # by decimal mark

_COMPILED_STEPS = [(re.compile(pattern), replacement) for pattern, replacement in _NORMALIZING_STEPS]
_WITH_POINT, _WITH_COMMA = re.compile(_GRAMMARS["."]), re.compile(_GRAMMARS[","])
_DIGIT_OR_SIGN = re.compile(f"[0-9]|{CURRENCY_SIGN}")
_NO_OTHER_LETTERS = re.compile(rf"(?>{_CURRENCY}|[\W\d_eE]|{'|'.join(_MAGNITUDES.values())})*+")
_BARE_MAGNITUDE = re.compile("|".join(_BARE_MAGNITUDES.values()))
_LONGEST_NUMBER = 80


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT.match(cell) or find_fitting_marks(cell))


def is_mostly_numbers(cells: list[str]) -> bool:
    """Judge a column by its sample. An empty sample passes, so that a sparse column is parsed in full."""
    some = cells[:: 1 + len(cells) // 40]
    few = some[:: 1 + len(some) // 4]
    return all(map(_WITH_POINT.match, few)) or all(map(_is_amount, few)) or 2 * sum(map(_is_amount, some)) >= len(some)


def _is_amount(cell: str) -> bool:
    return is_number(cell) or (bool(_BARE_MAGNITUDE.search(cell)) and is_number(cell[:-1]))


def find_fitting_marks(cell: str) -> str:
    """Return the decimal marks that make the cell a number: both for "1,234", one for "1,5", none for text."""
    cell = cell.strip()
    if marks := _match_grammars(cell):
        return marks
    if len(cell) > _LONGEST_NUMBER or not _DIGIT_OR_SIGN.search(cell) or not _NO_OTHER_LETTERS.fullmatch(cell):
        return ""
    for pattern, replacement in _COMPILED_STEPS:
        cell = pattern.sub(replacement, cell)
    return _match_grammars(cell)


def _match_grammars(cell: str) -> str:
    return ("." if _WITH_POINT.match(cell) else "") + ("," if _WITH_COMMA.match(cell) else "")


class Notation(NamedTuple):
    decimal: str = "."
    unit: str = ""  # typed after each number
    reads_magnitudes: bool = True  # Otherwise "5K" is a damaged cell.


def to_floats(cells: pa.Array, notation: Notation) -> Floats:
    """Parse cells, giving NaN for a blank and infinity for a damaged cell, which is neither blank nor a number."""
    cells = decode_dictionary(cells)
    numbers = _parse_text(cells, *notation) if is_text(cells.type) else _cast_to_float(cells)
    floats: Floats = numbers.to_numpy(zero_copy_only=False)
    return floats


def chunks_to_floats(chunks: list[pa.Array], notation: Notation, control: Control) -> Floats:
    """Parse piece by piece, so that a few odd cells slow only their own. One chunk of floats is not copied."""
    if len(chunks) == 1 and (len(chunks[0]) <= PIECE_ROWS or chunks[0].type == pa.float64()):
        return to_floats(chunks[0], notation)
    floats, start = np.empty(sum(map(len, chunks))), 0
    for piece in iter_pieces(chunks, control):
        floats[start : start + len(piece)] = to_floats(piece, notation)
        start += len(piece)
    return floats


def _parse_text(cells: pa.Array, decimal: str, unit: str, reads_magnitudes: bool) -> pa.Array:
    """Use the cheapest of three ways that works: a plain cast, a cast after trimming, or the full grammar."""
    if unit:
        cells = pc.replace_substring_regex(cells, rf"(\d)\s*\Q{unit}\E\s*$", r"\1")
    if (numbers := _parse_plain(cells, decimal)) is not None:
        return numbers
    cells = trim_to_null(cells)
    if (numbers := _parse_plain(cells, decimal)) is not None:
        return numbers
    distinct = cells.dictionary_encode()
    return _parse_formatted(distinct.dictionary, decimal, reads_magnitudes).take(distinct.indices)


def _parse_plain(cells: pa.Array, decimal: str) -> pa.Array | None:
    """Cast the cells, or return None. Arrow takes no empty cell or decimal comma, so both are replaced first."""
    content, edges = view_bytes(cells)
    is_filled = edges[1:] > edges[:-1]
    if cells.null_count:
        is_filled &= np.asarray(cells.is_valid())
    digits = content if decimal == "." else content.tobytes().translate(_SWAPPED_MARKS)
    buffers = np.packbits(is_filled, bitorder="little"), edges, digits
    cells = pa.Array.from_buffers(cells.type, len(cells), list(map(pa.py_buffer, buffers)))
    try:
        if len(cells) > 4 * _PROBED_CELLS:  # A cast goes on slowly after a failure, so a few cells are tried first.
            _cast_to_float(cells.take(np.arange(0, len(cells), len(cells) // _PROBED_CELLS)))
        return _cast_to_float(cells)
    except pa.ArrowInvalid:
        return None


def _cast_to_float(cells: pa.Array) -> pa.Array:
    return pc.call_function("cast", [cells], _TO_FLOAT)


def _parse_formatted(cells: pa.Array, decimal: str, reads_magnitudes: bool) -> pa.Array:
    """A cell that only the other decimal mark fits, such as "2,5" among points, is read by that one."""
    numbers = _parse_by_grammar(pc.utf8_trim(cells, _COMMON_SYMBOLS), decimal)
    if not numbers.null_count:
        return numbers
    rest = pc.utf8_normalize(cells.filter(numbers.is_null()), "NFKC")
    for pattern, replacement in _NORMALIZING_STEPS:
        rest = pc.replace_substring_regex(rest, pattern, replacement)
    for power, pattern in _BARE_MAGNITUDES.items():
        rest = pc.replace_substring_regex(rest, pattern, rf"\1{_TIMES_TEN_TO}{power}")
    if not reads_magnitudes:
        rest = pc.if_else(pc.match_substring(rest, _TIMES_TEN_TO), NO_TEXT, rest)
    rest = pc.coalesce(_parse_by_grammar(rest, decimal), _parse_by_grammar(rest, OTHER_MARK[decimal]), _DAMAGED)
    return pc.replace_with_mask(numbers, numbers.is_null(), rest)


def _parse_by_grammar(cells: pa.Array, decimal: str) -> pa.Array:
    digits = pc.if_else(pc.match_substring_regex(cells, _GRAMMARS[decimal]), cells, NO_TEXT)
    for old, new in (("_", ""), (OTHER_MARK[decimal], ""), (decimal, "."), (_TIMES_TEN_TO, "e")):
        digits = pc.replace_substring(digits, old, new) if old != new else digits
    return _cast_to_float(digits)


class ParsedNumbers(NamedTuple):
    """A numeric column's values and their summary statistics."""

    floats: Floats  # NaN for a blank, infinity for a damaged cell
    n_valid: int  # cells that are neither; the statistics below are of these
    n_damaged: int
    low: float
    high: float
    mean: float
    may_be_whole: bool  # the first rows hold no fraction

    @property
    def values(self) -> Floats:
        return self.floats if self.n_valid == len(self.floats) else self.floats[np.isfinite(self.floats)]


def parse_numbers(
    cells: pa.Table, notations: dict[str, Notation], control: Control = NO_CONTROL
) -> dict[str, ParsedNumbers]:
    """Parse the named columns. Short ones of one type are joined, since a call costs as much as many cells."""
    columns = dict(zip(notations, cells.select(list(notations)).columns, strict=True))
    by_type: dict[tuple[int, Notation], list[str]] = defaultdict(list)
    for index, (name, column) in enumerate(columns.items()):
        dtype = column.type  # Only types with no parameters are told apart by their id.
        by_type[dtype.id if type(dtype) is pa.DataType else -1 - index, notations[name]].append(name)
    size = max(1, _CELLS_AT_ONCE // cells.num_rows)
    groups = [names[start : start + size] for names in by_type.values() for start in range(0, len(names), size)]

    def parse_group(names: list[str]) -> list[tuple[str, ParsedNumbers]]:
        control.check()
        chunks = [chunk for name in names for chunk in columns[name].chunks]
        chunks = [pa.concat_arrays(list(map(decode_dictionary, chunks)))] if len(names) > 1 else chunks
        floats = chunks_to_floats(chunks, notations[names[0]], control)
        return list(zip(names, _summarize(floats.reshape(len(names), -1)), strict=True))

    parsed = map_in_threads(parse_group, groups, size * cells.num_rows, len(groups))
    return dict(pair for pairs in parsed for pair in pairs)


def _summarize(columns: Floats) -> list[ParsedNumbers]:
    low, high, addends = columns.min(axis=1), columns.max(axis=1), columns
    n_valid, n_damaged = np.full(len(columns), columns.shape[1]), np.zeros(len(columns), int)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        is_invalid, addends = ~np.isfinite(columns), columns.copy()
        n_valid, n_damaged = n_valid - is_invalid.sum(axis=1), np.isinf(columns).sum(axis=1)
        addends[is_invalid] = np.nan
        low, high = np.fmin.reduce(addends, axis=1), np.fmax.reduce(addends, axis=1)
        addends[is_invalid] = 0
    counts = np.maximum(n_valid, 1)
    is_huge = (np.maximum(-low, high) >= _SAFE_TO_ADD).any()
    means = (addends / counts[:, None]).sum(axis=1) if is_huge else addends.sum(axis=1) / counts
    head = addends[:, :_PROBED_ROWS]
    statistics = n_valid, n_damaged, low, high, np.where(low == high, low, means), (np.floor(head) == head).all(axis=1)
    return list(map(ParsedNumbers, columns, *(each.tolist() for each in statistics)))
