"""Stored models, and the cache of those that were used last."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from weakref import WeakValueDictionary

import sqlalchemy as sa

from kmeansd.inputs.body import Buffer
from kmeansd.model import Model
from kmeansd.schema.records import ModelSummary
from kmeansd.storage import schema
from kmeansd.storage.files import MODEL, measure_model, read_model, summarize_model, write_model
from kmeansd.storage.folders import Folders, make_durable
from kmeansd.storage.tables import Catalog

_FRESH_SECONDS = 1.0  # another process's deletion may go unseen for this long
_OVERHEAD_BYTES = 2**14  # of a small model's objects, beyond its file


class _CacheEntry(NamedTuple):
    model: Model
    size: int
    seen_at: float = -math.inf  # just before its row was last looked up


class _ModelCache:
    """The models that were used last, within a number of bytes."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._free = capacity
        self._entries: dict[str, _CacheEntry] = {}  # oldest first
        self._deleted_at = -math.inf
        self._lock = threading.Lock()

    def get(self, identifier: str) -> _CacheEntry | None:
        return self._entries.get(identifier)

    def get_if_fresh(self, identifier: str) -> Model | None:
        """Return a model only if its row was just seen, and since any deletion."""
        entry, since = self.get(identifier), max(time.monotonic() - _FRESH_SECONDS, self._deleted_at)
        return entry.model if entry and entry.seen_at > since else None

    def put(self, identifier: str, entry: _CacheEntry) -> None:
        with self._lock:
            self._drop(identifier)
            if entry.size <= self._capacity:
                while self._free < entry.size:
                    self._drop(next(iter(self._entries)))
                self._entries[identifier] = entry
                self._free -= entry.size

    def forget(self, identifier: str) -> None:
        with self._lock:
            self._drop(identifier)
            self._deleted_at = time.monotonic()

    def _drop(self, identifier: str) -> None:
        if entry := self._entries.pop(identifier, None):
            self._free += entry.size


class Models(Catalog[ModelSummary]):
    kind = "model"
    table = schema.models
    record = ModelSummary
    used_as = "start_from"

    def __init__(self, database: sa.Engine, folders: Folders, cache_bytes: int) -> None:
        super().__init__(database, folders)
        self._cache = _ModelCache(cache_bytes)
        self._in_use: WeakValueDictionary[str, Model] = WeakValueDictionary()
        self._reading = threading.Lock()

    @contextmanager
    def add(self, model: Model) -> Iterator[str]:
        """Yield the id first, and store the model only if the block succeeds."""
        with self._folders.draft("model") as folder:
            yield folder.name
            write_model(model, folder)
            self._commit(folder, model)

    def add_file(self, content: Buffer, model: Model) -> ModelSummary:
        """Store the file that `model` was read from, byte for byte."""
        with self._folders.draft("model") as folder:
            (folder / MODEL).write_bytes(content)
            return self._commit(folder, model)

    def open_file(self, identifier: str) -> BinaryIO:
        self._fetch_row(identifier)
        try:
            return (self._folders.path(identifier) / MODEL).open("rb")
        except FileNotFoundError:
            raise self._not_found(identifier) from None

    def get_cached(self, identifier: str) -> Model | None:
        """Return a model that was just opened, touching neither the disk nor the database."""
        return self._cache.get_if_fresh(identifier)

    def open(self, identifier: str) -> Model:
        now = time.monotonic()
        self._fetch_row(identifier)
        entry = self._cache.get(identifier) or self._read(identifier)
        self._cache.put(identifier, entry._replace(seen_at=now))
        return entry.model

    def describe(self, identifier: str) -> dict[str, Any]:
        """Return the fields of a `ModelDetail`, with NumPy arrays."""
        model = self.open(identifier)
        arrays = {"centroids": model.centroids, "counts": model.counts, "scaling": model.describe_scaling()}
        return {**self.get(identifier).model_dump(mode="json"), "features": model.preprocessor.features, **arrays}

    def delete(self, identifier: str) -> None:
        super().delete(identifier)
        self._cache.forget(identifier)

    def _commit(self, folder: Path, model: Model) -> ModelSummary:
        make_durable(folder)
        with self._database.begin() as connection:
            return self.insert(connection, folder.name, summarize_model(model))

    def _read(self, identifier: str) -> _CacheEntry:
        """Requests in progress share one copy, even of a model that is too large for the cache."""
        folder = self._folders.path(identifier)
        try:
            with self._reading:
                model = self._in_use[identifier] = self._in_use.get(identifier) or read_model(folder)
            return _CacheEntry(model, measure_model(folder) + _OVERHEAD_BYTES)
        except FileNotFoundError:
            raise self._not_found(identifier) from None
