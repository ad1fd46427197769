"""Guesses, from a table's first rows, which are titles, which names the columns, and where the data starts."""

import math
import re
from collections import Counter
from itertools import accumulate, pairwise
from statistics import median_high
from typing import NamedTuple

from kmeansd.inputs.cells import is_blank
from kmeansd.inputs.numbers import is_number
from kmeansd.schema.errors import BadInputError, counted

TOP_ROWS = 200
NO_ROWS = "The table has a header but no rows. If that row is data, set header=false."
_EDGE_COLUMNS = 30  # Only this many at each side of a wide table are looked at.
_SAMPLED_ROWS = 30
_TITLE_ROWS = 10
_YEARS = frozenset(range(1800, 2101))
_LONGEST_STEP_IN_YEARS = 10  # as between censuses
_HORIZONTAL_RULE = re.compile(r"[-:= ]{2,}")
_IMPORT_ID = re.compile(r"""\s*\{\s*["']ImportId["']""")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]+)?")

Row = list[str]


class Header(NamedTuple):
    headings: Row | None  # None if the table has no header
    start: int  # of the data, among the rows given
    n_columns: int
    warnings: list[str]


def find_header(rows: list[Row], header: bool | None) -> Header:
    """`rows` are the first of a file or sheet, and `header` is the option of that name."""
    indices = [index for index, row in enumerate(rows) if any(map(str.strip, row))]
    if not indices:
        raise BadInputError("The file is empty.")
    classifier = _RowClassifier([rows[index] for index in indices])
    header_index, start = classifier.split(header)
    if start == len(indices):
        raise BadInputError(NO_ROWS)
    headings = None if header_index is None else rows[indices[header_index]]
    warnings = []
    if skipped := start - (headings is not None):
        warnings.append(f"Skipped {counted(skipped, 'row')} of titles, notes or units above the data.")
    if header_index is not None and start > header_index + 1 and not _is_import_ids(rows[indices[start - 1]]):
        headings = _join_subheadings(rows[indices[header_index]], rows[indices[header_index + 1]])
    top = None if header is not None or header_index is None else rows[indices[header_index]]
    if top and classifier.is_data(top) and not _is_words_and_years(top):
        warnings.append(
            "The first row was read as column names, though it holds numbers. If it is data, set header=false."
        )
    data = [rows[index] for index in indices[start:]]
    lengths = Counter(map(len, data))
    n_columns = max(lengths, key=lambda length: (lengths[length], length))
    if headings is not None:
        if _has_row_names(headings, data):
            headings = ["", *headings]
        if len(data) < 3 or len(headings) > n_columns or not any(_count_filled(row[len(headings) :]) for row in data):
            n_columns = len(headings)
        if len(headings) < n_columns:
            warnings.append(
                f"The header has {counted(len(headings), 'name')}, but the rows have {n_columns} cells, so the names "
                "may be over the wrong columns. Put quotes around cells that hold the delimiter, or set 'delimiter'."
            )
        headings = headings + [""] * (n_columns - len(headings))
    is_under_header = header_index == start - 1  # There, an empty row is data.
    return Header(headings, indices[start - 1] + 1 if is_under_header else indices[start], n_columns, warnings)


def _count_filled(row: Row) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def _is_words_and_years(row: Row) -> bool:
    """Detect a row such as "Country,2019,2020,2021", which is hardly ever data."""
    numbers = [cell.strip() for cell in row if is_number(cell)]
    years = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) == 4 and int(cell) in _YEARS]
    steps = [after - before for before, after in pairwise(years)]
    is_series = bool(steps) and min(steps) * max(steps) > 0 and max(map(abs, steps)) <= _LONGEST_STEP_IN_YEARS
    return is_series and len(years) == len(numbers) < _count_filled(row)


def _is_import_ids(row: Row) -> bool:
    """Detect the third row of a survey's export, which follows a row of names and a row of questions."""
    cells = row[:_EDGE_COLUMNS]
    return sum(bool(_IMPORT_ID.match(cell)) for cell in cells) * 2 > _count_filled(cells)


def _join_subheadings(headings: Row, below: Row) -> Row:
    """Where one heading spans a group of columns, append the row below to tell them apart."""
    if len(headings) != len(below) or _HORIZONTAL_RULE.fullmatch("".join(below)):
        return headings
    groups = list(accumulate(headings, lambda before, name: name.strip() or before, initial=""))[1:]
    sizes = Counter(groups)
    return [
        f"{group} {part.strip()}".strip() if sizes[group] > 1 and part.strip() else heading
        for heading, group, part in zip(headings, groups, below, strict=True)
    ]


def _has_row_names(headings: Row, data: list[Row]) -> bool:
    """R and pandas print no heading over their row names, which are distinct words or count up."""
    if any(len(row) != len(headings) + 1 for row in data) or not any(row[-1].strip() for row in data):
        return False
    names = [row[0] for row in data]
    counts_up = names[:3] in (["0", "1", "2"], ["1", "2", "3"])
    return len(set(names)) == len(names) > 2 and (counts_up or not any(map(is_number, names)))


