"""Parameters that the endpoints of datasets, jobs and models share."""

from typing import Annotated

from fastapi import Path, Query

Id = Annotated[str, Path(alias="id")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
Cursor = Annotated[int | None, Query(ge=0, le=2**63 - 1, description="The `next` of the page before.")]
PAGE_SIZE = 100
