"""The middle of the one path: `inputs` reads and prepares, this module fits and describes, `outputs` writes."""

import time
from dataclasses import asdict, replace
from typing import cast

import numpy as np

from kmeansd.inputs.preprocess.prepare import Footprint, footprint_of, prepare
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.source import Picture, Source, Table
from kmeansd.model import Model
from kmeansd.outputs.costs import Shape, memory_to_answer, seconds_to_answer
from kmeansd.outputs.outcome import Outcome
from kmeansd.outputs.projection import MAX_FRAMES
from kmeansd.outputs.views import add_views
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import BadOptionError, counted, kernel_errors_translated, quoted
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd.schema.options import COLUMN_CHOICES, Options
from kmeansd.schema.result import KScore, Metrics, Prediction, Result
from kmeansd_kernels import engine
from kmeansd_kernels.arrays import Floats, Numbers
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources
from kmeansd_kernels.result import Fit

_MAX_WAYPOINTS = 2 * MAX_FRAMES  # a path that is thinned keeps at least half
# A job that did not ask to be drawn keeps a path only if that is cheap. Both are counts of values.
_SMALL_ENOUGH_FOR_A_PATH, _UNASKED_PATH = 1_000_000, 2**22
_UNRESERVED_SECONDS = 0.25  # an answer that takes no longer than this takes nothing from the fit's time


def run(
    source: Source,
    options: Options,
    *,
    start: Model | None = None,
    control: Control | None = None,
    limits: Limits = DEFAULT_LIMITS,
    any_output: bool = False,
) -> Outcome[Result]:
    """Prepare, fit and describe. `start` is the model that `start_from` names.

    With `any_output`, the outcome also holds what outputs other than `options.output` need.
    """
    began, control = time.perf_counter(), control or Control()
    prepared = prepare(source, options, start.preprocessor if start else None, limits, control)
    rows, width = prepared.values.shape
    config = _with_path(
        _config(options, prepared.preprocessor.kind == "table", start), options, rows, width, any_output
    )
    if isinstance(config.init, np.ndarray) and config.init.dtype.names:
        config = replace(config, init=_match_columns(config.init, prepared.preprocessor.features or []))
    if isinstance(source, Picture):
        config = _for_picture(config, source, prepared.warnings)
    with kernel_errors_translated():
        if options.time_limit is None:
            fitted = engine.cluster(prepared.values, config, prepared.weights, control)
        else:
            control.start_clock(options.time_limit)
            answering = seconds_to_answer(_shape(source, rows, width, config), options.include, options.output)
            with control.reserving(min(max(answering - _UNRESERVED_SECONDS, 0), options.time_limit / 2)):
                fitted = engine.cluster(prepared.values, config, prepared.weights, control)
        outcome = _describe(fitted, prepared, config, options, control)
    outcome.result.seconds = round(time.perf_counter() - began, 6)
    return outcome


def predict(
    source: Source, model: Model, options: Options, *, control: Control | None = None, limits: Limits = DEFAULT_LIMITS
) -> Outcome[Prediction]:
    options.check_for_prediction()
    if model.preprocessor.kind == "table":
        options.refuse(COLUMN_CHOICES, "cannot go with this model, which knows its columns by name")
    control = control or Control()
    prepared = prepare(source, options, model.preprocessor, limits, control)
    with kernel_errors_translated():
        labels, distances = engine.predict(
            prepared.values, model.centers, model.metric, model.scaling, options.device, control
        )
    row_distances = _for_each_row(distances, source)
    prediction = Prediction(
        k=len(model.centers),
        error=float(row_distances.sum()) / len(row_distances),
        warnings=prepared.warnings,
        labels=_for_each_row(labels, source),
        distances=row_distances,
    )
    return Outcome(prediction, prepared, model, labels, distances, control)


def memory_needed(
    source: Source,
    options: Options,
    start: Model | None = None,
    limits: Limits = DEFAULT_LIMITS,
    resources: Resources = DEFAULT_RESOURCES,
    *,
    any_output: bool = False,
) -> int:
    """The most bytes that `run` and writing its output take, beyond the source itself."""
    rows, width, itemsize, _ = footprint = footprint_of(source, options, start.preprocessor if start else None, limits)
    width = max(width, 1)  # preparing refuses empty vectors, and says why
    config = _config(options, False, start)
    if config.k and config.k > rows:  # the fit says so, which tells more than a refusal for memory
        config = replace(config, k=rows)
    # A table's width is only a bound, and a narrower one may keep a path where this one would not.
    config = _with_path(config, options, rows, width, any_output, least_width=1 if isinstance(source, Table) else width)
    shape = _shape(source, rows, width, config)
    fitting = engine.memory_needed(rows, width, replace(config, distances=True), itemsize, resources)
    path = engine.path_memory(width, config)
    needed = _with_answer(fitting, shape, footprint, options, held=path + 3 * 8 * shape.k * width)
    return needed + path * any_output  # storing the path joins it into one array


def memory_to_predict(
    source: Source,
    model: Model,
    options: Options,
    limits: Limits = DEFAULT_LIMITS,
    resources: Resources = DEFAULT_RESOURCES,
) -> int:
    """The same for `predict`."""
    footprint = footprint_of(source, options, model.preprocessor, limits)
    shape = Shape(source, footprint.rows, footprint.width, len(model.centers), model.metric)
    labelling = engine.memory_to_predict(shape.rows, shape.width, shape.k, model.metric, resources)
    if options.output in ("json", "npz"):
        shape = shape._replace(k=0)  # the reply holds no centres
    return _with_answer(labelling, shape, footprint, options.including("distances"))


