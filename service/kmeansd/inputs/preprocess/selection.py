"""Finds a table's columns by the names that the options or a model give."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, BadOptionError, quoted, suggestion
from kmeansd.schema.options import Options

_POSITION = re.compile(r"#(\d{1,9})")
_MAX_COMMAS_IN_A_NAME = 5


class Selection(NamedTuple):
    """The options that name columns, in the table's own spelling."""

    columns: dict[str, None] | None  # an ordered set
    exclude: frozenset[str]
    weights: str | None

    def find_exclusion(self, name: str) -> str | None:
        """Return the reason why the options leave this column out, if they do."""
        if name == self.weights:
            return "weights"
        if name in self.exclude:
            return "excluded"
        return "not in 'columns'" if self.columns is not None and name not in self.columns else None


class _ColumnFinder:
    """Finds a column by its exact name, then ignoring case, spaces and underscores, then by index, as in "#0"."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._known = {_normalize_name(name): name for name in reversed(names)} | {name: name for name in names}

    def find(self, name: str) -> str | None:
        found = self._known.get(name) or self._known.get(_normalize_name(name))
        if not found and (position := _POSITION.fullmatch(name)) and int(position[1]) < len(self.names):
            return self.names[int(position[1])]
        return found

    def find_all(self, wanted: Sequence[str], option: str) -> list[str]:
        """A name that holds commas arrives in parts, when the option was text."""
        found, start = [], 0
        while start < len(wanted):
            for end in range(start + 1, start + 2 + _MAX_COMMAS_IN_A_NAME):
                if name := self.find(",".join(wanted[start:end])):
                    break
            else:
                unknown = wanted[start]
                raise BadOptionError(
                    f"Option '{option}' names {quoted(unknown)}, which is no column.{suggestion(unknown, self.names)}"
                )
            found.append(name)
            start = end
        return found


def select_columns(table: Table, options: Options) -> Selection:
    if not (options.columns or options.exclude or isinstance(options.weights, str)):
        return Selection(None, frozenset(), None)
    finder = _ColumnFinder(table.names)
    return Selection(
        dict.fromkeys(finder.find_all(options.columns, "columns")) if options.columns else None,
        frozenset(finder.find_all(options.exclude, "exclude")),
        finder.find_all([options.weights], "weights")[0] if isinstance(options.weights, str) else None,
    )


def match_model_columns(table: Table, wanted: list[str]) -> list[str]:
    """Return the table's name for each of a model's columns. A table with no header is taken in order."""
    names = table.names
    if table.headings is None and len(names) == len(wanted):
        return names
    if set(wanted) <= set(names):
        return wanted
    finder, found = _ColumnFinder(names), []
    for name in wanted:
        if not (match := finder.find(name)):
            others = set(names) - set(wanted)
            raise BadInputError(
                f"The model needs a column {quoted(name)}, which the data lacks.{suggestion(name, others)}"
            )
        found.append(match)
    return found


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
