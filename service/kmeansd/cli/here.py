"""Fitting and predicting in this process. Numba loads only once the file has been read, and never for --server."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kmeansd import outputs
from kmeansd.cli.answer import Answer
from kmeansd.cli.request import Request
from kmeansd.cli.status import Status
from kmeansd.inputs.read import read_request
from kmeansd.inputs.source import Source
from kmeansd.model_file import read_model_file, write_model_file
from kmeansd.runtime.process import local_resources
from kmeansd.schema.errors import BadInputError, BadOptionError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels.control import Control

_COMPILING = "Compiling for this processor. That takes up to a minute, and later runs skip it."


def fit(request: Request, describes: bool, model_file: Path | None, status: Status) -> Answer[Result]:
    with _working(request, status) as (source, options, limits, control):
        from kmeansd import pipeline

        if options.save:
            raise BadOptionError("The file's option 'save' belongs to a server. Here, use --save NAME.model.")
        start = read_model_file(Path(options.start_from)) if options.start_from else None
        options = options.including("profile") if describes else options
        outcome = pipeline.run(source, options, start=start, control=control, limits=limits)
    if model_file:
        write_model_file(outcome.model, model_file)
        outcome.result.model = str(model_file)
    return Answer(outcome.result, lambda file: outputs.write_to(file, outcome, options.output))


def predict(request: Request, model_file: Path, status: Status) -> Answer[Prediction]:
    model = read_model_file(model_file)
    with _working(request, status) as (source, options, limits, control):
        from kmeansd import pipeline

        outcome = pipeline.predict(source, model, options, control=control, limits=limits)
    return Answer(outcome.result, lambda file: outputs.write_to(file, outcome, options.output))


@contextmanager
def _working(request: Request, status: Status) -> Iterator[tuple[Source, Options, Limits, Control]]:
    with _killable():
        status.show("reading")
        limits = Limits.for_own_file(len(request.body))
        source, from_file = read_request(request.body, request.fields, limits)
        if isinstance(source, str):
            raise BadInputError("A stored dataset lives on a server: add --server.")
        options = Options.parse(from_file.given() | request.fields)  # the command line overrides a JSON file

        from kmeansd_kernels.native.jit import on_first_compile

        threads = os.environ.get("KMEANSD_THREADS", "")
        resources = local_resources(int(threads) if threads.isdecimal() else None)
        status.show("preparing")
        with on_first_compile(lambda: status.tell(_COMPILING)):
            yield source, options, limits, Control(on_progress=lambda at: status.show(*at), resources=resources)


@contextmanager
def _killable() -> Iterator[None]:
    """Nothing needs tidying yet, and Python's own handlers would wait for a kernel or the compiler to return."""
    handlers = {each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
