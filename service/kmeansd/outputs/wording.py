"""Formats users' text and numbers for a sentence, a plot or a terminal."""

import math

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.source import Picture

_YEARS, _MAX_SPREAD_OF_YEARS = (1500, 2200), 75


def printable(text: str) -> str:
    """Put the text on one line, and spell out control codes and marks that reorder text."""
    line = " ".join(text.split())
    return line if line.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def shortened(text: str, length: int) -> str:
    """Cut in the middle, since long names often differ only at the end."""
    if len(text) > length:
        text = f"{text[: length * 2 // 3 - 1]}…{text[length * 2 // 3 - length :]}"
    return printable(text)


def percent(share: float) -> str:
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def rounded(value: float, spread: float | None = None) -> str:
    """Round to three digits, or to as many as show a tenth of the spread: a time near 1.7e9 may differ by seconds."""
    if spread and abs(value) < spread / 1000:
        return "0"
    digits = 3 if not spread else min(max(math.ceil(math.log10(min(abs(value) / spread, 1e15))) + 2, 3), 15)
    if 999 <= abs(value) < 1e15:
        digits = max(digits, len(str(round(abs(value)))))
    may_be_year = spread and spread < _MAX_SPREAD_OF_YEARS and _YEARS[0] <= value < _YEARS[1]
    return f"{value:{'' if may_be_year else ','}.{digits}g}"


def format_latitude(degrees: float, decimals: int) -> str:
    return _format_degrees(round(degrees, decimals), decimals, "NS")


def format_longitude(degrees: float, decimals: int) -> str:
    return _format_degrees(round((degrees + 180) % 360 - 180, decimals), decimals, "EW")


def _format_degrees(degrees: float, decimals: int, letters: str) -> str:
    letter = letters[int(degrees < 0)] if degrees % 180 else ""
    return f"{f'{abs(degrees):.{decimals}f}'.rstrip('0').rstrip('.')}°{letter}"


def list_feature_names(prepared: Prepared) -> list[str]:
    if isinstance(prepared.source, Picture):
        return prepared.source.names
    return prepared.preprocessor.feature_names


def format_column(name: str, length: int = 32) -> str:
    """Format a column's name for use within a phrase."""
    return f"column {name}" if name[:1] == "#" and name[1:].isdigit() else shortened(name, length)


def row_noun(prepared: Prepared) -> str:
    return "pixel" if isinstance(prepared.source, Picture) else "row"
