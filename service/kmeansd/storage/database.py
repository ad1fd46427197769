"""Opening SQLite or PostgreSQL at the current schema, and keeping SQLite able to delete on a disk that stays full.

Space that is given back to the disk may be taken at once by another program, so it is reserved inside SQLite's own
files. SQLite writes its log over from the start after a checkpoint, and a checkpoint needs no new space while the
database has free pages.
"""

import errno
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.engine import ExceptionContext

from kmeansd.runtime.logs import log
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import KmeansdError, UnavailableError
from kmeansd.storage.folders import lock_file
from kmeansd.storage.schema import REVISION

T = TypeVar("T")

_MIGRATIONS = Path(__file__).with_name("migrations")
_NOT_ANSWERING = "The database is not answering. Try again shortly."
# They measure the silence of the database's machine, and not how long a query takes. The last is in milliseconds.
_LIBPQ_TIMEOUTS = {
    "connect_timeout": "4",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "tcp_user_timeout": "4000",
}
_POOL_SECONDS = 4
_PAUSE_SECONDS = 1.0
_RESERVED_BYTES = 2**18  # 64 pages; a deletion writes about a tenth of that
_restarting = threading.Lock()


class _Pool(sa.QueuePool):
    """After a long wait in vain it refuses at once for a moment, or queued requests would each wait in turn."""

    _paused_until = 0.0

    def connect(self) -> sa.PoolProxiedConnection:
        if (began := time.monotonic()) < self._paused_until:
            raise UnavailableError(_NOT_ANSWERING)
        try:
            return super().connect()
        except Exception as error:
            if time.monotonic() - began > _PAUSE_SECONDS:
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            if isinstance(error, sa.exc.TimeoutError):  # `handle_error` does not hear of this one.
                raise UnavailableError(_NOT_ANSWERING) from None
            raise


def open_database(settings: Settings) -> sa.Engine:
    database = _connect(settings)
    sa.event.listen(database, "handle_error", _translate_error)
    # Every process on one database shares the data folder, so this lock serves both kinds.
    with lock_file(settings.data_dir / "schema.lock"), database.begin() as connection:
        if _read_revision(connection) != REVISION:
            _migrate(connection)
    return database


def _connect(settings: Settings) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(settings.data_dir / "kmeansd.db"))
    try:
        if settings.database_url:
            url = sa.make_url(settings.database_url.get_secret_value().replace("postgres://", "postgresql://", 1))
        return (
            _connect_sqlite(url)
            if url.get_backend_name() == "sqlite"
            else _connect_postgresql(url, settings.lease_seconds)
        )
    except (sa.exc.ArgumentError, ValueError):
        raise UnavailableError("KMEANSD_DATABASE_URL must look like postgresql://user:password@host/name.") from None
    except ImportError:
        raise UnavailableError("PostgreSQL needs its driver: install kmeansd with the extra 'postgres'.") from None


def _connect_sqlite(url: sa.URL) -> sa.Engine:
    database = sa.create_engine(url, max_overflow=-1, hide_parameters=True, connect_args={"timeout": 30})

    @sa.event.listens_for(database, "connect")
    def make_durable(connection: sqlite3.Connection, _record: Any) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    return database


def _connect_postgresql(url: sa.URL, lease_seconds: float) -> sa.Engine:
    """Set timeouts, since by default each end waits hours for a machine that has hung or been cut off."""
    url = url.set(query=_LIBPQ_TIMEOUTS | dict(url.query))
    database = sa.create_engine(
        url, poolclass=_Pool, pool_timeout=_POOL_SECONDS, pool_pre_ping=True, hide_parameters=True
    )

    @sa.event.listens_for(database, "connect")
    def limit_session(connection: Any, _record: Any) -> None:
        """Otherwise a machine that hung or was cut off would keep its locks, and its connections, from everyone."""
        milliseconds = min(round(1000 * lease_seconds), 2**31 - 1)
        connection.cursor().execute(f"SET idle_in_transaction_session_timeout = {milliseconds}")
        connection.cursor().execute("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2")
        connection.commit()

    return database


def _translate_error(context: ExceptionContext) -> Exception | None:
    cause = context.original_exception
    if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL or getattr(cause, "sqlstate", None) == "53100":
        return OSError(errno.ENOSPC, "The database's disk is full")
    # PostgreSQL's ending of an idle transaction comes as an InternalError.
    error = context.sqlalchemy_exception
    if (isinstance(error, sa.exc.OperationalError) or (error and context.is_disconnect)) and not context.is_pre_ping:
        log("The database failed", "warning", cause=str(cause).partition("\n")[0])  # for the operator, not the caller
        return UnavailableError(_NOT_ANSWERING)
    return None


def _read_revision(connection: sa.Connection) -> str | None:
    """Read the revision without Alembic, whose import would slow every start."""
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


def reserve_pages(database: sa.Engine, data_dir: Path) -> None:
    """Writing a table lengthens the log, and dropping it leaves free pages."""
    if database.dialect.name != "sqlite":
        return
    size = min(_RESERVED_BYTES, _free_bytes(database) + shutil.disk_usage(data_dir).free // 3)  # the log takes it too
    for statement in (f"CREATE TABLE IF NOT EXISTS room AS SELECT randomblob({size})", "DROP TABLE IF EXISTS room"):
        with suppress(OSError, UnavailableError), database.begin() as connection:
            connection.exec_driver_sql(statement)
        _restart_log(database)


def keep_free_pages(database: sa.Engine, data_dir: Path) -> None:
    """Reserve pages again once new rows have used them up."""
    is_low = database.dialect.name == "sqlite" and _free_bytes(database) < _RESERVED_BYTES // 2
    if is_low and shutil.disk_usage(data_dir).free > 3 * _RESERVED_BYTES:
        reserve_pages(database, data_dir)


def retry_on_full_disk(database: sa.Engine, transaction: Callable[[], T]) -> T:
    try:
        return transaction()
    except OSError as error:
        if error.errno != errno.ENOSPC or database.dialect.name != "sqlite":
            raise
    with _restarting:  # SQLite skips a checkpoint while another is running
        _restart_log(database)
        return transaction()


def _restart_log(database: sa.Engine) -> None:
    with suppress(OSError, UnavailableError), database.connect() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(RESTART)")


def _free_bytes(database: sa.Engine) -> int:
    query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
    with database.connect() as connection:
        return int(connection.exec_driver_sql(query).scalar_one())
