"""A table's numeric columns, parsed and summed up. Short columns go end to end, since each call costs many cells."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kmeansd.inputs.columns.cells import UNWATCHED, plain
from kmeansd.inputs.columns.numbers import Notation, chunks_to_floats
from kmeansd.inputs.columns.parallel import map_over
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

_CELLS_AT_ONCE = 2**15
_PROBED_ROWS = 100
_SAFE_TO_ADD = 1e290


class Measure(NamedTuple):
    floats: Floats  # NaN for a blank, infinity for a damaged cell
    known: int  # cells that are neither; the figures below are theirs
    damaged: int
    low: float
    high: float
    mean: float
    may_be_whole: bool  # no fraction is near the top

    @property
    def values(self) -> Floats:
        return self.floats if self.known == len(self.floats) else self.floats[np.isfinite(self.floats)]


def measure_columns(
    cells: pa.Table, notations: dict[str, Notation], control: Control = UNWATCHED
) -> dict[str, Measure]:
    columns = dict(zip(notations, cells.select(list(notations)).columns, strict=True))
    alike: dict[tuple[int, Notation], list[str]] = defaultdict(list)
    for place, (name, column) in enumerate(columns.items()):
        kind = column.type  # only types with no parameters are told apart by their id
        alike[kind.id if type(kind) is pa.DataType else -1 - place, notations[name]].append(name)
    size = max(1, _CELLS_AT_ONCE // cells.num_rows)
    groups = [names[start : start + size] for names in alike.values() for start in range(0, len(names), size)]

    def measure(names: list[str]) -> list[tuple[str, Measure]]:
        control.check()
        chunks = [chunk for name in names for chunk in columns[name].chunks]
        chunks = [pa.concat_arrays(list(map(plain, chunks)))] if len(names) > 1 else chunks
        floats = chunks_to_floats(chunks, notations[names[0]], control)
        return list(zip(names, _summed_up(floats.reshape(len(names), -1)), strict=True))

    measured = map_over(measure, groups, size * cells.num_rows, len(groups))
    return dict(pair for pairs in measured for pair in pairs)


def _summed_up(columns: Floats) -> list[Measure]:
    low, high, addends = columns.min(axis=1), columns.max(axis=1), columns
    known, damaged = np.full(len(columns), columns.shape[1]), np.zeros(len(columns), int)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        is_unknown, addends = ~np.isfinite(columns), columns.copy()
        known, damaged = known - is_unknown.sum(axis=1), np.isinf(columns).sum(axis=1)
        addends[is_unknown] = np.nan
        low, high = np.fmin.reduce(addends, axis=1), np.fmax.reduce(addends, axis=1)
        addends[is_unknown] = 0
    counts = np.maximum(known, 1)
    is_huge = (np.maximum(-low, high) >= _SAFE_TO_ADD).any()
    means = (addends / counts[:, None]).sum(axis=1) if is_huge else addends.sum(axis=1) / counts
    top = addends[:, :_PROBED_ROWS]
    figures = known, damaged, low, high, np.where(low == high, low, means), (np.floor(top) == top).all(axis=1)
    return list(map(Measure, columns, *(each.tolist() for each in figures)))
