"""Stored models, and the few that are kept in memory for `predict`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from kmeansd.model import Model
from kmeansd.records import ModelSummary
from kmeansd.storage import schema
from kmeansd.storage.files import read_model, summarize_model, write_model
from kmeansd.storage.folders import Folders, make_durable
from kmeansd.storage.tables import Catalog

_KEPT_IN_MEMORY = 16
_TRUSTED_SECONDS = 1.0  # another process's deletion may go unseen for this long


class Models(Catalog[ModelSummary]):
    kind = "model"
    table = schema.models
    record = ModelSummary
    used_as = "start_from"

    def __init__(self, database: sa.Engine, folders: Folders) -> None:
        super().__init__(database, folders)
        self._read = lru_cache(_KEPT_IN_MEMORY)(read_model)
        self._recent: dict[str, Model] = {}
        self._recent_until = 0.0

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
        return self._recent.get(identifier) if time.monotonic() < self._recent_until else None

    def open(self, identifier: str) -> Model:
        if time.monotonic() >= self._recent_until:
            self._recent, self._recent_until = {}, time.monotonic() + _TRUSTED_SECONDS
        recent = self._recent  # taken before the lookup, so that a deletion meanwhile discards what we add
        self._row(identifier)
        try:
            recent[identifier] = model = self._read(self._folders.path(identifier))
        except FileNotFoundError:
            raise self._missing(identifier) from None
        return model

    def detail(self, identifier: str) -> dict[str, Any]:
        """The fields of a `ModelDetail`, with NumPy arrays."""
        model = self.open(identifier)
        arrays = {name: getattr(model, name) for name in ("centroids", "counts", "scaling")}
        return {**self.get(identifier).model_dump(mode="json"), "features": model.recipe.features, **arrays}

    def delete(self, identifier: str) -> None:
        super().delete(identifier)
        self._recent = {}
