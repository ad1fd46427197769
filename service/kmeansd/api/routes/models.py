"""Stored models. Predicting with one is in `clustering`."""

from fastapi import APIRouter, Request, Response

from kmeansd.api.routes import KNOWN_QUERY, PAGE_SIZE, Cursor, Id, Limit
from kmeansd.api.service import RequestContext, ServiceDependency
from kmeansd.runtime.archive import to_json
from kmeansd.schema.records import ModelDetail, ModelSummary, Page

_DETAIL_BYTES_PER_VALUE = 64  # the model, and its text in parts and whole

router = APIRouter(prefix="/v1/models", tags=["Models"], dependencies=[KNOWN_QUERY])


@router.get("", summary="List models")
async def list_models(
    service: ServiceDependency, limit: Limit = PAGE_SIZE, cursor: Cursor = None
) -> Page[ModelSummary]:
    return await service.look_up(lambda store: store.models.page(limit, cursor))


@router.get("/{id}", summary="Read a model", response_model=ModelDetail)
async def get_model(identifier: Id, request: Request, service: ServiceDependency) -> Response:
    def describe(context: RequestContext) -> Response:
        summary = service.store.models.get(identifier)
        context.claim.resize(_DETAIL_BYTES_PER_VALUE * summary.k * summary.columns)
        return Response(
            to_json(service.store.models.describe(identifier), context.control), media_type="application/json"
        )

    return await service.run_on_thread(await service.receive_body(request), describe)


@router.delete("/{id}", summary="Delete a model", status_code=204)
async def delete_model(identifier: Id, service: ServiceDependency) -> None:
    """Jobs that start from it still run."""
    await service.look_up(lambda store: store.models.delete(identifier))
