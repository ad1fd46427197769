"""The endpoints, with a module for each resource. This one has the parameters that they share."""

from collections.abc import Collection, Iterable
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from kmeansd.schema.errors import BadOptionError, quoted, suggestion

Id = Annotated[str, Path(alias="id")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
Cursor = Annotated[int | None, Query(ge=0, le=2**63 - 1, description="The `next` of the page before.")]
PAGE_SIZE = 100


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    if unknown := set(given).difference(known):
        hint = suggestion(min(unknown), known) or f" This endpoint takes {', '.join(known) or 'none'}."
        raise BadOptionError(f"Unknown option {quoted(min(unknown))}.{hint}")


async def _refuse_unknown_query(request: Request) -> None:
    """FastAPI would ignore an unknown parameter, so a filter that we lack would seem to match everything."""
    if request.method != "POST":  # its query holds options, which are checked with its body
        refuse_unknown(request.query_params, [each.alias for each in request.scope["route"].dependant.query_params])


KNOWN_QUERY = Depends(_refuse_unknown_query)
