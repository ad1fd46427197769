"""What the host passes to kernels, and how kernels read it."""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.reference import DeviceArray

PLACES = tl.constexpr(16)


class DevicePoints(NamedTuple):
    """`DenseMatrix` on the device. An array whose flag is 0 is a placeholder, and is never read."""

    raw: DeviceArray  # (length, width): float16, 32 or 64
    offset: DeviceArray
    gain: DeviceArray
    row_gain: DeviceArray
    weights: DeviceArray
    length: int
    n_features: int
    has_row_gain: int
    has_weights: int


class RowList(NamedTuple):
    """Row numbers in no set order. No result depends on their order."""

    rows: DeviceArray
    length: DeviceArray  # a counter: only its first value is used


class Shortlists(NamedTuple):
    """For a doubtful row, every centre that may be its nearest."""

    centers: DeviceArray  # (rows, PLACES)
    lengths: DeviceArray  # above PLACES where they did not fit


class Labelling(NamedTuple):
    """Each row's label, and what an assignment notes as it changes them."""

    labels: DeviceArray  # -1 before the first assignment
    margins: DeviceArray  # see margins.py
    former: DeviceArray  # of the moved rows
    moved: RowList
    weighty_moves: DeviceArray  # a counter: how many of those have a weight above 0
    tied: DeviceArray  # a counter


@triton.jit
def load_points(points: DevicePoints, row: tl.tensor, column: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Float64 points, and 0 outside the matrix. `row` and `live` broadcast against `column`."""
    inside = column < points.n_features
    raw = tl.load(points.raw + row.to(tl.int64) * points.n_features + column, live & inside, 0.0).to(tl.float64)
    scaled = (raw - tl.load(points.offset + column, inside, 0.0)) * tl.load(points.gain + column, inside, 0.0)
    return tl.where(live, scaled * tl.load(points.row_gain + row, live & (points.has_row_gain != 0), 1.0), 0.0)


@triton.jit
def load_weights(points: DevicePoints, row: tl.tensor, live: tl.tensor) -> tl.tensor:
    return tl.where(live, tl.load(points.weights + row, live & (points.has_weights != 0), 1.0), 0.0)


@triton.jit
def listed_rows(listed: RowList, slot: tl.tensor, length: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The rows at these slots, with row 0 past the end, and which of them are real."""
    live = slot < length
    return tl.load(listed.rows + slot, live, 0), live


@triton.jit
def append_rows(listed: RowList, row: tl.tensor, chosen: tl.tensor) -> None:
    taken = chosen.to(tl.int32)
    count = tl.sum(taken)
    if count > 0:
        start = tl.atomic_add(listed.length, count, sem="relaxed")
        tl.store(listed.rows + start + tl.cumsum(taken) - 1, row, chosen)


@triton.jit
def relabel(labelling: Labelling, row: tl.tensor, label: tl.tensor, chosen: tl.tensor) -> None:
    """For a row's final label: each row may come here once in an assignment."""
    former = tl.load(labelling.labels + row, chosen, 0)
    changed = chosen & (label != former)
    tl.debug_barrier()  # several threads may hold one row, and all must read before any writes
    tl.store(labelling.labels + row, label, changed)
    tl.store(labelling.former + row, former, changed)
    append_rows(labelling.moved, row, changed)
