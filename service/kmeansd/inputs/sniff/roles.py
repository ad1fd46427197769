"""Guesses which columns are not features: ids, codes, class labels, dates, notes and an earlier clustering's results.

A column's role is the reason that a result gives for leaving it out.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.numbers import CURRENCY_SIGN, ParsedNumbers, is_number
from kmeansd_kernels.arrays import Floats

ROW_ID = "row id"
CODE = "code"
LABEL = "class label"
TEXT = "text"
DATE = "date"
MIXED_UNITS = "mixed units"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|#")
_POSITION = re.compile(r"#\d+")  # names a column that has no heading
_ID_WORDS = frozenset({"id", "ids", "uid", "uuid", "guid", "identifier"})
# These name an id only over distinct whole numbers, and a code over long ones.
_NUMBERING_NAME = re.compile(
    r"(?:^| )(?:no|nr|code|key|serial|#|sku|ref|ssn|ean|upc|isbn|fips|c[oó]digo|номер|код)$"
    r"|(?:(?<!i)num|number|nummer|num[eé]ro|número|barcode|编号|番号|번호)$"
)
# These name an id only over distinct whole numbers, and a code over long ones of one length.
_ROW_NAME = re.compile(
    r"^(?:index|idx|row|rownames|unnamed|index level|sno|obs|observation|record|case|reference"
    r"|account|customer|client|member|user|employee|student|patient|subject|respondent|participant"
    r"|order|invoice|ticket|transaction|store|product|item)$"
)
_LABEL_NAMES = frozenset({"class", "target", "label", "labels"})
_MAX_CLASSES = 30
_MIN_CODE = 1000  # Counts start lower.
_MAX_GRADES = 10
_RATE_WORDS = frozenset({"per", "of"})  # "sales per customer", "lines of code"
_QUANTITY_NAMES = frozenset({"x", "y", "z", "t", "age", "time", "hour", "day", "week", "month", "year"})
_CODE_NAME = re.compile(r"(?:^| )(?:zip|(?:zip|pin|post|postal) ?code|plz|(?:tele)?phone(?: number| no)?)$")
_PHONE_WORDS = frozenset({"mobile", "cell", "tel", "telefon", "fax", "contact"})
_ENDS_IN_ID_BY_CHANCE = re.compile(r"(?:pa|val|ac|gr|^b|flu|liqu|sol|lip|hum|cov|^m|vo|rap|^k|^a|hybr|ra|ro)id$")
_OUR_CLUSTER = re.compile(r"cluster(?:_\d+)?")
_OUR_DISTANCE = re.compile(r"distance(?:_\d+)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}}|\d{{4}}-\d\d$|\d\d?:\d\d|\d\d?[- ]{_MONTH}[- ,]|{_MONTH}[- ]\d", re.I
)
_QUANTITY = re.compile(r"-?\d[\d.,]* ?(?!st|nd|rd|th)((?:[^\W\d]|[°/]){1,8})$")
_CURRENCY_SIGN = re.compile(CURRENCY_SIGN)
_MIN_RUNNING_COUNT = 20  # fewer consecutive numbers may well be data
_YEARS = range(1500, 2200)
_MAX_DAMAGED_SHARE = 0.2
_HOLDS_A_NUMBER = re.compile(r"(?!#).*\d")


class Role(NamedTuple):
    reason: str | None = None  # None for a feature
    is_guess: bool = False  # The name does not settle it, so the user is told.


def find_earlier_results(names: list[str]) -> set[str]:
    """Find the columns that our own output added. A `distance` that follows no `cluster` is the user's."""
    ours = {name for name in names if _OUR_CLUSTER.fullmatch(name)}
    return ours | {name for before, name in pairwise(names) if before in ours and _OUR_DISTANCE.fullmatch(name)}


