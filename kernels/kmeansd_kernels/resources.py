"""What a fit may use: threads, memory and a Dask cluster."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """A container's CPU quota hides no cores, but threads beyond it would spend the quota on waiting for each other."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _cpu_quotas())])


def _cpu_quotas() -> Iterator[float]:
    """Yield the quota, in cores, of each cgroup that holds this process."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. In a container the root may be the only level that is mounted.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in (Path(group), *Path(group).parents):
            folder = CGROUP_ROOT / controllers / level.relative_to("/")
            with suppress(ValueError):  # The files are absent, or say "max".
                quota, period = map(int, " ".join(_read(folder / name) for name in names).split())
                if quota > 0:
                    yield quota / period


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""


@dataclass(frozen=True, slots=True)
class Resources:
    threads: int = usable_cores()
    memory_bytes: int = sys.maxsize  # Caches that only add speed take a share of this.
    scheduler: str | None = None  # the address of a Dask cluster


DEFAULT_RESOURCES = Resources()
