"""Skips rows whose labels cannot have changed. G. Hamerly, "Making k-means even faster", 2010.

A row's slack is a lower bound on how much farther its second centre is than its own, in the filter's units.
While it stays above 0 the label holds. Otherwise the row is stale. Every step here rounds towards less slack.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import Labelling, RowList, append_rows
from kmeansd_kernels.backends.gpu.kernels.exact import raise_to_norm, take_root
from kmeansd_kernels.backends.reference import DeviceArray


class Centers(NamedTuple):
    upcoming: DeviceArray  # (k, n_features), float64: for the next assignment
    current: DeviceArray
    by_column: DeviceArray  # (n_features, k): the current ones again
    drifts: DeviceArray  # (k,), float32: how far each centre last moved
    max_drift: DeviceArray  # in its first value
    k: int
    n_features: int


@triton.jit
def advance_centers(
    centers: Centers, metric: tl.tensor, scale: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Make the upcoming centres the current ones, and record how far each drifts."""
    for start in range(tl.program_id(0) * ROWS, centers.k, tl.num_programs(0) * ROWS):
        center = start + tl.arange(0, ROWS)
        sq_dists = tl.zeros((ROWS, COLUMNS), tl.float64)
        for first in range(0, centers.n_features, COLUMNS):
            column = (first + tl.arange(0, COLUMNS)[None, :]).to(tl.int64)
            cell = center[:, None].to(tl.int64) * centers.n_features + column
            inside = (center[:, None] < centers.k) & (column < centers.n_features)
            upcoming = tl.load(centers.upcoming + cell, inside, 0.0)
            sq_dists += raise_to_norm(upcoming - tl.load(centers.current + cell, inside, 0.0), metric)
            tl.debug_barrier()  # All threads must read before any writes, as in `relabel`.
            tl.store(centers.current + cell, upcoming, inside)
            tl.store(centers.by_column + column * centers.k + center[:, None], upcoming, inside)
        sq_dist = tl.sum(sq_dists, 1) + 1e-300  # Squares may underflow.
        drift = (take_root(sq_dist, metric) * scale * (1 + 2**-20)).to(tl.float32) + 1e-30
        tl.store(centers.drifts + center, drift, center < centers.k)
        tl.atomic_max(centers.max_drift, tl.max(drift), sem="relaxed")


@triton.jit
def list_stale_rows(
    n_rows: tl.tensor, labelling: Labelling, centers: Centers, stale: RowList, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Take its own centre's drift and the greatest drift from each row's slack, and list the rows with none left."""
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        valid = row < n_rows
        label = tl.load(labelling.labels + row, valid, -1)
        drift = tl.load(centers.drifts + label, label >= 0, float("inf")) + tl.load(centers.max_drift)
        slack = (tl.load(labelling.slacks + row, valid, 0.0) - drift) * (1 - 2**-22)
        tl.debug_barrier()  # All threads must read before any writes, as in `relabel`.
        tl.store(labelling.slacks + row, slack, valid)
        append_rows(stale, row, valid & (slack <= 0))