def find_shared_unit(sample: list[str]) -> str:
    """Return the "kg" of "12 kg", if most cells have it and none has another unit."""
    if not any(_QUANTITY.match(cell) for cell in sample[:3] if not cell[-1].isdecimal()):
        return ""
    units = [match[1] for cell in sample if (match := _QUANTITY.match(cell))]
    is_shared = len(set(units)) == 1 and len(units) > 0.8 * len(sample)
    return units[0] if is_shared and not any(map(is_number, sample)) else ""  # "1.2k" beside "900" is no unit


def is_mixed_with_text(numbers: ParsedNumbers, sample: list[str]) -> bool:
    """Tell whether too many cells are not numbers. A word or two such as "unknown" marks blanks, but "3+" does not."""
    if numbers.n_damaged <= max(2, _MAX_DAMAGED_SHARE * (numbers.n_damaged + numbers.n_valid)):
        return False
    words = {cell for cell in sample if not is_number(cell)}
    return not 0 < len(words) <= 2 or any(map(_HOLDS_A_NUMBER.match, words))


def classify_text(name: str, sample: list[str]) -> str:
    if _is_named_id(words := _split_words(name)):
        return ROW_ID
    if _is_named_label(words) and len(set(sample)) <= _MAX_CLASSES:
        return LABEL
    for reason, pattern in ((DATE, _DATE), (MIXED_UNITS, _QUANTITY)):
        if sum(map(bool, map(pattern.match, sample))) > 0.8 * len(sample):
            return reason
    return TEXT


def is_named_as_code(name: str) -> bool:
    words = [] if _POSITION.fullmatch(name) else _split_words(name)
    return _is_named_id(words) or (_RATE_WORDS.isdisjoint(words) and bool(_NUMBERING_NAME.search(" ".join(words))))


def classify_numbers(name: str, index: int, numbers: ParsedNumbers, sample: list[str], has_header: bool) -> Role:
    """Return a numeric column's role. `sample` has some cells, if they are text."""
    if has_header and name == f"#{index}" and numbers.n_valid < len(numbers.floats) / 2:
        return Role("side notes")
    if numbers.low == numbers.high:
        return Role("constant")
    if not (text := "".join(sample)).isascii() and len(set(_CURRENCY_SIGN.findall(text))) > 1:
        return Role(MIXED_UNITS)
    if index and not numbers.may_be_whole:  # Fractions are ids only in the first column, so the name can go unread.
        return Role()
    words = _split_words(name) if has_header and name != f"#{index}" else []
    is_index = has_header and index == 0 and words in ([], ["unnamed"]) and (bool(words) or name == "#0")
    if is_index and (len(set(sample)) == len(sample) > 0 or _is_nearly_unique(numbers.values)):
        return Role(ROW_ID)  # R writes repeated rows' names as 1, 1.1 and 1.2.
    if not numbers.may_be_whole:
        return Role()
    role = _classify_whole_numbers(name, words, index, numbers, sample)
    return role if role.reason and _is_whole(numbers.values) else Role()


def _classify_whole_numbers(name: str, words: list[str], index: int, numbers: ParsedNumbers, sample: list[str]) -> Role:
    if _is_named_id(words) or (_may_name_id(words) and _is_nearly_unique(numbers.values)):
        return Role(ROW_ID)
    if _is_named_contact(words, numbers):
        return Role(CODE)
    if _is_running_count(numbers, index, words):
        return Role(ROW_ID, is_guess=True)
    if _is_named_label(words) and len(np.unique(numbers.values)) <= _MAX_CLASSES:
        return Role(LABEL, is_guess=True)
    if _is_code_by_name(name, words, numbers) or _is_long_code(numbers) or _is_zero_padded(sample):
        return Role(CODE, is_guess=True)
    return Role(DATE, is_guess=True) if _is_packed_date(numbers) else Role()


def may_be_unnamed_id(numbers: ParsedNumbers) -> bool:
    """With no name to go by, large distinct whole numbers could as well be ids as incomes."""
    is_large = numbers.n_valid >= _MIN_RUNNING_COUNT and numbers.low >= 1000
    return is_large and _is_whole(numbers.values) and _is_nearly_unique(numbers.values)


