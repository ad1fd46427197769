"""Opening SQLite or PostgreSQL, at today's schema."""

import errno
import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import ExceptionContext

from kmeansd.errors import KmeansdError, UnavailableError
from kmeansd.logs import log
from kmeansd.settings import Settings
from kmeansd.storage.folders import locked
from kmeansd.storage.schema import REVISION

_MIGRATIONS = Path(__file__).with_name("migrations")
_NOT_ANSWERING = "The database is not answering. Try again shortly."


class _Pool(sa.QueuePool):
    def connect(self) -> sa.PoolProxiedConnection:
        """Waiting in vain for a connection is not among the failures that `handle_error` hears of."""
        try:
            return super().connect()
        except sa.exc.TimeoutError:
            raise UnavailableError(_NOT_ANSWERING) from None


def open_database(settings: Settings) -> sa.Engine:
    database = _connect(settings)
    sa.event.listen(database, "handle_error", _explain)
    # Every process on one database shares the data folder, so this lock serves both kinds.
    with locked(settings.data_dir / "schema.lock"), database.begin() as connection:
        if _revision(connection) != REVISION:
            _migrate(connection)
    return database


def _connect(settings: Settings) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(settings.data_dir / "kmeansd.db"))
    try:
        if settings.database_url:
            url = sa.make_url(settings.database_url.get_secret_value().replace("postgres://", "postgresql://", 1))
        if url.get_backend_name() != "sqlite":
            return sa.create_engine(
                url, poolclass=_Pool, pool_pre_ping=True, hide_parameters=True, connect_args={"connect_timeout": 10}
            )
    except (sa.exc.ArgumentError, ValueError):
        raise UnavailableError("KMEANSD_DATABASE_URL must look like postgresql://user:password@host/name.") from None
    except ImportError:
        raise UnavailableError("PostgreSQL needs its driver: install kmeansd with the extra 'postgres'.") from None
    database = sa.create_engine(url, max_overflow=-1, hide_parameters=True, connect_args={"timeout": 30})
    sa.event.listen(database, "connect", _make_durable)
    return database


def _make_durable(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


def _explain(context: ExceptionContext) -> Exception | None:
    cause = context.original_exception
    if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL or getattr(cause, "sqlstate", None) == "53100":
        return OSError(errno.ENOSPC, "The database's disk is full")
    if isinstance(context.sqlalchemy_exception, sa.exc.OperationalError) and not context.is_pre_ping:
        log("The database failed", "warning", cause=str(cause).partition("\n")[0])  # for the operator, not the caller
        return UnavailableError(_NOT_ANSWERING)
    return None


def _revision(connection: sa.Connection) -> str | None:
    """Read without Alembic, whose import would slow every start."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _migrate(connection: sa.Connection) -> None:
    from alembic import command, config, util

    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each table by itself
    setup = config.Config(attributes={"connection": connection})
    setup.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    try:
        command.upgrade(setup, "head")
    except util.CommandError:
        raise KmeansdError("The database was written by a later version of kmeansd.") from None
