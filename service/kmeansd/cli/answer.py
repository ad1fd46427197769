"""How `fit` and `predict` end: a file, a summary and warnings, or one line that says what went wrong."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple

from kmeansd.cli.destination import Destination
from kmeansd.cli.request import Request
from kmeansd.cli.status import Status
from kmeansd.outputs import write_result
from kmeansd.outputs.outcome import AnswerT
from kmeansd.outputs.wording import printable
from kmeansd.runtime.atomic import Writer
from kmeansd.schema.errors import KmeansdError
from kmeansd.schema.result import Prediction, Result

_OBJECTS_BETWEEN_COLLECTIONS = 500_000  # imports make many, and no garbage


class Answer(NamedTuple, Generic[AnswerT]):
    result: AnswerT
    write: Writer  # in the output that was asked for


@contextmanager
def running(arguments: argparse.Namespace) -> Iterator[Status]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a draft or a job is removed
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # searching every loaded module for garbage would delay the exit
    try:
        with Status(is_shown=not arguments.quiet) as status:
            yield status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        sys.exit(141)
    except (KmeansdError, OSError, MemoryError) as error:
        raise KmeansdError(printable(_cause(error))) from None


def wants_summary(arguments: argparse.Namespace) -> bool:
    return not (arguments.json or arguments.quiet)


def deliver(
    answer: Answer[Result | Prediction], summary: str | None, request: Request, as_json: bool, status: Status
) -> None:
    destination = request.destination
    prints_data = destination is not None and destination.is_standard_output
    if prints_data:
        status.close()
    if destination:
        status.show("writing")
        destination.write(answer.write)
    status.close()
    if as_json and not prints_data:
        Destination(None, "json").write(lambda file: file.write(write_result(answer.result, "json")))
    for warning in answer.result.warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if summary:
        stream = sys.stderr if prints_data else sys.stdout
        print(summary.encode(stream.encoding, "replace").decode(stream.encoding), file=stream, flush=True)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return "There is not enough memory for this data." if isinstance(error, MemoryError) else str(error)