def _is_whole(values: Floats) -> bool:
    return bool((values == np.floor(values)).all())


def _split_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_named_id(words: list[str]) -> bool:
    return bool(words) and (words[0] in _ID_WORDS or (words[-1] in _ID_WORDS and _RATE_WORDS.isdisjoint(words)))


def _is_named_label(words: list[str]) -> bool:
    return bool(words) and _LABEL_NAMES.issuperset(words)


def _may_name_id(words: list[str]) -> bool:
    name = " ".join(words)
    ends_in_id = name.endswith("id") and not _ENDS_IN_ID_BY_CHANCE.search(words[-1])
    return _RATE_WORDS.isdisjoint(words) and (
        ends_in_id or bool(_NUMBERING_NAME.search(name) or _ROW_NAME.search(name))
    )


def _is_nearly_unique(values: Floats) -> bool:
    head = np.sort(values[:100_000])
    return 1 + int(np.count_nonzero(head[1:] != head[:-1])) >= 0.9 * len(head)


def _is_running_count(numbers: ParsedNumbers, index: int, words: list[str]) -> bool:
    """Detect a count from 0 or 1. The first column may start anywhere but at a year, and skip if in order.

    A named column further right is data, and so is one named for a quantity, such as "tenure_months".
    """
    if words and (index > 0 or _QUANTITY_NAMES.intersection(word.removesuffix("s") for word in words)):
        return False
    low, high, n_valid = numbers.low, numbers.high, numbers.n_valid
    if not _MIN_RUNNING_COUNT <= n_valid <= high - low + 1 <= 1.5 * n_valid:
        return False
    is_first = index == 0 and not (int(low) in _YEARS and int(high) in _YEARS)
    if high - low + 1 > n_valid:
        return is_first and bool((np.diff(numbers.values) > 0).all())
    if not is_first and low not in (0, 1):
        return False
    is_seen = np.zeros(n_valid, bool)
    is_seen[(numbers.values - low).astype(np.intp)] = True
    return bool(is_seen.all())


def _is_code_by_name(name: str, words: list[str], numbers: ParsedNumbers) -> bool:
    """A "number" may be a count, and a "code" of few values may be a grade."""
    if _ROW_NAME.search(" ".join(words)):  # "Invoice" may be an amount, but amounts differ in length.
        return numbers.low >= _MIN_CODE and len(f"{numbers.low:.0f}") == len(f"{numbers.high:.0f}") > 4
    is_plainly_named = words[-1:] in (["code"], ["sku"]) and numbers.high - numbers.low > _MAX_GRADES
    return (is_plainly_named or numbers.low >= _MIN_CODE) and is_named_as_code(name)


def _is_named_contact(words: list[str], numbers: ParsedNumbers) -> bool:
    """Detect postcodes and telephone numbers."""
    if _CODE_NAME.search(" ".join(words)):
        return numbers.high >= _MIN_CODE
    return bool(words) and words[-1] in _PHONE_WORDS and numbers.low >= 1e6


def _is_long_code(numbers: ParsedNumbers) -> bool:
    """Detect barcodes and card numbers by their great, equal length."""
    low, high = numbers.low, numbers.high
    digits, is_unix_time = len(f"{low:.0f}"), f"{high:.0f}".startswith("1")
    return numbers.n_valid >= _MIN_RUNNING_COUNT and low >= 1e11 and digits == len(f"{high:.0f}") and not is_unix_time


def _is_zero_padded(sample: list[str]) -> bool:
    cells = [cell.strip("'=\"") for cell in sample]
    padded = [cell for cell in cells if len(cell) >= 4 and cell.startswith("0") and cell.isdigit()]
    return len(padded) > 1 and len(set(map(len, cells))) == 1


def _is_packed_date(numbers: ParsedNumbers) -> bool:
    """Detect dates such as 20240131."""
    if numbers.low < 1900_01_01 or numbers.high > 2100_12_31:
        return False
    month, day = np.divmod(numbers.values % 10_000, 100)
    return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())
