"""What the two Hamerly filters share. G. Hamerly, "Making k-means even faster", 2010.

A row's *slack* is a lower bound on how much farther its second-nearest centre is than its nearest. A cluster's *drift*
is the most slack that the centres' moves so far can have used up. A row is skipped while it has slack left.
Slack is stored with the drift at that time added, so a skipped row is never written.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Indices, Labels, Singles
from kmeansd_kernels.backends.cpu.passes import Pass, set_label
from kmeansd_kernels.backends.cpu.transform import INFINITY, ROUND_DOWN, ROUND_UP
from kmeansd_kernels.native.jit import allocating, inline
from kmeansd_kernels.native.reader import prefetch_row
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Vector,
    bits,
    first_bits,
    gather,
    list_bits,
    load,
    maximum,
    minimum,
    pointer,
    reinterpret,
    splat,
    stack,
    store,
)

TILE = 2 * LANES  # rows that are labelled together, one to a lane
PANEL = 4  # centres that a tile is compared with at once, which keeps enough sums in flight to hide their latency
LOOK_AHEAD = 3 * TILE  # rows read from a tile's start: its own, and two more tiles to prefetch
_BATCH = 2048


class Bounds(NamedTuple):
    slack: Singles  # (rows,)
    drift: Singles  # (k,)
    all_centers: Labels  # 0, 1, 2 and on, past k: loading one into every lane takes no arithmetic


def new_bounds(n_rows: int, k: int) -> Bounds:
    return Bounds(np.empty(n_rows, np.float32), np.empty(k, np.float32), np.arange(k + PANEL, dtype=np.int32))


@inline
def add_drift(bounds: Bounds, current: Pass) -> None:
    """A row loses slack by its own centre's shift, and by the largest shift of any other."""
    shifts = current.centers.shifts
    largest = second = np.float32(0)
    for shift in shifts:
        largest, second = max(largest, shift), max(second, min(largest, shift))
    for center in range(len(shifts)):
        other = second if shifts[center] == largest else largest
        bounds.drift[center] = 0 if current.fresh else (bounds.drift[center] + shifts[center] + other) * ROUND_UP


class Batch(NamedTuple):
    """One thread's rows whose label may change."""

    rows: Indices
    labels: Labels  # their new ones
    slack: Singles
    positions: Labels  # scratch space for a list of positions in a batch


@allocating
def new_batch() -> Batch:
    size = _BATCH + LOOK_AHEAD
    rows, labels, slack = np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size, np.float32)
    return Batch(rows, labels, slack, np.empty(size, np.int32))


@inline
def fill_batch(current: Pass, bounds: Bounds, batch: Batch, row: int, stop: int) -> tuple[int, int]:
    """List the rows that have no slack left. Return the next row to look at, and how many were listed."""
    drift, n_listed = pointer(bounds.drift, 0), 0
    while row < stop and n_listed + 64 <= _BATCH:
        skipped = 0
        if not current.fresh and row + 64 <= stop:
            for lane in range(0, 64, 8):
                used = gather(drift, load(current.labels, row + lane, 8))
                skipped |= bits(used < load(bounds.slack, row + lane, 8)) << lane
        n_listed = list_bits(~skipped & first_bits(stop - row), row, pointer(batch.rows, 0), n_listed)
        row += 64
    pad_batch(batch, n_listed)
    return row, n_listed


@inline
def pad_batch(batch: Batch, n_listed: int) -> None:
    """Repeat the last row, so that whole tiles can be read."""
    if n_listed:
        store(batch.rows, n_listed, splat(batch.rows[n_listed - 1], LOOK_AHEAD))


@inline
def store_batch(current: Pass, bounds: Bounds, batch: Batch, n_listed: int, part: int) -> None:
    """Store the batch's slack, and move the rows whose label has changed."""
    rows, labels, movers = pointer(batch.rows, 0), pointer(batch.labels, 0), pointer(batch.positions, 0)
    slack, drift, old_labels = pointer(bounds.slack, 0), pointer(bounds.drift, 0), pointer(current.labels, 0)
    stored, n_movers = stack(np.float32, 8), 0
    for first in range(0, n_listed, 64):
        moving = 0
        for at in range(first, min(first + 64, n_listed), 8):
            store(stored, 0, (load(batch.slack, at, 8) + gather(drift, load(labels, at, 8))) * ROUND_DOWN)
            for lane in range(7, -1, -1):  # Going backwards lets the last row overwrite its repeats.
                slack[rows[at + lane]] = stored[lane]
            moving |= bits(gather(old_labels, load(rows, at, 8)) != load(labels, at, 8)) << at - first
        n_movers = list_bits(moving & first_bits(n_listed - first), first, movers, n_movers)
    for mover in range(n_movers):
        prefetch_row(current.reader, rows[movers[min(mover + 4, n_movers - 1)]])
        set_label(current, part, rows[movers[mover]], labels[movers[mover]])


class TopTwo(NamedTuple):
    """Each lane's two least squared distances so far.

    Positive floats sort as integers do, so a distance can carry its centre's number in its last bits through plain
    minima. One that rounding has made negative sorts below them all.
    """

    best: Vector
    second: Vector
    label_mask: int


@inline
def new_top_two(k: int) -> TopTwo:
    label_mask = 1
    while label_mask < k - 1:
        label_mask += label_mask + 1
    unset = reinterpret(splat(INFINITY, TILE), np.int32) | label_mask
    return TopTwo(unset, unset, label_mask)


@inline
def update_top_two(top: TopTwo, sq_dists: Vector, center: int) -> TopTwo:
    tagged = reinterpret(sq_dists, np.int32) & ~top.label_mask | center
    return TopTwo(minimum(top.best, tagged), minimum(top.second, maximum(top.best, tagged)), top.label_mask)


@inline
def unpack_top_two(top: TopTwo, labels: Memory) -> tuple[Vector, Vector]:
    """Store the nearest centres. Return the least squared distances, rounded up, and the next, rounded down."""
    store(labels, 0, top.best & top.label_mask)
    return reinterpret(top.best | top.label_mask, np.float32), reinterpret(top.second & ~top.label_mask, np.float32)
