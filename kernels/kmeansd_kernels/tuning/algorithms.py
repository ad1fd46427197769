"""The thresholds of the algorithms. Work is in the units of `Matrix.pass_work`.

They are judgements, not measurements: no sweep of a single one is on record. Each group gives its reasoning, and names
the benchmark that shows the effect of a change.
"""

import math

# Lloyd's loop (`python -m benchmarks.lloyd`)
SECONDS_BETWEEN_CHECKS = 0.05  # A back end iterates alone for this long, so progress and cancellation feel prompt.
PASS_TIME_MARGIN = 1.25  # The next pass may take this many times as long as the last.
RESEED_CANDIDATES_PER_CENTER = 8  # These are enough to pick new centres that lie apart, without a pass for each.
MAX_LATE_TIE_WORK = 2e7  # tied rows × centres × columns: about 10 ms, which may be spent past the time limit
# Writing a history as JSON takes about half of this, as measured on one slow core.
HISTORY_SECONDS_PER_STEP, HISTORY_SECONDS_PER_VALUE = 1e-5, 1e-7

# Coresets and starts (`python -m benchmarks.quality`)
ROUGH_CENTERS, ROWS_PER_ROUGH_CENTER = 32, 32  # A few centres show which rows are far out, for one cheap pass.
OUTLIER_SQ_DIST = 100  # times the mean squared distance, so ten times as far out as a typical row
OUTLIER_SHARE = 0.25  # Outliers that take more of the draws than this hide the small clusters.
MAX_LAYERS, MAX_CENTERS_PER_LAYER = 4, 32  # Each layer of outliers costs a pass.
SURE_DRAWS = 20  # A cluster that expects this many draws is missed with a chance of exp(-20).
SEEDING_ROWS_PER_CENTER, MIN_SEEDING_ROWS = 24, 4096  # k-means++ needs only a row from each cluster, not its mean.
MAX_EXACT_PAIR_WORK = 1 << 25  # rows² × columns, up to which `farthest` can afford to compare all pairs

# `auto` (`python -m benchmarks.quality`). Gains are shares of one cluster's mean cost, since one misplaced centre
# matters less to the whole as k grows.
MIN_STEP_GAIN, MIN_ROUND_GAIN = 5e-4, 3e-3  # to go on with Lloyd steps, and to count a round of breathing a success
START_STEPS, COMPARISON_STEPS = 12, 3  # Lloyd steps that rank starts, and that rank minima found on other rows
STEPS_AFTER_ADDING, STEPS_AFTER_MERGING = 4, 25  # in a round of breathing; only the second descent is judged
MAX_STARTS, MAX_PATIENCE = 10, 12  # The quality aimed at is that of ten restarts.
MAX_SUBSAMPLES, SUBSAMPLE_STARTS, SUBSAMPLE_PATIENCE = 4, 2, 3  # Four short searches stand for those ten starts.
MAX_ROUNDS, BREATHING_WORK = 50, 4e9  # On huge inputs, the effort stops growing.
FREE_WORK = 1e6  # Rounds within this work cost too little to notice.
MAX_CORESET_ROWS = 32_768  # unless k needs more
GREEDY_MAX_FEATURES, GREEDY_MAX_CENTERS = 8, 200  # Up to these, a row is itself a good new centre, and cheap to pick.
SPLIT_REACH = 0.35  # Otherwise a new centre goes this far from an old one toward a row.
MIN_COMPONENTS, MAX_COMPONENTS = 24, 128  # A search after PCA runs on the host, so it must be light.
MIN_PCA_REDUCTION = 3  # PCA must divide the columns by this to repay its passes.
PCA_PRODUCTS_PER_SECOND = 3e9  # rows × columns × components, on one slow core


def min_search_rows(k: int) -> int:
    """With fewer rows, a search would fit the chance of the sample."""
    return max(1500, 60 * k)


def search_rows(n_rows: int, n_features: int, k: int) -> int:
    """A centre with more coordinates needs more rows to pin it down."""
    rows_per_cluster = min(max(25 * n_features, 60), 400)
    return max(min(max(n_rows // 8, k * rows_per_cluster), MAX_CORESET_ROWS), min_search_rows(k))


def search_starts(k: int, sampling_ratio: int) -> int:
    """With few centres, minima differ throughout, and only a fresh start leads from one to another."""
    return min(max(40 * min(sampling_ratio, 3) // k, 1), MAX_STARTS)


# `sampled` (`python -m benchmarks.paper`, which measures the rate: 0.1 is best there, as in the paper)
DEFAULT_SAMPLE_RATE, MIN_SAMPLED_ROWS_PER_CLUSTER = 0.1, 50  # With fewer rows, a mean is mostly noise.


def medoid_search_rows(k: int, n_features: int) -> int:
    """FasterPAM compares all pairs, so the sample shrinks beyond 72 columns."""
    return max(min(10_000, math.isqrt(int(8e9 / (n_features + 8)))), 8 * k)


def exact_silhouette_rows(n_features: int, seconds: float = math.inf) -> int:
    """The silhouette compares all pairs too: one slow core does about 5e9 of pairs × (columns + 8) in a second."""
    in_time = math.sqrt(max(seconds, 0) * 5e9 / (n_features + 8))
    return int(max(2_000, min(20_000, 8_000_000 // n_features, in_time)))


MIN_PATIENCE = 3  # A round of breathing is random, so a few may fail before one helps.
MIN_SUBSAMPLE_RATIO = 3  # Restarting on subsamples saves little unless the coreset is this many times their size.


def patience_after_restarts(k: int) -> int:
    """Each restart has breathed already, so few centres are left to mend."""
    return 1 + k // 5


def centers_added(k: int) -> int:
    """Return the centres that a round of breathing adds. More clusters have more that may be misplaced."""
    return min(k + 1, 6 + k // 12)
