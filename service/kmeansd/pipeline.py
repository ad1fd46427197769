"""The middle of the one path: `inputs` reads and prepares, this module fits and describes, `outputs` writes."""

import time
from dataclasses import asdict, replace
from typing import cast

import numpy as np

from kmeansd.errors import BadOptionError, counted, kernel_errors_translated
from kmeansd.inputs.prepare import Footprint, footprint_of, prepare
from kmeansd.inputs.recipe import Prepared
from kmeansd.inputs.source import Picture, Source, Table
from kmeansd.limits import DEFAULT_LIMITS, Limits
from kmeansd.model import Model
from kmeansd.options import COLUMN_CHOICES, Options
from kmeansd.outcome import Outcome
from kmeansd.outputs.views import add_views
from kmeansd.result import KScore, Metrics, Prediction, Result, Step
from kmeansd_kernels import engine
from kmeansd_kernels import fit as kernel_fit
from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.fit import Fit
from kmeansd_kernels.plan import Plan
from kmeansd_kernels.watch import Watch

_SMALL_ENOUGH_FOR_HISTORY = 1_000_000  # values
_REPLY_BYTES_PER_ROW = 24  # for labels; distances take as much again


def run(
    source: Source,
    options: Options,
    *,
    start: Model | None = None,
    watch: Watch | None = None,
    limits: Limits = DEFAULT_LIMITS,
    any_output: bool = False,
) -> Outcome[Result]:
    """Prepare, fit and describe. `start` is the model that `start_from` names.

    With `any_output`, the outcome also holds what outputs other than `options.output` need.
    """
    began = time.perf_counter()
    prepared = prepare(source, options, start.recipe if start else None, limits)
    plan = _plan(options, prepared.recipe.kind == "table", start)
    if any_output:
        plan = replace(plan, distances=True, history=plan.history or prepared.values.size <= _SMALL_ENOUGH_FOR_HISTORY)
    if isinstance(source, Picture):
        plan = _for_picture(plan, source, prepared.warnings)
    if options.time_limit is not None:
        watch = watch or Watch()
        watch.start_clock(options.time_limit)
    with kernel_errors_translated():
        fitted = engine.cluster(prepared.values, plan, prepared.weights, watch)
    outcome = _describe(fitted, prepared, plan, options)
    outcome.result.seconds = round(time.perf_counter() - began, 6)
    return outcome


def predict(
    source: Source, model: Model, options: Options, *, watch: Watch | None = None, limits: Limits = DEFAULT_LIMITS
) -> Outcome[Prediction]:
    options.check_for_prediction()
    if model.recipe.kind == "table":
        options.refuse(COLUMN_CHOICES, "cannot go with this model, which knows its columns by name")
    prepared = prepare(source, options, model.recipe, limits)
    with kernel_errors_translated():
        labels, distances = engine.predict(
            prepared.values, model.centers, model.metric, model.scaling, options.device, watch
        )
    row_distances = _for_each_row(distances, source)
    prediction = Prediction(
        k=len(model.centers),
        error=float(row_distances.sum()) / len(row_distances),
        warnings=prepared.warnings,
        labels=_for_each_row(labels, source),
        distances=row_distances,
    )
    return Outcome(prediction, prepared, model, labels, distances)


def memory_needed(source: Source, options: Options, start: Model | None = None, limits: Limits = DEFAULT_LIMITS) -> int:
    """About the bytes that `run` and writing its output take, beyond the source itself."""
    footprint = footprint_of(source, options, start.recipe if start else None, limits)
    plan = _plan(options, False, start)
    if plan.k and plan.k > footprint.rows:  # the fit says so, which tells more than a refusal for memory
        plan = replace(plan, k=footprint.rows)
    fitting = engine.memory_needed(footprint.rows, footprint.width, replace(plan, distances=True), footprint.itemsize)
    return _with_rows_and_reply(fitting, source, footprint, options, has_distances=bool(start or plan.distances))


