"""What the methods that work on the host take, over and above their back end."""

from kmeansd_kernels.algorithms.medians import SCRATCH_VALUES
from kmeansd_kernels.algorithms.medoids import sample_size
from kmeansd_kernels.algorithms.metrics import exact_limit
from kmeansd_kernels.algorithms.swaps import USUAL_PASSES
from kmeansd_kernels.native.cloud import table_bytes
from kmeansd_kernels.native.threads import thread_count
from kmeansd_kernels.plan import Plan

_BYTES_PER_ROW = {"online": 32, "medians": 40, "medoids": 64}
# A sample has a labeller of its own, and `online` has sums of its own. Up to 70 and 6 were measured.
_BYTES_PER_CENTER_VALUE = {"sampled": 96, "online": 24}
_BYTES_PER_SAMPLED_VALUE = 24  # three float64 copies at the peak


def method_memory(count: int, width: int, plan: Plan) -> int:
    """In bytes. Metrics are computed after the method has let go of its own memory."""
    fitting = count * _BYTES_PER_ROW.get(plan.algorithm, 0)
    fitting += plan.likely_k * width * _BYTES_PER_CENTER_VALUE.get(plan.algorithm, 0)
    if plan.algorithm == "medians" or (plan.algorithm, plan.metric) == ("medoids", "manhattan"):
        fitting += min(thread_count() * SCRATCH_VALUES * 8, 2 * count * width * 8)
    if plan.algorithm == "medoids":
        pool = min(count, 2 * sample_size(plan.likely_k, width)) + plan.likely_k
        fitting += pool * (width + 4) * _BYTES_PER_SAMPLED_VALUE + table_bytes(pool, width, USUAL_PASSES)
    scored = min(count, exact_limit(width))
    scoring = count * 32 + scored * width * _BYTES_PER_SAMPLED_VALUE + table_bytes(scored, width, 1)
    return max(fitting, scoring if plan.metrics else 0)
