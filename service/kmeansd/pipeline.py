"""The middle of the one path: `inputs` reads and prepares, this module fits and describes, `outputs` writes."""

import time
from dataclasses import asdict, replace

import numpy as np

from kmeansd.inputs.preprocess.names import match_init_columns
from kmeansd.inputs.preprocess.prepare import Footprint, estimate_footprint, prepare
from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.preprocess.scaling import choose_scaling
from kmeansd.inputs.preprocess.sparse import choose_first_index
from kmeansd.inputs.source import Picture, Source, Sparse, Table
from kmeansd.model import Model
from kmeansd.model.anomalies import require_baseline, score_anomalies
from kmeansd.model.drift import describe_drift, describe_empty_columns
from kmeansd.model.sampling import bound_sample_bytes, bound_sparse_sample_bytes, defer_baseline
from kmeansd.outputs.costs import Shape, memory_to_answer, seconds_to_answer
from kmeansd.outputs.outcome import Outcome
from kmeansd.outputs.projection import MAX_FRAMES
from kmeansd.outputs.views import add_views
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import BadOptionError, TooLargeError, counted, kernel_errors_translated
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd.schema.options import COLUMN_CHOICES, Options
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels import engine, sparse_engine
from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseValues
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources
from kmeansd_kernels.result import Fit

_MAX_SNAPSHOTS = 2 * MAX_FRAMES  # a path that is thinned keeps at least half
# A job that did not ask to be drawn keeps a path only if its data and the path are both this small.
_MAX_DATA_VALUES_FOR_A_PATH = 1_000_000
_MAX_UNASKED_PATH_VALUES = 2**22
_ROWS_PER_CLUSTER_GUESS = 32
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
    options.check_for_fit()
    began, control = time.perf_counter(), control or Control()
    prepared = prepare(source, options, _adapt_preprocessor(start, source) if start else None, limits, control)
    prepared.warnings += describe_empty_columns(prepared) if start else []
    n_rows, n_features = prepared.values.shape
    config = _build_config(options, start)
    config = _request_path(config, options, n_rows, n_features, any_output)
    config = _adapt_to_prepared(config, prepared, start, control)
    if start and start.prices is not None and not config.has_size_limits:
        prepared.warnings.append("The model in 'start_from' had size limits. This fit has none: set them to keep them.")
    if isinstance(source, Sparse) and (config.k or 0) <= n_rows:  # The engine refuses any other k.
        _check_centroids_fit(n_features, config)
    if isinstance(source, Picture):
        config = _adapt_to_picture(config, source, prepared.warnings)
    with kernel_errors_translated():
        if options.time_limit is None:
            fitted = engine.cluster(prepared.clustered, config, prepared.weights, control)
        else:
            control.start_clock(options.time_limit)
            answering = seconds_to_answer(
                _shape_of(source, n_rows, n_features, config), options.include, options.output
            )
            with control.reserving(min(max(answering - _UNRESERVED_SECONDS, 0), options.time_limit / 2)):
                fitted = engine.cluster(prepared.clustered, config, prepared.weights, control)
        _restore_units(fitted, prepared, config)
        outcome = _describe(fitted, prepared, config, options, control)
    defer_baseline(outcome.model, prepared, fitted, start if config.algorithm == "online" else None, control)
    outcome.result.seconds = round(time.perf_counter() - began, 6)
    return outcome


