"""A user's file appears whole or not at all."""

import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import IO

Writer = Callable[[IO[bytes]], object]


def replace_file(path: Path, writer: Writer) -> None:
    path = path.resolve()
    draft = path.with_name(f".kmeansd-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            writer(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
