"""Fitting and predicting on a server."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import kmeansd
from kmeansd import outputs
from kmeansd.cli.answer import Answer
from kmeansd.cli.request import Request
from kmeansd.cli.status import Status
from kmeansd.schema.options import Options
from kmeansd.schema.result import Prediction, Result

if TYPE_CHECKING:
    from kmeansd.schema.records import Job

_RETRIES = 2  # a person is waiting


def fit(request: Request, describes: bool, url: str, status: Status) -> Answer[Result]:
    """A file and the segments must come from one fit, so that case is a job, which is deleted afterwards."""
    options = Options.parse(request.fields)
    options = options.including("profile") if describes else options
    with _connect(url, status) as client, ExitStack() as afterwards:
        if outputs.FORMATS[options.output].module is None:
            result = client.cluster(_data_of(request), **options.given())
            return Answer(result, lambda file: file.write(outputs.write_result(result, options.output)))
        job = client.submit(_data_of(request), **options.given())
        afterwards.callback(_discard, client, job, options.save)
        result = client.result(job, progress=lambda state: _show_job(state, status))
        result.model = result.model if options.save else None
        status.show("downloading")
        content = client.render_result(job, options.output).content
    return Answer(result, lambda file: file.write(content))


def predict(request: Request, model: str, url: str, status: Status) -> Answer[Prediction]:
    """A model never changes, so a file and the summary can come from two requests."""
    options, data = Options.parse(request.fields), _data_of(request)
    with _connect(url, status) as client:
        prediction = client.predict(model, data, **options.given() | {"output": None})
        if outputs.FORMATS[options.output].module is None:
            content = outputs.write_result(prediction, options.output)
        else:
            content = client.render_prediction(model, data, **options.given()).content
    return Answer(prediction, lambda file: file.write(content))


def _connect(url: str, status: Status) -> kmeansd.Client:
    status.show("waiting for the server")
    return kmeansd.Client(url, retries=_RETRIES)


def _data_of(request: Request) -> Path | bytes:
    return request.path if request.path and request.path.is_file() else bytes(request.body)


def _show_job(job: Job, status: Status) -> None:
    if job.progress:
        status.show(job.progress.stage, job.progress.done, job.progress.limit)
    else:
        status.show(job.status)


def _discard(client: kmeansd.Client, job: Job, keeps_model: bool) -> None:
    with suppress(kmeansd.KmeansdError):  # a failure to tidy must not hide the answer, or its own cause
        job = client.job(job)
        client.delete(job)
        if job.model and not keeps_model:
            client.delete(job.model)
