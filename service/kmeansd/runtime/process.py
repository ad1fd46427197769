"""For the processes that are ours: the command, the server and its workers. A library call changes none of this."""

import os
import sys

from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources


def local_resources(threads: int | None = None) -> Resources:
    """Return what a fit with no server may use. It has no memory budget, and the environment names its cluster."""
    scheduler = os.environ.get("KMEANSD_DASK_SCHEDULER", "").strip() or None
    return Resources(threads or DEFAULT_RESOURCES.threads, scheduler=scheduler)


def keep_lean() -> None:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # it gives freed memory back, and reads CSV faster
    sys.meta_path.insert(0, _SkipUnneeded)


class _SkipUnneeded:
    """PyArrow imports pandas, and Numba SciPy, wherever they are installed. That takes longer than a small fit."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(name, name=name)
