"""Stored models. Predicting with one is in `clustering`."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from kmeansd.api import openapi
from kmeansd.api.intake import read_model_upload
from kmeansd.api.replies import file_reply
from kmeansd.api.routes import KNOWN_QUERY, PAGE_SIZE, Cursor, Limit, refuse_unknown
from kmeansd.api.routes.lifetimes import read_lifetime
from kmeansd.api.service import RequestContext, ServiceDependency
from kmeansd.runtime.archive import to_json
from kmeansd.schema.records import ModelDetail, ModelSummary, Page
from kmeansd.storage.disk import require_disk_space

_DETAIL_BYTES_PER_VALUE = 64  # the model, and its text in parts and whole

ModelName = Annotated[str, Path(alias="id", description=openapi.MODEL_NAME)]

router = APIRouter(prefix="/v1/models", tags=["Models"], dependencies=[KNOWN_QUERY])


@router.post("", summary="Store a model's file", status_code=201, openapi_extra=openapi.MODEL_UPLOAD)
async def upload_model(request: Request, response: Response, service: ServiceDependency) -> ModelSummary:
    """Takes a `.model` file, as `kmeansd fit --save`, a result's `save` or `/v1/models/{id}/file` wrote it."""
    lifetime = read_lifetime(request)
    body = await service.receive_body(request)

    def store(context: RequestContext) -> ModelSummary:
        content, model = read_model_upload(service, body, context)
        refuse_unknown(body.fields(), ())
        require_disk_space(service.settings.data_dir, len(content))
        return service.store.models.add_file(content, model, lifetime)

    summary = await service.run_on_thread(body, store)
    response.headers["Location"] = f"{router.prefix}/{summary.id}"
    return summary


@router.get("", summary="List models")
async def list_models(
    service: ServiceDependency, limit: Limit = PAGE_SIZE, cursor: Cursor = None
) -> Page[ModelSummary]:
    return await service.look_up(lambda store: store.models.page(limit, cursor))


@router.get("/{id}", summary="Read a model", response_model=ModelDetail)
async def get_model(name: ModelName, request: Request, service: ServiceDependency) -> Response:
    def describe(context: RequestContext, identifier: str) -> Response:
        summary = service.store.models.get(identifier)
        context.claim.resize(_DETAIL_BYTES_PER_VALUE * summary.k * summary.columns)
        return Response(
            to_json(service.store.models.describe(identifier), context.control), media_type="application/json"
        )

    body = await service.receive_body(request)
    return await service.run_on_thread(
        body, lambda context: service.store.models.follow(name, partial(describe, context))
    )


@router.get("/{id}/file", summary="Download a model", response_class=Response, openapi_extra=openapi.MODEL_FILE)
async def download_model(name: ModelName, service: ServiceDependency) -> Response:
    """The `.model` file, for `kmeansd.predict`, the command, or another server's `POST /v1/models`."""
    identifier, file = await service.look_up(lambda store: store.models.open_file(name))
    return file_reply(file, f"{identifier}.model")


@router.delete("/{id}", summary="Delete a model", status_code=204)
async def delete_model(name: ModelName, service: ServiceDependency) -> None:
    """Jobs that start from it still run. It is refused, with 409, while an alias names it."""
    await service.look_up(lambda store: store.models.delete(name))
