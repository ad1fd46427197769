"""The tuned CPU back end.

A *filter* labels rows from low-precision distances whose error is bounded, and skips rows that cannot have moved.
A row that the error leaves *ambiguous* is rechecked in float64. docs/exactness.md derives the bounds.

There are three filters: `hamerly_float32`, `hamerly_int16` and `yinyang`. `assigner` chooses one, and `driver` runs it.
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
