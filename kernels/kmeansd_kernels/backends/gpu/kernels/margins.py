"""Skipping settled rows (G. Hamerly, "Making k-means even faster", 2010).

A row's margin is a lower bound on how much farther its second centre is than its own, in the filter's units. While
it stays above 0 the label cannot change. Every step here rounds towards a smaller margin.
"""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, RowList, append_rows
from kmeansd_kernels.backends.gpu.kernels.exact import distance_of, paired_gaps


@triton.jit
def measure_drifts(
    centers: DevicePoints, previous: tl.tensor, norm: tl.tensor, scale: tl.tensor, drifts: tl.tensor,
    widest: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    for start in range(tl.program_id(0) * ROWS, centers.length, tl.num_programs(0) * ROWS):
        center = start + tl.arange(0, ROWS)
        live = center < centers.length
        gap = paired_gaps(centers, center, live, previous, center, norm, COLUMNS) + 1e-300  # squares underflow
        drift = (distance_of(gap, norm) * scale * (1 + 2**-20)).to(tl.float32) + 1e-30
        tl.store(drifts + center, drift, live)
        tl.atomic_max(widest, tl.max(drift), sem="relaxed")


@triton.jit
def list_unsettled(
    count: tl.tensor, labels: tl.tensor, former: tl.tensor, margins: tl.tensor, drifts: tl.tensor, widest: tl.tensor,
    unsettled: RowList, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Charge each margin with the drift of its centre and the widest of all. Keeps the labels as `former`."""
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        live = row < count
        label = tl.load(labels + row, live, -1)
        charge = tl.load(drifts + label, label >= 0, float("inf")) + tl.load(widest)
        margin = (tl.load(margins + row, live, 0.0) - charge) * (1 - 2**-22)
        tl.store(former + row, label, live)
        tl.store(margins + row, margin, live)
        append_rows(unsettled, row, live & (margin <= 0))
