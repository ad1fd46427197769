"""The data folder's disk: how much may be stored, and a spare file that frees space to delete when it is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from kmeansd.runtime.memory import describe_bytes
from kmeansd.schema.errors import DiskFullError, UnavailableError

_RESERVE_BYTES = 256 * 2**20  # for the database, and the results of jobs that were accepted
_SPARE = "spare"
_SPARE_BYTES = 2**20


def make_data_dir(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UnavailableError(f"The data folder {path} cannot be made: {error.strerror}.") from None
    if not os.access(path, os.W_OK):
        raise UnavailableError(f"The data folder {path} is not writable. Name another with --data-dir.")


def available_bytes(data_dir: Path) -> int:
    """Return the bytes that may still be stored."""
    disk = shutil.disk_usage(data_dir)
    return max(disk.free - min(_RESERVE_BYTES, disk.total // 20), 0)


def require_disk_space(data_dir: Path, wanted: int = 0) -> int:
    available = available_bytes(data_dir)
    if wanted >= available:
        room = describe_bytes(available)
        raise DiskFullError(f"The server's disk has room for {room}, so this was not stored. Delete datasets or jobs.")
    return available


def keep_spare(data_dir: Path) -> None:
    """Opening the database and deleting both write, and other programs pay no heed to our reserve."""
    if shutil.disk_usage(data_dir).free > 3 * _SPARE_BYTES:
        fill_spare(data_dir)


def fill_spare(data_dir: Path) -> None:
    """Grow the spare file to its full size, as far as the disk allows."""
    with suppress(OSError), (data_dir / _SPARE).open("ab") as spare:
        spare.write(os.urandom(max(_SPARE_BYTES - spare.tell(), 0)))  # zeros take no room where files are compressed


def release_spare_if_full(data_dir: Path) -> None:
    if shutil.disk_usage(data_dir).free < _SPARE_BYTES:
        (data_dir / _SPARE).unlink(missing_ok=True)
