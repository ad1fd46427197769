"""Names the parts of files that memory-mapped rows lie in, so that another machine can map the same rows."""

import mmap
import os
import threading
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.segmented import DenseValues, SegmentedArray, split_run

_COMPARED_VALUES = 1 << 22


@dataclass(frozen=True, slots=True)
class FileSpan:
    path: Path
    stamp: tuple[int, int]  # Its size and modification time tell the file from another at the same path.
    offset: int
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]

    def rows(self, run: slice) -> "FileSpan":
        offset = self.offset + run.start * self.strides[0]
        return replace(self, offset=offset, shape=(run.stop - run.start, self.shape[1]))

    def is_here(self) -> bool:
        return os.access(self.path, os.R_OK) and _make_stamp(self.path.stat()) == self.stamp

    def open(self) -> Numbers:
        return np.ndarray(self.shape, self.dtype, np.memmap(self.path, mode="r"), self.offset, self.strides)


@dataclass(frozen=True, slots=True)
class SegmentedSpan:
    segments: tuple[FileSpan, ...]

    def rows(self, run: slice) -> "SegmentedSpan":
        bounds = np.cumsum([0, *(each.shape[0] for each in self.segments)])
        return SegmentedSpan(tuple(self.segments[each].rows(rows) for each, rows in split_run(bounds, run)))

    def is_here(self) -> bool:
        return all(each.is_here() for each in self.segments)

    def open(self) -> SegmentedArray:
        return SegmentedArray([each.open() for each in self.segments])


Span = FileSpan | SegmentedSpan


# The address of a mapping's first byte, and its file's path and stamp when it was mapped.
_Mapping = tuple[int, Path, tuple[int, int]]
_registered: WeakKeyDictionary[mmap.mmap, _Mapping] = WeakKeyDictionary()
_registering = threading.Lock()


def register_mapping(mapping: mmap.mmap, path: Path, status: os.stat_result) -> None:
    """Record the file behind a read-only mapping of all of it, so that `span_of` finds any array that lies within."""
    with _registering:
        _registered[mapping] = np.frombuffer(mapping, np.uint8).ctypes.data, path.resolve(), _make_stamp(status)


def span_of(values: DenseValues, control: Control | None = None) -> Span | None:
    """Return None unless these values lie in a read-only mapping of a file that is still at its path."""
    with _registering:
        mappings = sorted(_registered.values())
    with suppress(OSError, ValueError):  # The file is gone, or has shrunk.
        if isinstance(values, SegmentedArray):
            spans = tuple(filter(None, (_find_registered(each, mappings) for each in values.segments)))
            return SegmentedSpan(spans) if len(spans) == len(values.segments) else None
        if isinstance(values, np.ndarray):
            return _find_registered(values, mappings) or _find_memmap(values, control or Control())
    return None


def _find_registered(values: Numbers, mappings: list[_Mapping]) -> FileSpan | None:
    """Search by address, since an array that came through Arrow has no `base` that leads back to its mapping."""
    if n_before := bisect_right(mappings, values.ctypes.data, key=itemgetter(0)):
        address, path, stamp = mappings[n_before - 1]
        if (offset := values.ctypes.data - address) <= stamp[0] - values.nbytes:
            span = FileSpan(path, stamp, offset, values.shape, values.dtype.str, values.strides)
            return span if span.is_here() else None
    return None


def _find_memmap(values: Numbers, control: Control) -> FileSpan | None:
    whole = values
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or whole.mode != "r" or not whole.filename:
        return None
    path, offset = Path(whole.filename), whole.offset + values.ctypes.data - whole.ctypes.data
    span = FileSpan(path, _make_stamp(path.stat()), offset, values.shape, values.dtype.str, values.strides)
    # NumPy knows only the path, and another file may have taken that since it was mapped.
    reopened, step = span.open(), max(_COMPARED_VALUES // values.shape[1], 1)
    for start in range(0, len(values), step):
        control.check()
        if not np.array_equal(reopened[start : start + step], values[start : start + step]):
            return None
    return span


def _make_stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
