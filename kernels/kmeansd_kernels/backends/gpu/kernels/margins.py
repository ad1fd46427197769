"""Skipping settled rows (G. Hamerly, "Making k-means even faster", 2010).

A row's margin is a lower bound on how much farther its second centre is than its own, in the filter's units. While
it stays above 0 the label cannot change. Every step here rounds towards a smaller margin.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import Labelling, RowList, append_rows
from kmeansd_kernels.backends.gpu.kernels.exact import distance_of, powered
from kmeansd_kernels.backends.reference import DeviceArray


class Centers(NamedTuple):
    coming: DeviceArray  # (k, width), float64: for the next assignment
    current: DeviceArray
    by_column: DeviceArray  # (width, k): the current ones again
    drifts: DeviceArray  # (k,), float32: how far each came
    widest_drift: DeviceArray  # in its first value
    k: int
    n_features: int


@triton.jit
def advance_centers(
    centers: Centers, norm: tl.tensor, scale: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:  # fmt: skip
    """The coming centres become the current ones."""
    for start in range(tl.program_id(0) * ROWS, centers.k, tl.num_programs(0) * ROWS):
        center = start + tl.arange(0, ROWS)
        sq_dists = tl.zeros((ROWS, COLUMNS), tl.float64)
        for first in range(0, centers.n_features, COLUMNS):
            column = (first + tl.arange(0, COLUMNS)[None, :]).to(tl.int64)
            cell = center[:, None].to(tl.int64) * centers.n_features + column
            inside = (center[:, None] < centers.k) & (column < centers.n_features)
            coming = tl.load(centers.coming + cell, inside, 0.0)
            sq_dists += powered(coming - tl.load(centers.current + cell, inside, 0.0), norm)
            tl.debug_barrier()  # as in `relabel`
            tl.store(centers.current + cell, coming, inside)
            tl.store(centers.by_column + column * centers.k + center[:, None], coming, inside)
        sq_dist = tl.sum(sq_dists, 1) + 1e-300  # squares underflow
        drift = (distance_of(sq_dist, norm) * scale * (1 + 2**-20)).to(tl.float32) + 1e-30
        tl.store(centers.drifts + center, drift, center < centers.k)
        tl.atomic_max(centers.widest_drift, tl.max(drift), sem="relaxed")


@triton.jit
def list_unsettled(
    count: tl.tensor, labelling: Labelling, centers: Centers, unsettled: RowList, ROWS: tl.constexpr
) -> None:  # fmt: skip
    """Charge each margin with the drift of its centre and the widest of all."""
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        live = row < count
        label = tl.load(labelling.labels + row, live, -1)
        charge = tl.load(centers.drifts + label, label >= 0, float("inf")) + tl.load(centers.widest_drift)
        margin = (tl.load(labelling.margins + row, live, 0.0) - charge) * (1 - 2**-22)
        tl.debug_barrier()  # as in `relabel`
        tl.store(labelling.margins + row, margin, live)
        append_rows(unsettled, row, live & (margin <= 0))
