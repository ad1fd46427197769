"""Stored datasets: uploaded, generated, or lying in the operator's read-only folder."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from kmeansd.inputs.objects import read_file
from kmeansd.inputs.shards import read_shards
from kmeansd.inputs.shards.files import are_parquet
from kmeansd.inputs.source import Source
from kmeansd.inputs.store import open_source, save_source
from kmeansd.runtime.memory import Claim
from kmeansd.schema.errors import ConflictError, kernel_errors_translated
from kmeansd.schema.ids import new_id
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd.schema.records import Dataset
from kmeansd.storage import schema
from kmeansd.storage.dataset_directory import (
    DatasetDirectory,
    DirectoryFile,
    Location,
    guard_against_writes,
    open_location,
)
from kmeansd.storage.disk import require_disk_space
from kmeansd.storage.files import summarize_source
from kmeansd.storage.folders import Folders, make_durable
from kmeansd.storage.tables import Catalog, Condition, compute_expiry
from kmeansd_kernels.control import Control


class Datasets(Catalog[Dataset]):
    kind = "dataset"
    table = schema.datasets
    record = Dataset
    used_as = "dataset"

    def __init__(self, database: sa.Engine, folders: Folders, directory: DatasetDirectory) -> None:
        super().__init__(database, folders)
        self._directory = directory

    def add(self, folder: Path, warnings: Sequence[str] = (), lifetime: int | None = None) -> Dataset:
        """The folder is a draft that holds a saved source."""
        summary = summarize_source(open_source(folder))
        summary["warnings"] = [*summary.get("warnings", ()), *warnings]
        make_durable(folder)
        with self._database.begin() as connection:
            return self.insert(connection, folder.name, summary, expires_at=compute_expiry(lifetime))

    def open(self, identifier: str, claim: Claim, control: Control) -> Source:
        """The rows stay as they are until the claim ends, even if the dataset is deleted.

        The claim also covers Parquet and sparse files in the read-only folder, which their first use reads as uploads.
        """
        location = self._locate(self._fetch_row(identifier))
        try:
            if isinstance(location, DirectoryFile) and location.is_parsed():
                location = self._convert(identifier, location, claim, control)
            if isinstance(location, DirectoryFile):
                claim.keep(guard_against_writes(location.paths(), control.cancel))
            else:
                claim.keep(self._folders.pin(identifier))
            return open_location(location)
        except FileNotFoundError:
            raise self._not_found(identifier) from None

    def locate_for_job(self, identifier: str) -> Location:
        """Locate a dataset, even one that was deleted after the job was accepted."""
        if rows := self._fetch_rows(self.table.c.id == identifier):
            folder = self._folders.path(identifier)
            return folder if folder.exists() else self._locate(rows[0])
        raise self._not_found(identifier)

    def delete(self, identifier: str) -> None:
        if self.get(identifier).file is not None:
            raise ConflictError("This dataset lies in the operator's read-only folder, so it cannot be deleted here.")
        super().delete(identifier)

    def scan_directory(self) -> None:
        """Give each new or changed file of the read-only folder an id, and retire the ids of those that are gone."""
        if self._directory.folder is None:
            return
        known = {row["origin"] for row in self._fetch_rows(self.table.c.origin.is_not(None))}
        files = {file.origin: file for file in self._directory.files()}
        for origin in known - files.keys():
            self._update(self.table.c.origin == origin, deleted=True, origin=None)
        for origin in files.keys() - known:
            if summary := self._directory.summarize(files[origin]):
                # The integrity error means that another process was quicker.
                with suppress(sa.exc.IntegrityError), self._database.begin() as connection:
                    self.insert(connection, new_id("dataset"), summary, origin=origin)

    def _locate(self, row: sa.RowMapping) -> Location:
        name = row["summary"].get("file")
        return self._folders.path(row["id"]) if name is None else self._directory.file(name, row["origin"])

    def _convert(self, identifier: str, file: DirectoryFile, claim: Claim, control: Control) -> Path:
        """Store the rows as an upload would be, unless an earlier request has done so."""
        paths, folder = file.paths(), self._folders.path(identifier)
        with self._folders.lock_marker(identifier):
            if not folder.exists():
                require_disk_space(self._folders.root, size := sum(each.stat().st_size for each in paths))
                limits = Limits.for_own_file(size).claiming(claim.resize)
                with self._folders.draft("dataset") as draft:
                    with guard_against_writes(paths, control.cancel), kernel_errors_translated():
                        if are_parquet(paths):
                            source = read_shards(paths, limits, control)
                        else:
                            source = read_file(paths[0], Options.parse({}), limits, control)
                        save_source(source, draft, limits, control)
                    make_durable(draft)
                    draft.rename(folder)
        return folder

    def _where_expirable(self) -> Condition:
        return self._where_visible() & self.table.c.origin.is_(None)
