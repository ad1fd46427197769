"""Stored models, reached by id or by alias, and the cache of those that were used last."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import sqlalchemy as sa

from kmeansd.inputs.body import Buffer
from kmeansd.model import Model
from kmeansd.schema.errors import ConflictError, NotFoundError, quoted
from kmeansd.schema.ids import is_alias
from kmeansd.schema.records import ModelSummary
from kmeansd.storage import schema
from kmeansd.storage.files import MODEL, measure_model, read_model, summarize_model, write_model
from kmeansd.storage.folders import Folders, make_durable
from kmeansd.storage.schema import aliases
from kmeansd.storage.tables import Catalog, Condition, compute_expiry

T = TypeVar("T")

_FRESH_ALIAS_SECONDS = 0.75  # so that another process's move is seen within a second
_FRESH_SECONDS = 1.0  # another process's deletion may go unseen for this long
_OVERHEAD_BYTES = 2**14  # of a small model's objects, beyond its file


class Opened(NamedTuple):
    id: str
    model: Model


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
        self._targets: dict[str, tuple[str, float]] = {}  # each alias's model, and the time just before it was read
        self._alias_changed_at = -math.inf
        self._reading = threading.Lock()

    @contextmanager
    def add(self, model: Model, lifetime: int | None = None) -> Iterator[str]:
        """Yield the id first, and store the model only if the block succeeds."""
        with self._folders.draft("model") as folder:
            yield folder.name
            write_model(model, folder)
            self._commit(folder, model, lifetime)

    def add_file(self, content: Buffer, model: Model, lifetime: int | None = None) -> ModelSummary:
        """Store the file that `model` was read from, byte for byte."""
        with self._folders.draft("model") as folder:
            (folder / MODEL).write_bytes(content)
            return self._commit(folder, model, lifetime)

    def get_cached(self, name: str) -> Opened | None:
        """Return a model that was just opened, touching neither the disk nor the database."""
        if target := self._targets.get(name):
            name, seen_at = target
            if seen_at <= max(time.monotonic() - _FRESH_ALIAS_SECONDS, self._alias_changed_at):
                return None
        model = self._cache.get_if_fresh(name)
        return Opened(name, model) if model else None

    def open(self, name: str) -> Opened:
        """`name` is an id or an alias, here and below."""
        now = time.monotonic()
        opened = self.follow(name, self._open)
        if opened.id != name:
            self._targets[name] = opened.id, now
        return opened

    def open_file(self, name: str) -> tuple[str, BinaryIO]:
        """Return the model's id, and its file."""
        return self.follow(name, lambda identifier: (identifier, self._open_file(identifier)))

    def describe(self, identifier: str) -> dict[str, Any]:
        """Return the fields of a `ModelDetail`, with NumPy arrays."""
        model = self._open(identifier).model
        arrays = {"centroids": model.centroids, "counts": model.counts, "scaling": model.describe_scaling()}
        arrays |= {} if model.prices is None else {"prices": model.prices}
        summary = self.get(identifier).model_dump(mode="json")
        return summary | {"features": model.preprocessor.features} | model.describe_segments() | arrays

    def lock(self, connection: sa.Connection, name: str) -> str:
        """Hold off the model's deletion until the transaction ends, and return its id."""

        def lock(identifier: str) -> str:
            self.lock_row(connection, identifier)
            return identifier

        return self.follow(name, lock, connection)

    def follow(self, name: str, use: Callable[[str], T], connection: sa.Connection | None = None) -> T:
        """Call `use` with the model's id, and again if an alias has moved on and left that model to be deleted."""
        identifier = self._resolve(name, connection)
        while True:
            try:
                return use(identifier)
            except NotFoundError:
                if identifier == (identifier := self._resolve(name, connection)):
                    raise

    def forget_alias(self, name: str) -> None:
        """Have this process see a change at once. The time also rules out what a lookup in progress will bring."""
        self._alias_changed_at = time.monotonic()
        self._targets.pop(name, None)

    def delete(self, identifier: str) -> None:
        super().delete(identifier := self._resolve(identifier))
        self._cache.forget(identifier)

    def _resolve(self, name: str, connection: sa.Connection | None = None) -> str:
        if not is_alias(name):
            return name
        with nullcontext(connection) if connection else self._database.connect() as connected:
            identifier: str | None = connected.scalar(sa.select(aliases.c.model).where(aliases.c.name == name))
        if identifier is None:
            self._targets.pop(name, None)
            raise NotFoundError(f"There is no model or alias {quoted(name)}.")
        return identifier

    def _mark_deleted(self, connection: sa.Connection, identifier: str) -> None:
        """The aliases are read in a later statement than the lock, or PostgreSQL would miss one that we waited for."""
        super()._mark_deleted(connection, identifier)
        if name := connection.scalar(sa.select(sa.func.min(aliases.c.name)).where(aliases.c.model == identifier)):
            raise ConflictError(f"The alias {quoted(name)} names this model. Move or remove the alias first.")

    def _where_expirable(self) -> Condition:
        return self._where_visible() & ~sa.exists().where(aliases.c.model == self.table.c.id)

    def _open(self, identifier: str) -> Opened:
        now = time.monotonic()
        self._fetch_row(identifier)
        entry = self._cache.get(identifier) or self._read(identifier)
        self._cache.put(identifier, entry._replace(seen_at=now))
        return Opened(identifier, entry.model)

    def _open_file(self, identifier: str) -> BinaryIO:
        self._fetch_row(identifier)
        try:
            return (self._folders.path(identifier) / MODEL).open("rb")
        except FileNotFoundError:
            raise self._not_found(identifier) from None

    def _commit(self, folder: Path, model: Model, lifetime: int | None) -> ModelSummary:
        make_durable(folder)
        with self._database.begin() as connection:
            return self.insert(connection, folder.name, summarize_model(model), expires_at=compute_expiry(lifetime))

    def _read(self, identifier: str) -> _CacheEntry:
        """Requests in progress share one copy, even of a model that is too large for the cache."""
        folder = self._folders.path(identifier)
        try:
            with self._reading:
                model = self._in_use[identifier] = self._in_use.get(identifier) or read_model(folder)
            return _CacheEntry(model, measure_model(folder) + _OVERHEAD_BYTES)
        except FileNotFoundError:
            raise self._not_found(identifier) from None
