"""`kmeansd.fit` and `kmeansd.predict`, which need no server. Where a server has a model's id, these have its file."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Never

from numpy.typing import ArrayLike

from kmeansd import pipeline
from kmeansd.inputs.objects import read_object
from kmeansd.model import Model
from kmeansd.model.file import read_model_file, write_model_file
from kmeansd.runtime.process import local_resources
from kmeansd.runtime.progress import ProgressPrinter
from kmeansd.schema.errors import BadOptionError, quoted, suggestion, warn_caller
from kmeansd.schema.options import NAMES, CategoriesOption, Extra, Options, ScaleOption
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels.config import Algorithm, Device, EmptyPolicy, Start
from kmeansd_kernels.control import Control, Progress
from kmeansd_kernels.metric import MetricName

_OWN_KEYWORDS = ("threads", "progress")  # They are not options, so the options' parser cannot suggest them.
_OTHER_TOOLS_NAMES = {"n_jobs": "threads", "verbose": "progress"}


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class LocalResult(Result):
    """A result that holds its own model."""

    _model: Model

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in Result.to_dict(self).items() if name != "_model"}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as NAME.model, for `predict` and `start_from` here and on the command line."""
        write_model_file(self._model, Path(path))


AnyModel = Result | str | os.PathLike[str]
OnProgress = bool | Callable[[Progress], None]


def fit(
    data: Any,
    /,
    *,
    k: int | Literal["auto"] | None = None,
    k_min: int | None = None,
    k_max: int | None = None,
    size_min: float | None = None,
    size_max: float | None = None,
    balanced: bool | None = None,
    algorithm: Algorithm | Literal["lloyd"] | None = None,
    metric: MetricName | None = None,
    init: Start | Literal["random"] | ArrayLike | Mapping[str, ArrayLike] | None = None,
    init_range: Sequence[float] | None = None,
    seed: int | None = None,
    n_init: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    time_limit: float | None = None,
    sample_rate: float | None = None,
    empty: EmptyPolicy | None = None,
    weights: str | ArrayLike | None = None,
    scale: ScaleOption | None = None,
    categories: CategoriesOption | None = None,
    missing: Literal["auto", "none"] | Sequence[float] | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    start_from: AnyModel | None = None,
    include: Sequence[Extra] | None = None,
    device: Device | None = None,
    threads: int | None = None,
    progress: OnProgress | None = None,
    **unknown: Never,
) -> LocalResult:
    """Cluster an array or tensor, nested lists, a pandas, Polars or Arrow frame, the file at a path, or shards.

    The keywords are those of docs/options.md, and None leaves one at its default.
    `threads` is all the cores unless set. `progress=True` prints to standard error, and a function gets each report.
    """
    arguments = dict(locals())
    start = None if start_from is None else _model_of(start_from)
    arguments["start_from"] = start and "given"  # What conflicts with it is still refused.
    options = _parse(arguments)
    if options.save:
        raise BadOptionError("Option 'save' belongs to a server. Here, call save(path) on the result.")
    with ProgressPrinter() if progress is True else nullcontext(progress) as on_progress:
        control = _start_control(threads, on_progress)
        outcome = pipeline.run(read_object(data, options), options, start=start, control=control)
    warn_caller(outcome.result.warnings)
    return LocalResult(**outcome.result.to_dict(), _model=outcome.model)


def predict(
    model: AnyModel,
    data: Any,
    /,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    include: Sequence[Literal["distances", "anomalies"]] | None = None,
    nearest: int | None = None,
    device: Device | None = None,
    threads: int | None = None,
    progress: OnProgress | None = None,
    **unknown: Never,
) -> Prediction:
    """Label new rows by a result of `fit`, or by a model's file."""
    options, opened = _parse(locals()), _model_of(model)
    with ProgressPrinter() if progress is True else nullcontext(progress) as on_progress:
        control = _start_control(threads, on_progress)
        source = read_object(data, options)
        control.report("labelling", 0, 1)
        prediction = pipeline.predict(source, opened, options, control=control).result
    warn_caller(prediction.warnings)
    return prediction


def _start_control(threads: int | None, progress: OnProgress | None) -> Control:
    if threads is not None and (isinstance(threads, bool) or not isinstance(threads, Integral) or threads < 1):
        raise BadOptionError("Option 'threads' must be a whole number from 1.")
    if progress and not callable(progress):
        raise BadOptionError("Option 'progress' must be True, False or a function.")
    control = Control(None, progress if callable(progress) else None, local_resources(threads))
    control.report("reading", 0, 1)
    return control


def _parse(arguments: dict[str, Any]) -> Options:
    """Parse the options among a call's arguments. Unknown keywords are included, so that the error names a fix."""
    for name in arguments["unknown"]:
        if name not in NAMES and (nearest := suggestion(_OTHER_TOOLS_NAMES.get(name, name), _OWN_KEYWORDS, cutoff=0.8)):
            raise BadOptionError(f"Unknown option {quoted(name)}.{nearest}")
    named = {name: value for name, value in arguments.items() if value is not None and name in NAMES}
    parsed = Options.parse(named | arguments["unknown"])
    if parsed.output != "json":
        raise BadOptionError("This call returns arrays; 'output' belongs to the server and the command line.")
    return parsed


def _model_of(model: AnyModel) -> Model:
    if isinstance(model, LocalResult):
        return model._model
    if isinstance(model, str | os.PathLike):
        return read_model_file(Path(model))
    raise BadOptionError("A model is a result of kmeansd.fit, or a file's path. For a server's, use kmeansd.Client.")
