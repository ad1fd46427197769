"""Stored models. Predicting with one is in `clustering`."""

from fastapi import APIRouter, Request, Response

from kmeansd.api.parameters import KNOWN_QUERY, PAGE_SIZE, Cursor, Id, Limit
from kmeansd.api.service import TheService, Work
from kmeansd.runtime.archive import to_json
from kmeansd.schema.records import ModelDetail, ModelSummary, Page

_DETAIL_BYTES_PER_VALUE = 64  # the model, and its text in parts and whole

router = APIRouter(prefix="/v1/models", tags=["Models"], dependencies=[KNOWN_QUERY])


@router.get("", summary="List models")
async def list_models(service: TheService, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> Page[ModelSummary]:
    return await service.look_up(lambda store: store.models.page(limit, cursor))


@router.get("/{id}", summary="Read a model", response_model=ModelDetail)
async def get_model(identifier: Id, request: Request, service: TheService) -> Response:
    def describe(work: Work) -> Response:
        summary = service.store.models.get(identifier)
        work.claim.resize(_DETAIL_BYTES_PER_VALUE * summary.k * summary.columns)
        return Response(to_json(service.store.models.detail(identifier), work.control), media_type="application/json")

    return await service.perform(await service.body_of(request), describe)


@router.delete("/{id}", summary="Delete a model", status_code=204)
async def delete_model(identifier: Id, service: TheService) -> None:
    """Jobs that start from it still run."""
    await service.look_up(lambda store: store.models.delete(identifier))
