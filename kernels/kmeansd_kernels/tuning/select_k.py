"""The thresholds of k=auto (`python -m benchmarks.choose_k`). Those with no basis given are judgements."""

import math

USUAL_K_MAX, EXTENDED_K_MAX = 20, 160  # People seldom want more segments, so more are sought only on evidence.
MIN_ROWS_PER_CLUSTER = 15  # to search beyond the usual range
KNEE = 2.0  # The inertia falls this many times as steeply before a knee as after it.
POSSIBLE_KNEE = 1.4  # Wide steps in k blunt a knee, so one this sharp gets a closer look.
SURE_KNEE = 4.0  # More rows or a better search would not flatten a knee this sharp.
NOISE_KNEE = 5.0  # Noise can have knees this sharp, at a small k, when a few columns are far wider than the rest.
# A knee counts only if its silhouette is this share of the best. A sure one may divide groups that lie far apart.
KNEE_SILHOUETTE_SHARE, SURE_KNEE_SILHOUETTE_SHARE = 0.7, 0.6
SILHOUETTE_ROWS, REFINED_SILHOUETTE_ROWS = 400, 1200  # The first are enough to confirm a knee.
# These are silhouettes. Noise reaches 2/3 at most, on a line.
NO_SEPARATION, BEYOND_NOISE = 0.08, 0.75
# A few rows cannot tell two blobs from a long box. At a bend, 60 rows or fewer of plane noise reached 0.53.
BEYOND_NOISE_IN_FEW_ROWS = 0.54
MAX_CLUSTER_SHARE = 0.9  # A few outliers against the rest has a fine silhouette, but is no segmentation.
# In standard deviations, noise itself seldom reaches this gap. That of real clusters shrinks with the root of the
# number of rows, so less is asked of under 150.
SIGNIFICANT_GAP, AMPLE_ROWS = 4.0, 150
GAP_MARGINS = {5: 3.0, 10: 1.7, 20: 1.0}  # After so many draws, a gap is plain if it is this factor from significant.
NOISE_LOG_ODDS = 9.0  # A test of shape rejects true noise about once in exp(9) = 8,000 times.
TOLERATED_KS_DISTANCE = 0.02  # Rounding alone moves a distribution function this much, however many the rows.
MIN_ROWS_TO_TEST_SHAPE, MIN_ROWS_PER_BOX_EDGE = 100, 25  # With fewer, the tests and the search for edges fit chance.


# The rating of each k, where there is no knee. Its unit is the logarithm of the bend's sharpness. The weights come from
# a grid search, for one k on 90% subsamples of 25 real tables, and for the true k of 120 sets of overlapping clusters.
SILHOUETTE_WEIGHT, STABILITY_WEIGHT = 0.4, 0.5  # on the logarithm of the first, and on the shortfall of the second
LEAST_BEND = 0.5  # Featureless curves are no flatter than this before a k, against after it.
STEADY, MAX_UNSTEADY_PENALTY = 0.85, 0.15  # Hennig (2007) calls 0.85 highly stable.
TOSS_UP = 0.05  # A 90% subsample moves a rating by about this much.
CLEARLY_BETTER_SILHOUETTE = 1.15  # A smaller k that beats the chosen one by this factor is a rival too.
POLISHED_K_MAX = 9  # The bend at k depends on k + 2, and a rating seldom picks more than 7.
MAX_CONTENDERS, RANKING_RESAMPLES = 4, 16  # These take about as long as the sweep.


def size_penalty(k: int, n_rows: float) -> float:
    """People can use a few segments better than many. But nearly any table bends at 2, which tells them little.

    With few rows to a cluster the curve also bends by chance: featureless samples of 500 rows reached 1.8 at k = 18.
    """
    chance = 3 * max(math.sqrt(k / n_rows) - math.sqrt(6 / n_rows), 0)
    return 0.55 if k == 2 else 0.7 * (1 - 3 / k) + chance


def curve_rows(k_max: int, n_features: int, thorough: bool) -> int:
    """Every k costs several passes, so hundreds of clusters make do with fewer rows each."""
    n_rows = max(1500, min(k_max * min(max(5 * n_features, 60), 100), max(16_000, k_max * 20)))
    return max(n_rows, min(6000, 500_000 // n_features)) if thorough else n_rows


def can_order_rows(n_rows: int, n_features: int) -> bool:
    """Beyond this, sorting and copying the rows would cost more than the choice of k."""
    return n_rows * (n_features + 14) <= 2**22
