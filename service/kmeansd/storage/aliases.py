"""Names that point at models.

Whoever points a name at a model, or deletes a model, first locks the model's row. So a name never points at nothing.
"""

import time

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from kmeansd.schema.errors import NotFoundError, quoted
from kmeansd.schema.ids import check_alias, is_alias
from kmeansd.schema.records import Alias
from kmeansd.storage import schema
from kmeansd.storage.disk import release_spare_if_full
from kmeansd.storage.folders import Folders
from kmeansd.storage.models import Models
from kmeansd.storage.tables import Condition, Records


class Aliases(Records[Alias]):
    table = schema.aliases
    record = Alias

    def __init__(self, database: sa.Engine, folders: Folders, models: Models) -> None:
        super().__init__(database, folders)
        self._models = models

    def point(self, name: str, model: str) -> Alias:
        """Make or move an alias. If `model` is itself an alias, this one takes its present model."""
        check_alias(name)
        insert = (sqlite if self._database.dialect.name == "sqlite" else postgresql).insert(self.table)

        def write(connection: sa.Connection) -> Alias:
            moved = {"model": self._models.lock(connection, model), "updated_at": (now := time.time())}
            statement = insert.values(name=name, created_at=now, **moved)
            statement = statement.on_conflict_do_update(index_elements=["name"], set_=moved)
            return self._to_record(connection.execute(statement.returning(self.table)).mappings().one())

        alias = self._transact(write)
        self._models.forget_alias(name)
        return alias

    def delete(self, name: str) -> None:
        release_spare_if_full(self._folders.root)
        if not self._change(self.table.delete().where(self._where_id(name))):
            raise self._not_found(name)
        self._models.forget_alias(name)

    def _where_id(self, identifier: str) -> Condition:
        return self.table.c.name == identifier if is_alias(identifier) else sa.false()

    def _where_listed(self) -> Condition:
        return sa.true()

    def _not_found(self, identifier: str) -> NotFoundError:
        return NotFoundError(f"There is no alias {quoted(identifier)}.")
