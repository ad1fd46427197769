"""What the user of `fit` and `predict` sees: progress, then the answer or one line that says what went wrong."""

import argparse
import atexit
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, Self

from kmeansd.cli.invocation import Destination, Invocation
from kmeansd.outputs import write_result
from kmeansd.outputs.outcome import AnswerT
from kmeansd.outputs.wording import printable
from kmeansd.runtime.atomic import Writer
from kmeansd.schema.errors import KmeansdError
from kmeansd.schema.result import Prediction, Result

_QUIET_SECONDS = 2.0
_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 5.0  # between updates
_ERASE_LINE = "\r\x1b[K"
_OBJECTS_BETWEEN_COLLECTIONS = 500_000  # imports make many, and no garbage


class ProgressLine:
    """Progress on standard error. A terminal gets one line that is rewritten, and a log a new line now and then."""

    def __init__(self, is_shown: bool) -> None:
        self._text, self._began = "starting", time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._refresh, daemon=True)
        if not is_shown:
            self._done.set()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._done.set()
        self._thread.join()

    def show(self, stage: str, done: int = 0, limit: int = 0) -> None:
        self._text = f"{stage}: {done:,} of at most {limit:,}" if done else stage

    def announce(self, message: str) -> None:
        """Print a line that stays."""
        if not self._done.is_set():
            print(_ERASE_LINE * self._is_terminal + message + "\n", end="", file=sys.stderr, flush=True)

    def _refresh(self) -> None:
        if self._done.wait(_QUIET_SECONDS / 2 if self._is_terminal else _QUIET_SECONDS):
            return
        start, end, pause = (_ERASE_LINE, "", _TERMINAL_SECONDS) if self._is_terminal else ("", "\n", _LOG_SECONDS)
        while not self._done.is_set():
            line = f"[{time.monotonic() - self._began:.0f} s] {printable(self._text)}"
            print(start + line, end=end, file=sys.stderr, flush=True)
            self._done.wait(pause)
        print(start, end="", file=sys.stderr, flush=True)


class Delivery(NamedTuple, Generic[AnswerT]):
    result: AnswerT
    write: Writer  # in the output that was asked for


@contextmanager
def run_command(arguments: argparse.Namespace) -> Iterator[ProgressLine]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a draft or a job is removed
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # searching every loaded module for garbage would delay the exit
    try:
        with ProgressLine(is_shown=not arguments.quiet) as progress:
            yield progress
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        sys.exit(141)
    except (KmeansdError, OSError, MemoryError) as error:
        raise KmeansdError(printable(_describe_error(error))) from None


def wants_summary(arguments: argparse.Namespace) -> bool:
    return not (arguments.json or arguments.quiet)


def deliver(
    answer: Delivery[Result | Prediction],
    summary: str | None,
    invocation: Invocation,
    as_json: bool,
    progress: ProgressLine,
) -> None:
    destination = invocation.destination
    prints_data = destination is not None and destination.is_standard_output
    if prints_data:
        progress.close()
    if destination:
        progress.show("writing")
        destination.write(answer.write)
    progress.close()
    if as_json and not prints_data:
        Destination(None, "json").write(lambda file: file.write(write_result(answer.result, "json")))
    for warning in answer.result.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if summary:
        stream = sys.stderr if prints_data else sys.stdout
        print(summary.encode(stream.encoding, "replace").decode(stream.encoding), file=stream, flush=True)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return "There is not enough memory for this data." if isinstance(error, MemoryError) else str(error)
