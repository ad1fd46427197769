"""A kmeansd server from Python, with a method for each endpoint. It loads neither Numba nor the server."""

import json
import math
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import httpx

from kmeansd.client.transport import Connection, encode, encode_model
from kmeansd.model.file import check_model_name
from kmeansd.runtime.archive import to_json, unpack
from kmeansd.runtime.atomic import replace_file
from kmeansd.schema.errors import BadOptionError, CancelledError, NotFoundError, quoted, warn_caller
from kmeansd.schema.ids import check_alias, is_alias, kind_of
from kmeansd.schema.options import Options, Output
from kmeansd.schema.records import Alias, Dataset, Job, ModelDetail, ModelSummary, Page, Record, RecordT
from kmeansd.schema.result import Prediction, Result

_QUIET_POLL_SECONDS, _PROGRESS_POLL_SECONDS = 30, 0.5

# A string is an id or an alias. None, a result's `model` when none was stored, is refused with advice.
AnyModel = str | ModelSummary | Alias | Result | Job | None


class Rendered(NamedTuple):
    """An answer as a file."""

    content: bytes
    k: int
    error: float
    warnings: list[str]
    model: str | None


class Client:
    """`data` is an array, nested lists, a frame, a file's path or bytes, shards, or a stored dataset or its id.

    The key defaults to `KMEANSD_API_KEY`. Unset, `timeout` lets a fit take as long as it needs.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        timeout: float | None = None,
        retries: int = 5,
    ) -> None:
        self._connection = Connection(url, api_key or os.environ.get("KMEANSD_API_KEY"), timeout, max(retries, 0))
        self._max_poll_seconds = min(_QUIET_POLL_SECONDS, timeout / 2) if timeout else _QUIET_POLL_SECONDS

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cluster(self, data: Any, /, **options: Any) -> Result:
        result = Result.from_dict(unpack(self._fit(data, _parse_for_arrays(options)).content))
        warn_caller(result.warnings)
        return result

    def render(self, data: Any, /, output: Output = "csv", **options: Any) -> Rendered:
        """Cluster, and return the answer as a file."""
        return _to_rendered(self._fit(data, _parse(options | {"output": output})))

    def predict(self, model: AnyModel, data: Any, /, **options: Any) -> Prediction:
        prediction = Prediction.from_dict(unpack(self._predict(model, data, _parse_for_arrays(options)).content))
        warn_caller(prediction.warnings)
        return prediction

    def render_prediction(self, model: AnyModel, data: Any, /, output: Output = "csv", **options: Any) -> Rendered:
        return _to_rendered(self._predict(model, data, _parse(options | {"output": output})))

    def upload(self, data: Any, /, **options: Any) -> Dataset:
        response = self._connection.send("POST", "/v1/datasets", encode(data, Options.parse(options)), repeatable=False)
        return Dataset.model_validate_json(response.content)

    def generate(self, **blobs: Any) -> Dataset:
        """Store Gaussian blobs, described by `centers`, `columns`, `rows_per_center`, `std` and `seed`."""
        body = {"content": to_json(blobs)}
        response = self._connection.send("POST", "/v1/datasets/generate", body.copy, repeatable=False)
        return Dataset.model_validate_json(response.content)

    def submit(self, data: Any, /, *, idempotency_key: str | None = None, **options: Any) -> Job:
        """Without a key of your own, one is made, so that a retry cannot start a second job."""
        key = idempotency_key or secrets.token_hex(16)
        response = self._connection.send("POST", "/v1/jobs", encode(data, _parse(options)), key=key)
        return Job.model_validate_json(response.content)

    def wait(
        self, job: str | Job, *, progress: bool | Callable[[Job], object] = False, timeout: float = math.inf
    ) -> Job:
        """Return the job once it has ended, or as it stands at the timeout. `progress=True` prints to stderr."""
        report = _print_progress if progress is True else progress
        deadline, seen = time.monotonic() + timeout, None
        while True:
            seconds = min(
                _PROGRESS_POLL_SECONDS if report else math.inf, self._max_poll_seconds, deadline - time.monotonic()
            )
            state = self._get(Job, f"{_path_of(job, 'job')}?wait={max(seconds, 0):.3f}")
            if report and state != seen:
                report(seen := state)
            if state.ended or time.monotonic() >= deadline:
                return state

    def result(self, job: str | Job, *, progress: bool | Callable[[Job], object] = False) -> Result:
        """Wait for the job, and raise what made it fail, if it did."""
        result = Result.from_dict(unpack(self._fetch_result(job, "npz", progress).content))
        warn_caller(result.warnings)
        return result

    def render_result(self, job: str | Job, output: Output = "csv") -> Rendered:
        return _to_rendered(self._fetch_result(job, output, progress=False))

    def cancel(self, job: str | Job) -> Job:
        return Job.model_validate_json(self._connection.send("POST", _path_of(job, "job") + "/cancel").content)

    def dataset(self, dataset: str | Dataset) -> Dataset:
        return self._get(Dataset, _path_of(dataset, "dataset"))

    def job(self, job: str | Job) -> Job:
        return self._get(Job, _path_of(job, "job"))

    def model(self, model: AnyModel) -> ModelDetail:
        return self._get(ModelDetail, _path_of(_model_id_of(model), "model"))

    def upload_model(self, model: Result | bytes | str | os.PathLike[str]) -> ModelSummary:
        """Store the model of a result of `kmeansd.fit`, or a `.model` file, given as its path or its bytes."""
        response = self._connection.send("POST", "/v1/models", encode_model(model), repeatable=False)
        return ModelSummary.model_validate_json(response.content)

    def download_model(self, model: AnyModel, path: str | os.PathLike[str]) -> None:
        """Write the model as NAME.model, for `kmeansd.predict`, the command or another server."""
        check_model_name(Path(path))
        content = self._connection.send("GET", _path_of(_model_id_of(model), "model") + "/file").content
        replace_file(Path(path), lambda file: file.write(content))

    def set_alias(self, name: str | Alias, model: AnyModel) -> Alias:
        """Point the name at the model. The name then works wherever a model's id does."""
        body = {"content": to_json({"model": _model_id_of(model)})}
        return Alias.model_validate_json(self._connection.send("PUT", _path_of_alias(name), body.copy).content)

    def alias(self, name: str | Alias) -> Alias:
        return self._get(Alias, _path_of_alias(name))

    def delete_alias(self, name: str | Alias) -> None:
        """Its model stays."""
        self._connection.send("DELETE", _path_of_alias(name), repeatable=False)

    def aliases(self) -> Iterator[Alias]:
        return self._list(Page[Alias], "/v1/aliases")

    def datasets(self) -> Iterator[Dataset]:
        return self._list(Page[Dataset], "/v1/datasets")

    def jobs(self) -> Iterator[Job]:
        return self._list(Page[Job], "/v1/jobs")

    def models(self) -> Iterator[ModelSummary]:
        return self._list(Page[ModelSummary], "/v1/models")

    def delete(self, stored: str | Record | Alias) -> None:
        """Delete a dataset, job or model, or the alias whose record is given."""
        path = _path_of_alias(stored) if isinstance(stored, Alias) else _path_of(stored)
        self._connection.send("DELETE", path, repeatable=False)

    def info(self) -> dict[str, Any]:
        return dict(self._connection.send("GET", "/v1/info").json())

    def _fit(self, data: Any, options: Options) -> httpx.Response:
        return self._connection.send("POST", "/v1/cluster", encode(data, options), repeatable=not options.save)

    def _predict(self, model: AnyModel, data: Any, options: Options) -> httpx.Response:
        return self._connection.send("POST", _path_of(_model_id_of(model), "model") + "/predict", encode(data, options))

    def _fetch_result(self, job: str | Job, output: Output, progress: bool | Callable[[Job], object]) -> httpx.Response:
        ended = self.wait(job, progress=progress)
        if ended.status != "succeeded":
            raise ended.problem.to_error() if ended.problem else CancelledError("The job was cancelled.")
        return self._connection.send("GET", _path_of(job, "job") + "/result", lambda: {"params": {"output": output}})

    def _get(self, record: type[RecordT], path: str) -> RecordT:
        return record.model_validate_json(self._connection.send("GET", path).content)

    def _list(self, page_type: type[Page[RecordT]], path: str) -> Iterator[RecordT]:
        query = ""
        while True:
            page = page_type.model_validate_json(self._connection.send("GET", path + query).content)
            yield from page.items
            if page.next is None:
                return
            query = f"?cursor={page.next}"


