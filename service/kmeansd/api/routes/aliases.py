"""Aliases: names by which callers reach a model, so that it can be replaced without touching them."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import ValidationError

from kmeansd.api import openapi
from kmeansd.api.body import Body
from kmeansd.api.routes import KNOWN_QUERY, PAGE_SIZE, Cursor, Limit
from kmeansd.api.service import ServiceDependency
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.ids import ALIAS_RULE
from kmeansd.schema.records import Alias, AliasTarget, Page

_MAX_BODY_BYTES = 2**12

Name = Annotated[str, Path(description=f"It has {ALIAS_RULE}.")]

router = APIRouter(prefix="/v1/aliases", tags=["Aliases"], dependencies=[KNOWN_QUERY])


@router.get("", summary="List aliases")
async def list_aliases(service: ServiceDependency, limit: Limit = PAGE_SIZE, cursor: Cursor = None) -> Page[Alias]:
    return await service.look_up(lambda store: store.aliases.page(limit, cursor))


@router.put("/{name}", summary="Point an alias at a model", openapi_extra=openapi.ALIAS)
async def set_alias(name: Name, request: Request, service: ServiceDependency) -> Alias:
    """Makes or moves it. The name then works wherever a model's id does, on every server within a second."""
    body = await Body.begin(request, _MAX_BODY_BYTES, service.settings.body_timeout_seconds)
    try:
        target = AliasTarget.model_validate_json(body.head)  # FastAPI would also require a Content-Type.
    except ValidationError:
        raise BadInputError("""The body must name a model and nothing else, as in {"model": "model_..."}.""") from None
    return await service.look_up(lambda store: store.aliases.point(name, target.model))


@router.get("/{name}", summary="Read an alias")
async def get_alias(name: Name, service: ServiceDependency) -> Alias:
    return await service.look_up(lambda store: store.aliases.get(name))


@router.delete("/{name}", summary="Remove an alias", status_code=204)
async def delete_alias(name: Name, service: ServiceDependency) -> None:
    """Its model stays."""
    await service.look_up(lambda store: store.aliases.delete(name))
