"""`kmeansd.fit` and `kmeansd.predict`, which need no server. Where a server has a model's id, these have its file."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kmeansd import pipeline
from kmeansd.inputs.objects import read_object
from kmeansd.model import Model
from kmeansd.model_file import read_model_file, write_model_file
from kmeansd.runtime.process import local_resources
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.options import Options
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels.control import Control


@dataclass(slots=True, kw_only=True, eq=False)
class LocalResult(Result):
    """A result that holds its own model."""

    _model: Model = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in Result.to_dict(self).items() if name != "_model"}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as NAME.model, for `predict` and `start_from` here and on the command line."""
        write_model_file(self._model, Path(path))


AnyModel = Result | str | os.PathLike[str]


def fit(data: Any, /, *, start_from: AnyModel | None = None, **options: Any) -> LocalResult:
    """Cluster an array, nested lists, a pandas, Polars or Arrow frame, or the file at a path."""
    start = None if start_from is None else _model_of(start_from)
    parsed = _parse(options | {"start_from": start and "given"})  # so that what conflicts with it is refused
    if parsed.save:
        raise BadOptionError("Option 'save' belongs to a server. Here, call save(path) on the result.")
    outcome = pipeline.run(read_object(data, parsed), parsed, start=start, control=Control(resources=local_resources()))
    return LocalResult(**outcome.result.to_dict(), _model=outcome.model)


def predict(model: AnyModel, data: Any, /, **options: Any) -> Prediction:
    """Label new rows by a result of `fit`, or by a model's file."""
    parsed, opened = _parse(options), _model_of(model)
    return pipeline.predict(
        read_object(data, parsed), opened, parsed, control=Control(resources=local_resources())
    ).result


def _parse(options: dict[str, Any]) -> Options:
    parsed = Options.parse(options)
    if parsed.output != "json":
        raise BadOptionError("This call returns arrays; 'output' belongs to the server and the command line.")
    return parsed


def _model_of(model: AnyModel) -> Model:
    if isinstance(model, LocalResult):
        return model._model
    if isinstance(model, str | os.PathLike):
        return read_model_file(Path(model))
    raise BadOptionError("A model is a result of kmeansd.fit, or a file's path. For a server's, use kmeansd.Client.")