def _path_of(stored: str | Record, expected: str | None = None) -> str:
    identifier = stored.id if isinstance(stored, Record) else str(stored)
    kind = "model" if expected == "model" and is_alias(identifier) else kind_of(identifier)
    if kind is None or kind != (expected or kind):
        raise NotFoundError(f"{quoted(identifier)} is not the id of a {expected or 'dataset, job or model'}.")
    return f"/v1/{kind}s/{identifier}"


def _path_of_alias(alias: str | Alias) -> str:
    check_alias(name := alias.name if isinstance(alias, Alias) else alias)
    return f"/v1/aliases/{name}"


def _model_id_of(model: AnyModel) -> str:
    if isinstance(model, Alias):
        return model.name
    identifier = model.model if isinstance(model, Result | Job) else model.id if isinstance(model, Record) else model
    if identifier is None:
        raise NotFoundError("There is no model: a fit stores one if it has save=True, and a job once it has succeeded.")
    return identifier


def _parse(options: dict[str, Any]) -> Options:
    start = options.get("start_from")
    return Options.parse(options | {"start_from": start and _model_id_of(start)})


def _parse_for_arrays(options: dict[str, Any]) -> Options:
    if options.get("output") not in (None, "json", "npz"):
        raise BadOptionError("This method returns arrays. For a file, use 'render' or 'render_prediction'.")
    return _parse(options | {"output": "npz"})


def _to_rendered(response: httpx.Response) -> Rendered:
    headers = response.headers
    if "Kmeansd-K" not in headers:
        answer = response.json()
        return Rendered(response.content, answer["k"], answer["error"], answer["warnings"], answer.get("model"))
    k, error, warnings = (json.loads(headers[f"Kmeansd-{name}"]) for name in ("K", "Error", "Warnings"))
    return Rendered(response.content, k, error, warnings, headers.get("Kmeansd-Model"))


def _print_progress(job: Job) -> None:
    stage = job.progress if job.status == "running" else None
    line = f"{stage.stage} {stage.done}/{stage.limit}" if stage else job.status
    print(f"\r{line:40}", end="\n" if job.ended else "", file=sys.stderr, flush=True)
