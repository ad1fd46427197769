"""The operator's read-only folder of datasets, which its owner may write over at any moment.

Each NPY, Parquet or vector file is a dataset, and so is each subfolder that holds some, as its shards.
So is each sparse file, which is never a shard.
No request ever names a path: files are found by walking the folder, and links are not followed.
"""

import fcntl
import hashlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from kmeansd.inputs.objects import read_object
from kmeansd.inputs.shards import allow_open_files
from kmeansd.inputs.shards.files import SHARD_SUFFIXES, are_parquet, choose_shards
from kmeansd.inputs.shards.matrices import view_matrices
from kmeansd.inputs.source import Matrix, Source
from kmeansd.inputs.store import open_source
from kmeansd.runtime.logs import log
from kmeansd.schema.errors import ConflictError, KmeansdError, NotFoundError, quoted
from kmeansd.schema.limits import DEFAULT_LIMITS
from kmeansd.schema.options import Options
from kmeansd.storage.files import summarize_source
from kmeansd_kernels.control import Control

_SPARSE_SUFFIXES = ".npz", ".mtx", ".libsvm", ".svm", ".svmlight"
_POLL_SECONDS = 1.0  # Linux holds a writer back for 45 s, so nearly all of that is left for the reader to stop


class DirectoryFile(NamedTuple):
    """A file, or a subfolder of shards."""

    folder: Path | None
    name: str
    origin: str | None  # changes whenever the file does; None once the file is known to be gone

    def paths(self) -> list[Path]:
        if self.folder is not None:
            paths = _list_files(self.folder / self.name)
            if _fingerprint(self.folder, paths, self.name) == self.origin is not None:
                return paths
        raise NotFoundError(f"The file {quoted(self.name)} has changed or gone. List the datasets for the current ids.")

    def is_parsed(self) -> bool:
        """Tell whether its rows must be parsed, rather than mapped as they lie."""
        return are_parquet(self.paths()) or (self.name.endswith(_SPARSE_SUFFIXES) and not self.has_shards())

    def has_shards(self) -> bool:
        return self.folder is not None and (self.folder / self.name).is_dir()


Location = Path | DirectoryFile  # of a dataset


def open_location(location: Location) -> Source:
    if isinstance(location, Path):
        return open_source(location)
    paths = location.paths()
    return read_object(paths if location.has_shards() else paths[0], Options.parse({}))


class DatasetDirectory:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder.resolve() if folder else None
        self._unreadable: set[str | None] = set()

    def file(self, name: str, origin: str | None) -> DirectoryFile:
        return DirectoryFile(self.folder, name, origin)

    def files(self) -> Iterator[DirectoryFile]:
        if self.folder is None:
            return
        for parent, subfolders, names in os.walk(self.folder):
            for base in subfolders + [each for each in names if each.endswith(SHARD_SUFFIXES + _SPARSE_SUFFIXES)]:
                path = Path(parent, base)
                name = str(path.relative_to(self.folder))
                if name.isprintable() and (origin := _fingerprint(self.folder, _list_files(path), name)):
                    yield self.file(name, origin)

    def summarize(self, file: DirectoryFile) -> dict[str, Any] | None:
        """Describe the file, from its head unless it is sparse. Return None, with one warning, if it cannot be read."""
        if file.origin not in self._unreadable:
            try:
                return _summarize(file) | {"file": file.name}
            except (KmeansdError, OSError, ValueError, StopIteration) as error:
                self._unreadable.add(file.origin)
                cause = str(error) if isinstance(error, KmeansdError) else type(error).__name__
                log("A file of the datasets folder cannot be read", "warning", file=file.name, cause=cause)
        return None


def _summarize(file: DirectoryFile) -> dict[str, Any]:
    paths = file.paths()
    allow_open_files(len(paths))
    if are_parquet(paths):
        return _summarize_parquet(paths)
    if not file.has_shards():
        return summarize_source(open_location(file))
    segments = view_matrices(paths)
    return summarize_source(Matrix(segments[0])) | {"rows": sum(map(len, segments))}


def _summarize_parquet(paths: list[Path]) -> dict[str, Any]:
    import pyarrow as pa

    from kmeansd.inputs.shards.tables import open_tables

    shards = open_tables(paths, DEFAULT_LIMITS, Control())
    first_row = pa.Table.from_batches([next(shards[0].file.iter_batches(batch_size=1))])
    n_rows = sum(each.file.metadata.num_rows for each in shards)
    return summarize_source(read_object(first_row, Options.parse({}))) | {"rows": n_rows}


def _list_files(path: Path) -> list[Path]:
    with suppress(OSError):  # It is gone meanwhile, or not ours to read.
        return choose_shards(path.iterdir()) if path.is_dir() else [path]
    return []


def _fingerprint(folder: Path, paths: list[Path], name: str) -> str | None:
    """A subfolder with a link among its shards has none, since it would lack rows."""
    with suppress(OSError, RuntimeError):  # gone meanwhile, or a loop of links
        if paths and all(path.resolve() == path and path.is_file() for path in paths):
            stamps = [(str(path.relative_to(folder)), *_stamp_of(path.stat())) for path in paths]
            described = stamps[0] if stamps[0][0] == name else stamps
            return hashlib.sha256(repr(described).encode()).hexdigest()
    return None


@contextmanager
def guard_against_writes(paths: list[Path], cancel: Callable[[], None]) -> Iterator[None]:
    """Fail if a file is written over within the block. `cancel` is called as soon as that is foreseen or seen."""
    allow_open_files(len(paths))
    with ExitStack() as opened:
        watched = [_Watched.of(path, opened.enter_context(path.open("rb")).fileno()) for path in paths]
        ended = threading.Event()
        changed: list[Path] = []

        def watch() -> None:
            while not ended.wait(_POLL_SECONDS):
                if found := [each.path for each in watched if each.has_changed() or each.has_waiting_writer()]:
                    changed[:] = found
                    cancel()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        except Exception:
            if changed:
                raise _describe_write(changed[0]) from None
            raise
        finally:
            ended.set()
            watcher.join()
            for each in watched:
                if each.has_changed():
                    raise _describe_write(each.path) from None


def _describe_write(path: Path) -> ConflictError:
    return ConflictError(f"The file {quoted(path.name)} was written to while in use. List the datasets again.")


class _Watched(NamedTuple):
    path: Path
    descriptor: int
    is_leased: bool
    stamp: tuple[int, int]

    @classmethod
    def of(cls, path: Path, descriptor: int) -> "_Watched":
        return cls(path, descriptor, _take_lease(descriptor), _stamp_of(os.fstat(descriptor)))

    def has_changed(self) -> bool:
        return _stamp_of(os.fstat(self.descriptor)) != self.stamp

    def has_waiting_writer(self) -> bool:
        return self.is_leased and fcntl.fcntl(self.descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK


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


def _stamp_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
