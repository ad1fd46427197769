"""Arrow's and NumPy's loops release the GIL, so threads share the work on a large table."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

_CELLS_WORTH_THREADS = 500_000
_ROWS_WORTH_THREADS = 5_000  # short columns take little but Python
_MAX_THREADS = 8  # each holds a column of floats


def threads_for(rows: int, columns: int) -> int:
    is_small = rows < _ROWS_WORTH_THREADS or rows * columns < _CELLS_WORTH_THREADS
    return 1 if is_small else min(int(pa.cpu_count()), _MAX_THREADS)


def map_over(work: Callable[[T], R], items: Sequence[T], rows: int, columns: int) -> list[R]:
    if (threads := threads_for(rows, columns)) == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def map_batches(work: Callable[[int, pa.RecordBatch], R], cells: pa.Table, most_rows: int | None = None) -> list[R]:
    """`work` is given each batch's first row number, and the batch."""
    batches = cells.to_batches(most_rows)
    starts = accumulate((batch.num_rows for batch in batches), initial=0)
    placed = list(zip(starts, batches, strict=False))
    return map_over(lambda each: work(*each), placed, *cells.shape)
