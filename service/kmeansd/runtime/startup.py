"""What a server and a worker each do before their first fit."""

from collections.abc import Callable

from kmeansd.runtime.settings import Settings
from kmeansd_kernels import engine


def warm_up(settings: Settings, announce: Callable[[str], None]) -> None:
    if settings.threads:
        engine.set_threads(settings.threads)
    engine.set_memory(settings.max_memory_bytes)
    engine.warm_up(announce)
