"""The thresholds of k=auto."""

USUAL_K_MAX, EXTENDED_K_MAX = 20, 160  # People seldom want more segments, so more are sought only on evidence.
MIN_ROWS_PER_CLUSTER = 15  # to search beyond the usual range
KNEE = 2.0  # The inertia falls this many times as steeply before a knee as after it.
POSSIBLE_KNEE = 1.4  # Wide steps in k blunt a knee, so one this sharp gets a closer look.
NOISE_KNEE = 5.0  # Noise can have knees this sharp, at a small k, when a few columns are far wider than the rest.
KNEE_SILHOUETTE_SHARE = 0.6  # A knee counts only if its silhouette is this share of the best.
# These are silhouettes. Noise reaches 2/3 at most, on a line.
NO_SEPARATION, WEAK_SEPARATION, CLEAR_SEPARATION, BEYOND_NOISE = 0.08, 0.35, 0.5, 0.75
TIED_SILHOUETTE = 0.03  # As a share, this is about the standard error on a few hundred rows.
MAX_CLUSTER_SHARE = 0.9  # A few outliers against the rest has a fine silhouette, but is no segmentation.
# In standard deviations, noise itself seldom reaches this gap. That of real clusters shrinks with the root of the
# number of rows, so less is asked of under 150.
SIGNIFICANT_GAP, AMPLE_ROWS = 4.0, 150
GAP_MARGINS = {5: 3.0, 10: 1.7, 20: 1.0}  # After so many draws, a gap is plain if it is this factor from significant.
NOISE_LOG_ODDS = 9.0  # A test of shape rejects true noise about once in exp(9) = 8,000 times.
TOLERATED_KS_DISTANCE = 0.02  # Rounding alone moves a distribution function this much, however many the rows.
MIN_ROWS_TO_TEST_SHAPE, MIN_ROWS_PER_BOX_EDGE = 100, 25  # With fewer, the tests and the search for edges fit chance.


def curve_rows(k_max: int, n_features: int) -> int:
    """Every k costs several passes, so hundreds of clusters make do with fewer rows each."""
    return max(1500, min(k_max * min(max(5 * n_features, 60), 100), max(16_000, k_max * 20)))
