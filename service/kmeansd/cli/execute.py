"""Fitting and predicting on a server, or in this process, where Numba loads only once the file has been read."""

from __future__ import annotations

import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import kmeansd
from kmeansd import outputs
from kmeansd.cli.console import Delivery, ProgressLine
from kmeansd.cli.invocation import Invocation
from kmeansd.cli.summary import MAX_SEGMENTS
from kmeansd.inputs.objects import read_own_shards
from kmeansd.inputs.read import detect_format, read_request
from kmeansd.inputs.shards import limit_own_shards
from kmeansd.inputs.source import Source
from kmeansd.model.file import read_model_file, write_model_file
from kmeansd.runtime.process import local_resources
from kmeansd.schema.errors import BadInputError, BadOptionError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels.control import Control

if TYPE_CHECKING:
    from kmeansd.schema.records import Job

_RETRIES = 2  # a person is waiting
_COMPILING = "Compiling for this processor. That takes up to a minute, and later runs skip it."


def _including_summary(options: Options, invocation: Invocation) -> Options:
    """Stability is worth its time only for segments that will all be shown."""
    options, is_few = options.including("profile"), options.k == "auto" or options.k <= MAX_SEGMENTS
    return options.including("stability") if is_few and detect_format(invocation.body)[0] != "image" else options


def fit_remotely(invocation: Invocation, with_summary: bool, url: str, progress: ProgressLine) -> Delivery[Result]:
    """A file and the segments must come from one fit, so that case is a job, which is deleted afterwards."""
    options = Options.parse(invocation.fields)
    options = _including_summary(options, invocation) if with_summary else options
    with _connect(url, progress) as client, ExitStack() as afterwards:
        if outputs.FORMATS[options.output].module is None:
            result = client.cluster(_data_of(invocation), **options.given())
            return Delivery(result, lambda file: file.write(outputs.write_result(result, options.output)))
        job = client.submit(_data_of(invocation), **options.given())
        afterwards.callback(_delete_job, client, job, options.save)
        result = client.result(job, progress=lambda state: _show_job(state, progress))
        result.model = result.model if options.save else None
        progress.show("downloading")
        content = client.render_result(job, options.output).content
    return Delivery(result, lambda file: file.write(content))


def predict_remotely(invocation: Invocation, model: str, url: str, progress: ProgressLine) -> Delivery[Prediction]:
    """A model never changes, so a file and the summary can come from two requests, unless an alias moved between."""
    options, data = Options.parse(invocation.fields), _data_of(invocation)
    with _connect(url, progress) as client:
        while True:
            prediction = client.predict(model, data, **options.given() | {"output": None})
            if outputs.FORMATS[options.output].module is None:
                content = outputs.write_result(prediction, options.output)
                break
            content, *_, rendered_by = client.render_prediction(model, data, **options.given())
            if rendered_by == prediction.model:
                break
    return Delivery(prediction, lambda file: file.write(content))


def _connect(url: str, progress: ProgressLine) -> kmeansd.Client:
    progress.show("waiting for the server")
    warnings.simplefilter("ignore", kmeansd.KmeansdWarning)  # The command prints them itself.
    return kmeansd.Client(url, retries=_RETRIES)


def _data_of(invocation: Invocation) -> list[Path] | Path | bytes:
    if invocation.shards:
        return invocation.shards
    return invocation.path if invocation.path and invocation.path.is_file() else bytes(invocation.body)


def _show_job(job: Job, progress: ProgressLine) -> None:
    if job.progress:
        progress.show(job.progress.stage, job.progress.done, job.progress.limit)
    else:
        progress.show(job.status)


def _delete_job(client: kmeansd.Client, job: Job, keeps_model: bool) -> None:
    with suppress(kmeansd.KmeansdError):  # a failure to clean up must not hide the answer, or its own cause
        job = client.job(job)
        client.delete(job)
        if job.model and not keeps_model:
            client.delete(job.model)


def fit_locally(
    invocation: Invocation, with_summary: bool, model_file: Path | None, progress: ProgressLine
) -> Delivery[Result]:
    with _start_local_work(invocation, progress) as (source, options, limits, control):
        from kmeansd import pipeline

        if options.save:
            raise BadOptionError("The file's option 'save' belongs to a server. Here, use --save NAME.model.")
        start = read_model_file(Path(options.start_from)) if options.start_from else None
        options = _including_summary(options, invocation) if with_summary else options
        outcome = pipeline.run(source, options, start=start, control=control, limits=limits)
    if model_file:
        write_model_file(outcome.model, model_file)
        outcome.result.model = str(model_file)
    return Delivery(outcome.result, lambda file: outputs.write_to(file, outcome, options.output))


def predict_locally(invocation: Invocation, model_file: Path, progress: ProgressLine) -> Delivery[Prediction]:
    model = read_model_file(model_file)
    with _start_local_work(invocation, progress) as (source, options, limits, control):
        from kmeansd import pipeline

        outcome = pipeline.predict(source, model, options, control=control, limits=limits)
    return Delivery(outcome.result, lambda file: outputs.write_to(file, outcome, options.output))


@contextmanager
def _start_local_work(
    invocation: Invocation, progress: ProgressLine
) -> Iterator[tuple[Source, Options, Limits, Control]]:
    with _use_default_signals():
        progress.show("reading")
        source, options, limits = _read_source(invocation)

        from kmeansd_kernels.native.jit import on_first_compile

        threads = os.environ.get("KMEANSD_THREADS", "")
        resources = local_resources(int(threads) if threads.isdecimal() else None)
        progress.show("preparing")
        with on_first_compile(lambda: progress.announce(_COMPILING)):
            yield source, options, limits, Control(on_progress=lambda at: progress.show(*at[:3]), resources=resources)


def _read_source(invocation: Invocation) -> tuple[Source, Options, Limits]:
    if invocation.shards:
        options = Options.parse(invocation.fields)
        return read_own_shards(invocation.shards, options), options, limit_own_shards(invocation.shards)
    limits = Limits.for_own_file(len(invocation.body))
    source, from_file = read_request(invocation.body, invocation.fields, limits)
    if isinstance(source, str):
        raise BadInputError("A stored dataset lives on a server: add --server.")
    return source, Options.parse(from_file.given() | invocation.fields), limits  # The command line overrides JSON.


@contextmanager
def _use_default_signals() -> Iterator[None]:
    """Nothing needs cleaning up yet, and Python's own handlers would wait for a kernel or the compiler to return."""
    handlers = {each: signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
