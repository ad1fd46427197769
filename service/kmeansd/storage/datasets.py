"""Stored datasets: uploaded, generated, or lying in the operator's read-only folder."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from kmeansd.inputs.source import Source
from kmeansd.inputs.store import open_source, store_file
from kmeansd.runtime.memory import Claim
from kmeansd.schema.errors import ConflictError
from kmeansd.schema.ids import new_id
from kmeansd.schema.limits import Limits
from kmeansd.schema.records import Dataset
from kmeansd.storage import schema
from kmeansd.storage.disk import require_room
from kmeansd.storage.files import summarize_source
from kmeansd.storage.folders import Folders, make_durable
from kmeansd.storage.shelf import Location, Shelf, ShelfFile, open_location
from kmeansd.storage.tables import Catalog, Condition
from kmeansd.storage.unchanged import unchanged


class Datasets(Catalog[Dataset]):
    kind = "dataset"
    table = schema.datasets
    record = Dataset
    used_as = "dataset"

    def __init__(self, database: sa.Engine, folders: Folders, shelf: Shelf) -> None:
        super().__init__(database, folders)
        self._shelf = shelf

    def add(self, folder: Path, warnings: Sequence[str] = ()) -> Dataset:
        """The folder is a draft that holds a saved source."""
        summary = summarize_source(open_source(folder))
        summary["warnings"] = [*summary.get("warnings", ()), *warnings]
        make_durable(folder)
        with self._database.begin() as connection:
            return self.insert(connection, folder.name, summary)

    def open(self, identifier: str, claim: Claim) -> Source:
        """The rows stay as they are until the claim ends, even if the dataset is deleted.

        The claim also covers a Parquet file of the read-only folder, which its first use reads as an upload is read.
        """
        location = self._locate(self._row(identifier))
        try:
            if isinstance(location, ShelfFile) and location.is_parquet:
                location = self._take_in(identifier, location, claim)
            if isinstance(location, ShelfFile):
                claim.keep(unchanged(location.path(), claim.cancel))
            else:
                claim.keep(self._folders.pinned(identifier))
            return open_location(location)
        except FileNotFoundError:
            raise self._missing(identifier) from None

    def locate_for_job(self, identifier: str) -> Location:
        """Also finds one that was deleted after the job was accepted."""
        if rows := self._rows(self.table.c.id == identifier):
            folder = self._folders.path(identifier)
            return folder if folder.exists() else self._locate(rows[0])
        raise self._missing(identifier)

    def delete(self, identifier: str) -> None:
        if self.get(identifier).file is not None:
            raise ConflictError("This dataset lies in the operator's read-only folder, so it cannot be deleted here.")
        super().delete(identifier)

    def follow_shelf(self) -> None:
        """Give each new or changed file of the read-only folder an id, and retire the ids of those that are gone."""
        if self._shelf.folder is None:
            return
        known = {row["origin"] for row in self._rows(self.table.c.origin.is_not(None))}
        files = {file.origin: file for file in self._shelf.files()}
        for origin in known - files.keys():
            self._update(self.table.c.origin == origin, deleted=True, origin=None)
        for origin in files.keys() - known:
            if summary := self._shelf.summarize(files[origin]):
                # The integrity error means that another process was quicker.
                with suppress(sa.exc.IntegrityError), self._database.begin() as connection:
                    self.insert(connection, new_id("dataset"), summary, origin=origin)

    def _locate(self, row: sa.RowMapping) -> Location:
        name = row["summary"].get("file")
        return self._folders.path(row["id"]) if name is None else self._shelf.file(name, row["origin"])

    def _take_in(self, identifier: str, file: ShelfFile, claim: Claim) -> Path:
        path, folder = file.path(), self._folders.path(identifier)
        with self._folders.changing(identifier):
            if not folder.exists():
                require_room(self._folders.root, size := path.stat().st_size)
                with self._folders.draft("dataset") as draft:
                    (link := draft / "upload").symlink_to(path)
                    with unchanged(path, claim.cancel):
                        store_file(link, draft, {}, Limits.for_own_file(size), claim.resize)
                    link.unlink()
                    make_durable(draft)
                    draft.rename(folder)
        return folder

    def _expirable(self) -> Condition:
        return self._visible() & self.table.c.origin.is_(None)
