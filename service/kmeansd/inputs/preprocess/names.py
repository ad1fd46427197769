"""Matches the names that a user gives to the names of columns."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from kmeansd.schema.errors import BadOptionError, quoted, suggestion
from kmeansd_kernels.arrays import Floats, Numbers

_POSITION = re.compile(r"#(\d{1,9})")
_MAX_COMMAS_IN_A_NAME = 5


class ColumnFinder:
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


def match_init_columns(centers: Numbers, features: list[str]) -> Floats:
    """Put named columns in the features' order. If no name is a feature's, they are taken as they stand."""
    names = list(centers.dtype.names or ())
    finder = ColumnFinder(names)
    found = {name: match for name in features if (match := finder.find(name))}
    if found and (missing := [name for name in features if name not in found]):
        raise BadOptionError(f"Option 'init' has no column {quoted(missing[0])}, which is a feature of the data.")
    return np.column_stack([centers[name] for name in found.values() or names])


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