def memory_to_write(source: Source, model: Model, options: Options) -> int:
    """The same for writing a stored outcome, beyond what is read of it."""
    footprint = footprint_of(source, options, model.preprocessor, DEFAULT_LIMITS)
    shape = Shape(source, footprint.rows, footprint.width, len(model.centers), model.metric, MAX_FRAMES)
    return _with_answer(0, shape, footprint, options.model_copy(update={"include": ()}))


def _with_answer(engine_bytes: int, shape: Shape, footprint: Footprint, options: Options, held: int = 0) -> int:
    """When the answer is made, the engine has let go of all but `held` and each row's label and distance."""
    rows, width, itemsize, copies = footprint
    held += 12 * rows + 20 * shape.source.rows * isinstance(shape.source, Picture)
    answering = held + memory_to_answer(shape, options.include, options.output)
    return max(engine_bytes, answering) + copies * itemsize * rows * width


def _shape(source: Source, rows: int, width: int, config: Config) -> Shape:
    return Shape(source, rows, width, config.likely_k, config.metric, engine.waypoint_count(config))


def _with_path(
    config: Config, options: Options, rows: int, width: int, any_output: bool, least_width: int | None = None
) -> Config:
    if any_output:
        config = replace(config, distances=True)
    if options.output in ("plot", "steps"):
        return replace(config, max_waypoints=_MAX_WAYPOINTS)
    if any_output and rows * (least_width or width) <= _SMALL_ENOUGH_FOR_A_PATH:
        affordable = _UNASKED_PATH // (config.likely_k * width)
        return replace(config, max_waypoints=min(max(affordable, 2), _MAX_WAYPOINTS))
    return config


def _config(options: Options, is_table: bool, start: Model | None) -> Config:
    if start is None:
        return options.config(is_table)
    if options.k not in ("auto", len(start.centers)):
        raise BadOptionError(f"k is {options.k}, but the model in 'start_from' has {len(start.centers)} centres.")
    if options.scale != "auto":
        raise BadOptionError("Option 'scale' cannot go with 'start_from': the model sets it.")
    metric = options.metric or (None if options.algorithm == "medians" else start.metric)
    config = Options.parse(dict(options) | {"start_from": None, "metric": metric}).config(is_table)
    counts = start.counts if config.algorithm == "online" else None
    return replace(config, init=start.centroids, init_weights=counts, scale=start.scaling or "none")


def _match_columns(centers: Numbers, features: list[str]) -> Floats:
    """Put named columns in the features' order. If no name is a feature's, they are taken as they stand."""
    names = list(centers.dtype.names or ())
    missing = [name for name in features if name not in names]
    if 0 < len(missing) < len(features):
        raise BadOptionError(f"Option 'init' has no column {quoted(missing[0])}, which is a feature of the data.")
    return np.column_stack([centers[name] for name in (names if missing or not features else features)])


def _for_picture(config: Config, picture: Picture, warnings: list[str]) -> Config:
    """Folding may leave fewer rows than k, though the image has pixels enough."""
    colors = int(np.count_nonzero(picture.counts))
    if config.k and colors < config.k <= picture.rows and isinstance(config.init, str):
        warnings.append(f"The image has only {counted(colors, 'distinct colour')}, so k is {colors}, not {config.k}.")
        config = replace(config, k=colors)
    return replace(config, weights_are_counts=True)


def _for_each_row(values: Numbers, source: Source) -> Numbers:
    return values[source.inverse.ravel()] if isinstance(source, Picture) else values


def _describe(fitted: Fit, prepared: Prepared, config: Config, options: Options, control: Control) -> Outcome[Result]:
    """The result has arrays of its own, so that editing it leaves the model as it is."""
    source, scaling = prepared.source, fitted.scaling
    result = Result(
        k=len(fitted.centroids),
        sizes=fitted.sizes,
        error=fitted.error,
        inertia=fitted.inertia,
        iterations=fitted.iterations,
        stopped=fitted.stopped,
        algorithm=config.algorithm,
        device=fitted.device,
        seed=config.seed,
        seconds=0.0,
        warnings=prepared.warnings + fitted.warnings,
        features=prepared.preprocessor.features,
        centroids=fitted.centroids.copy(),
        medoids=fitted.medoids,
        scaling={"offset": scaling.offset.copy(), "scale": scaling.scale.copy()} if scaling else None,
        columns=prepared.columns,
        k_scores=[cast(KScore, asdict(score)) for score in fitted.k_scores] if fitted.k_scores else None,
        metrics=cast(Metrics, asdict(fitted.metrics)) if fitted.metrics else None,
        labels=_for_each_row(fitted.labels, source),
    )
    if "history" in options.include:
        result.set_history(cancellable(fitted.path, control))
    if "distances" in options.include and fitted.distances is not None:
        result.distances = _for_each_row(fitted.distances, source)
    if isinstance(source, Picture) and fitted.medoids is not None:
        result.medoids = source.first_pixels(fitted.medoids)
    model = Model(
        fitted.centroids, fitted.centers, fitted.cluster_weights, config.metric, scaling, prepared.preprocessor
    )
    outcome = Outcome(result, prepared, model, fitted.labels, fitted.distances, control, fitted.path)
    add_views(outcome, options.include)
    return outcome
