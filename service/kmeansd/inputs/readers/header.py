"""The top of a table: what is a title, which row names the columns, and where the data starts."""

import math
import re
from collections import Counter
from itertools import accumulate, pairwise
from statistics import median_high
from typing import NamedTuple

from kmeansd.inputs.columns.spelling import is_blank, is_number
from kmeansd.schema.errors import BadInputError, counted

TOP_ROWS = 200
NO_ROWS = "The table has a header but no rows. If that row is data, set header=false."
_COLUMNS_JUDGED = 60
_ROWS_JUDGED = 30
_TITLE_ROWS = 10
_YEARS = frozenset(range(1800, 2101))
_RULE = re.compile(r"[-:= ]{2,}")
_IMPORT_ID = re.compile(r"""\s*\{\s*["']ImportId["']""")
_PLAIN = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]+)?")

Row = list[str]


class Top(NamedTuple):
    headings: Row | None
    start: int  # of the data, among the rows given
    width: int
    warnings: list[str]


def read_top(rows: list[Row], header: bool | None) -> Top:
    """`rows` are the first of a file or sheet; `header` is the option."""
    places = [place for place, row in enumerate(rows) if any(map(str.strip, row))]
    if not places:
        raise BadInputError("The file is empty.")
    judge = _Judge([rows[place] for place in places])
    heading_at, start = judge.split(header)
    if start == len(places):
        raise BadInputError(NO_ROWS)
    headings = None if heading_at is None else rows[places[heading_at]]
    warnings = []
    if skipped := start - (headings is not None):
        warnings.append(f"Skipped {counted(skipped, 'row')} of titles, notes or units above the data.")
    if heading_at is not None and start > heading_at + 1 and not _is_import_ids(rows[places[start - 1]]):
        headings = _with_subheadings(rows[places[heading_at]], rows[places[heading_at + 1]])
    if header is None and heading_at is not None and judge.is_data(rows[places[heading_at]]):
        warnings.append(
            "The first row was read as column names, though it holds numbers. If it is data, set header=false."
        )
    data = [rows[place] for place in places[start:]]
    lengths = Counter(map(len, data))
    width = max(lengths, key=lambda length: (lengths[length], length))
    if headings is not None:
        if _has_row_names(headings, data):
            headings = ["", *headings]
        if len(data) < 3 or len(headings) > width or not any(_filled(row[len(headings) :]) for row in data):
            width = len(headings)
        if len(headings) < width:
            warnings.append(
                f"The header has {counted(len(headings), 'name')}, but the rows have {width} cells, so the names may "
                "be over the wrong columns. Put quotes around cells that hold the delimiter, or set 'delimiter'."
            )
        headings = headings + [""] * (width - len(headings))
    is_under_header = heading_at == start - 1  # there, an empty row is data
    return Top(headings, places[start - 1] + 1 if is_under_header else places[start], width, warnings)


def _filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _is_import_ids(row: Row) -> bool:
    """A survey's export has a row of names, then one of questions, then this one."""
    return sum(bool(_IMPORT_ID.match(cell)) for cell in row) * 2 > _filled(row)


def _with_subheadings(headings: Row, below: Row) -> Row:
    """Where a name is repeated over a group of columns, or stands over its first one, the row below parts them."""
    if len(headings) != len(below) or _RULE.fullmatch("".join(below)):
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


