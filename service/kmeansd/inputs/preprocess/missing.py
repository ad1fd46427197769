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

_NINES = re.compile(r"-?(99(\.9+)?|999+(\.\d+)?)")  # Well logs use -999.25, but -99.13 is a longitude.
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
            while found := [code for code in _find_lowest_codes(numbers) if not column.is_coordinate(code)]:
                codes.update(found)
                numbers = column.blank_codes(found)
        # A code holds for the whole table, so less evidence will do elsewhere, and new rows may have it anywhere.
        for column, _ in numeric:
            for code in sorted(codes.difference(column.codes)):
                control.check()
                if column.numbers and not column.is_coordinate(code) and _lies_apart(code, column.numbers, codes):
                    column.blank_codes([code])


def describe_codes(columns: list[ParsedColumn]) -> list[str]:
    """Warn of the codes that were guessed, and of positive numbers that look like codes but were kept."""
    blanked: dict[float, list[str]] = {}
    kept: dict[float, list[str]] = {}
    for column in columns:
        for code in column.found_codes:
            blanked.setdefault(code, []).append(column.name)
        if column.numbers and not column.is_coordinate(column.numbers.high) and _may_be_positive_code(column.numbers):
            kept.setdefault(column.numbers.high, []).append(column.name)
    return [
        f"{code:.10g} was read as a blank in {list_names(names)}, since it lies far below the other values. "
        "If it is a real value, set 'missing' to none."
        for code, names in list(blanked.items())[:_NAMES_SHOWN]
    ] + [
        f"{code:.10g} lies far above the other values of {list_names(names)}, and was kept as a number. "
        "If it means a blank, name it in 'missing'."
        for code, names in list(kept.items())[:_NAMES_SHOWN]
    ]


def list_names(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + more


def _find_lowest_codes(numbers: ParsedNumbers) -> list[float]:
    """A code is a round negative extreme that is repeated, far below the rest of its column."""
    code = numbers.low
    if code >= 0 or not (code.is_integer() or _is_nines(code)):
        return []
    values = numbers.values
    is_low = values < code / 2
    lows, rest = values[is_low], values[~is_low]
    if len(lows) < 2 or not len(rest) or (low := rest.min()) == numbers.high:
        return []
    codes: list[float] = np.unique(lows).tolist()
    if len(codes) > 1 and not (low >= 0 and _is_series_of_codes(codes, len(lows), len(values))):
        return []
    gap = low - code
    is_far = gap > thresholds.CODE_RANGES * (numbers.high - low)
    return codes if is_far or (low >= 0 and gap > thresholds.CODE_STEPS * np.median(np.diff(np.unique(rest)))) else []


def _is_series_of_codes(codes: list[float], n_coded: int, n_rows: int) -> bool:
    """Surveys tell kinds of blank apart, as with -9, -8 and -7. A cluster of real values seldom ends at nines."""
    is_minority = n_rows >= thresholds.MIN_ROWS_TO_JUDGE and n_coded <= thresholds.MAX_SHARE_IN_CODE_SERIES * n_rows
    are_round = (codes[0] == -9 or _is_nines(codes[0])) and all(code.is_integer() for code in codes)
    return is_minority and are_round and len(codes) <= min(thresholds.MAX_CODES_IN_SERIES, n_coded / 2)


def _lies_apart(code: float, numbers: ParsedNumbers, codes: set[float]) -> bool:
    """Tell whether a known code lies a whole range below the column's other values, or none of those is negative."""
    if code > numbers.low:
        return False
    low = _drop(list(codes), numbers).min(initial=np.inf) if numbers.low in codes else numbers.low
    is_sign = code == -1 == numbers.low and numbers.high == 1
    return not is_sign and bool(low >= 0 or low - code > numbers.high - low)


def _may_be_positive_code(numbers: ParsedNumbers) -> bool:
    code = numbers.high
    if code <= 0 or not _is_nines(code) or np.count_nonzero(numbers.floats == code) < 2:
        return False
    high = _drop([code], numbers).max(initial=numbers.low)
    return bool(code - high > high - numbers.low > 0)


def _is_nines(number: float) -> bool:
    return bool(_NINES.fullmatch(f"{number:.15g}"))


def _drop(codes: list[float], numbers: ParsedNumbers) -> Floats:
    values = numbers.values
    rest: Floats = values[~np.isin(values, codes)]
    return rest
