"""Ids of stored things: the kind, and 128 random bits. Also the names of aliases."""

import re
import secrets
from typing import Literal

from kmeansd.schema.errors import BadInputError, quoted

Kind = Literal["dataset", "model", "job", "result"]

_ID = re.compile(r"(dataset|model|job|result)_[0-9a-f]{32}")
_ALIAS = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
ALIAS_RULE = "up to 64 ASCII letters, digits, dots, hyphens and underscores, of which the first is a letter or digit"


def new_id(kind: Kind) -> str:
    return f"{kind}_{secrets.token_hex(16)}"


def kind_of(identifier: str) -> str | None:
    """Return None unless the text is one of our ids, which are safe in a path."""
    match = _ID.fullmatch(identifier)
    return match[1] if match else None


def is_alias(text: str) -> bool:
    """Tell whether the text can be an alias's name. Those are safe in a URL and a header, and never an id."""
    return bool(_ALIAS.fullmatch(text)) and not kind_of(text)


def check_alias(name: str) -> None:
    if not is_alias(name):
        raise BadInputError(f"{quoted(name)} cannot be an alias. A name is no id, and has {ALIAS_RULE}.")
