"""The thresholds of the optimum in one column (`python -m benchmarks.one_column`)."""

# The time hardly depends on k. This many distinct values take about a second.
MAX_DISTINCT_VALUES = 5_000_000
CHUNK_ROWS = 2**21  # Rows are sorted so many at a time, which bounds the memory and the wait to cancel.
MAX_VALUES_HELD = MAX_DISTINCT_VALUES + CHUNK_ROWS
# These were measured on one slow core, and doubled.
SECONDS_TO_SORT_A_ROW, SECONDS_TO_SORT_A_WEIGHTED_ROW, SECONDS_PER_VALUE_IN_A_PASS = 5e-8, 2e-7, 1.2e-7
MAX_PENALTY_PER_INERTIA = 1e3  # A larger penalty would round away the last digits of the inertia.
MAX_OFFSET_FOR_BINS = 1e4  # times the column's range; farther from zero, the bins' means would be too rounded
COST_TOLERANCE = 1e-9  # This is above the rounding of a sum of that many distinct values.
MIN_VALUES_PER_BIN = 16  # Two passes over the bins then cost a small part of one over the values.


def count_search_bins(k: int, n_values: int) -> int:
    """The penalties that give k segments span about 3 / k of their size, so a larger k needs finer bins.

    Return 0 if they would be too few to tell much.
    """
    n_bins = min(k * (k + 16), n_values // MIN_VALUES_PER_BIN)
    return n_bins if n_bins >= 4 * k else 0


def count_pruning_bins(k: int, n_values: int) -> int:
    """The share of values that bins leave open grows as k² over their number. Return 0 if that is most."""
    n_bins = min(800 * k, n_values // MIN_VALUES_PER_BIN)
    return n_bins if n_bins >= 2 * k * k else 0
