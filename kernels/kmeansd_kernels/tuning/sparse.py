"""The thresholds of `auto` on sparse rows (`python -m benchmarks.sparse --suite default`).

They were compared on TF-IDF, hashed counts, one-hot rows and planted topics, for k of 3, 8, and 20 to 30.
"""

BATCHES = 16  # in a pass. The order of the rows made no difference after the first pass.
PASSES_AFTER_ADDING = 4  # Five, with two after each removal, were no better.
KEPT_SHARE = 0.65  # of the clusters, at each removal
MIN_PASS_GAIN, MAX_PASSES = 2e-5, 50  # The gain is a share of the cost.
CENTERS_TO_DOUBLE_A_PASS = 64
_ROUNDS_WORK, _MAX_ROUNDS = 1e8, 8
PATIENCE = 3  # rounds in a row that gain nothing
_LOOSE_SHARE = 0.6  # Text keeps over 90% of a random partition's cost, and well-separated groups under 10%.
_FEW_CLUSTERS = 16  # Below it, seven more rounds on 2,000 to 5,000 documents gained under 0.05%.
_MAX_IN_ONE_VECTOR = 5  # Three times this k fits 16 lanes. At k = 3, 9 grown clusters led as low as 16 did.


def count_grown_clusters(k: int) -> int:
    """At 2.4 k, a third of the runs on TF-IDF missed a group. Large k has less to lose by each one missed."""
    return max(8, 3 * k) if k <= _MAX_IN_ONE_VECTOR else max(2 * k, min(4 * k, k + 64))


def count_regrown_clusters(k: int) -> int:
    return k + max(8, k // 2)


def count_rounds(pass_work: int, k: int, cost: float, random_cost: float) -> int:
    """Later rounds find the small, far clusters of narrow data, and gain little on text.

    Text is known by a first round that leaves most of the cost of a random partition.
    """
    if cost > _LOOSE_SHARE * random_cost:
        return 1 if k < _FEW_CLUSTERS else 2
    return min(max(int(_ROUNDS_WORK / pass_work), 2), _MAX_ROUNDS)


def search_rows(n_rows: int, k: int) -> int:
    """An eighth of the rows led as low as all of them did, at 85 rows for each of the grown clusters."""
    return max(min(n_rows // 8, 32_768), 80 * count_grown_clusters(k), 1500)


def prefers_one_pass(n_values: int, k: int, n_features: int) -> bool:
    """Its table is a copy of the centres, which must be small beside the rows."""
    return k <= 32 and k * n_features <= 8 * n_values + 2**18
