"""The structures that the host passes to kernels, and the functions that read and write them."""

from types import ModuleType
from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.reference import DeviceArray

SHORTLIST_SIZE = tl.constexpr(16)


class DeviceMatrix(NamedTuple):
    """A `DenseMatrix` on the device. An array whose flag is 0 is a placeholder, and is never read."""

    data: DeviceArray  # (n_rows, n_features): float16, 32 or 64
    offset: DeviceArray
    gain: DeviceArray
    row_gain: DeviceArray
    weights: DeviceArray
    n_rows: int
    n_features: int
    has_row_gain: int
    has_weights: int

    def with_weights(self, weights: DeviceArray | None) -> "DeviceMatrix":
        return self._replace(has_weights=0) if weights is None else self._replace(weights=weights, has_weights=1)

    def scale(self, run: slice) -> DeviceArray:
        """Return these rows as float64, after scaling."""
        scaled = (self.data[run].astype(float) - self.offset) * self.gain
        return scaled * self.row_gain[run, None] if self.has_row_gain else scaled

    def take(self, indices: DeviceArray) -> "DeviceMatrix":
        return self._replace(
            data=self.data.take(indices, axis=0),
            row_gain=self.row_gain.take(indices) if self.has_row_gain else self.row_gain,
            weights=self.weights.take(indices) if self.has_weights else self.weights,
            n_rows=len(indices),
        )


def wrap_matrix(xp: ModuleType, values: DeviceArray) -> DeviceMatrix:
    """Describe an array that is already on the device, with no scaling and no weights."""
    n_rows, n_features = values.shape
    ones = xp.ones(n_features)
    return DeviceMatrix(values, xp.zeros(n_features), ones, ones, ones, n_rows, n_features, 0, 0)


class RowList(NamedTuple):
    """Row numbers in no set order. No result depends on their order."""

    rows: DeviceArray
    length: DeviceArray  # a counter: only its first value is used


class Shortlists(NamedTuple):
    """For each ambiguous row, every centre that may be its nearest."""

    centers: DeviceArray  # (n_rows, SHORTLIST_SIZE)
    lengths: DeviceArray  # above SHORTLIST_SIZE where the centres did not fit


class Labelling(NamedTuple):
    """Each row's label, and what an assignment records as it changes them."""

    labels: DeviceArray  # -1 before the first assignment
    slacks: DeviceArray  # of Hamerly's bound: see hamerly.py
    previous: DeviceArray  # the labels that the moved rows had before
    moved: RowList
    n_moved: DeviceArray  # a counter: the moved rows that have a weight above 0
    tied: DeviceArray  # a flag: some row has two centres at exactly its least distance


@triton.jit
def load_points(points: DeviceMatrix, row: tl.tensor, column: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """Return float64 points, and 0 outside the matrix. `row` and `valid` broadcast against `column`."""
    inside = column < points.n_features
    values = tl.load(points.data + row.to(tl.int64) * points.n_features + column, valid & inside, 0.0).to(tl.float64)
    scaled = (values - tl.load(points.offset + column, inside, 0.0)) * tl.load(points.gain + column, inside, 0.0)
    return tl.where(valid, scaled * tl.load(points.row_gain + row, valid & (points.has_row_gain != 0), 1.0), 0.0)


@triton.jit
def load_weights(points: DeviceMatrix, row: tl.tensor, valid: tl.tensor) -> tl.tensor:
    return tl.where(valid, tl.load(points.weights + row, valid & (points.has_weights != 0), 1.0), 0.0)


@triton.jit
def load_listed_rows(listed: RowList, slot: tl.tensor, length: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the rows at these slots, with row 0 past the end of the list, and which of them are valid."""
    valid = slot < length
    return tl.load(listed.rows + slot, valid, 0), valid


@triton.jit
def append_rows(listed: RowList, row: tl.tensor, chosen: tl.tensor) -> None:
    taken = chosen.to(tl.int32)
    n_rows = tl.sum(taken)
    if n_rows > 0:
        start = tl.atomic_add(listed.length, n_rows, sem="relaxed")
        tl.store(listed.rows + start + tl.cumsum(taken) - 1, row, chosen)


@triton.jit
def relabel(labelling: Labelling, row: tl.tensor, label: tl.tensor, chosen: tl.tensor) -> None:
    """Give the chosen rows their final labels. Each row may come here only once in an assignment."""
    previous = tl.load(labelling.labels + row, chosen, 0)
    changed = chosen & (label != previous)
    tl.debug_barrier()  # Several threads may hold one row, and all must read before any writes.
    tl.store(labelling.labels + row, label, changed)
    tl.store(labelling.previous + row, previous, changed)
    append_rows(labelling.moved, row, changed)
