"""What the methods that work on the host take, over and above their back end."""

from kmeansd_kernels.algorithms.medians import SCRATCH_VALUES
from kmeansd_kernels.algorithms.medoids import sample_size
from kmeansd_kernels.algorithms.metrics import exact_limit
from kmeansd_kernels.algorithms.swaps import USUAL_PASSES
from kmeansd_kernels.config import Config
from kmeansd_kernels.native.pairwise import table_bytes
from kmeansd_kernels.native.parallel import thread_count

_BYTES_PER_ROW = {"online": 32, "medians": 40, "medoids": 64}
# A sample has a labeller of its own, and `online` has sums of its own. Up to 70 and 6 were measured.
_BYTES_PER_CENTER_VALUE = {"sampled": 96, "online": 24}
_BYTES_PER_SAMPLED_VALUE = 24  # three float64 copies at the peak


def method_memory(count: int, n_features: int, config: Config) -> int:
    """In bytes. Metrics are computed after the method has let go of its own memory."""
    fitting = count * _BYTES_PER_ROW.get(config.algorithm, 0)
    fitting += config.likely_k * n_features * _BYTES_PER_CENTER_VALUE.get(config.algorithm, 0)
    if config.algorithm == "medians" or (config.algorithm, config.metric) == ("medoids", "manhattan"):
        fitting += min(thread_count() * SCRATCH_VALUES * 8, 2 * count * n_features * 8)
    if config.algorithm == "medoids":
        pool = min(count, 2 * sample_size(config.likely_k, n_features)) + config.likely_k
        fitting += pool * (n_features + 4) * _BYTES_PER_SAMPLED_VALUE + table_bytes(pool, n_features, USUAL_PASSES)
    scored = min(count, exact_limit(n_features))
    scoring = count * 32 + scored * n_features * _BYTES_PER_SAMPLED_VALUE + table_bytes(scored, n_features, 1)
    return max(fitting, scoring if config.metrics else 0)
