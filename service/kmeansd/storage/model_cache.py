"""The models that were used last, within a number of bytes."""

import math
import threading
import time
from typing import NamedTuple

from kmeansd.model import Model

_TRUSTED_SECONDS = 1.0  # another process's deletion may go unseen for this long


class Kept(NamedTuple):
    model: Model
    size: int
    seen_at: float = -math.inf  # just before its row was last looked up


class ModelCache:
    def __init__(self, room: int) -> None:
        self._whole = self._room = room
        self._kept: dict[str, Kept] = {}  # oldest first
        self._deleted_at = -math.inf
        self._lock = threading.Lock()

    def get(self, identifier: str) -> Kept | None:
        return self._kept.get(identifier)

    def trusted(self, identifier: str) -> Model | None:
        """One whose row was just seen, and since any deletion."""
        kept, since = self.get(identifier), max(time.monotonic() - _TRUSTED_SECONDS, self._deleted_at)
        return kept.model if kept and kept.seen_at > since else None

    def put(self, identifier: str, kept: Kept) -> None:
        with self._lock:
            self._drop(identifier)
            if kept.size <= self._whole:
                while self._room < kept.size:
                    self._drop(next(iter(self._kept)))
                self._kept[identifier] = kept
                self._room -= kept.size

    def forget(self, identifier: str) -> None:
        with self._lock:
            self._drop(identifier)
            self._deleted_at = time.monotonic()

    def _drop(self, identifier: str) -> None:
        if kept := self._kept.pop(identifier, None):
            self._room += kept.size
