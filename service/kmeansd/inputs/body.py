"""Helpers for a body, the bytes that a reader is given: in memory or mapped from a file, and perhaps gzipped."""

import io
import mmap
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from gzip import BadGzipFile
from pathlib import Path
from typing import IO, Any

import numpy as np
from isal import igzip, isal_zlib

from kmeansd.schema.errors import BadInputError, TooLargeError
from kmeansd.schema.limits import Limits
from kmeansd_kernels.backends.dask.span import register_mapping
from kmeansd_kernels.control import Control

Buffer = bytes | bytearray | mmap.mmap

GZIP_MAGIC = b"\x1f\x8b"
SUPPORTED_FORMATS = (
    "CSV and its kin, XLSX, XLS, ODS, ARFF, Parquet, Arrow, NPY, SciPy's sparse NPZ, Matrix Market, LIBSVM, JSON, "
    "JSON Lines, PNG or JPEG"
)
CURL_HINT = "With curl, send a file by --data-binary; -d strips its line ends."
_INFLATED_IN_MEMORY = 8 * 2**20
BLOCK_BYTES = 2**20
_COUNTED_BYTES = 2**16
_SUSPICIOUS_RATIO = 20  # of the inflated size to the gzipped size
OFFSET_BYTES = 4
_COPIES_OF_A_LINE = 4  # in pieces, joined, decoded and cut


class MappedFile(mmap.mmap):
    """A file's mapping. Unlike anonymous memory, its pages can be dropped and read again."""


def map_file(path: Path) -> Buffer:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if not (path.is_file() and status.st_size):  # A pipe cannot be mapped.
            return file.read()
        mapping = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
        register_mapping(mapping, path, status)
        return mapping


def iter_slices(body: Buffer, size: int) -> Iterator[bytes]:
    """Yield the body in order, cut after a line feed if there is one. A mapped file is never all in memory."""
    start = 0
    while start < len(body):
        end = len(body) if start + size >= len(body) else body.rfind(b"\n", start + size // 2, start + size) + 1
        yield bytes(body[start : (start := end or start + size)])
        _drop_pages(body)


def _drop_pages(body: Buffer) -> None:
    if isinstance(body, MappedFile) and hasattr(mmap, "MADV_DONTNEED"):
        body.madvise(mmap.MADV_DONTNEED)


class BodyFile(io.RawIOBase):
    """A body as a file, with no copy. `claim` is told the size of each read before it is made."""

    def __init__(self, body: Buffer, claim: Callable[[int], None] = lambda _: None) -> None:
        self._body, self._claim, self._position = body, claim, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._body))[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, len(self._body))
        self._position = len(self._body) if size < 0 else min(start + size, len(self._body))
        self._claim(self._position - start)
        content = bytes(self._body[start : self._position])
        _drop_pages(self._body)
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def inflate_into(file: IO[bytes], body: Buffer, limits: Limits, control: Control) -> None:
    _write_blocks(file, _iter_measured(body, limits, control), limits)


def inflate(body: Buffer, limits: Limits, control: Control) -> Buffer:
    return spool(_iter_measured(body, limits, control), limits)


def _iter_measured(body: Buffer, limits: Limits, control: Control) -> Iterator[bytes]:
    """Yield the inflated body. One that grows like a bomb is measured, which is far quicker than writing it."""
    size = 0
    for content in _iter_inflated(body, limits, control):
        if size <= _SUSPICIOUS_RATIO * len(body) < (size := size + len(content)):
            deque(_iter_inflated(body, limits, control), 0)
        yield content


def _iter_inflated(body: Buffer, limits: Limits, control: Control) -> Iterator[bytes]:
    size = 0
    try:
        with igzip.IGzipFile(fileobj=BodyFile(body)) as stream:  # type: ignore[no-untyped-call]
            while content := stream.read(BLOCK_BYTES):
                control.check()
                check_decompressed(size := size + len(content), limits)
                yield content
    except (EOFError, BadGzipFile, isal_zlib.error):  # type: ignore[misc]
        raise BadInputError(f"The gzip data is truncated or damaged. {CURL_HINT}") from None


def _write_blocks(file: IO[bytes], blocks: Iterator[bytes], limits: Limits, spooled: int = 0) -> None:
    """The file holds up to `spooled` bytes in memory."""
    for block in blocks:
        limits.memory.add(scratch=min(file.tell(), spooled) + 3 * len(block))
        file.write(block)
    file.flush()


def spool(blocks: Iterator[bytes], limits: Limits) -> Buffer:
    """Join decompressed blocks. Many go to a temporary file, so a bomb takes no memory before it is refused."""
    with tempfile.SpooledTemporaryFile(_INFLATED_IN_MEMORY) as file:
        _write_blocks(file, blocks, limits, spooled=_INFLATED_IN_MEMORY)
        if file.tell() > _INFLATED_IN_MEMORY:
            return MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
        limits.memory.add(kept=file.tell())
        file.seek(0)
        return file.read()


def check_decompressed(size: int, limits: Limits) -> None:
    if size > limits.body_bytes:
        raise TooLargeError(f"Once decompressed, the data is over the limit of {limits.body_bytes:,} bytes.")


def check_columns(n_columns: int, limits: Limits) -> None:
    if n_columns > limits.columns:
        raise TooLargeError(f"The data has {n_columns:,} columns; the limit is {limits.columns:,}.")


def align_to_lines(blocks: Iterator[bytes], limits: Limits) -> Iterator[bytes]:
    """Yield the same bytes in blocks that end where a line does."""
    pending: list[bytes | memoryview] = []
    for block in blocks:
        limits.memory.add(scratch=_COPIES_OF_A_LINE * (len(block) + sum(map(len, pending))))
        if block.endswith(b"\n"):
            yield b"".join([*pending, block])
            pending = []
        elif pending and (end := block.find(b"\n") + 1 or block.find(b"\r", 0, -1) + 1):
            yield b"".join([*pending, block[:end]])
            pending = [memoryview(block)[end:]]
        else:
            pending.append(block)
    if last := b"".join(pending):
        yield last


def estimate_cell_bytes(text: bytes, delimiters: bytes = b",;\t|") -> int:
    """Estimate what a text's cells take in Arrow, where an offset replaces each delimiter and line end."""
    cells = count_line_breaks(text) + sum(_count_byte(text, mark) for mark in delimiters)
    return len(text) + (OFFSET_BYTES - 1) * cells


def count_line_breaks(text: bytes) -> int:
    return _count_byte(text, ord("\n")) or _count_byte(text, ord("\r"))


def _count_byte(text: bytes, byte: int) -> int:
    """NumPy counts several times as fast as `bytes.count`, in pieces that stay in the cache."""
    content = np.frombuffer(text if byte in text else b"", np.uint8)
    pieces = (content[start : start + _COUNTED_BYTES] for start in range(0, len(content), _COUNTED_BYTES))
    return sum(int(np.count_nonzero(piece == byte)) for piece in pieces)


def add_fragmentation(size: int) -> int:
    """Add a measured quarter for the freed scratch that lies between blocks of cells and is not used again."""
    return size * 5 // 4
