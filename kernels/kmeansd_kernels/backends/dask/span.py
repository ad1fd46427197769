"""Names the part of a file that a memory-mapped array shows, so that another machine can map the same rows."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kmeansd_kernels.arrays import Numbers

_MAPPINGS = Path("/proc/self/maps")


@dataclass(frozen=True, slots=True)
class FileSpan:
    path: Path
    stamp: tuple[int, int]  # tells the file from another at the same path
    offset: int
    shape: tuple[int, ...]
    dtype: str

    def rows(self, run: slice) -> "FileSpan":
        row_bytes = self.shape[1] * np.dtype(self.dtype).itemsize
        return replace(self, offset=self.offset + run.start * row_bytes, shape=(run.stop - run.start, self.shape[1]))

    def is_here(self) -> bool:
        return os.access(self.path, os.R_OK) and _stamp_of(self.path) == self.stamp

    def open(self) -> Numbers:
        return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape))


def span_of(values: Numbers) -> FileSpan | None:
    """None unless these C-ordered values lie in a read-only mapping of a file that still exists.

    It asks Linux, and so finds the file whether NumPy, Arrow or `mmap` mapped it.
    """
    first = values.ctypes.data
    with suppress(OSError):
        for line in _MAPPINGS.read_text(errors="surrogateescape").split("\n")[:-1]:
            addresses, permissions, offset, _device, _inode, *name = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in addresses.split("-"))
            if start <= first <= end - values.nbytes and name and "w" not in permissions:
                path = Path(name[0])
                return FileSpan(path, _stamp_of(path), int(offset, 16) + first - start, values.shape, values.dtype.str)
    return None


def _stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
