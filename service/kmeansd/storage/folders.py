"""A folder for each stored thing, which exists exactly as long as its row does, whenever the process dies.

Whoever adds or removes a row first locks a marker file in `pending/`. On the way out, the database decides whether
the folder stays. A marker that nobody has locked was left by a dead process, and is reconciled the same way. Folders
without a marker are never touched, so pointing at the wrong database deletes nothing.

A request pins the rows in a folder by a shared lock on their manifest. The folder then outlasts its row, and its marker
stays, until the request has ended.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from kmeansd.schema.errors import UnavailableError
from kmeansd.schema.ids import Kind, kind_of, new_id

_MANIFEST = "source.json"


class Folders:
    def __init__(self, root: Path, is_known: Callable[[str], bool]) -> None:
        """`is_known` is asked, for an id whose marker is being reconciled, whether the database knows it."""
        self.root = root
        self._is_known = is_known
        self._pending = root / "pending"
        for name in ("pending", *(f"{kind}s" for kind in get_args(Kind))):
            (root / name).mkdir(exist_ok=True)
        _sync(root)

    def path(self, identifier: str) -> Path:
        return self.root / f"{kind_of(identifier)}s" / identifier

    @contextmanager
    def draft(self, kind: Kind) -> Iterator[Path]:
        """Yield an empty folder, named by a new id. It is removed unless a row for it is committed inside the block."""
        identifier = new_id(kind)
        with self.lock_marker(identifier):
            self.path(identifier).mkdir()
            yield self.path(identifier)

    @contextmanager
    def lock_marker(self, identifier: str, wait: bool = True) -> Iterator[None]:
        """Hold the marker while a row is added or removed, and then reconcile the folder with the database."""
        marker = self._pending / identifier
        with lock_file(marker, wait):
            try:
                yield
            finally:
                # The block's outcome stands, and its marker is reconciled later.
                with suppress(UnavailableError, BlockingIOError):
                    if not self._is_known(identifier):
                        _remove_unless_pinned(self.path(identifier))
                    marker.unlink()

    @contextmanager
    def pin(self, identifier: str) -> Iterator[None]:
        """A map alone is no pin: Dask's workers open the file by its name, and NFS forgets a file deleted elsewhere."""
        with (self.path(identifier) / _MANIFEST).open("rb") as manifest:
            fcntl.flock(manifest, fcntl.LOCK_SH)
            yield

    def reconcile_abandoned(self) -> None:
        for marker in self._pending.iterdir():
            if kind_of(marker.name):
                with suppress(BlockingIOError), self.lock_marker(marker.name, wait=False):
                    pass


def make_durable(*folders: Path) -> None:
    """Flush folders to the disk, which must come before their rows are committed. Flushes at once share one wait."""
    paths = [path for folder in folders for path in (*folder.iterdir(), folder, folder.parent)]
    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(_sync, paths))


@contextmanager
def lock_file(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock, which the system frees when its holder dies."""
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if os.fstat(file.fileno()).st_nlink:  # otherwise its last holder removed it while we waited
                yield
                return


def _remove_unless_pinned(folder: Path) -> None:
    """The manifest goes first, so that a reader finds either the whole folder or nothing to open."""
    with suppress(FileNotFoundError, PermissionError), (folder / _MANIFEST).open("r+b") as manifest:
        fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (folder / _MANIFEST).unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