class _Judge:
    """Tells rows apart by what they hold in the columns that are numeric further down."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.usual = median_high(map(_filled, rows[len(rows) // 2 :]))
        full = [row for row in rows if not self.is_narrow(row)]
        self.lower = full[len(full) // 2 :][-_ROWS_JUDGED:]
        width = max(map(len, self.lower))
        judged = [place for place in range(width) if not _COLUMNS_JUDGED // 2 <= place < width - _COLUMNS_JUDGED // 2]
        self.numeric = [place for place in judged if _balance(self.column(place)) > 0]
        self.textual = [place for place in judged if place not in self.numeric]

    def column(self, place: int) -> Row:
        return [row[place].strip() for row in self.lower if place < len(row)]

    def is_narrow(self, row: Row) -> bool:
        return _filled(row) * 2 <= self.usual

    def is_data(self, row: Row) -> bool:
        return _balance(_pick(row, self.numeric)) > 0 and not self.is_title(row)

    def is_title(self, row: Row) -> bool:
        """Such as "Sales report", "Rows:,150" or "# exported, 2024"."""
        first = next(cell for cell in row if cell.strip()).strip()
        if is_number(first) or is_blank(first) or (len(row) == self.usual == 2 and not row[0]):
            return False  # the last is pandas' header over an index and one column
        return self.is_narrow(row) or first.endswith(":")

    def is_subheading(self, row: Row, is_first: bool) -> bool:
        """A rule of dashes, or words over the numbers: units, types or questions, but not "Ann,refused,refused"."""
        cells = _pick(row, self.numeric)
        if _RULE.fullmatch("".join(row)) or (not is_first and not _filled(cells)):
            return True  # the last is where pandas names its index
        words = {cell.strip() for cell in cells if not is_blank(cell)}
        if len(cells) < 2 or not words or any(map(is_number, words)):
            return False
        if all(map(is_blank, _pick(row, self.textual))):
            return True
        return len(words) > 1 and words.isdisjoint(cell for place in self.numeric for cell in self.column(place))

    def split(self, header: bool | None) -> tuple[int | None, int]:
        """The place of the header, if there is one, and of the first row of data."""
        rows = self.rows
        top = next((place for place, row in enumerate(rows) if not self.is_title(row)), 0)
        if header is False:
            return None, top
        for place in range(top + 1, min(top + _TITLE_ROWS, len(rows))):
            if _is_import_ids(rows[place]):
                return max(top, place - 2), place + 1
        first_data = next((place for place, row in enumerate(rows) if self.is_data(row)), top + 1)
        named = [place for place in range(top, first_data) if self._can_name(rows[place])]
        if named := named or self._under_numeric_titles():
            heading_at = max(named, key=lambda place: self._fit_as_names(rows[place])) if self.usual > 1 else named[-1]
        elif header or not self.numeric or self._is_series(rows[top]):
            heading_at = top
        else:
            return None, top
        start = heading_at + 1
        while start < first_data < len(rows) and self.is_subheading(rows[start], is_first=start == heading_at + 1):
            start += 1
        return heading_at, start

    def _under_numeric_titles(self) -> list[int]:
        """A title such as "Report,2024" passes for data, but is shorter than the header below it."""
        for place, row in enumerate(self.rows[:_TITLE_ROWS]):
            if _filled(row) >= self.usual:
                return [place] if self._can_name(row) and not any(map(is_number, row)) else []
        return []

    def _can_name(self, row: Row) -> bool:
        """It has a word over a numeric column. With R's row names, every heading is one place to the left."""
        return any(not is_number(cell) and not is_blank(cell) for cell in _pick(row, self.numeric)) or (
            len(row) == len(self.lower[-1]) - 1 and not any(map(is_number, row))
        )

    def _fit_as_names(self, row: Row) -> tuple[bool, int, int]:
        names = {cell.strip() for cell in row if not is_blank(cell)}
        return not row[0].startswith("# "), len(names), -sum(map(is_number, _pick(row, self.numeric)))

    def _is_series(self, row: Row) -> bool:
        places = [place for place in self.numeric if place < len(row) and _PLAIN.fullmatch(row[place].strip())]
        if len(places) < max(2, len(self.numeric) - 1) or len(self.rows) < 2:
            return False
        below = [float(cell) for place in places for cell in self.column(place) if _PLAIN.fullmatch(cell)]
        cells = sum(not is_blank(cell) for place in places for cell in self.column(place))
        return _are_names([float(row[place]) for place in places], below, cells, len(self.rows))


def _are_names(names: list[float], below: list[float], cells: int, rows: int) -> bool:
    """Whether numbers name columns, as years, pandas' 0, 1, 2 and wavelengths do: in order, and unlike those below."""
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


def _pick(row: Row, places: list[int]) -> Row:
    return [row[place] for place in places if place < len(row)]


def _balance(cells: Row) -> int:
    """Numbers less words."""
    return sum(1 if is_number(cell) else -1 for cell in cells if not is_blank(cell))
