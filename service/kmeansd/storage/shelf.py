"""The operator's read-only folder of NPY and Parquet files.

No request ever names a path: files are found by walking the folder, and links are not followed.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kmeansd.inputs.objects import read_object
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import open_source
from kmeansd.runtime.logs import log
from kmeansd.schema.errors import KmeansdError, NotFoundError, quoted
from kmeansd.schema.options import Options
from kmeansd.storage.files import summarize_source

_SUFFIXES = (".npy", ".parquet")


class ShelfFile(NamedTuple):
    folder: Path | None
    name: str
    origin: str | None  # changes whenever the file does; None once the file is known to be gone

    @property
    def is_parquet(self) -> bool:
        return self.name.endswith(".parquet")

    def path(self) -> Path:
        if self.folder is not None and _origin(self.folder, self.name) == self.origin is not None:
            return self.folder / self.name
        raise NotFoundError(f"The file {quoted(self.name)} has changed or gone. List the datasets for today's ids.")


Location = Path | ShelfFile  # of a dataset


def open_location(location: Location) -> Source:
    return open_source(location) if isinstance(location, Path) else read_object(location.path(), Options.parse({}))


class Shelf:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder.resolve() if folder else None
        self._unreadable: set[str | None] = set()

    def file(self, name: str, origin: str | None) -> ShelfFile:
        return ShelfFile(self.folder, name, origin)

    def files(self) -> Iterator[ShelfFile]:
        if self.folder is None:
            return
        for parent, _, names in os.walk(self.folder):
            for base in names:
                name = str(Path(parent, base).relative_to(self.folder))
                if name.endswith(_SUFFIXES) and name.isprintable() and (origin := _origin(self.folder, name)):
                    yield self.file(name, origin)

    def summarize(self, file: ShelfFile) -> dict[str, Any] | None:
        """Reads no more than the file's head. None, with one warning, if it cannot be read."""
        if file.origin not in self._unreadable:
            try:
                summary = _summarize_parquet(file) if file.is_parquet else summarize_source(open_location(file))
                return summary | {"file": file.name}
            except (KmeansdError, OSError, ValueError, StopIteration):
                self._unreadable.add(file.origin)
                log("A file of the datasets folder cannot be read", "warning", file=file.name)
        return None


def _summarize_parquet(file: ShelfFile) -> dict[str, Any]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file.path()) as parquet:
        first_row = pa.Table.from_batches([next(parquet.iter_batches(batch_size=1))])
        return summarize_source(read_object(first_row, Options.parse({}))) | {"rows": parquet.metadata.num_rows}


def _origin(folder: Path, name: str) -> str | None:
    path = folder / name
    with suppress(OSError, RuntimeError):  # gone meanwhile, or a loop of links
        if path.resolve() == path and path.is_file():
            status = path.stat()
            return hashlib.sha256(repr((name, status.st_size, status.st_mtime_ns)).encode()).hexdigest()
    return None