def predict(
    source: Source,
    model: Model,
    options: Options,
    *,
    control: Control | None = None,
    limits: Limits = DEFAULT_LIMITS,
    checks_drift: bool = True,
) -> Outcome[Prediction]:
    options.check_for_prediction(len(model.centers))
    if "anomalies" in options.include:
        require_baseline(model)
    if model.preprocessor.kind == "table":
        options.refuse(COLUMN_CHOICES, "cannot go with this model, which knows its columns by name")
    control = control or Control()
    prepared = prepare(source, options, _adapt_preprocessor(model, source), limits, control)
    arguments = prepared.clustered, model.centers, model.metric, model.scaling
    with kernel_errors_translated():
        if options.nearest:
            nearest = engine.find_nearest(*arguments, options.nearest, control)
            labels, distances = nearest[0][:, 0].copy(), nearest[1][:, 0].copy()
        else:
            labels, distances = engine.predict(*arguments, options.device, control)
        scores = score_anomalies(prepared, model, distances, control) if "anomalies" in options.include else None
        drift = describe_drift(prepared, model, distances, control) if checks_drift else []
        if model.prices is not None:  # Anomalies and drift go by the nearest centre, but labels go by the prices.
            labels, distances = engine.predict(*arguments, options.device, control, prices=model.prices)
    if prepared.preprocessor.first_index != model.preprocessor.first_index:
        prepared.warnings.append("The indices were read as counting from 0, which suits the model better than from 1.")
    if isinstance(prepared.values, SparseValues):
        prepared.warnings += sparse_engine.warn_of_empty_rows(prepared.values, model.metric)
    row_distances = _expand_to_rows(distances, source)
    prediction = Prediction(
        k=len(model.centers),
        error=float(row_distances.sum()) / len(row_distances),
        warnings=drift + prepared.warnings,
        labels=_expand_to_rows(labels, source),
        distances=row_distances,
        anomaly_scores=None if scores is None else _expand_to_rows(scores, source),
    )
    if options.nearest:
        prediction.nearest_labels, prediction.nearest_distances = (_expand_to_rows(each, source) for each in nearest)
    return Outcome(prediction, prepared, model, labels, distances, control, predict=engine.predict)


def memory_needed(
    source: Source,
    options: Options,
    start: Model | None = None,
    limits: Limits = DEFAULT_LIMITS,
    resources: Resources = DEFAULT_RESOURCES,
    *,
    any_output: bool = False,
    n_iterations: int | None = None,
) -> int:
    """Return the most bytes that `run` and writing its output take, beyond the source itself.

    With `n_iterations`, a history is taken to end there, unless it is sure to be longer.
    """
    options.check_for_fit()
    n_rows, n_features, itemsize, _ = footprint = estimate_footprint(
        source, options, start.preprocessor if start else None, limits
    )
    n_features = max(n_features, 1)  # preparing refuses empty vectors, and says why
    config = _build_config(options, start)
    if config.k and config.k > n_rows:  # the fit says so, which tells more than a refusal for memory
        config = replace(config, k=n_rows)
    config = _expect_least_k(config, source, options, n_rows)
    always_ends_at_max_iter = config.algorithm == "sampled" and options.time_limit is None
    if n_iterations and config.history and not always_ends_at_max_iter:
        config = replace(config, max_iter=min(n_iterations, config.iteration_limit))
    # A table's width is only a bound, and a narrower one may keep a path where this one would not.
    config = _request_path(
        config, options, n_rows, n_features, any_output, min_features=1 if isinstance(source, Table) else n_features
    )
    shape = _shape_of(source, n_rows, n_features, config)
    if isinstance(source, Sparse):
        fitting = sparse_engine.memory_needed(source.values, n_features, config, resources)
        sample = bound_sparse_sample_bytes(source.values, shape.k, resources)
    else:
        fitting = engine.memory_needed(n_rows, n_features, replace(config, distances=True), itemsize, resources)
        sample = bound_sample_bytes(n_rows, n_features, itemsize, isinstance(source, Table))
    path = engine.history_memory(n_features, config)
    needed = _add_answer_memory(fitting, shape, footprint, options, held=path + sample + 3 * 8 * shape.k * n_features)
    return needed + path * any_output  # storing the path joins it into one array


def memory_to_predict(
    source: Source,
    model: Model,
    options: Options,
    limits: Limits = DEFAULT_LIMITS,
    resources: Resources = DEFAULT_RESOURCES,
) -> int:
    """Return the most bytes that `predict` and writing its output take, beyond the source itself."""
    footprint = estimate_footprint(source, options, model.preprocessor, limits)
    shape = Shape(source, footprint.rows, footprint.n_features, len(model.centers), model.metric)
    m = options.nearest or 0
    if isinstance(source, Sparse):
        is_dense = sparse_engine.needs_dense_rows(model.metric, model.scaling)
        labelling = sparse_engine.memory_to_predict(source.values, model.centers, m, is_dense, resources)
    elif m:
        labelling = engine.memory_to_find_nearest(shape.rows, shape.n_features, shape.k, m, resources)
    else:
        labelling = engine.memory_to_predict(shape.rows, shape.n_features, shape.k, model.metric, resources)
    labelling += 24 * shape.rows * (model.prices is not None)
    # The scores take less room than one more of the nearest centres.
    shape = shape._replace(n_nearest=m + ("anomalies" in options.include))
    held = 0 if isinstance(source, Sparse) else bound_sample_bytes(shape.rows, shape.n_features, 8, False)  # the checks
    held += 12 * shape.n_nearest * (shape.rows + source.rows * isinstance(source, Picture))
    if options.output in ("json", "npz"):
        shape = shape._replace(k=0)  # the reply holds no centres
    return _add_answer_memory(labelling, shape, footprint, options.including("distances"), held)


