"""Loops and files that a cancelled `Watch` interrupts."""

import io
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeVar, cast

from kmeansd_kernels.watch import Watch

T = TypeVar("T")


def watched(items: Iterable[T], watch: Watch) -> Iterator[T]:
    for item in items:
        watch.check()
        yield item


def watched_file(file: IO[bytes], watch: Watch) -> IO[bytes]:
    """Libraries read and write a piece at a time, so this is where their long calls can be stopped."""
    return cast(IO[bytes], _WatchedFile(file, watch))


class _WatchedFile(io.IOBase):
    def __init__(self, file: IO[bytes], watch: Watch) -> None:
        self._file, self._watch = file, watch

    def read(self, size: int = -1) -> bytes:
        self._watch.check()
        return self._file.read(size)

    def write(self, content: Any) -> int:
        self._watch.check()
        return self._file.write(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return self._file.seekable()

    def writable(self) -> bool:
        return self._file.writable()
