"""Which columns measure nothing about a row, though they look like numbers: ids, codes, dates, earlier results."""

import re
from itertools import pairwise

import numpy as np

from kmeansd.inputs.columns.measures import Measure
from kmeansd.inputs.columns.spelling import CURRENCY_SIGN, is_number
from kmeansd_kernels.arrays import Floats

ROW_ID = "row id"
DATE = "date"
MIXED_UNITS = "mixed units"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|#")
_ID_WORDS = frozenset({"id", "ids", "uid", "uuid", "guid", "identifier"})
# These name an id only over distinct whole numbers.
_LIKELY_ID_NAME = re.compile(
    r"(?:^| )(?:no|nr|code|key|serial|#|sku|ref|ssn|ean|upc|isbn|fips|c[oó]digo|номер|код)$"
    r"|(?:(?<!i)num|number|nummer|num[eé]ro|número|barcode|编号|番号|번호)$"
    r"|^(?:index|idx|row|rownames|unnamed|index level|sno|obs|observation|record|case|reference"
    r"|account|customer|client|member|user|employee|student|patient|subject|respondent|participant"
    r"|order|invoice|ticket|transaction|store|product|item)$"
)
_RATE_WORDS = frozenset({"per", "of"})  # "sales per customer", "lines of code"
_MEASURES = frozenset({"x", "y", "z", "t", "age", "time", "hour", "day", "week", "month", "year"})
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
_SHORTEST_COUNT = 20  # fewer consecutive numbers may well be data
_YEARS = range(1500, 2200)


def earlier_results(names: list[str]) -> set[str]:
    """Our own output's columns. A `distance` that follows no `cluster` is the user's."""
    ours = {name for name in names if _OUR_CLUSTER.fullmatch(name)}
    return ours | {name for before, name in pairwise(names) if before in ours and _OUR_DISTANCE.fullmatch(name)}


def shared_unit(sample: list[str]) -> str:
    """The "kg" of "12 kg", if most cells have it and none has another."""
    if not any(map(_QUANTITY.match, sample[:3])):
        return ""
    units = [match[1] for cell in sample if (match := _QUANTITY.match(cell))]
    is_shared = len(set(units)) == 1 and len(units) > 0.8 * len(sample)
    return units[0] if is_shared and not any(map(is_number, sample)) else ""  # "1.2k" beside "900" is no unit


def has_several_currencies(sample: list[str]) -> bool:
    return len(set(_CURRENCY_SIGN.findall("".join(sample)))) > 1


def why_not_text(name: str, sample: list[str]) -> str:
    if _is_named_id(_words(name)):
        return ROW_ID
    for reason, pattern in ((DATE, _DATE), (MIXED_UNITS, _QUANTITY)):
        if sum(map(bool, map(pattern.match, sample))) > 0.8 * len(sample):
            return reason
    return "text"


def why_not_numbers(name: str, place: int, measure: Measure, sample: list[str], has_header: bool) -> str | None:
    """For a column whose values vary. `sample` has some of its cells, if they are text."""
    if not measure.may_be_whole:
        return None
    reason = _role_of_whole_numbers(name, place, measure, sample, has_header)
    return reason if reason and _is_whole(measure.values) else None


def _role_of_whole_numbers(name: str, place: int, measure: Measure, sample: list[str], has_header: bool) -> str | None:
    words = _words(name) if has_header and name != f"#{place}" else []
    if _is_named_id(words) or _is_running_count(measure, place, words):
        return ROW_ID
    is_unnamed_first = has_header and place == 0 and not words and not name.isdigit()
    if (is_unnamed_first or _may_name_id(words)) and _is_nearly_unique(measure.values):
        return ROW_ID
    if _is_code(words, measure) or _is_zero_padded(sample):
        return "code"
    return DATE if _is_packed_date(measure) else None


def may_be_unnamed_id(measure: Measure) -> bool:
    """With no name to go by, large distinct whole numbers could as well be ids as incomes."""
    is_large = measure.known >= _SHORTEST_COUNT and measure.low >= 1000
    return is_large and _is_whole(measure.values) and _is_nearly_unique(measure.values)


def _is_whole(values: Floats) -> bool:
    return bool((values == np.floor(values)).all())


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_named_id(words: list[str]) -> bool:
    return bool(words) and (words[0] in _ID_WORDS or (words[-1] in _ID_WORDS and _RATE_WORDS.isdisjoint(words)))


def _may_name_id(words: list[str]) -> bool:
    name = " ".join(words)
    ends_in_id = name.endswith("id") and not _ENDS_IN_ID_BY_CHANCE.search(words[-1])
    return _RATE_WORDS.isdisjoint(words) and (ends_in_id or bool(_LIKELY_ID_NAME.search(name)))


def _is_nearly_unique(values: Floats) -> bool:
    head = np.sort(values[:100_000])
    return 1 + int(np.count_nonzero(head[1:] != head[:-1])) >= 0.9 * len(head)


def _is_running_count(measure: Measure, place: int, words: list[str]) -> bool:
    """Consecutive numbers from 0 or 1. In the first column, from anywhere but a year, and with gaps if in order."""
    low, high, count = measure.low, measure.high, measure.known
    if not _SHORTEST_COUNT <= count <= high - low + 1 <= 1.5 * count or _MEASURES.intersection(words):
        return False
    leads = place == 0 and not (int(low) in _YEARS and int(high) in _YEARS)
    if high - low + 1 > count:
        return leads and bool((np.diff(measure.values) > 0).all())
    if not leads and low not in (0, 1):
        return False
    is_seen = np.zeros(count, bool)
    is_seen[(measure.values - low).astype(np.intp)] = True
    return bool(is_seen.all())


def _is_code(words: list[str], measure: Measure) -> bool:
    """Postcodes and telephone numbers by name; barcodes and card numbers by their one great length."""
    low, high = measure.low, measure.high
    if _CODE_NAME.search(" ".join(words)):
        return high >= 1000
    if words and words[-1] in _PHONE_WORDS:
        return low >= 1e6
    digits, is_like_unix_time = len(f"{low:.0f}"), f"{high:.0f}".startswith("1")
    return measure.known >= _SHORTEST_COUNT and low >= 1e11 and digits == len(f"{high:.0f}") and not is_like_unix_time


def _is_zero_padded(sample: list[str]) -> bool:
    cells = [cell.strip("'=\"") for cell in sample]
    padded = [cell for cell in cells if len(cell) >= 4 and cell.startswith("0") and cell.isdigit()]
    return len(padded) > 1 and len(set(map(len, cells))) == 1


def _is_packed_date(measure: Measure) -> bool:
    """Such as 20240131."""
    if measure.low < 1900_01_01 or measure.high > 2100_12_31:
        return False
    month, day = np.divmod(measure.values % 10_000, 100)
    return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())
