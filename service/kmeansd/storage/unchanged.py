"""Reading a file that its owner may write over at any moment, as `numpy.save` does."""

import fcntl
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kmeansd.schema.errors import ConflictError, quoted

_POLL_SECONDS = 1.0  # Linux holds a writer back for 45 s, so nearly all of that is left for the reader to stop


@contextmanager
def unchanged(path: Path, cancel: Callable[[], None]) -> Iterator[None]:
    """Fails if the file is written over within the block. `cancel` is called as soon as that is foreseen or seen."""
    with path.open("rb") as file:
        descriptor = file.fileno()
        is_leased, stamp = _lease(descriptor), _stamp(descriptor)
        ended, cancelled = threading.Event(), threading.Event()

        def watch() -> None:
            while not ended.wait(_POLL_SECONDS):
                if _stamp(descriptor) != stamp or (is_leased and _has_waiting_writer(descriptor)):
                    cancelled.set()
                    cancel()

        changed = ConflictError(f"The file {quoted(path.name)} was written to while in use. List the datasets again.")
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        except Exception:
            if cancelled.is_set():
                raise changed from None
            raise
        finally:
            ended.set()
            watcher.join()
            if _stamp(descriptor) != stamp:
                raise changed from None


def _lease(descriptor: int) -> bool:
    """Makes writers wait until the file is closed, since reading the map of a shortened file kills the process.

    Only Linux grants this, and only to the file's owner or root.
    """
    if hasattr(fcntl, "F_SETLEASE"):
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # ignored, whereas the default, SIGIO, is fatal
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            return True
    return False


def _has_waiting_writer(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK


def _stamp(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
