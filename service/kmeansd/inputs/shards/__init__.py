"""Reads shards as one source that is never joined in memory.

A vector file is read here too, as a single shard, since only its name tells its format.
"""

import resource
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kmeansd.inputs.shards.files import are_parquet
from kmeansd.inputs.shards.matrices import read_matrices
from kmeansd.inputs.source import Source
from kmeansd.schema.errors import TooLargeError, kernel_errors_translated
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

MAX_SHARDS = 30_000  # Each is mapped, and Linux allows a process 65,530 mappings by default.
_SPARE_DESCRIPTORS = 512


def limit_own_shards(paths: Sequence[Path]) -> Limits:
    return Limits.for_own_file(sum(each.stat().st_size for each in paths))


def read_shards(paths: Sequence[Path], limits: Limits, control: Control | None = None) -> Source:
    control = control or Control()
    allow_open_files(len(paths))
    with kernel_errors_translated():
        if not are_parquet(paths):
            return read_matrices(paths, limits, control)
        from kmeansd.inputs.shards.tables import read_tables

        return read_tables(paths, limits, control)


def allow_open_files(n_shards: int) -> None:
    """Each mapping keeps a file descriptor, and the usual soft limit of 1,024 is fewer than many datasets need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    hard_count = 4 * MAX_SHARDS if hard == resource.RLIM_INFINITY else hard
    if n_shards > (limit := min(MAX_SHARDS, max(hard_count - _SPARE_DESCRIPTORS, hard_count // 2))):
        raise TooLargeError(f"There are {n_shards:,} shards; the limit here is {limit:,}. Write fewer, larger ones.")
    if 8 * n_shards > soft != resource.RLIM_INFINITY:
        with suppress(ValueError):  # macOS has a lower cap than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard_count), hard))
