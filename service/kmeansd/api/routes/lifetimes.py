"""Temporary datasets, jobs and models, which is how the web page leaves nothing behind."""

from contextlib import suppress

from fastapi import APIRouter, Request
from pydantic import ValidationError

from kmeansd.api import openapi
from kmeansd.api.body import Body
from kmeansd.api.routes import KNOWN_QUERY
from kmeansd.api.service import ServiceDependency
from kmeansd.schema.errors import BadInputError, BadOptionError
from kmeansd.schema.records import MAX_LIFETIME_SECONDS, Renewal

_MAX_BODY_BYTES = 2**13  # A hundred ids fit, even if the JSON is indented.

router = APIRouter(prefix="/v1/lifetimes", tags=["Lifetimes"], dependencies=[KNOWN_QUERY])


def read_lifetime(request: Request) -> int | None:
    """Return the seconds for which the request's dataset, job or model is to be kept, or None if it is to stay."""
    if (text := request.headers.get("kmeansd-lifetime")) is None:
        return None
    with suppress(ValueError):
        if 1 <= (seconds := int(text)) <= MAX_LIFETIME_SECONDS:
            return seconds
    raise BadOptionError(f"The header Kmeansd-Lifetime takes whole seconds, from 1 to {MAX_LIFETIME_SECONDS}.")


@router.put("", summary="Renew or end temporary things", status_code=204, openapi_extra=openapi.RENEWAL)
async def renew(request: Request, service: ServiceDependency) -> None:
    """A dataset, job or model that is stored with the header `Kmeansd-Lifetime: SECONDS` is temporary.

    No list shows it, and the server deletes it once that time is up. This sets the time that each has left, and 0
    deletes it. An id that is gone or is not temporary is passed over.
    """
    body = await Body.begin(request, _MAX_BODY_BYTES, service.settings.body_timeout_seconds)
    try:
        renewal = Renewal.model_validate_json(body.head)
    except ValidationError:
        raise BadInputError(
            f"The body must have a list of 'ids', and 'seconds' from 0 to {MAX_LIFETIME_SECONDS}."
        ) from None
    await service.look_up(lambda store: store.renew(renewal.ids, renewal.seconds))
