"""The thresholds of the CPU back ends. They decide time and memory, never a label.

No figures are on record for them, so take each as a judgement, whose comment gives the reasoning. An earlier form of
the choice between filters was set at a measured break-even, but that measurement was not kept.
"""

import math

from numba.extending import register_jitable

# Threads.
CYCLES_PER_SECOND = 2.5e9  # This is a typical server core.
MIN_CYCLES_PER_THREAD = 100_000  # Waking a thread costs about this much.

# Work is counted by `pass_work`.
WORK_PER_SECOND = 2e10
MAX_SMALL_WORK = 2_000_000  # A pass then takes about 0.1 ms, which Python's overhead would rival.
SMALL_WORK_DIVISOR = 6  # Seeding runs compiled only on small rows. Without it, the tuned back end pays off sooner.

# Each filter pays more for a row than the one before it, and less for a distance: float32, int16, Yinyang.
# With few features, quantizing costs more than one pass saves, so int16 waits until rows keep moving.
MIN_FEATURES_TO_START_IN_INT16 = 64
MIN_MOVED_SHARE_FOR_INT16 = 1 / 200
MIN_FEATURES_FOR_SCORE_MARGIN = 128  # From here on, the int16 bounds are loose enough to repay a second, tighter one.


def prefers_yinyang(n_features: int, k: int) -> bool:
    """Its bounds must be kept up for every row, which only many long distances repay."""
    return (n_features - 4) * max(k - 16, 0) >= 5600


def prefers_int16(n_features: int, k: int) -> bool:
    """The more centres share the cost of quantizing a row, the fewer features it takes to repay it."""
    return n_features >= (12 if k >= 64 else 20)


def int16_is_too_coarse(n_rows: int, n_features: int, k: int, n_rechecked: float) -> bool:
    """Whether the float64 distances of one pass cost more than a whole pass in float32 would.

    Tight clusters that lie far apart cause this. Past 256 features, float32 sums err as much as int16 does.
    """
    return n_features <= 256 and n_rechecked * (20 + n_features / 3) > n_rows * (k + 8) * n_features / 10


# The float32 filter gives up dot products for a pass once they leave more than one row in this many ambiguous.
ROWS_PER_AMBIGUOUS_ROW = 48
MIN_FEATURES_FOR_PRODUCTS = 4  # With fewer, the squared norms cost what the products save.
# Neighbour lists take k² distances to make, so they need many rows for each centre.
MIN_ROWS_PER_NEIGHBOUR_LIST = 16
NEIGHBOUR_PAUSE_PASSES = 12  # They go unused for this long after deciding under a third of the rows that tried them.

# Caps on memory that only adds speed, in bytes. Rows past the first are quantized again in each pass.
# Past the second, Yinyang's groups grow.
MAX_CACHE_BYTES = 384 << 20
MAX_BOUNDS_BYTES = 256 << 20
MEMORY_DIVISOR = 8  # Neither takes more than one part in this many of the fit's memory.
MAX_STORED_SQ_DISTS = 1 << 22  # More could rival the data in size, and a draw needs few of them.

# Pairwise distances. Float32 dot products repay their set-up from this many features on.
MIN_FEATURES_FOR_PAIRWISE_PRODUCTS = 32
MAX_TABLE_ROWS = 6400  # A table of all their distances takes 164 MB.
MIN_TABLE_WORK = 256  # This is features × uses. Below it, computing a distance again is as cheap as storing it.

# Longer passes gain nothing from skipping Python, and the other threads stop spinning during their updates.
# Without this limit, 6,000 × 3,072 with k = 20 took a quarter longer (`python -m benchmarks.lloyd --suite awkward`).
MAX_WORK_FOR_COMPILED_STEPS = 2e8


def group_size(k: int, n_features: int) -> int:
    """Return the centres in a Yinyang group. Small groups skip more distances, and large ones keep fewer bounds."""
    return math.isqrt(32 * k // n_features)


@register_jitable  # type: ignore[untyped-decorator]
def pass_work(n_rows: int, n_features: int, k: int) -> int:
    """Return the work of a pass that skips no row. The added terms stand for the costs of a row and of a distance."""
    return n_rows * (k + 4) * (n_features + 2)


@register_jitable  # type: ignore[untyped-decorator]
def limit_steps(max_steps: int, max_seconds: float, work: int) -> int:
    """Return how many passes of this much work fit both limits. Compiled code has no clock to read."""
    if work > MAX_WORK_FOR_COMPILED_STEPS:
        return 0
    return int(max(min(max_steps, max_seconds * WORK_PER_SECOND / work), 0))
