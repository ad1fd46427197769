"""Runs any filter's passes on the threads, and takes Lloyd steps between them.

The steps are taken in compiled code because returning to Python costs as much as a small pass.
"""

from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers
from kmeansd_kernels.backends.cpu.hamerly_float32 import HamerlyFloat32
from kmeansd_kernels.backends.cpu.hamerly_int16 import HamerlyInt16
from kmeansd_kernels.backends.cpu.passes import Pass, label_batch, new_scratch, update_centers
from kmeansd_kernels.backends.cpu.transform import move_centers
from kmeansd_kernels.backends.cpu.yinyang import Yinyang
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.backends.means import cluster_means, leaves_empty
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, halted, may_reopen, next_part, reopen, rows_of_part
from kmeansd_kernels.native.simd import pointer
from kmeansd_kernels.native.sums import apply_changes

# Importing the filters here also puts their source in the digest that names these kernels' machine code.
Filter = HamerlyFloat32 | HamerlyInt16 | Yinyang

# `n_moved` is the last pass's, if its changes were applied here and no step followed.
# `out_of_range` says that the last step left the transform's range, so its pass has not been run.
OUTCOME = np.dtype([("n_steps", np.int64), ("n_moved", np.int64), ("out_of_range", np.bool_)], align=True)


class Stepping(NamedTuple):
    centers: Floats  # (k, n_features); each step overwrites them
    max_steps: int
    min_shift: float
    outcome: Numbers  # (1,) of OUTCOME


@kernel
def prepare_pass(state: Filter, current: Pass) -> None:
    update_centers(state, current)


@kernel
def run_passes(parts: Parts, state: Filter, current: Pass, stepping: Stepping) -> None:
    """Every thread runs this. The caller's thread takes the steps, while the others wait for more parts."""
    scratch = new_scratch(state, current)
    while True:
        _label_parts(parts, state, current, scratch)
        if stepping.outcome[0].n_steps == stepping.max_steps or not may_reopen(parts) or not _step(current, stepping):
            return
        prepare_pass(state, current)
        reopen(parts)


@inline
def _label_parts(parts: Parts, state: Filter, current: Pass, scratch: Any) -> None:
    part = first_part(parts)
    while part >= 0:
        row, stop = rows_of_part(parts, part)
        while row < stop:
            row = label_batch(state, current, scratch, parts, part, row, stop)
            if halted(parts):
                return
        part = next_part(parts)


@kernel
def _step(current: Pass, stepping: Stepping) -> bool:
    """Move the centres to their means, unless Python must see this assignment. Return whether a pass should follow."""
    outcome = stepping.outcome[0]
    sums, weights, n_moved, lost_precision = apply_changes(current.sums, current.reader.n_features)
    totals = Totals(sums, weights, n_moved, 0, 0.0)
    means, shift = cluster_means(stepping.centers, totals, False)
    if lost_precision or shift <= stepping.min_shift or leaves_empty(totals):
        outcome.n_moved = n_moved
        return False
    for at in range(means.size):
        pointer(stepping.centers, 0)[at] = pointer(means, 0)[at]
    outcome.n_steps += 1
    current.rechecks[0].n_tied = 0
    outcome.out_of_range = not move_centers(current.centers, stepping.centers, current.transform, current.metric)
    return not outcome.out_of_range
