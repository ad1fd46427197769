"""The operator's read-only folder of NPY and Parquet files, which its owner may write over at any moment.

No request ever names a path: files are found by walking the folder, and links are not followed.
"""

import fcntl
import hashlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from kmeansd.inputs.objects import read_object
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import open_source
from kmeansd.runtime.logs import log
from kmeansd.schema.errors import ConflictError, KmeansdError, NotFoundError, quoted
from kmeansd.schema.options import Options
from kmeansd.storage.files import summarize_source

_SUFFIXES = (".npy", ".parquet")
_POLL_SECONDS = 1.0  # Linux holds a writer back for 45 s, so nearly all of that is left for the reader to stop


class DirectoryFile(NamedTuple):
    folder: Path | None
    name: str
    origin: str | None  # changes whenever the file does; None once the file is known to be gone

    @property
    def is_parquet(self) -> bool:
        return self.name.endswith(".parquet")

    def path(self) -> Path:
        if self.folder is not None and _fingerprint(self.folder, self.name) == self.origin is not None:
            return self.folder / self.name
        raise NotFoundError(f"The file {quoted(self.name)} has changed or gone. List the datasets for the current ids.")


Location = Path | DirectoryFile  # of a dataset


def open_location(location: Location) -> Source:
    return open_source(location) if isinstance(location, Path) else read_object(location.path(), Options.parse({}))


class DatasetDirectory:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder.resolve() if folder else None
        self._unreadable: set[str | None] = set()

    def file(self, name: str, origin: str | None) -> DirectoryFile:
        return DirectoryFile(self.folder, name, origin)

    def files(self) -> Iterator[DirectoryFile]:
        if self.folder is None:
            return
        for parent, _, names in os.walk(self.folder):
            for base in names:
                name = str(Path(parent, base).relative_to(self.folder))
                if name.endswith(_SUFFIXES) and name.isprintable() and (origin := _fingerprint(self.folder, name)):
                    yield self.file(name, origin)

    def summarize(self, file: DirectoryFile) -> dict[str, Any] | None:
        """Describe the file from its head alone. Return None, with one warning, if it cannot be read."""
        if file.origin not in self._unreadable:
            try:
                summary = _summarize_parquet(file) if file.is_parquet else summarize_source(open_location(file))
                return summary | {"file": file.name}
            except (KmeansdError, OSError, ValueError, StopIteration):
                self._unreadable.add(file.origin)
                log("A file of the datasets folder cannot be read", "warning", file=file.name)
        return None


def _summarize_parquet(file: DirectoryFile) -> dict[str, Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file.path()) as parquet:
        first_row = pa.Table.from_batches([next(parquet.iter_batches(batch_size=1))])
        return summarize_source(read_object(first_row, Options.parse({}))) | {"rows": parquet.metadata.num_rows}


def _fingerprint(folder: Path, name: str) -> str | None:
    path = folder / name
    with suppress(OSError, RuntimeError):  # gone meanwhile, or a loop of links
        if path.resolve() == path and path.is_file():
            status = path.stat()
            return hashlib.sha256(repr((name, status.st_size, status.st_mtime_ns)).encode()).hexdigest()
    return None


@contextmanager
def guard_against_writes(path: Path, cancel: Callable[[], None]) -> Iterator[None]:
    """Fail if the file is written over within the block. `cancel` is called as soon as that is foreseen or seen."""
    with path.open("rb") as file:
        descriptor = file.fileno()
        is_leased, stamp = _take_lease(descriptor), _read_stamp(descriptor)
        ended, cancelled = threading.Event(), threading.Event()

        def watch() -> None:
            while not ended.wait(_POLL_SECONDS):
                if _read_stamp(descriptor) != stamp or (is_leased and _has_waiting_writer(descriptor)):
                    cancelled.set()
                    cancel()

        changed = ConflictError(f"The file {quoted(path.name)} was written to while in use. List the datasets again.")
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        except Exception:
            if cancelled.is_set():
                raise changed from None
            raise
        finally:
            ended.set()
            watcher.join()
            if _read_stamp(descriptor) != stamp:
                raise changed from None


def _take_lease(descriptor: int) -> bool:
    """Make writers wait until the file is closed, since reading the map of a shortened file kills the process.

    Only Linux grants this, and only to the file's owner or root.
    """
    if hasattr(fcntl, "F_SETLEASE"):
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # ignored, whereas the default, SIGIO, is fatal
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            return True
    return False


def _has_waiting_writer(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK


def _read_stamp(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
