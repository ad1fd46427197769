"""The thresholds of the scores that judge a finished fit (`tests/kernels/test_scores.py` and `test_stability.py`)."""

import math

SILHOUETTE_ROWS_PER_CLUSTER = 4  # A row's mean distance to a cluster is estimated from no fewer, if it has them.

RESAMPLES = 20  # Overlaps vary by up to 0.2 between resamples, so their mean is good to about 0.05.
STABILITY_ROWS = 2000  # More would make almost any border recur, and cost more than the fit.
STABILITY_ROWS_PER_CLUSTER = 15  # so that a small cluster is lost from a resample only if it is really that small
MAX_K_FOR_FRESH_STARTS = 30  # With more centres, one k-means++ start almost never beats a searched minimum.
RESAMPLE_STEPS = 25  # Lloyd steps
RESAMPLE_ROUNDS = 2  # of breathing. With none, wine at k = 6 scored up to 0.2 above refits by scikit-learn.
UNSTEADY = 0.6  # Hennig (2007): a cluster whose mean overlap is lower should not be trusted.


def davies_bouldin_clusters(k: int, n_features: int, seconds: float) -> int:
    """Each cluster is compared with all k: one slow core does about 2e9 / (columns / 6 + 5) pairs in a second."""
    return math.floor(min(k, max(2_000, seconds * 2e9 / (n_features / 6 + 5) / k)))
