"""A column of cells to floats."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.spelling import BLANK_NUMBER, BLANK_TEXT, COMMON_SYMBOLS, GRAMMARS, OTHER_MARK, UNDRESSING
from kmeansd_kernels.arrays import Floats

_BLANK_NUMBERS = pa.array(sorted(BLANK_NUMBER))
_BLANK_TEXTS = pa.array(sorted(BLANK_TEXT))
_NO_TEXT = pa.scalar(None, pa.string())
_DAMAGED = pa.scalar(np.inf)
_TO_FLOAT = pc.CastOptions.unsafe(pa.float64())
_PROBED = 64


def plain(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    kind = value_type(kind)
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_numeric(kind: pa.DataType) -> bool:
    kind = value_type(kind)
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    )


def to_floats(cells: pa.Array, decimal: str, unit: str = "") -> Floats:
    """NaN for a blank, and infinity for a damaged cell: one that is neither blank nor a finite number."""
    cells = plain(cells)
    if unit and is_text(cells.type):
        cells = pc.replace_substring_regex(cells, rf"(\d)\s*\Q{unit}\E\s*$", r"\1")
    numbers = _parsed(cells, decimal) if is_text(cells.type) else _as_float(cells)
    floats: Floats = numbers.to_numpy(zero_copy_only=False)
    return floats


def column_to_floats(cells: pa.ChunkedArray, decimal: str, unit: str = "") -> Floats:
    """Chunk by chunk, so that a few odd cells slow only their own."""
    floats, start = np.empty(len(cells)), 0
    for chunk in cells.iterchunks():
        floats[start : start + len(chunk)] = to_floats(chunk, decimal, unit)
        start += len(chunk)
    return floats


def to_words(cells: pa.Array) -> pa.Array:
    """Text as categories are compared: trimmed, with accents composed, and null for a blank."""
    words = pc.utf8_normalize(pc.utf8_trim_whitespace(plain(cells).cast(pa.string())), "NFC")
    return pc.if_else(pc.is_in(words, _BLANK_TEXTS), _NO_TEXT, words)


def _parsed(cells: pa.Array, decimal: str) -> pa.Array:
    """The cheapest of three ways that works: numbers as programs write them, then with blanks, then as people do."""
    if decimal == "." and (numbers := _cast(cells)) is not None:
        return numbers
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, _BLANK_NUMBERS), _NO_TEXT, cells)
    if (numbers := _cast(cells if decimal == "." else _swap_marks(cells))) is not None:
        return numbers
    distinct = cells.dictionary_encode()
    return _as_people_write(distinct.dictionary, decimal).take(distinct.indices)


def _cast(cells: pa.Array) -> pa.Array | None:
    try:
        if len(cells) > _PROBED:
            _as_float(cells[:_PROBED])  # a cast goes on after a failure, slowly
        return _as_float(cells)
    except pa.ArrowInvalid:
        return None


def _as_float(cells: pa.Array) -> pa.Array:
    return pc.call_function(
        "cast", [cells], _TO_FLOAT
    )  # `cast` takes longer to build its options than a short column to parse


def _swap_marks(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")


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
    digits = pc.if_else(pc.match_substring_regex(cells, GRAMMARS[decimal]), cells, _NO_TEXT)
    for old, new in (("_", ""), (OTHER_MARK[decimal], ""), (decimal, ".")):
        digits = pc.replace_substring(digits, old, new) if old != new else digits
    return _as_float(digits)
