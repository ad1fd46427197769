"""The sharded back end on a Dask cluster, with one shard on each worker.

Only the passes over the rows happen there. The algorithm, and its work on samples, stay in the calling process.
"""

from collections.abc import Mapping
from typing import NamedTuple


class WorkerInfo(NamedTuple):
    """One of a cluster's workers."""

    threads: int
    has_gpu: bool  # It was started with --resources GPU=1.


def declares_gpu(resources: Mapping[str, float]) -> bool:
    return resources.get("GPU", 0) >= 1
