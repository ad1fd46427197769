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
    except OSError as error:
        if error.filename != str(draft):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # the draft's name would mean nothing
    finally:
        draft.unlink(missing_ok=True)
