"""Guesses whether "1,234" and "1.234" hold a decimal mark or a thousands mark."""

import re
from collections import Counter
from typing import NamedTuple

from kmeansd.inputs.numbers import OTHER_MARK, find_fitting_marks
from kmeansd.schema.errors import BadInputError, quoted

_DECISIVE_MAJORITY = 3
_MARK = re.compile(r"\d[.,]\d{3}")
_PLAIN_FRACTION = re.compile(r"^-?[0-9]*\.(?:[0-9]{1,2}|[0-9]{4,})$", re.MULTILINE)
_GROUPED_MONEY = re.compile(r"[$£¥₹] ?-?\d+,")  # after these signs, the comma of 1,234 groups thousands
_THREE_DIGITS = re.compile(r"\D*[1-9]\d\d\D*")


class _Evidence(NamedTuple):
    mark: str | None  # by the cells that fit one decimal mark only
    ambiguous: str | None  # a cell that fits both, with two values
    has_hundreds: bool  # with "987" beside "1.234", and never "1.23", the mark groups thousands


_POINT, _NO_MARK = _Evidence(".", None, False), _Evidence(None, None, False)


def choose_marks(samples: dict[str, list[str]], delimiter: str | None) -> tuple[dict[str, str], list[str]]:
    """Return each column's decimal mark, and a warning if no cell decided it."""
    if marks := infer_marks(samples):
        return marks, []
    unclear = {name: evidence for name, cells in samples.items() if (evidence := _gather_evidence(cells)).ambiguous}
    mark, warnings = _choose_by_convention(unclear, delimiter) if unclear else (".", [])
    return dict.fromkeys(samples, mark), warnings


def infer_marks(samples: dict[str, list[str]]) -> dict[str, str]:
    """Infer each column's mark from its own cells, or else from the other columns. Return {} if no cell tells."""
    evidence = {name: _gather_evidence(cells) for name, cells in samples.items()}
    overall = Counter(each.mark for each in evidence.values() if each.mark)

    def choose(column: _Evidence) -> str:
        if not column.mark and len(overall) > 1 and column.has_hundreds:
            # The table mixes both ways, so its other columns are no guide.
            return "." if "," in str(column.ambiguous) else ","
        return column.mark or _pick_majority(overall)

    return {name: choose(each) for name, each in evidence.items()} if overall else {}


def _pick_majority(votes: dict[str, int]) -> str:
    return "," if votes[","] > votes["."] else "."


def _gather_evidence(cells: list[str]) -> _Evidence:
    text = "\n".join(cells)
    if "," not in text and ("." not in text or _PLAIN_FRACTION.search(text)):  # Most columns need no vote.
        return _POINT if "." in text else _NO_MARK
    votes, ambiguous = {".": 0, ",": 0}, None
    for cell in cells:
        if "." in cell or "," in cell:
            marks = find_fitting_marks(cell)
            if len(marks) == 2 and _GROUPED_MONEY.search(cell):
                marks = "."
            if len(marks) == 1:
                votes[marks] += 1
                if abs(votes["."] - votes[","]) == _DECISIVE_MAJORITY:
                    break
            elif marks and _MARK.search(cell):
                ambiguous = cell
    return _Evidence(
        _pick_majority(votes) if any(votes.values()) else None,
        ambiguous,
        bool(ambiguous) and any(map(_THREE_DIGITS.fullmatch, cells)),
    )


def _choose_by_convention(unclear: dict[str, _Evidence], delimiter: str | None) -> tuple[str, list[str]]:
    name, evidence = max(unclear.items(), key=lambda item: item[1].has_hundreds)
    cell = str(evidence.ambiguous)
    seen = "," if "," in cell else "."
    ambiguity = f"In column {quoted(name)}, the {seen!r} of {quoted(cell)} could be a decimal mark or group thousands"
    if evidence.has_hundreds and (seen == "," or delimiter == ";"):
        mark = OTHER_MARK[seen]
    elif seen == "," and delimiter == ";":  # spreadsheets write semicolons where the comma is the decimal mark
        mark = ","
    elif seen == "." or delimiter in (",", None):
        mark = "."
        if seen == "." and delimiter != ";" and not evidence.has_hundreds:
            return mark, []
    else:
        raise BadInputError(f"{ambiguity}. Set 'decimal' to ',' or '.'.")
    reading = "a decimal mark" if mark == seen else "grouping thousands"
    return mark, [f"{ambiguity}; it was read as {reading}. If that is wrong, set 'decimal'."]
