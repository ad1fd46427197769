"""Everything that is stored, behind one object."""

import time
from collections.abc import Sequence

from kmeansd.runtime.settings import Settings
from kmeansd.schema.ids import kind_of
from kmeansd.storage.aliases import Aliases
from kmeansd.storage.database import keep_free_pages, open_database, reserve_pages
from kmeansd.storage.dataset_directory import DatasetDirectory
from kmeansd.storage.datasets import Datasets
from kmeansd.storage.disk import fill_spare, keep_spare, make_data_dir, release_spare_if_full
from kmeansd.storage.folders import Folders
from kmeansd.storage.models import Models
from kmeansd.storage.queue import Queue

_DAY_SECONDS = 86_400


class Store:
    def __init__(self, settings: Settings) -> None:
        make_data_dir(settings.data_dir)
        release_spare_if_full(settings.data_dir)  # SQLite writes even to open
        self._retention_days = settings.retention_days
        self._database = open_database(settings)
        reserve_pages(self._database, settings.data_dir)
        self.folders = Folders(settings.data_dir.resolve(), self._is_known)
        self.datasets = Datasets(self._database, self.folders, DatasetDirectory(settings.datasets_dir))
        self.models = Models(self._database, self.folders, settings.model_cache_bytes)
        self.aliases = Aliases(self._database, self.folders, self.models)
        self.jobs = Queue(self._database, self.folders, self.datasets, self.models, settings)

    def clean_up(self) -> None:
        """Finish what dead processes left undone, and delete what has expired. Many processes may do so at once."""
        keep_spare(self.folders.root)
        keep_free_pages(self._database, self.folders.root)
        self.folders.reconcile_abandoned()
        self.jobs.recover_lapsed()
        self._expire(time.time() - self._retention_days * _DAY_SECONDS if self._retention_days else None)
        self.datasets.purge()
        self.models.purge()

    def renew(self, identifiers: Sequence[str], lifetime: int) -> None:
        """Set the seconds that these temporary things have left. With none left, they go at once."""
        if not lifetime:
            release_spare_if_full(self.folders.root)
        for records in (self.jobs, self.datasets, self.models):
            records.renew_temporary(identifiers, lifetime)
        if not lifetime:
            self._expire(None)

    def close(self) -> None:
        self._database.dispose()
        fill_spare(self.folders.root)  # SQLite has given up its log, and needs that room to open again

    def _expire(self, oldest: float | None) -> None:
        for records in (self.jobs, self.datasets, self.models):
            records.expire(oldest)

    def _is_known(self, identifier: str) -> bool:
        match kind_of(identifier):
            case "result":
                return self.jobs.end_attempt(identifier)
            case "dataset":
                return self.datasets.has_row(identifier)
            case "model":
                return self.models.has_row(identifier)
            case _:
                return self.jobs.has_row(identifier)
