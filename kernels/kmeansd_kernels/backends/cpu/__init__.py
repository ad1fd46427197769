"""The tuned CPU back end.

Distances are first found in low precision, with a known error. Rows that this cannot decide are settled in float64,
and rows whose bounds show that they cannot have moved are skipped.
"""

from kmeansd_kernels.backends.cpu.rows import CpuRows
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch


class CpuBackend(Backend):
    device = "cpu"

    def load(self, points: Points, norm: int, watch: Watch) -> Rows:
        return CpuRows(points, norm, watch)
