"""Rows that lie in several arrays, such as mapped shards, seen as one array without being joined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.data.device import DeviceValues


class SegmentedArray:
    """It has a NumPy matrix's shape and type, and indexing it returns a NumPy array of just those rows.

    The segments have rows, and share their type, width and strides. A row's values are adjacent.
    A gap between rows, as in an .fvecs file, must hold only what reads as finite values.
    """

    ndim = 2

    def __init__(self, segments: Sequence[Numbers]) -> None:
        self.segments = tuple(segments)
        self.bounds: Indices = np.cumsum([0, *map(len, segments)])
        self.dtype, self.itemsize = segments[0].dtype, segments[0].itemsize
        self.shape = int(self.bounds[-1]), int(segments[0].shape[1])
        self.size = self.shape[0] * self.shape[1]
        self.nbytes = self.size * self.itemsize
        # NumPy leaves the stride of a single row arbitrary.
        self.row_bytes = next((each.strides[0] for each in segments if len(each) > 1), self.shape[1] * self.itemsize)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: Any) -> Numbers:
        rows, *columns = which if isinstance(which, tuple) else (which,)
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        elif (rows := np.asarray(rows)).dtype == bool:
            rows = np.flatnonzero(rows)
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"A row index is out of bounds for {len(self)} rows.")
        taken = self._gather(rows.ravel().astype(np.int64) % len(self), columns)
        return taken.reshape(rows.shape + taken.shape[1:])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Numbers:
        return np.concatenate(self.segments, dtype=dtype, casting="unsafe")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows as one array, which has no gaps."""
        return np.asarray, (np.asarray(self),)

    def astype(self, dtype: DTypeLike) -> Numbers:
        return np.asarray(self, dtype)

    def _gather(self, rows: Indices, columns: list[Any]) -> Numbers:
        owners = self.bounds.searchsorted(rows, "right") - 1
        order = owners.argsort(kind="stable")
        taken = np.empty((len(rows), *self.segments[0][:0, *columns].shape[1:]), self.dtype)
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(rows) else ():
            owner = owners[places[0]]
            taken[places] = self.segments[owner][rows[places] - self.bounds[owner]][:, *columns]
        return taken


DenseValues = Numbers | SegmentedArray | DeviceValues


def split_run(bounds: Indices, run: slice) -> list[tuple[int, slice]]:
    """Return each segment that holds some of these consecutive rows, with its own share of them."""
    start, stop, _ = run.indices(bounds[-1])
    holders = range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop))
    return [
        (each, slice(int(max(start - bounds[each], 0)), int(min(stop, bounds[each + 1]) - bounds[each])))
        for each in holders
    ]


def select_rows(values: DenseValues, which: Indices | slice) -> DenseValues:
    """A run of rows gives a view, and indices give a copy."""
    if isinstance(values, np.ndarray):
        return values[which] if isinstance(which, slice) else values.take(which, axis=0)
    if isinstance(values, DeviceValues):
        return values.select(which)
    if isinstance(which, slice) and which.step in (None, 1) and range(len(values))[which]:
        return SegmentedArray([values.segments[each][rows] for each, rows in split_run(values.bounds, which)])
    return values[which]


def slice_flat(values: DenseValues, piece: slice) -> Numbers:
    """Return `values.reshape(-1)[piece]`, reading only the rows that it touches."""
    if isinstance(values, np.ndarray):
        return values.reshape(-1)[piece]
    start, stop, _ = piece.indices(values.size)
    first, skipped = divmod(start, values.shape[1])
    return values[first : -(-stop // values.shape[1])].reshape(-1)[skipped : skipped + stop - start]
