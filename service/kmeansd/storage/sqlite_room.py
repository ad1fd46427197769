"""Room inside SQLite's own files, so that it can record any number of deletions on a disk that stays full.

Room that is given back to the disk may be taken at once by another program. But SQLite writes its log over from the
start after a checkpoint, and a checkpoint needs no new room while the database has free pages.
"""

import errno
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from kmeansd.schema.errors import UnavailableError

_ROOM_BYTES = 2**18  # 64 pages; a deletion writes about a tenth of that
_restarting = threading.Lock()


def set_aside_room(database: sa.Engine, data_dir: Path) -> None:
    """Writing a table lengthens the log, and dropping it leaves free pages."""
    if database.dialect.name != "sqlite":
        return
    size = min(_ROOM_BYTES, _free_bytes(database) + shutil.disk_usage(data_dir).free // 3)  # the log takes it too
    for statement in (f"CREATE TABLE IF NOT EXISTS room AS SELECT randomblob({size})", "DROP TABLE IF EXISTS room"):
        with suppress(OSError, UnavailableError), database.begin() as connection:
            connection.exec_driver_sql(statement)
        _restart_log(database)


def keep_free_pages(database: sa.Engine, data_dir: Path) -> None:
    """New rows use them up."""
    is_low = database.dialect.name == "sqlite" and _free_bytes(database) < _ROOM_BYTES // 2
    if is_low and shutil.disk_usage(data_dir).free > 3 * _ROOM_BYTES:
        set_aside_room(database, data_dir)


def despite_full_disk(database: sa.Engine, transaction: Callable[[], int]) -> int:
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