class _RowClassifier:
    """Tells rows apart by what they hold in the columns that are numeric further down."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        filled = list(map(_count_filled, rows))
        self.usual_filled = median_high(filled[len(rows) // 2 :])
        full = [row for row, count in zip(rows, filled, strict=True) if count * 2 > self.usual_filled]
        self.lower_rows = full[len(full) // 2 :][-_SAMPLED_ROWS:]
        n_columns = max(map(len, self.lower_rows))
        sampled = [index for index in range(n_columns) if not _EDGE_COLUMNS <= index < n_columns - _EDGE_COLUMNS]
        self.numeric = [index for index in sampled if _count_numbers_less_words(self.sample_column(index)) > 0]
        self.textual = [index for index in sampled if index not in self.numeric]

    def sample_column(self, index: int) -> Row:
        return [row[index].strip() for row in self.lower_rows if index < len(row)]

    def is_narrow(self, row: Row) -> bool:
        return _count_filled(row) * 2 <= self.usual_filled

    def is_data(self, row: Row) -> bool:
        return _count_numbers_less_words(_pick(row, self.numeric)) > 0 and not self.is_title(row)

    def is_title(self, row: Row) -> bool:
        """Detect rows such as "Sales report", "Rows:,150" and "# exported, 2024"."""
        first = next(cell for cell in row if cell.strip()).strip()
        if is_number(first) or is_blank(first) or (len(row) == self.usual_filled == 2 and not row[0]):
            return False  # The last case is pandas' header over an index and one column.
        return self.is_narrow(row) or first.endswith(":")

    def is_subheading(self, row: Row, is_first: bool) -> bool:
        """Detect dashes, or units, types or questions over the numbers, but not "Ann,refused,refused"."""
        cells = _pick(row, self.numeric)
        if _HORIZONTAL_RULE.fullmatch("".join(row)) or (not is_first and not _count_filled(cells)):
            return True  # The second case is where pandas names its index.
        words = {cell.strip() for cell in cells if not is_blank(cell)}
        if len(cells) < 2 or not words or any(map(is_number, words)):
            return False
        if all(map(is_blank, _pick(row, self.textual))):
            return True
        return len(words) > 1 and words.isdisjoint(cell for index in self.numeric for cell in self.sample_column(index))

    def split(self, header: bool | None) -> tuple[int | None, int]:
        """Return the index of the header, if there is one, and of the first row of data."""
        rows = self.rows
        first_row = next((index for index, row in enumerate(rows) if not self.is_title(row)), 0)
        if header is False:
            return None, first_row
        for index in range(first_row + 1, min(first_row + _TITLE_ROWS, len(rows))):
            if _is_import_ids(rows[index]):
                return max(first_row, index - 2), index + 1
        first_data = next((index for index, row in enumerate(rows) if self.is_data(row)), first_row + 1)
        candidates = [index for index in range(first_row, first_data) if self._can_be_header(rows[index])]
        if candidates := candidates or self._find_header_under_numeric_titles():
            best = max(candidates, key=lambda index: self._score_as_header(rows[index]))
            header_index = best if self.usual_filled > 1 else candidates[-1]
        elif header or not self.numeric or self._is_numeric_header(rows[first_row]):
            header_index = first_row
        else:
            return None, first_row
        start = header_index + 1
        while start < first_data < len(rows) and self.is_subheading(rows[start], is_first=start == header_index + 1):
            start += 1
        return header_index, start

    def _find_header_under_numeric_titles(self) -> list[int]:
        """A title such as "Report,2024" passes for data, but is shorter than the header below it."""
        for index, row in enumerate(self.rows[:_TITLE_ROWS]):
            if _count_filled(row) >= self.usual_filled:
                return [index] if self._can_be_header(row) and not any(map(is_number, row)) else []
        return []

    def _can_be_header(self, row: Row) -> bool:
        """A header has a word over a numeric column, or is one cell short because of R's row names."""
        return any(not is_number(cell) and not is_blank(cell) for cell in _pick(row, self.numeric)) or (
            len(row) == len(self.lower_rows[-1]) - 1 and not any(map(is_number, row))
        )

    def _score_as_header(self, row: Row) -> tuple[bool, int, int]:
        names = {cell.strip() for cell in row if not is_blank(cell)}
        return not row[0].startswith("# "), len(names), -sum(map(is_number, _pick(row, self.numeric)))

    def _is_numeric_header(self, row: Row) -> bool:
        indices = [index for index in self.numeric if index < len(row) and _PLAIN_NUMBER.fullmatch(row[index].strip())]
        if len(indices) < max(2, len(self.numeric) - 1) or len(self.rows) < 2:
            return False
        cells = [cell for index in indices for cell in self.sample_column(index) if not is_blank(cell)]
        below = [float(cell) for cell in cells if _PLAIN_NUMBER.fullmatch(cell)]
        return _are_names([float(row[index]) for index in indices], below, len(cells), len(self.rows))


def _are_names(names: list[float], below: list[float], cells: int, rows: int) -> bool:
    """Tell whether numbers name columns, as years, wavelengths and 0, 1, 2 do: in order, and unlike those below."""
    if all(name in _YEARS for name in names) and len(set(names)) == len(names):
        return sum(value in _YEARS for value in below) < cells / 2
    steps = {after - before for before, after in pairwise(names)}
    counts_over_fractions = steps == {1} and names[0] % 1 == 0 and sum(value % 1 == 0 for value in below) < cells / 4
    if names[0] == 0 and counts_over_fractions:
        return True
    if rows < 10 or len(names) < 3 or min(steps) <= 0 <= max(steps):
        return False
    counts_columns = steps == {1} and (len(names) > 7 or (names[0] == 0 and sum(map(names.count, below)) < cells / 10))
    return counts_over_fractions or counts_columns or min(names) > 3 * max(below, default=math.inf)


def _pick(row: Row, indices: list[int]) -> Row:
    return [row[index] for index in indices if index < len(row)]


def _count_numbers_less_words(cells: Row) -> int:
    return sum(1 if is_number(cell) else -1 for cell in cells if not is_blank(cell))