def memory_to_write(source: Source, model: Model, options: Options) -> int:
    """Return the most bytes that writing a stored outcome takes, beyond what is read of it."""
    footprint = estimate_footprint(source, options, model.preprocessor, DEFAULT_LIMITS)
    shape = Shape(source, footprint.rows, footprint.n_features, len(model.centers), model.metric, MAX_FRAMES)
    return _add_answer_memory(0, shape, footprint, options.model_copy(update={"include": ()}))


def _expect_least_k(config: Config, source: Source, options: Options, n_rows: int) -> Config:
    """`size_max` may call for many clusters. A column of weights is not yet read, so its k is a generous guess."""
    if config.given_k or not config.size_max:
        return config
    total = options.weights.sum() if isinstance(options.weights, np.ndarray) else source.rows
    least = n_rows / _ROWS_PER_CLUSTER_GUESS if isinstance(options.weights, str) else total / config.size_max
    return replace(config, k_min=max(config.k_min or 1, int(min(n_rows, max(1, least + 1)))))


def _add_answer_memory(engine_bytes: int, shape: Shape, footprint: Footprint, options: Options, held: int = 0) -> int:
    """When the answer is made, the engine has let go of all but `held` and each row's label and distance."""
    n_rows, n_features, itemsize, copies = footprint
    held += 12 * n_rows
    if isinstance(shape.source, Picture):  # The result has them for each pixel too.
        held += shape.source.rows * (12 if "distances" in options.include else 4)
    answering = held + memory_to_answer(shape, options.include, options.output)
    return max(engine_bytes, answering) + copies * itemsize * n_rows * n_features


def _shape_of(source: Source, n_rows: int, n_features: int, config: Config) -> Shape:
    return Shape(source, n_rows, n_features, config.likely_k, config.metric, engine.count_snapshots(config))


def _request_path(
    config: Config, options: Options, n_rows: int, n_features: int, any_output: bool, min_features: int | None = None
) -> Config:
    """Have the fit keep the centres of its iterations wherever they may be drawn."""
    if any_output:
        config = replace(config, distances=True)
    if options.output in ("plot", "steps"):
        return replace(config, max_snapshots=_MAX_SNAPSHOTS)
    if any_output and n_rows * (min_features or n_features) <= _MAX_DATA_VALUES_FOR_A_PATH:
        affordable = _MAX_UNASKED_PATH_VALUES // (config.likely_k * n_features)
        return replace(config, max_snapshots=min(max(affordable, 2), _MAX_SNAPSHOTS))
    return config


def _build_config(options: Options, start: Model | None) -> Config:
    if start and options.k not in ("auto", len(start.centers)):
        raise BadOptionError(f"k is {options.k}, but the model in 'start_from' has {len(start.centers)} centres.")
    if start and options.scale != "auto":
        raise BadOptionError("Option 'scale' cannot go with 'start_from': the model sets it.")
    algorithm, metric = options.resolve_defaults(start.metric if start else None)
    include = options.include
    config = Config(
        k=None if options.k == "auto" else options.k,
        k_min=options.k_min,
        k_max=options.k_max,
        size_min=options.size_min,
        size_max=options.size_max,
        balanced=options.balanced,
        search_k="k" in options.model_fields_set,
        algorithm=algorithm,
        metric=metric,
        init=options.init,
        init_range=options.init_range,
        seed=options.seed,
        n_init=options.n_init,
        max_iter=options.max_iter,
        tol=options.tol,
        sample_rate=options.sample_rate,
        empty=options.empty,
        device=options.device,
        distances="distances" in include or "profile" in include or options.output in ("csv", "parquet"),
        metrics="metrics" in include,
        stability="stability" in include,
        history="history" in include,
    )
    if start is None:
        return config
    counts = start.counts if config.algorithm == "online" else None
    return replace(config, init=start.centroids, init_weights=counts, scale=start.scaling or "none")


def _adapt_preprocessor(model: Model, source: Source) -> Preprocessor:
    if isinstance(source, Sparse):
        return choose_first_index(source, model.preprocessor, model.centroids)
    return model.preprocessor


