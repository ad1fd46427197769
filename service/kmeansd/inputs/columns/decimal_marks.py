"""Whether "1,234" and "1.234" hold a decimal mark or a thousands mark."""

import re
from collections import Counter
from typing import NamedTuple

from kmeansd.inputs.columns.spelling import OTHER_MARK, marks_that_fit
from kmeansd.schema.errors import BadInputError, quoted

_CLEAR_LEAD = 3
_MARK = re.compile(r"\d[.,]\d{3}")
_GROUPED_MONEY = re.compile(r"[$£¥₹] ?-?\d+,")  # after these signs, the comma of 1,234 groups thousands
_THREE_DIGITS = re.compile(r"\D*[1-9]\d\d\D*")


class _Evidence(NamedTuple):
    mark: str | None  # by the cells that fit one decimal mark only
    doubtful: str | None  # a cell that fits both, with two values
    has_hundreds: bool  # with "987" beside "1.234", and never "1.23", the mark groups thousands


def choose_marks(samples: dict[str, list[str]], delimiter: str | None) -> tuple[dict[str, str], list[str]]:
    """Each column's decimal mark, and warnings."""
    if marks := marks_by_evidence(samples):
        return marks, []
    doubts = {name: evidence for name, cells in samples.items() if (evidence := _weigh(cells)).doubtful}
    mark, warnings = _without_evidence(doubts, delimiter) if doubts else (".", [])
    return dict.fromkeys(samples, mark), warnings


def marks_by_evidence(samples: dict[str, list[str]]) -> dict[str, str]:
    """By each column's own cells, or else by the other columns'. Empty if no cell tells."""
    evidence = {name: _weigh(cells) for name, cells in samples.items()}
    overall = Counter(each.mark for each in evidence.values() if each.mark)

    def mark_of(column: _Evidence) -> str:
        if not column.mark and len(overall) > 1 and column.has_hundreds:
            return "." if "," in str(column.doubtful) else ","  # the table mixes both ways, so it settles nothing
        return column.mark or _winner(overall)

    return {name: mark_of(each) for name, each in evidence.items()} if overall else {}


def _winner(votes: dict[str, int]) -> str:
    return "," if votes[","] > votes["."] else "."


def _weigh(cells: list[str]) -> _Evidence:
    votes, doubtful = {".": 0, ",": 0}, None
    for cell in cells:
        if "." in cell or "," in cell:
            marks = marks_that_fit(cell)
            if len(marks) == 2 and _GROUPED_MONEY.search(cell):
                marks = "."
            if len(marks) == 1:
                votes[marks] += 1
                if abs(votes["."] - votes[","]) == _CLEAR_LEAD:
                    break
            elif marks and _MARK.search(cell):
                doubtful = cell
    return _Evidence(
        _winner(votes) if any(votes.values()) else None,
        doubtful,
        bool(doubtful) and any(map(_THREE_DIGITS.fullmatch, cells)),
    )


def _without_evidence(doubts: dict[str, _Evidence], delimiter: str | None) -> tuple[str, list[str]]:
    name, evidence = max(doubts.items(), key=lambda doubt: doubt[1].has_hundreds)
    cell = str(evidence.doubtful)
    seen = "," if "," in cell else "."
    doubt = f"In column {quoted(name)}, the {seen!r} of {quoted(cell)} could be a decimal mark or group thousands"
    if evidence.has_hundreds and (seen == "," or delimiter == ";"):
        mark = OTHER_MARK[seen]
    elif seen == "," and delimiter == ";":  # spreadsheets write semicolons where the comma is the decimal mark
        mark = ","
    elif seen == "." or delimiter in (",", None):
        mark = "."
        if seen == "." and delimiter != ";" and not evidence.has_hundreds:
            return mark, []
    else:
        raise BadInputError(f"{doubt}. Set 'decimal' to ',' or '.'.")
    reading = "a decimal mark" if mark == seen else "grouping thousands"
    return mark, [f"{doubt}; it was read as {reading}. If that is wrong, set 'decimal'."]
