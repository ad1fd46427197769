"""Ids of stored things: the kind, and 128 random bits."""

import re
import secrets
from typing import Literal

Kind = Literal["dataset", "model", "job", "result"]

_ID = re.compile(r"(dataset|model|job|result)_[0-9a-f]{32}")


def new_id(kind: Kind) -> str:
    return f"{kind}_{secrets.token_hex(16)}"


def kind_of(identifier: str) -> str | None:
    """Return None unless the text is one of our ids, which are safe in a path."""
    match = _ID.fullmatch(identifier)
    return match[1] if match else None
