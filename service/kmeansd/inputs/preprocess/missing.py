"""Finds the numbers that stand for a blank, such as -999, and blanks them."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from kmeansd.inputs.numbers import ParsedNumbers
from kmeansd.inputs.preprocess import thresholds
from kmeansd.inputs.preprocess.parse import ParsedColumn
from kmeansd.schema.errors import quoted
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

_NINES = re.compile(r"-?99+(\.9+)?")
_NAMES_SHOWN = 5


def blank_codes(
    columns: list[ParsedColumn], missing: Literal["auto", "none"] | Sequence[float], control: Control
) -> None:
    """Blank the codes that the `missing` option gives, or that the columns suggest."""
    numeric = [(column, column.numbers) for column in columns if column.numbers and column.numbers.n_valid]
    if not isinstance(missing, str):
        for column, _ in numeric:
            control.check()
            column.blank_codes(missing)
    elif missing == "auto":
        codes = set()
        for column, numbers in numeric:
            control.check()
            while _is_code(numbers):
                codes.add(numbers.low)
                numbers = column.blank_codes([numbers.low])
        # A code holds for the whole table, so less evidence will do elsewhere, and new rows may have it anywhere.
        for column, _ in numeric:
            for code in sorted(codes.difference(column.codes)):
                control.check()
                if column.numbers and _lies_apart(code, column.numbers):
                    column.blank_codes([code])


def describe_codes(columns: list[ParsedColumn]) -> list[str]:
    """Warn of the codes that were guessed, and of positive numbers that look like codes but were kept."""
    blanked: dict[float, list[str]] = {}
    kept: dict[float, list[str]] = {}
    for column in columns:
        for code in column.found_codes:
            blanked.setdefault(code, []).append(column.name)
        if column.numbers and _may_be_positive_code(column.numbers):
            kept.setdefault(column.numbers.high, []).append(column.name)
    return [
        f"{code:.10g} was read as a blank in {list_names(names)}, since it lies far below the other values. "
        "If it is a real value, set 'missing' to none."
        for code, names in list(blanked.items())[:_NAMES_SHOWN]
    ] + [
        f"{code:.10g} lies far above the other values of {list_names(names)}, and was kept. "
        "If it means a blank, name it in 'missing'."
        for code, names in list(kept.items())[:_NAMES_SHOWN]
    ]


def list_names(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + more


def _is_code(numbers: ParsedNumbers) -> bool:
    """A code is a round negative extreme that is repeated, far below the rest of its column."""
    code = numbers.low
    if code >= 0 or not (code.is_integer() or _is_nines(code)) or np.count_nonzero(numbers.floats == code) < 2:
        return False
    rest = _drop(code, numbers)
    if not len(rest) or (low := rest.min()) == numbers.high or low < code / 2:
        return False
    if low - code > thresholds.CODE_RANGES * (numbers.high - low):
        return True
    return bool(low >= 0 and low - code > thresholds.CODE_STEPS * np.median(np.diff(np.unique(rest))))


def _lies_apart(code: float, numbers: ParsedNumbers) -> bool:
    """Tell whether a known code is the column's only negative value, or lies a whole range below the rest."""
    if code > numbers.low:
        return False
    low = _drop(code, numbers).min(initial=np.inf) if code == numbers.low else numbers.low
    is_sign = code == -1 == numbers.low and numbers.high == 1
    return not is_sign and bool(low >= 0 or low - code > numbers.high - low)


def _may_be_positive_code(numbers: ParsedNumbers) -> bool:
    code = numbers.high
    if code <= 0 or not _is_nines(code) or np.count_nonzero(numbers.floats == code) < 2:
        return False
    high = _drop(code, numbers).max(initial=numbers.low)
    return bool(code - high > high - numbers.low > 0)


def _is_nines(number: float) -> bool:
    return bool(_NINES.fullmatch(f"{number:.15g}"))


def _drop(code: float, numbers: ParsedNumbers) -> Floats:
    values = numbers.values
    rest: Floats = values[values != code]
    return rest
