"""Stored models."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import sqlalchemy as sa

from kmeansd.model import Model
from kmeansd.schema.records import ModelSummary
from kmeansd.storage import schema
from kmeansd.storage.files import MODEL, read_model, summarize_model, write_model
from kmeansd.storage.folders import Folders, make_durable
from kmeansd.storage.model_cache import Kept, ModelCache
from kmeansd.storage.tables import Catalog

_OVERHEAD_BYTES = 2**14  # of a small model's objects, beyond its file


class Models(Catalog[ModelSummary]):
    kind = "model"
    table = schema.models
    record = ModelSummary
    used_as = "start_from"

    def __init__(self, database: sa.Engine, folders: Folders, cache_bytes: int) -> None:
        super().__init__(database, folders)
        self._cache = ModelCache(cache_bytes)
        self._in_use: WeakValueDictionary[str, Model] = WeakValueDictionary()
        self._reading = threading.Lock()

    @contextmanager
    def adding(self, model: Model) -> Iterator[str]:
        """Gives the id first, and stores the model only if the block succeeds."""
        with self._folders.draft("model") as folder:
            yield folder.name
            write_model(model, folder)
            make_durable(folder)
            with self._database.begin() as connection:
                self.insert(connection, folder.name, summarize_model(model))

    def recent(self, identifier: str) -> Model | None:
        """A model that was just opened. This touches neither the disk nor the database."""
        return self._cache.trusted(identifier)

    def open(self, identifier: str) -> Model:
        now = time.monotonic()
        self._row(identifier)
        kept = self._cache.get(identifier) or self._read(identifier)
        self._cache.put(identifier, kept._replace(seen_at=now))
        return kept.model

    def detail(self, identifier: str) -> dict[str, Any]:
        """The fields of a `ModelDetail`, with NumPy arrays."""
        model = self.open(identifier)
        arrays = {name: getattr(model, name) for name in ("centroids", "counts", "scaling")}
        return {**self.get(identifier).model_dump(mode="json"), "features": model.preprocessor.features, **arrays}

    def delete(self, identifier: str) -> None:
        super().delete(identifier)
        self._cache.forget(identifier)

    def _read(self, identifier: str) -> Kept:
        """Requests in progress share one copy, even of a model that is too large for the cache."""
        folder = self._folders.path(identifier)
        try:
            with self._reading:
                model = self._in_use[identifier] = self._in_use.get(identifier) or read_model(folder)
            return Kept(model, (folder / MODEL).stat().st_size + _OVERHEAD_BYTES)
        except FileNotFoundError:
            raise self._missing(identifier) from None
