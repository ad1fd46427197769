"""One line an event on standard error: JSON, or plain text on a terminal. No line holds a user's data."""

import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson

_LEVELS = ("info", "warning", "error")
_shown = frozenset(_LEVELS)
_on_terminal = False


def configure(level: str) -> None:
    global _shown, _on_terminal
    _shown = frozenset(_LEVELS[_LEVELS.index(level) :])
    _on_terminal = sys.stderr.isatty()
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


def log(message: str, level: str = "info", **fields: Any) -> None:
    log_each(message, [fields], level)


def log_each(message: str, events: list[dict[str, Any]], level: str = "info") -> None:
    """Write the events directly and in one go, since a `logging` record would cost a tenth of a small request."""
    if level not in _shown or not events:
        return
    if _on_terminal:
        lines = [" ".join([message, *(f"{name}={value}" for name, value in fields.items())]) for fields in events]
    else:
        shared = {"time": datetime.now(UTC), "level": level, "message": message}
        lines = [orjson.dumps(shared | fields).decode() for fields in events]
    with suppress(OSError):  # a full disk under the log must not fail the request
        sys.stderr.write("\n".join(lines) + "\n")


def log_failure(message: str, error: BaseException, **fields: Any) -> None:
    """Log a traceback without the exception's own text, which may quote the data."""
    frames = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)]
    log(message, "error", exception=type(error).__name__, traceback=frames, **fields)


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            log_failure(record.getMessage(), record.exc_info[1], source=record.name)
        else:
            log(record.getMessage(), "error" if record.levelno >= logging.ERROR else "warning", source=record.name)
