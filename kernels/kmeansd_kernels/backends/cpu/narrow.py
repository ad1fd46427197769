"""The filter for few columns, and for Manhattan distance: float32, a tile of rows to a vector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Singles
from kmeansd_kernels.backends.cpu.exact import nearest_among
from kmeansd_kernels.backends.cpu.frame import Centers
from kmeansd_kernels.backends.cpu.leads import (
    TILE,
    Batch,
    Leads,
    close_batch,
    fill_batch,
    new_batch,
    new_leads,
    record,
    spend,
)
from kmeansd_kernels.backends.cpu.neighbours import (
    SETTLED,
    TRIED,
    Neighbours,
    lists_ready,
    meet_neighbours,
    new_neighbours,
    renew,
)
from kmeansd_kernels.backends.cpu.passes import Filter, Pass, first_bits, list_bits, steps_on
from kmeansd_kernels.backends.cpu.tile import (
    ABSOLUTE,
    DIFFERENCES,
    PRODUCTS,
    Panels,
    fill_panels,
    load_tile,
    nearest_and_lead,
    new_panels,
)
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, reopen, rows_of_part
from kmeansd_kernels.native.reader import Reader
from kmeansd_kernels.native.simd import bits, lowest_bit, pointer, store

# Products are given up for the rest of a pass once they leave more than one row in this many in doubt.
_ROWS_PER_DOUBT = 48
_PATIENCE = 16 * _ROWS_PER_DOUBT


class State(NamedTuple):
    leads: Leads
    panels: Panels
    neighbours: Neighbours


class Scratch(NamedTuple):
    batch: Batch
    rest: Batch  # those of its rows that their neighbours do not settle
    tile: Singles  # (padded, TILE)
    sq_dists: Singles  # from one centre to all
    point: Floats


class NarrowFilter(Filter):
    def __init__(self, reader: Reader, k: int, seen: bool) -> None:
        rows, n_features = reader.rows, reader.n_features
        self._state = State(new_leads(rows, k), new_panels(k, n_features), new_neighbours(rows, n_features, k))

    def prepare(self, current: Pass) -> tuple[Callable[..., None], tuple[Any, ...]]:
        _follow(current.centers, self._state, current.fresh)
        return _label_parts, (self._state,)

    def renumber(self, order: Indices) -> None:
        self._state.leads.spent[:] = self._state.leads.spent[order]


@kernel
def _follow(centers: Centers, state: State, fresh: bool) -> None:
    spend(state.leads, centers.steps, fresh)
    fill_panels(state.panels, centers.framed)
    renew(state.neighbours, centers.framed)


@kernel
def _label_parts(parts: Parts, current: Pass, state: State) -> None:
    padded, every_sq_dist = current.reader.padded, np.empty(state.neighbours.columns.shape[1], np.float32)
    scratch = Scratch(new_batch(), new_batch(), np.empty((padded, TILE), np.float32), every_sq_dist, np.empty(padded))
    while True:
        _label_claimed(parts, current, state, scratch)
        if not steps_on(parts, current):
            return
        _follow(current.centers, state, current.fresh)
        reopen(parts)


@inline
def _label_claimed(parts: Parts, current: Pass, state: State, scratch: Scratch) -> None:
    batch, rest, tile, sq_dists, _ = scratch
    part, patience = first_part(parts), _PATIENCE
    while part >= 0:
        (row, stop), nearby = rows_of_part(parts, part), lists_ready(current, state.neighbours, sq_dists)
        while row < stop:
            row, count = fill_batch(current, state.leads, batch, row, stop)
            left = _meet_neighbours(current, state.neighbours, batch, count, rest, tile) if nearby else count
            patience = _meet_everyone(current, state, rest if nearby else batch, left, scratch, patience)
            for at in range(left if nearby else 0):
                batch.labels[rest.places[at]], batch.leads[rest.places[at]] = rest.labels[at], rest.leads[at]
            record(current, state.leads, batch, count, part)
            if halted(parts):
                return
        part = next_part(parts)


@inline
def _meet_neighbours(
    current: Pass, neighbours: Neighbours, batch: Batch, count: int, rest: Batch, tile: Singles
) -> int:
    """List in `rest` the rows that this does not settle, and their places. Returns how many."""
    left = 0
    for at in range(0, count, TILE):
        load_tile(current.reader, current.frame, pointer(batch.rows, at), tile)
        leads = meet_neighbours(current, neighbours, batch, at, tile)
        store(batch.leads, at, leads)
        left = list_bits(bits(leads == 0) & first_bits(count - at), at, pointer(rest.places, 0), left)
    for at in range(left):
        rest.rows[at] = batch.rows[rest.places[at]]
    close_batch(rest, left)
    neighbours.tally[TRIED] += count
    neighbours.tally[SETTLED] += count - left
    return left


@inline
def _form_for(current: Pass, patience: int) -> int:
    if current.norm == 1:
        return ABSOLUTE
    return PRODUCTS if patience > 0 and current.reader.n_features >= 4 else DIFFERENCES


@inline
def _meet_everyone(current: Pass, state: State, batch: Batch, count: int, scratch: Scratch, patience: int) -> int:
    """Returns the patience that is left."""
    everyone, k, tile = state.leads.numbers, len(state.leads.spent), scratch.tile
    for at in range(0, count, TILE):
        form = _form_for(current, patience)
        load_tile(current.reader, current.frame, pointer(batch.rows, at), tile)
        leads = nearest_and_lead(tile, state.panels, form, everyone, pointer(batch.labels, at))
        store(batch.leads, at, leads)
        doubtful, patience = bits(leads == 0) & first_bits(count - at), patience + TILE * (patience > 0)
        while doubtful:
            place, doubtful = at + lowest_bit(doubtful), doubtful & doubtful - 1
            batch.labels[place] = nearest_among(current, batch.rows[place], scratch.point, everyone, k)
            patience -= _ROWS_PER_DOUBT
    return patience
