"""The bytes that readers are given: in memory or mapped from a file, and perhaps gzipped."""

import io
import mmap
import tempfile
from collections import deque
from collections.abc import Iterator
from gzip import BadGzipFile
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from kmeansd.schema.errors import BadInputError, TooLargeError
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

Buffer = bytes | bytearray | mmap.mmap

GZIP_MAGIC = b"\x1f\x8b"
SUPPORTED = "CSV and its kin, XLSX, Parquet, Arrow, NPY, JSON, JSON Lines, PNG or JPEG"
CURL_HINT = "With curl, send a file by --data-binary; -d strips its line ends."
_INFLATED_IN_MEMORY = 8 * 2**20
_STEP = 2**20
_SUSPICIOUS_RATIO = 20


class MappedFile(mmap.mmap):
    """Unlike anonymous memory, its pages can be dropped and read again."""


def map_file(path: Path) -> Buffer:
    with path.open("rb") as file:
        is_mappable = path.is_file() and path.stat().st_size  # a pipe is not
        return MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ) if is_mappable else file.read()


def slices(body: Buffer, size: int) -> Iterator[bytes]:
    """The body in order. A mapped file's pages are given back on the way, so that it is never all in memory."""
    for start in range(0, len(body), size):
        yield bytes(body[start : start + size])
        if isinstance(body, MappedFile) and hasattr(mmap, "MADV_DONTNEED"):
            body.madvise(mmap.MADV_DONTNEED)


class _SliceReader(io.RawIOBase):
    def __init__(self, body: Buffer) -> None:
        self._slices = slices(body, _STEP)
        self._current = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if not (count := self._current.readinto(buffer)):
            self._current = io.BytesIO(next(self._slices, b""))
            count = self._current.readinto(buffer)
        return count


def inflate_into(file: IO[bytes], body: Buffer, limits: Limits, control: Control, spooled: int = 0) -> None:
    """The file holds up to `spooled` bytes in memory."""
    for content in _inflated(body, limits, control):
        limits.memory.add(scratch=min(file.tell(), spooled) + 3 * len(content))
        if file.tell() <= _SUSPICIOUS_RATIO * len(body) < file.tell() + len(content):
            deque(_inflated(body, limits, control), 0)  # measuring a bomb is far quicker than writing it out
        file.write(content)
    file.flush()


def _inflated(body: Buffer, limits: Limits, control: Control) -> Iterator[bytes]:
    size = 0
    try:
        with igzip.IGzipFile(fileobj=_SliceReader(body)) as stream:  # type: ignore[no-untyped-call]
            while content := stream.read(_STEP):
                control.check()
                check_expanded(size := size + len(content), limits)
                yield content
    except (EOFError, BadGzipFile, isal_zlib.error):  # type: ignore[misc]
        raise BadInputError(f"The gzip data is truncated or damaged. {CURL_HINT}") from None


def inflate(body: Buffer, limits: Limits, control: Control) -> Buffer:
    """What is large goes to a temporary file, so that a bomb takes no memory before it is refused."""
    with tempfile.SpooledTemporaryFile(_INFLATED_IN_MEMORY) as file:
        inflate_into(file, body, limits, control, spooled=_INFLATED_IN_MEMORY)
        if file.tell() > _INFLATED_IN_MEMORY:
            return MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
        limits.memory.add(kept=file.tell())
        file.seek(0)
        return file.read()


def check_expanded(size: int, limits: Limits) -> None:
    if size > limits.body_bytes:
        raise TooLargeError(f"Once decompressed, the data is over the limit of {limits.body_bytes:,} bytes.")


def check_width(columns: int, limits: Limits) -> None:
    if columns > limits.columns:
        raise TooLargeError(f"The data has {columns:,} columns; the limit is {limits.columns:,}.")
