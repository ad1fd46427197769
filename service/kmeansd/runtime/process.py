"""What a process takes from its environment, short of loading a server's settings."""

import os

from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources


def local_resources(threads: int | None = None) -> Resources:
    """Return what a fit with no server may use. It has no memory budget, and the environment names its cluster."""
    scheduler = os.environ.get("KMEANSD_DASK_SCHEDULER", "").strip() or None
    return Resources(threads or DEFAULT_RESOURCES.threads, scheduler=scheduler)


def use_system_allocator() -> None:
    """Choose Arrow's allocator that gives freed memory back, and reads CSV faster. A library call leaves it alone."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
