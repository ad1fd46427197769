"""The two endpoints that answer at once: cluster and predict.

A request that takes about a millisecond runs on the event loop, where it costs half of what it would on a thread.
Both are reached through `Shortcut`, so they take the request and no other parameter.
"""

from contextlib import nullcontext

from fastapi import APIRouter, Request, Response

from kmeansd import outputs, pipeline
from kmeansd.api import documents
from kmeansd.api.intake import read_if_trivial, read_into_memory, rows_of
from kmeansd.api.replies import answer_reply
from kmeansd.api.service import Service, Work, service_of
from kmeansd.inputs.source import Matrix, Source
from kmeansd.model import Model
from kmeansd.outputs.outcome import Outcome
from kmeansd.schema.options import Options
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels.control import Control

_BRIEF_FIT_PRODUCTS = 20_000  # values × k
_BRIEF_FIT_CLUSTERS = 16
_BRIEF_FIT_OPTIONS = frozenset({"k", "algorithm", "init", "seed", "scale", "weights", "empty", "output"})
_BRIEF_PREDICTION_PRODUCTS = 1_000_000

router = APIRouter(tags=["Clustering"])


@router.post("/v1/cluster", summary="Cluster rows", openapi_extra=documents.CLUSTER)
async def cluster(request: Request) -> Response:
    """Answers when done, and stores nothing unless `save` is set. Hanging up stops the fit."""
    service = await service_of(request)
    body = await service.body_of(request)
    read = read_if_trivial(service, body)
    if read and isinstance(read.source, Matrix) and _is_brief(read.source, read.options) and service.ready.is_set():
        return _reply(
            pipeline.run(read.source, read.options, control=Control(resources=service.resources)), read.options
        )

    def fit(work: Work) -> Response:
        asked = read or read_into_memory(service, body, work)
        return _fit(service, *rows_of(service, asked, work), asked.options, work)

    return await service.perform(body, fit)


@router.post("/v1/models/{id}/predict", summary="Label new rows", openapi_extra=documents.PREDICT)
async def predict(request: Request) -> Response:
    """Each row's nearest centroid and its distance, after the model's preprocessing. Columns are matched by name."""
    service, identifier = await service_of(request), request.path_params["id"]
    body = await service.body_of(request)
    recent = service.crew.store.models.recent(identifier) if service.crew else None
    model = recent or await service.look_up(lambda store: store.models.open(identifier))
    read = read_if_trivial(service, body)
    if read and not isinstance(read.source, str) and _is_brief_prediction(read.source, model, read.options):
        if isinstance(read.source, Matrix) and (answer := await service.batcher.label(identifier, model, read.source)):
            return answer_reply(answer, read.options.output, outputs.write_result(answer, read.options.output))
        return _predict(service, identifier, model, read.source, read.options, Control(resources=service.resources))

    def label(work: Work) -> Response:
        asked = read or read_into_memory(service, body, work)
        asked.options.check_for_prediction()  # before its options go into the estimate
        source, held = rows_of(service, asked, work)
        work.claim.resize(
            held + pipeline.memory_to_predict(source, model, asked.options, service.limits, service.resources)
        )
        return _predict(service, identifier, model, source, asked.options, work.control)

    return await service.perform(body, label)


def _fit(service: Service, source: Source, held: int, options: Options, work: Work) -> Response:
    start = service.store.models.open(options.start_from) if options.start_from else None
    work.claim.resize(held + pipeline.memory_needed(source, options, start, service.limits, service.resources))
    outcome = pipeline.run(source, options, start=start, control=work.control, limits=service.limits)
    with service.store.models.adding(outcome.model) if options.save else nullcontext() as identifier:
        outcome.result.model = identifier
        return _reply(outcome, options)


def _predict(
    service: Service, identifier: str, model: Model, source: Source, options: Options, control: Control
) -> Response:
    outcome = pipeline.predict(source, model, options, control=control, limits=service.limits)
    outcome.result.model = identifier
    return _reply(outcome, options)


def _reply(outcome: Outcome[Result | Prediction], options: Options) -> Response:
    return answer_reply(outcome.result, options.output, outputs.write(outcome, options.output))


def _is_brief(matrix: Matrix, options: Options) -> bool:
    return (
        isinstance(options.k, int)
        and options.k <= _BRIEF_FIT_CLUSTERS
        and options.k * matrix.values.size <= _BRIEF_FIT_PRODUCTS
        and options.algorithm in ("auto", "batch")
        and options.output in ("json", "npz")
        and options.model_fields_set <= _BRIEF_FIT_OPTIONS
    )


def _is_brief_prediction(source: Source, model: Model, options: Options) -> bool:
    return (
        source.rows * model.centers.size <= _BRIEF_PREDICTION_PRODUCTS
        and options.output in ("json", "npz")
        and options.model_fields_set <= {"output"}
    )
