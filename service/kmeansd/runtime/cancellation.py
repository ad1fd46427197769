"""Loops and files that a cancelled `Control` interrupts."""

import io
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeVar, cast

from kmeansd_kernels.control import Control

T = TypeVar("T")


def cancellable(items: Iterable[T], control: Control) -> Iterator[T]:
    for item in items:
        control.check()
        yield item


def cancellable_file(file: IO[bytes], control: Control) -> IO[bytes]:
    """Libraries read and write a piece at a time, so this is where their long calls can be stopped."""
    return cast(IO[bytes], _CancellableFile(file, control))


class _CancellableFile(io.IOBase):
    def __init__(self, file: IO[bytes], control: Control) -> None:
        self._file, self._control = file, control

    def read(self, size: int = -1) -> bytes:
        self._control.check()
        return self._file.read(size)

    def write(self, content: Any) -> int:
        self._control.check()
        return self._file.write(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return self._file.seekable()

    def writable(self) -> bool:
        return self._file.writable()
