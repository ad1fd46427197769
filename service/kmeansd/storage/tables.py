"""What the stored records have in common: lookup by id, paging, lifetimes, and deletion that spares running jobs."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Generic, TypeVar

import sqlalchemy as sa

from kmeansd.schema.errors import ConflictError, NotFoundError, quoted
from kmeansd.schema.ids import Kind, kind_of
from kmeansd.schema.records import ACTIVE, Page, RecordT
from kmeansd.storage.database import retry_on_full_disk
from kmeansd.storage.disk import release_spare_if_full
from kmeansd.storage.folders import Folders
from kmeansd.storage.schema import jobs

T = TypeVar("T")
Condition = sa.ColumnElement[bool]


def compute_expiry(lifetime: int | None) -> float | None:
    return None if lifetime is None else time.time() + lifetime


class Records(Generic[RecordT]):
    kind: ClassVar[Kind]
    table: ClassVar[sa.Table]
    record: type[RecordT]

    def __init__(self, database: sa.Engine, folders: Folders) -> None:
        self._database = database
        self._folders = folders

    def get(self, identifier: str) -> RecordT:
        return self._to_record(self._fetch_row(identifier))

    def page(self, limit: int, cursor: int | None = None) -> Page[RecordT]:
        older = sa.true() if cursor is None else self.table.c.number < cursor
        rows = self._fetch_rows(self._where_listed() & older, limit + 1)
        following = rows[limit - 1]["number"] if len(rows) > limit else None
        return Page(items=[self._to_record(row) for row in rows[:limit]], next=following)

    def renew_temporary(self, identifiers: Sequence[str], lifetime: int) -> None:
        if own := [each for each in identifiers if kind_of(each) == self.kind]:
            is_temporary = self.table.c.expires_at.is_not(None)
            self._update(self.table.c.id.in_(own) & is_temporary, expires_at=compute_expiry(lifetime))

    def has_row(self, identifier: str) -> bool:
        return bool(self._fetch_ids(self.table.c.id == identifier))

    def _fetch_row(self, identifier: str) -> sa.RowMapping:
        if rows := self._fetch_rows(self._where_id(identifier), 1):
            return rows[0]
        raise self._not_found(identifier)

    def _fetch_rows(self, condition: Condition, limit: int | None = None) -> list[sa.RowMapping]:
        query = self.table.select().where(condition).order_by(self.table.c.number.desc()).limit(limit)
        with self._database.connect() as connection:
            return list(connection.execute(query).mappings())

    def _fetch_ids(self, condition: Condition) -> list[str]:
        with self._database.connect() as connection:
            return list(connection.scalars(sa.select(self.table.c.id).where(condition)))

    def _change(self, statement: sa.Update | sa.Delete) -> int:
        return self._transact(lambda connection: connection.execute(statement).rowcount)

    def _transact(self, work: Callable[[sa.Connection], T]) -> T:
        def run() -> T:
            with self._database.begin() as connection:
                return work(connection)

        return retry_on_full_disk(self._database, run)

    def _update(self, condition: Condition, **values: Any) -> int:
        return self._change(self.table.update().where(condition).values(values))

    def _where_id(self, identifier: str) -> Condition:
        if kind_of(identifier) != self.kind:
            raise self._not_found(identifier)
        return (self.table.c.id == identifier) & self._where_visible()

    def _not_found(self, identifier: str) -> NotFoundError:
        return NotFoundError(f"There is no {self.kind} {quoted(identifier)}.")

    def _where_listed(self) -> Condition:
        """Temporary things are left out, so that only whoever stored one knows its id."""
        return self._where_visible() & self.table.c.expires_at.is_(None)

    def _where_expired(self, oldest: float | None, born: sa.Column[float]) -> Condition:
        """Match what is past its lifetime, and what was `born` before the retention time began, if there is one."""
        is_too_old = sa.false() if oldest is None else born < oldest
        return (self.table.c.expires_at <= time.time()) | is_too_old

    def _where_visible(self) -> Condition:
        return sa.true()

    def _to_record(self, row: sa.RowMapping) -> RecordT:
        return self.record.model_validate(dict(row))


class Catalog(Records[RecordT]):
    """Things that jobs read. A deleted one is gone for users at once, and from the disk when its jobs have ended."""

    used_as: ClassVar[str]  # the column of `jobs` that names one

    def insert(self, connection: sa.Connection, identifier: str, summary: dict[str, Any], **columns: Any) -> RecordT:
        row = {"id": identifier, "created_at": time.time()}
        connection.execute(self.table.insert().values(**row, **columns, summary=summary, deleted=False))
        return self.record.model_validate(row | summary)

    def lock_row(self, connection: sa.Connection, identifier: str) -> None:
        """Hold off deletion until the transaction ends. An update locks the row in both databases."""
        if not connection.execute(self.table.update().where(self._where_id(identifier)).values(deleted=False)).rowcount:
            raise self._not_found(identifier)

    def delete(self, identifier: str) -> None:
        release_spare_if_full(self._folders.root)
        self._transact(lambda connection: self._mark_deleted(connection, identifier))
        self.purge()

    def expire(self, oldest: float | None) -> None:
        for identifier in self._fetch_ids(
            self._where_expirable() & self._where_expired(oldest, self.table.c.created_at)
        ):
            with suppress(NotFoundError, ConflictError):  # another process was quicker, to delete it or to name it
                self.delete(identifier)

    def purge(self) -> None:
        in_use = sa.exists().where(jobs.c[self.used_as] == self.table.c.id, jobs.c.status.in_(ACTIVE))
        for identifier in self._fetch_ids(self.table.c.deleted & ~in_use):
            with self._folders.lock_marker(identifier):
                self._change(self.table.delete().where(self.table.c.id == identifier))

    def _mark_deleted(self, connection: sa.Connection, identifier: str) -> None:
        if not connection.execute(self.table.update().where(self._where_id(identifier)).values(deleted=True)).rowcount:
            raise self._not_found(identifier)

    def _where_expirable(self) -> Condition:
        return self._where_visible()

    def _where_visible(self) -> Condition:
        return ~self.table.c.deleted

    def _to_record(self, row: sa.RowMapping) -> RecordT:
        return self.record.model_validate({**row, **row["summary"]})
