"""How people write a number or a blank. The patterns hold for both Python's `re` and Arrow's RE2."""

import re

_BLANK_WORDS = ("NA", "N/A", "N.A.", "#N/A", "<NA>", "NaN", "-NaN", "NaT", "null", "(null)", "nil", "missing", "\\N")
_BLANK_MARKS = ("", "-", "--", "\u2013", "\u2014", "?", ".", "..", "...")


def _in_any_case(*words: str) -> frozenset[str]:
    return frozenset(form for word in words for form in (word, word.lower(), word.upper(), word.title()))


BLANK_TEXT = _in_any_case(*_BLANK_WORDS, *_BLANK_MARKS)
BLANK_NUMBER = BLANK_TEXT | _in_any_case("none")  # among words, "None" is an answer

_SPACE = " \t\u00a0\u2009\u202f"
CURRENCY_SIGN = "[$£¥\u20a0-\u20bf]"
_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|BRL|MXN|ZAR|AED|SGD|KRW|IDR"
_CURRENCY = f"(?:US|NZ|HK|[ACRS])\\$|{CURRENCY_SIGN}|¢|{_CURRENCY_CODES}|(?:Rs|Rp|kr)\\.?|zł|Kč|円|元"
_UNIT = f"[{_SPACE}]*(?:{_CURRENCY}|%)[{_SPACE}]*"
COMMON_SYMBOLS = "$€£% "  # trimming these is enough for most cells, and far quicker

# Applied in order, these leave a sign, digits and their marks: "($1,200.50)" becomes "-1,200.50".
UNDRESSING = (
    ("[\u2212\u2013]", "-"),
    (f"^(?:{CURRENCY_SIGN}[{_SPACE}]*-|-[{_SPACE}]*{CURRENCY_SIGN})$", "0"),  # as accountants write it
    (f'^[{_SPACE}\'="]*([-+(]?)(?:{_UNIT})?(.*?)(?:{_UNIT})?([-)]?)(?:{_UNIT})?[{_SPACE}"]*$', r"\1\2\3"),
    (r"^(?:\((.+)\)|([0-9.,]+)-)$", r"-\1\2"),
    (f"([0-9])[{_SPACE}'\u2019]([0-9]{{3}})", r"\1_\2"),
    (f"([0-9])[{_SPACE}'\u2019]([0-9]{{3}})", r"\1_\2"),  # again, since neighbouring matches share a digit
)


def _grammar(decimal: str, thousands: str) -> str:
    in_threes = f"[1-9][0-9]{{0,2}}(?:[{thousands}_][0-9]{{3}})+"
    in_lakhs = f"[1-9][0-9]?(?:[{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"
    fraction = f"(?:[{decimal}][0-9]*)?"
    ungrouped = f"(?:[0-9]+{fraction}|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    return f"^[-+]?(?:{ungrouped}|(?:{in_threes}|{in_lakhs}){fraction})$"


OTHER_MARK = {".": ",", ",": "."}
GRAMMARS = {decimal: _grammar(decimal, thousands) for decimal, thousands in OTHER_MARK.items()}  # by decimal mark

_STEPS = [(re.compile(pattern), replacement) for pattern, replacement in UNDRESSING]
_WITH_POINT, _WITH_COMMA = re.compile(GRAMMARS["."]), re.compile(GRAMMARS[","])
_DIGIT_OR_SIGN = re.compile(f"[0-9]|{CURRENCY_SIGN}")
_NO_OTHER_LETTERS = re.compile(rf"(?:{_CURRENCY}|[\W\d_eE])*+")
_LONGEST_NUMBER = 80


def is_blank(cell: str) -> bool:
    return cell.strip() in BLANK_NUMBER


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT.match(cell) or marks_that_fit(cell))


def is_mostly_numbers(cells: list[str]) -> bool:
    """An empty sample counts, so that a sparse column is parsed in full."""
    some = cells[:: 1 + len(cells) // 40]
    return all(map(is_number, some[:: 1 + len(some) // 4])) or 2 * sum(map(is_number, some)) >= len(some)


def marks_that_fit(cell: str) -> str:
    """The decimal marks under which the cell is a number: both for "12" and "1,234", one for "1,5", none for text."""
    cell = cell.strip()
    if marks := _bare_marks(cell):
        return marks
    if len(cell) > _LONGEST_NUMBER or not _DIGIT_OR_SIGN.search(cell) or not _NO_OTHER_LETTERS.fullmatch(cell):
        return ""
    for pattern, replacement in _STEPS:
        cell = pattern.sub(replacement, cell)
    return _bare_marks(cell)


def _bare_marks(cell: str) -> str:
    return ("." if _WITH_POINT.match(cell) else "") + ("," if _WITH_COMMA.match(cell) else "")
