"""Arrow's and NumPy's loops release the GIL, so threads share the work on a large table."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

_CELLS_WORTH_THREADS = 500_000
_MOST_THREADS = 8  # each holds a column of floats


def map_over(work: Callable[[T], R], items: Sequence[T], cells: int) -> list[R]:
    if cells < _CELLS_WORTH_THREADS:
        return list(map(work, items))
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
        return list(pool.map(work, items))