def _check_centroids_fit(n_features: int, config: Config) -> None:
    """A small sparse matrix can have centroids that no machine holds, and a local call has no memory budget."""
    import psutil

    needed = 8 * config.likely_k * n_features * (2 + config.max_snapshots)  # The model and the result each have them.
    if needed > psutil.virtual_memory().total:
        raise TooLargeError(
            f"{config.likely_k:,} centroids of {n_features:,} columns would take {needed / 2**30:,.0f} GiB, "
            "which is more than this machine has. Use fewer clusters or columns."
        )


def _adapt_to_prepared(config: Config, prepared: Prepared, start: Model | None, control: Control) -> Config:
    """Take the metric and scaling that preparation chose, and give any first centres the rows' own logs and caps."""
    init, preprocessor = config.init, prepared.preprocessor
    if preprocessor.on_globe and not start:
        config = replace(config, metric="haversine")
    if isinstance(init, np.ndarray):
        init = match_init_columns(init, preprocessor.features or []) if init.dtype.names else init
        if init.shape[1] == preprocessor.width and preprocessor.compresses:  # The engine refuses other widths.
            init = preprocessor.compress(init)
    with kernel_errors_translated():
        scale = config.scale if start else choose_scaling(prepared, control)
    return config if init is config.init and scale is config.scale else replace(config, init=init, scale=scale)


def _restore_units(fitted: Fit, prepared: Prepared, config: Config) -> None:
    """Undo the logs and wraps in the centroids and their path. A medoid is its row as it came, before any cap."""
    if (preprocessor := prepared.preprocessor).compresses:
        for centroids in (fitted.centroids, *(each.centroids for each in fitted.path)):
            preprocessor.expand(centroids)
        if fitted.medoids is not None and config.metric != "cosine":
            fitted.centroids[:] = prepared.dense[fitted.medoids]


def _adapt_to_picture(config: Config, picture: Picture, warnings: list[str]) -> Config:
    """An image is clustered as its distinct colours, which may be fewer than k though it has pixels enough."""
    colors = int(np.count_nonzero(picture.counts))
    if config.k and colors < config.k <= picture.rows and isinstance(config.init, str):
        warnings.append(f"The image has only {counted(colors, 'distinct colour')}, so k is {colors}, not {config.k}.")
        config = replace(config, k=colors)
    return replace(config, weights_are_counts=True)


def _expand_to_rows(values: Numbers, source: Source) -> Numbers:
    """Give each pixel of an image the value of its colour. Other sources have a value for each row already."""
    return values[source.inverse.ravel()] if isinstance(source, Picture) else values


def _describe(fitted: Fit, prepared: Prepared, config: Config, options: Options, control: Control) -> Outcome[Result]:
    """The result has arrays of its own, so that editing it leaves the model as it is."""
    source, scaling = prepared.source, fitted.scaling
    model = Model(
        fitted.centroids, fitted.centers, fitted.cluster_weights, config.metric, scaling, prepared.preprocessor
    )
    if fitted.prices is not None and fitted.prices.any():
        model.prices = fitted.prices.copy()
    result = Result(
        k=len(fitted.centroids),
        sizes=fitted.sizes,
        error=fitted.error,
        inertia=fitted.inertia,
        iterations=fitted.iterations,
        stopped=fitted.stopped,
        algorithm=config.algorithm,
        metric="haversine" if config.metric == "haversine" else None,
        device=fitted.device,
        seed=config.seed,
        seconds=0.0,
        warnings=prepared.warnings + fitted.warnings,
        features=prepared.preprocessor.features,
        centroids=fitted.centroids.copy(),
        prices=fitted.prices,
        medoids=fitted.medoids,
        scaling=model.describe_scaling(),
        columns=prepared.columns,
        k_scores=[asdict(score) for score in fitted.k_scores] if fitted.k_scores else None,
        metrics=asdict(fitted.metrics) if fitted.metrics else None,
        stability=fitted.stability,
        labels=_expand_to_rows(fitted.labels, source),
    )
    if "history" in options.include:
        result.set_history(cancellable(fitted.path, control))
    if "distances" in options.include and fitted.distances is not None:
        result.distances = _expand_to_rows(fitted.distances, source)
    if isinstance(source, Picture) and fitted.medoids is not None:
        result.medoids = source.first_pixels(fitted.medoids)
    outcome = Outcome(
        result, prepared, model, fitted.labels, fitted.distances, control, fitted.path, predict=engine.predict
    )
    add_views(outcome, options.include)
    return outcome
