"""What the narrow and middle filters share: finding the two nearest centres, and skipping rows.

A row is skipped while its lead over the second-nearest centre outlasts the centres' moves (G. Hamerly, "Making
k-means even faster", 2010). The lead is stored with the moves so far added, so skipped rows are never written.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.frame import INFINITY, ROUND_DOWN, ROUND_UP
from kmeansd_kernels.backends.cpu.passes import Pass, first_bits, list_bits, prefetch_row, set_label
from kmeansd_kernels.native.jit import allocating, inline
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Vector,
    bits,
    gather,
    load,
    maximum,
    minimum,
    pointer,
    reinterpret,
    splat,
    stack,
    store,
)

TILE = 2 * LANES  # rows
AT_ONCE = 4  # centres: with two registers each, enough sums in flight to hide their latency
_BATCH = 2048
LOOK_AHEAD = 3 * TILE


class Leads(NamedTuple):
    of_row: Singles
    spent: Singles  # (k,): how much of a lead the moves so far can have used up, for a row of this cluster
    numbers: Labels  # 0, 1, 2 and on, past k: loading one into every lane takes no arithmetic


def new_leads(rows: int, k: int) -> Leads:
    return Leads(np.empty(rows, np.float32), np.empty(k, np.float32), np.arange(k + AT_ONCE, dtype=np.int32))


@inline
def spend(leads: Leads, steps: Singles, fresh: bool) -> None:
    longest = second = np.float32(0)
    for step in steps:
        longest, second = max(longest, step), max(second, min(longest, step))
    for center in range(len(steps)):
        rival = second if steps[center] == longest else longest
        leads.spent[center] = 0 if fresh else (leads.spent[center] + steps[center] + rival) * ROUND_UP


class Batch(NamedTuple):
    """One thread's rows whose label may change."""

    rows: Indices
    labels: Labels  # their new ones
    leads: Singles
    places: Labels  # some positions in `rows`


@allocating
def new_batch() -> Batch:
    size = _BATCH + LOOK_AHEAD
    rows, labels, leads = np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size, np.float32)
    return Batch(rows, labels, leads, np.empty(size, np.int32))


@inline
def fill_batch(current: Pass, leads: Leads, batch: Batch, row: int, stop: int) -> tuple[int, int]:
    """Returns the next row to look at, and how many were listed."""
    labels, of_row, spent = pointer(current.labels, 0), pointer(leads.of_row, 0), pointer(leads.spent, 0)
    listed, count = pointer(batch.rows, 0), 0
    while row < stop and count + 64 <= _BATCH:
        mask = -1
        if not current.fresh and row + 64 <= stop:
            for lane in range(0, 64, 8):
                mask ^= bits(gather(spent, load(labels, row + lane, 8)) < load(of_row, row + lane, 8)) << lane
        row, count = row + 64, list_bits(mask & first_bits(stop - row), row, listed, count)
    close_batch(batch, count)
    return row, count


@inline
def close_batch(batch: Batch, count: int) -> None:
    """Repeat the last row, so that whole tiles can be read."""
    if count:
        store(batch.rows, count, splat(batch.rows[count - 1], LOOK_AHEAD))


@inline
def record(current: Pass, leads: Leads, batch: Batch, count: int, part: int) -> None:
    """Store the batch's leads and labels."""
    rows, labels, places, movers = pointer(batch.rows, 0), pointer(batch.labels, 0), pointer(batch.places, 0), 0
    of_row, spent, old = pointer(leads.of_row, 0), pointer(leads.spent, 0), pointer(current.labels, 0)
    stored = stack(np.float32, 8)
    for first in range(0, count, 64):
        moving = 0
        for at in range(first, min(first + 64, count), 8):
            store(stored, 0, (load(batch.leads, at, 8) + gather(spent, load(labels, at, 8))) * ROUND_DOWN)
            for lane in range(7, -1, -1):  # so that the last row's repeats do not count
                of_row[rows[at + lane]] = stored[lane]
            moving |= bits(gather(old, load(rows, at, 8)) != load(labels, at, 8)) << at - first
        movers = list_bits(moving & first_bits(count - first), first, places, movers)
    for mover in range(movers):
        prefetch_row(current.reader, rows[places[min(mover + 4, movers - 1)]])
        set_label(current, part, rows[places[mover]], labels[places[mover]])


class Ranking(NamedTuple):
    """Each lane's two least gaps so far.

    Positive floats sort as integers do, so a gap carries its centre's number in its last bits through plain minima.
    A gap that rounding has made negative sorts below them all.
    """

    best: Vector
    second: Vector
    label_bits: int


@inline
def new_ranking(k: int) -> Ranking:
    label_bits = 1
    while label_bits < k - 1:
        label_bits += label_bits + 1
    unset = reinterpret(splat(INFINITY, TILE), np.int32) | label_bits
    return Ranking(unset, unset, label_bits)


@inline
def ranked(ranking: Ranking, sq_dists: Vector, center: int) -> Ranking:
    best, second, label_bits = ranking
    tagged = reinterpret(sq_dists, np.int32) & ~label_bits | center
    return Ranking(minimum(best, tagged), minimum(second, maximum(best, tagged)), label_bits)


@inline
def two_nearest(ranking: Ranking, labels: Memory) -> tuple[Vector, Vector]:
    """Store the nearest centres. Returns the least gaps, rounded up, and the next, rounded down."""
    best, second, label_bits = ranking
    store(labels, 0, best & label_bits)
    return reinterpret(best | label_bits, np.float32), reinterpret(second & ~label_bits, np.float32)
