"""For the processes that are ours: the command, the server and its workers. A library call changes none of this."""

import os
import sys


def keep_lean() -> None:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # it gives freed memory back, and reads CSV faster
    sys.meta_path.insert(0, _SkipUnneeded)


class _SkipUnneeded:
    """PyArrow imports pandas, and Numba SciPy, wherever they are installed. That takes longer than a small fit."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(name, name=name)
