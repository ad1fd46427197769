"""The constants of fits under size limits. They were fitted on the cases of `python -m benchmarks.size_limits`."""

FEW_FEATURES = 8  # With no more, a cluster borders only a few others, so a change of price spreads slowly.
MANY_FEATURES = 32
FEW_ROWS_PER_CLUSTER = 32  # With fewer, rough prices are noise: they cost up to 40% more inertia on letter.

# The exact assignment.
MAX_DISTINCT_SHARE = 0.98  # Merging fewer duplicates than this leaves is not worth a copy of the rows.
MAX_MISPLACED_SHARE = 0.02  # With more rows misplaced, the last prices are a worse start than the first.

# Rough prices.
MAX_RELISTINGS = 4
PROBE_ROWS_PER_CLUSTER = 16
PROBE_NOISE = 0.25  # By chance alone, such a sample has an excess of about 0.1.
WON_SHARE = 0.6  # of its size, which a needy cluster's new price aims for, since its rivals' fall too
MAX_STEP_OVER_SQ_DIST = 4
MAX_SWEEPS, SLOW_SWEEP = 16, 0.85  # A sweep that keeps more of the excess than this is the last.
ROUGH_EXCESS = 0.01

# The search.
HEAT, MAX_PENALTY = 1.2, 1.0  # The penalty gained about 0.2% on letter, and up to 7% on skin.
ANNEALED_SHARE = 0.7  # of a descent's steps
MIN_ANNEALED_STEPS = 8
SEARCH_TOL = 2e-5
MIN_EXCESS_FOR_RESTARTS = 0.02  # Where the free fit nearly meets the limits, no other start comes close to it.
SMALL_CLUSTER = 0.1  # of the mean size
SEARCH_SECONDS, LEVEL_SECONDS, LLOYD_SECONDS = 0.04, 0.06, 0.03  # by `estimate_step_seconds`, never by the clock
RESAMPLE_STEPS, RESAMPLING_SECONDS = 12, 0.5

# Lloyd's iterations.
NO_SHIFT = 1e-24  # A shift of this share of the cost is the rounding of the means.
LARGE_SHIFT = 0.02  # After one of this share, prices are estimated again on samples.

# Limits on weight. Each reach is the rows of a cluster that may move, and the neighbours that they may move to.
PACKING_REACHES = (48, 8), (48, 8), (256, 32), (1024, 256)
FIRST_PENALTY = 0.01  # of a cluster's mean squared distance. It starts low, so that cheap exchanges come first.
MAX_PACKED_ITERATIONS, PACKED_TOL = 30, 1e-4


def count_arcs(k: int, n_features: int) -> int:
    """Return the length of a shortlist. Shorter ones take more rounds to prove an assignment optimal."""
    return min(k, 8 if min(k, n_features) > MANY_FEATURES else 4)


def allow_arcs(n_usual: int) -> int:
    """Past this, unused arcs are dropped. Dropping them from a sample of places took eight times the rounds."""
    return max(2 * n_usual, 2**20)


def count_spare_arcs(n_rows: int) -> int:
    """Return how many arcs one round may add."""
    return max(n_rows, 2**18)


def allow_excess(n_rows: int, k: int, n_features: int) -> float:
    """Return the excess that a step of the search may leave. With few columns, it would pile up in one region."""
    return 0.1 if n_features > FEW_FEATURES and n_rows >= FEW_ROWS_PER_CLUSTER * k else 0.0


def is_worth_bisecting(n_rows: int, k: int, n_features: int, free_excess: float) -> bool:
    """The flow carries the excess along paths of about √k clusters. With many columns they are short.

    The bound is where bisection began to lower the inertia, on places, skin and normal rows.
    """
    return _has_long_paths(n_rows, k, n_features) and free_excess * k**0.5 > 2


def _has_long_paths(n_rows: int, k: int, n_features: int) -> bool:
    return n_features <= (MANY_FEATURES if n_rows < FEW_ROWS_PER_CLUSTER * k else FEW_FEATURES)


def is_redrawing_better(k: int, n_features: int, free_excess: float, slack: float) -> bool:
    """On clumped rows, the free fit's centres would have far to go. `slack` is the nearer limit's gap to the mean size.

    With equal sizes and k from 50 to 400, redrawn centres ended up to 11% lower than a bisection's, on places and skin.
    With a slack of a quarter, they ended up to 27% higher.
    """
    return n_features <= FEW_FEATURES and free_excess > 0.3 and (k < 50 or (slack < 0.1 and k < 512))


def relaxation(n_features: int) -> float:
    return 1.7 if n_features <= MANY_FEATURES else 1.4


def seed_reach(n_features: int) -> float:
    """A redrawn centre lies this far from a free centre toward one of its rows."""
    return 1.0 if n_features <= FEW_FEATURES else 0.5


def is_worth_probing(n_rows: int, k: int, n_features: int) -> bool:
    """A probe saves whole passes where centres crowd each other off the shortlists."""
    return n_features > MANY_FEATURES and k > 4 * count_arcs(k, n_features) and n_rows > 6 * PROBE_ROWS_PER_CLUSTER * k


def estimate_step_seconds(n_rows: int, k: int, n_features: int) -> float:
    """It is within about twice the time on one Zen 5 core."""
    return 3e-4 + 4e-8 * k * k + 1e-9 * n_rows * (70 + n_features + k * (n_features + 16) / 100)


def estimate_exact_seconds(n_rows: int, k: int, n_features: int) -> float:
    return 8 * estimate_step_seconds(n_rows, k, n_features)


def list_sample_sizes(n_rows: int, k: int, n_features: int) -> list[int]:
    """With many columns, a mean of few rows is mostly noise."""
    sizes, size = [], k * max(32 + 4 * n_features, 2000 // k)
    while 3 * size <= n_rows:
        sizes.append(size)
        size *= 4
    return sizes


def plan_first_level(n_rows: int, k: int, n_features: int, is_sample: bool) -> tuple[int, int]:
    """Return the steps of each descent, and the number of starts."""
    affordable = int(SEARCH_SECONDS / estimate_step_seconds(n_rows, k, n_features))
    least = 16 if _has_long_paths(n_rows, k, n_features) else 6
    n_steps = 20 if is_sample else min(max(4 * affordable, least), 20)
    return n_steps, min(max(affordable // n_steps, 1 + is_sample), 8)


def count_steps(n_rows: int, k: int, n_features: int) -> int:
    return min(int(LEVEL_SECONDS / estimate_step_seconds(n_rows, k, n_features)), 40)


def count_finalists(n_rows: int, k: int, n_features: int) -> int:
    """With many columns a sample ranks the starts poorly, so two go on to all the rows where that is cheap."""
    return 2 if n_features > FEW_FEATURES and count_steps(n_rows, k, n_features) >= 20 else 1


def count_iterations(n_rows: int, k: int, n_features: int) -> int:
    return min(max(int(LLOYD_SECONDS / estimate_step_seconds(n_rows, k, n_features)), 1), 300)


def count_resamples(n_rows: int, k: int, n_features: int) -> int:
    """The command and the page ask for stability unbidden, and `size_max` may call for thousands of clusters."""
    return max(int(RESAMPLING_SECONDS / (RESAMPLE_STEPS * estimate_step_seconds(n_rows, k, n_features))), 3)


def count_packing_steps(k: int, attempt: int) -> int:
    return 5000 + 100 * k if attempt else 500 + 30 * k


def allow_packing_work(k: int) -> float:
    """A unit is about a nanosecond."""
    return 1e8 + 2e6 * k
