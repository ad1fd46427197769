"""The tuned CPU back end.

Distances are first found in low precision, with a known error. Rows that this cannot decide are settled in float64,
and rows whose bounds show that they cannot have moved are skipped.
"""

from kmeansd_kernels.backends.cpu.rows import CpuRows
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric


class CpuBackend(Backend):
    device = "cpu"

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        return CpuRows(points, metric, control)
