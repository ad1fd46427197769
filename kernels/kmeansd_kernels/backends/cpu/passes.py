"""What a filter is given for one pass over the rows, and the three functions that it must supply."""

from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Labels, Numbers
from kmeansd_kernels.backends.cpu.int16 import QuantizedCache
from kmeansd_kernels.backends.cpu.transform import Centers, Transform
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.parallel import Parts
from kmeansd_kernels.native.reader import Reader
from kmeansd_kernels.native.simd import pointer
from kmeansd_kernels.native.sums import ClusterSums, move_row

# Threads count without locks, so they may lose counts. A count above zero stays above zero, which is all that matters.
RECHECK_COUNTS = np.dtype([("n_tied", np.int64), ("n_distances", np.int64)], align=True)


class Pass(NamedTuple):
    reader: Reader
    transform: Transform
    cache: QuantizedCache
    centers: Centers
    sums: ClusterSums
    labels: Labels  # -1 before the first pass
    rechecks: Numbers  # (1,) of RECHECK_COUNTS
    metric: int
    fresh: bool  # The bounds hold nothing yet, so no row may be skipped.


# A filter is a named tuple of the arrays that last from pass to pass. Compiled code finds its versions of these
# functions by its type: see `native.jit.implements`.


def update_centers(state: Any, current: Pass) -> None:
    """Take in the centres' latest move. One thread calls this before each pass."""


def new_scratch(state: Any, current: Pass) -> Any:
    """Allocate one thread's working space."""


def label_batch(state: Any, current: Pass, scratch: Any, parts: Parts, part: int, start: int, stop: int) -> Any:
    """Label as many rows from `start` on as suit the filter, and return the row at which to go on.

    It must call `set_label` in the order of the rows. The cluster sums then round alike under every filter.
    """


@inline
def set_label(current: Pass, part: int, row: int, label: int) -> None:
    stored = pointer(current.labels, row)
    if stored[0] != label:
        move_row(current.reader, current.sums, part, row, stored[0], label)
        stored[0] = label
