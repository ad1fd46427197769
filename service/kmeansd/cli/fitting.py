"""The two places where `kmeansd fit` can work. Each imports only what it needs, so a client never loads Numba."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from kmeansd import outputs
from kmeansd.cli.status import Status
from kmeansd.errors import BadInputError, KmeansdError
from kmeansd.inputs.body import Buffer
from kmeansd.inputs.read import read_request
from kmeansd.limits import Limits
from kmeansd.options import Options
from kmeansd.result import Result
from kmeansd_kernels.watch import Watch

if TYPE_CHECKING:
    from kmeansd.client import Client
    from kmeansd.records import Job

_RETRIES = 2  # a person is waiting
_COMPILING = "Compiling for this processor. That takes up to a minute, and later runs skip it."


@dataclass(frozen=True, slots=True)
class Request:
    path: Path | None
    body: Buffer
    fields: dict[str, Any]
    shows_segments: bool

    def options(self, from_file: dict[str, Any]) -> Options:
        """The command line overrides the options that a JSON file holds."""
        options = Options.parse(from_file | self.fields)
        include = dict.fromkeys(options.include + ("profile",) * self.shows_segments)
        return Options.parse(options.given() | {"include": list(include)})


class Answer(NamedTuple):
    result: Result
    write: Callable[[IO[bytes]], object]  # in the output that was asked for


class _SkipUnneeded:
    """PyArrow imports pandas, and Numba SciPy, wherever they are installed. That takes longer than a small fit."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in ("pandas", "scipy"):
            raise ImportError(name)


@contextmanager
def _killable() -> Iterator[None]:
    """Nothing needs tidying yet, and Python's own handlers would wait for a kernel or the compiler to return."""
    handlers = {each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)


@_killable()
def fit_here(request: Request, status: Status) -> Answer:
    sys.meta_path.insert(0, _SkipUnneeded)
    status.show("reading")
    limits = Limits.for_own_file(len(request.body))
    source, read_options = read_request(request.body, request.fields, limits)
    if isinstance(source, str):
        raise BadInputError("A stored dataset lives on a server: add --server.")
    options = request.options(read_options.given())

    from kmeansd import pipeline
    from kmeansd_kernels import engine
    from kmeansd_kernels.native.jit import on_first_compile

    if (threads := os.environ.get("KMEANSD_THREADS", "")).isdecimal() and int(threads):
        engine.set_threads(int(threads))
    status.show("preparing")
    with on_first_compile(lambda: status.tell(_COMPILING)):
        outcome = pipeline.run(source, options, watch=Watch(on_progress=lambda at: status.show(*at)), limits=limits)
    return Answer(outcome.result, lambda file: outputs.write_to(file, outcome, options.output))


def fit_on_server(request: Request, url: str, status: Status) -> Answer:
    """A file and the segments must come from one fit, so that case is a job, which is deleted afterwards."""
    from kmeansd.client import Client

    options = request.options({})
    data = request.path if request.path and request.path.is_file() else bytes(request.body)
    status.show("waiting for the server")
    with Client(url, retries=_RETRIES) as client, ExitStack() as afterwards:
        if outputs.FORMATS[options.output].module is None:
            result = client.cluster(data, **options.given())
            return Answer(result, lambda file: file.write(outputs.write_result(result, options.output)))
        job = client.submit(data, **options.given())
        afterwards.callback(_discard, client, job, options.save)
        result = client.result(job, progress=lambda state: _show_job(state, status))
        result.model = result.model if options.save else None
        status.show("downloading")
        content = client.render_result(job, options.output).content
    return Answer(result, lambda file: file.write(content))


def _show_job(job: "Job", status: Status) -> None:
    if job.progress:
        status.show(job.progress.stage, job.progress.done, job.progress.limit)
    else:
        status.show(job.status)


def _discard(client: "Client", job: "Job", keeps_model: bool) -> None:
    with suppress(KmeansdError):  # a failure to tidy must not hide the answer, or its own cause
        job = client.job(job)
        client.delete(job)
        if job.model and not keeps_model:
            client.delete(job.model)
