"""Guesses the delimiter of a text table, and splits lines into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from kmeansd.inputs.numbers import is_number
from kmeansd.schema.errors import BadInputError
from kmeansd_kernels.control import Control

ONE_COLUMN = "\x1f"  # a delimiter that no text holds
_CANDIDATES = ("\t", ";", "|", ",", " ")
_ROWS_SCORED = 30
_CELLS_SCORED = 40
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)


def split_lines(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[tuple[list[str], int]]:
    """Yield each row's cells and the number of lines read so far. A space stands for any run of spaces and tabs."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip().removeprefix("# ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((row, reader.line_num) for row in reader)


def is_closed(lines: list[str], delimiter: str) -> bool:
    """Tell whether every quote that these lines open is closed."""
    try:
        return bool(list(split_lines(lines, delimiter, strict=True)))
    except csv.Error:
        return False


def build_quote_error(line: int) -> BadInputError:
    return BadInputError(
        f"Line {line} opens a quote that is not closed within {csv.field_size_limit():,} characters: "
        "the file is truncated, or has a stray quote."
    )


def parse_delimiter_hint(line: str) -> str | None:
    hint = _EXCEL_HINT.match(line)
    return hint[1] if hint and hint[1] in _CANDIDATES else None


def find_delimiter(lines: list[str], control: Control) -> str:
    """Choose the one that gives rows of one length with the most text in numbers: "1,5;2,3" splits at ";"."""
    lines = [line for line in lines if line.strip()]
    scores = {
        candidate: _score_delimiter(lines, candidate, control)
        for candidate in _CANDIDATES
        if any(candidate in line for line in lines)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or not scores[best]:
        return ONE_COLUMN
    return ONE_COLUMN if best in ", " and _is_one_column(lines, best) else best


def _is_one_column(lines: list[str], candidate: str) -> bool:
    """Tell whether the candidate lies within numbers: each line is one, and the heading or many lines lack it."""
    first, *rest = lines
    is_everywhere = sum(candidate not in line for line in rest) <= 0.1 * len(rest)
    if candidate in first and (is_everywhere or (candidate == "," and not is_number(first))):
        return False
    return sum(map(is_number, rest)) >= 0.9 * len(rest)


def _score_delimiter(lines: list[str], delimiter: str, control: Control) -> float:
    control.check()
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The reader will name the faulty line.
        rows.extend(row for row, _ in split_lines(lines, delimiter))
    lengths = Counter(map(len, rows[len(rows) // 3 :]))  # The first third may be titles and notes.
    n_columns = max(lengths, key=lambda length: (lengths[length], length), default=1)
    if n_columns == 1:
        return 0
    regular = list(islice((row for row in reversed(rows) if len(row) == n_columns), _ROWS_SCORED))
    cells = [cell.strip() for row in regular for cell in row[:_CELLS_SCORED]]
    numbers = [cell for cell in cells if is_number(cell)]
    score = lengths[n_columns] / lengths.total() * (0.1 + sum(map(len, numbers)) * n_columns / len(cells))
    # Spaces also occur within prose, dates and units, so they count only where they mostly separate numbers.
    return score * (0.01 + (len(numbers) / len(cells)) ** 3) / 3 if delimiter == " " else score
