"""The thresholds of `auto` on sparse rows (`python -m benchmarks.sparse --suite default`).

They were compared on TF-IDF, hashed counts, one-hot rows and planted topics, for k from 20 to 30.
"""

BATCHES = 16  # in a pass. The order of the rows made no difference after the first pass.
PASSES_AFTER_ADDING = 4  # Five, with two after each removal, were no better.
KEPT_SHARE = 0.65  # of the clusters, at each removal
MIN_PASS_GAIN, MAX_PASSES = 2e-5, 50  # The gain is a share of the cost.
CENTERS_TO_DOUBLE_A_PASS = 64
_ROUNDS_WORK, _MAX_ROUNDS = 1e8, 8


def count_grown_clusters(k: int) -> int:
    """At 2.4 k, a third of the runs on TF-IDF missed a group. Large k has less to lose by each one missed."""
    return max(16, 2 * k, min(4 * k, k + 64))


def count_regrown_clusters(k: int) -> int:
    return k + max(8, k // 2)


def count_rounds(pass_work: int) -> int:
    """Later rounds gain little on text, but find the small, far clusters of narrower data."""
    return min(max(int(_ROUNDS_WORK / pass_work), 2), _MAX_ROUNDS)


def search_rows(n_rows: int, k: int) -> int:
    """An eighth of the rows led as low as all of them did, at 85 rows for each of the grown clusters."""
    return max(min(n_rows // 8, 32_768), 80 * count_grown_clusters(k), 4000)