def memory_to_predict(source: Source, model: Model, options: Options, limits: Limits = DEFAULT_LIMITS) -> int:
    """The same for `predict`."""
    footprint = footprint_of(source, options, model.recipe, limits)
    labelling = engine.memory_to_predict(footprint.rows, footprint.width, len(model.centers), model.metric)
    return _with_rows_and_reply(labelling, source, footprint, options, has_distances=True)


def _with_rows_and_reply(
    engine_bytes: int, source: Source, footprint: Footprint, options: Options, has_distances: bool
) -> int:
    rows, width, itemsize, copies = footprint
    reply = source.rows * _REPLY_BYTES_PER_ROW * (1 + has_distances)
    needed = max(engine_bytes, reply) + copies * itemsize * rows * width
    if options.output in ("csv", "parquet"):
        needed += 2 * source.cells.nbytes if isinstance(source, Table) else 24 * source.rows * width
    return needed


def _plan(options: Options, is_table: bool, start: Model | None) -> Plan:
    if start is None:
        return options.plan(is_table)
    if options.k not in ("auto", len(start.centers)):
        raise BadOptionError(f"k is {options.k}, but the model in 'start_from' has {len(start.centers)} centres.")
    if options.scale != "auto":
        raise BadOptionError("Option 'scale' cannot go with 'start_from': the model sets it.")
    metric = options.metric or (None if options.algorithm == "medians" else start.metric)
    plan = Options.parse(dict(options) | {"start_from": None, "metric": metric}).plan(is_table)
    counts = start.counts if plan.algorithm == "online" else None
    return replace(plan, init=start.centroids, init_weights=counts, scale=start.scaling or "none")


def _for_picture(plan: Plan, picture: Picture, warnings: list[str]) -> Plan:
    """Folding may leave fewer rows than k, though the image has pixels enough."""
    colors = int(np.count_nonzero(picture.counts))
    if plan.k and colors < plan.k <= picture.rows and isinstance(plan.init, str):
        warnings.append(f"The image has only {counted(colors, 'distinct colour')}, so k is {colors}, not {plan.k}.")
        plan = replace(plan, k=colors)
    return replace(plan, weights_are_counts=True)


def _for_each_row(values: Numbers, source: Source) -> Numbers:
    return values[source.inverse.ravel()] if isinstance(source, Picture) else values


def _describe(fitted: Fit, prepared: Prepared, plan: Plan, options: Options) -> Outcome[Result]:
    source, scaling = prepared.source, fitted.scaling
    result = Result(
        k=len(fitted.centroids),
        sizes=fitted.sizes,
        error=fitted.error,
        inertia=fitted.inertia,
        iterations=fitted.iterations,
        stopped=fitted.stopped,
        algorithm=plan.algorithm,
        device=fitted.device,
        seed=plan.seed,
        seconds=0.0,
        warnings=prepared.warnings + fitted.warnings,
        features=prepared.recipe.features,
        centroids=fitted.centroids,
        medoids=fitted.medoids,
        scaling={"offset": scaling.offset, "scale": scaling.scale} if scaling else None,
        columns=prepared.columns,
        k_scores=[cast(KScore, asdict(score)) for score in fitted.k_scores] if fitted.k_scores else None,
        metrics=cast(Metrics, asdict(fitted.metrics)) if fitted.metrics else None,
        labels=_for_each_row(fitted.labels, source),
    )
    start = _step(fitted.start) if fitted.start else None
    history = list(map(_step, fitted.history)) if fitted.history else None
    if "history" in options.include:
        result.start, result.history = start, history
    if "distances" in options.include and fitted.distances is not None:
        result.distances = _for_each_row(fitted.distances, source)
    if isinstance(source, Picture) and fitted.medoids is not None:
        result.medoids = source.first_pixels(fitted.medoids)
    model = Model(fitted.centroids, fitted.centers, fitted.cluster_weights, plan.metric, scaling, prepared.recipe)
    outcome = Outcome(result, prepared, model, fitted.labels, fitted.distances, history, start)
    add_views(outcome, options.include)
    return outcome


def _step(step: kernel_fit.Step) -> Step:
    return Step(centroids=step.centroids, error=step.error)
