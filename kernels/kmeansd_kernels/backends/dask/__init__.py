"""The sharded back end on a Dask cluster, with one shard on each worker.

Only the passes over the rows happen there. The algorithm, and its work on samples, stay in the calling process.
"""

from typing import NamedTuple


class Member(NamedTuple):
    """One of a cluster's workers."""

    threads: int
    has_gpu: bool  # it was started with --resources GPU=1
