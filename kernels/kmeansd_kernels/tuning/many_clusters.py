"""The constants of `auto` with many clusters.

They were fitted one at a time, by held-out error, on the cases of `python -m benchmarks.many_clusters` other than
the one with 768 columns. A percentage below is a change in that error.
"""

import math

from kmeansd_kernels.tuning.cpu import pass_work

MIN_CLUSTERS = 100  # With fewer, a row's neighbouring centres are most of the centres.
# With few columns, the search that fewer clusters get stays affordable for longer, and ends lower: by 1.5% on the skin
# set (3 columns, k = 128).
FEW_FEATURES, MIN_CLUSTERS_WITH_FEW_FEATURES = 8, 200
# That search reads only a coreset. On a million rows of 2 to 6 columns it ended 0.3 to 1% lower, but not at k = 600.
LARGE_CLUSTER_ROWS, MIN_LARGE_CLUSTERS_WITH_FEW_FEATURES = 3000, 512

# The start. Halving or doubling any of these changed the error by under 0.1%.
CENTERS_PER_COARSE_CLUSTER, ROWS_PER_COARSE_CLUSTER, COARSE_STEPS = 32, 128, 5
SEED_REACH = 0.3  # A seed lies this far from its coarse centre toward a row. The row itself was up to 0.2% worse.

# Epochs.
USUAL_EPOCHS, MAX_EPOCHS = 10, 40
OVER_RELAXATION = 0.7  # A centre passes its mean by this share of its step, which gained about 0.1%.
MAX_RELAXED_SHIFT = 0.25  # A step that saves more than this share of a cluster's cost is a jump, not a trend.
MAX_WIDENING = 4  # of the search, for heavy tails: it lowered the inertia of t(2) rows by 5%
MIN_CLUSTERS_TO_AVERAGE = 8192  # by default. So many have few rows each, and mostly index rows that are yet to come.
LLOYD_WORK = 1.5e8  # Exact iterations follow for as long as they fit in this much work, which is a few milliseconds.

# Relocation.
FINAL_EPOCHS = 2  # These move no centre, so that the last ones moved can find their rows.
# A split that gains this share of the mean cluster's cost parts distinct groups, and earns more epochs.
# With 1, some mixtures of 256 groups stayed 3% high. Fashion-MNIST and token vectors got no more epochs from it.
LARGE_GAIN, EPOCHS_AFTER_LARGE_GAIN = 0.5, 3
MAX_RELOCATED_SHARE = 1 / 6
FROZEN_NEIGHBOURS = 2  # They take most rows of a removed centre, so their own costs of removal no longer hold.
MAX_MERGE_DISCOUNT = 2  # A judgement: a removal that a merge makes this much cheaper relies on that merge.
SPLIT_GAIN = 0.75  # of the cost along the axis: 0.64 for a normal distribution, and 1 for two far groups
SPLIT_REACH = 0.8  # The halves of a normal distribution have their means this many standard deviations out.

# Refinement. These were fitted by inertia, on heavy tails, uneven weights, sparse binary rows, 2 to 5 rows for each
# cluster, and the letter, skin and birch1 sets. A gain is a share of the inertia.
GAIN_PER_GRANULARITY = 0.15  # It is a rough guide to the gain, from the granularity: see `two_level.Start`.
WORK_PER_GAIN = 2.5e11  # A gain of 1% is worth about a tenth of a second.
# A round can take as long as all the epochs. With the lesser gain, fits took up to 4 times as long, and longer than
# scikit-learn's and faiss's. Tables ended under 0.5% lower, and clusters of 6 to 10 token vectors 2 to 3%.
MIN_GAIN, MIN_GAIN_WITH_MORE_EFFORT, MAX_REFINING_ROUNDS = 0.012, 0.002, 16
CENTERS_PER_ADDED_CENTER = 4  # With 8, sparse binary rows ended 0.7% higher.
MAX_MERGE_WORK = 1e9  # k² × columns: Ward's merges take about 0.4 s, and cannot be interrupted.
MIN_REFINED_ROWS, REFINED_ROWS_PER_CENTER = 32_768, 24
MAX_SAMPLED_VALUES = 1 << 23  # A sample is a copy, which every fit must claim memory for before it knows its tails.
STEPS_AFTER_REFINING = 3  # on all the rows, if only a sample was searched

# Small clusters of wide rows, on a CPU. There an epoch costs as much as an exact pass, since few rows share the work of
# preparing a cluster's neighbours. On token vectors, Fashion-MNIST and patches with 5 to 24 rows for each cluster, a
# few narrow epochs and Hartigan's method ended 0.4 to 5% below e-means's inertia, and were up to 6 times as quick
# as the usual epochs with rounds of breathing.
MAX_SMALL_CLUSTER_ROWS, MIN_WIDE_FEATURES = 24, 64
EPOCHS_FOR_SMALL_CLUSTERS, NEIGHBOURS_FOR_SMALL_CLUSTERS = 5, 40
MIN_GAIN_FOR_SMALL_CLUSTERS = 0.05  # Hartigan's method gained 2 to 5% on those, and more where groups were missed.


def count_min_clusters(n_features: int, cluster_rows: float) -> int:
    if n_features > FEW_FEATURES:
        return MIN_CLUSTERS
    return MIN_CLUSTERS_WITH_FEW_FEATURES if cluster_rows < LARGE_CLUSTER_ROWS else MIN_LARGE_CLUSTERS_WITH_FEW_FEATURES


def has_small_wide_clusters(n_rows: int, n_features: int, k: int, max_iter: int | None) -> bool:
    is_usual = (max_iter or 0) <= USUAL_EPOCHS and k < MIN_CLUSTERS_TO_AVERAGE
    return is_usual and n_rows <= MAX_SMALL_CLUSTER_ROWS * k and n_features >= MIN_WIDE_FEATURES


def count_refined_rows(n_rows: int, n_features: int, k: int) -> int:
    """Sampling saves little unless it leaves out half the rows. Return 0 if the sample would be too large."""
    n_sampled = max(MIN_REFINED_ROWS, REFINED_ROWS_PER_CENTER * k)
    if n_rows <= 2 * n_sampled:
        return n_rows
    return n_sampled if n_sampled * n_features <= MAX_SAMPLED_VALUES else 0


def _price_start(n_rows: int, n_features: int, k: int) -> float:
    """Return the gain that repays the first descent. The added terms stand for the sorting and the sweeps."""
    return n_rows * (k + 250) * (n_features + 20) / WORK_PER_GAIN


def is_worth_refining(n_rows: int, n_features: int, k: int, granularity: float, is_on_device: bool = False) -> bool:
    """Refinement runs on the host, and only a large gain is worth taking rows off the GPU that they came on."""
    min_gain = MIN_GAIN if is_on_device else min(_price_start(n_rows, n_features, k), MIN_GAIN)
    return GAIN_PER_GRANULARITY * granularity > min_gain and count_refined_rows(n_rows, n_features, k) > 0


def require_gain(max_iter: int | None) -> float:
    return MIN_GAIN_WITH_MORE_EFFORT if max_iter and max_iter > USUAL_EPOCHS else MIN_GAIN


def count_epochs(n_rows: int, n_features: int, k: int, max_iter: int | None) -> int:
    """Where epochs take milliseconds, twice as many lowered the inertia by 0.2 to 0.9%.

    With thousands of clusters the exact pass dominates, so a few more cost little there too.
    """
    usual = USUAL_EPOCHS + min(k // 2048, 4)
    if n_features <= 4:  # Centres spread slowly across a plane: birch1 at k = 1,000 gained 0.5% from 40 over 20.
        usual = 2 * USUAL_EPOCHS + k // 50
    elif pass_work(n_rows, n_features, k) < 1e8:
        usual = 2 * USUAL_EPOCHS
    return min(max(max_iter or 0, usual), MAX_EPOCHS)


def count_averaged_epochs(n_rows: int, n_features: int, k: int, max_iter: int | None) -> int:
    """With 30 rows for each cluster, averaging the last 4 of 20 gained 0.5%, though it gave up as much inertia."""
    raised, usual = (count_epochs(n_rows, n_features, k, each) for each in (max_iter, None))
    return raised // 5 if raised > usual or k >= MIN_CLUSTERS_TO_AVERAGE else 0


def count_neighbours(n_features: int, k: int, max_iter: int | None, unevenness: float) -> int:
    """To come within 0.2% of e-means took about 48 with 8 columns, 64 with 100, and 96 to 128 with 384.

    More epochs gain little unless the search widens too. So it must with heavy tails, whose rows lie beyond their
    centre's neighbours: `unevenness` is the granularity over k / n_rows. The kernels score eight centres at a time.
    """
    effort = min(max(max_iter or 0, USUAL_EPOCHS), MAX_EPOCHS) / USUAL_EPOCHS
    widening = max(effort, min(math.sqrt(unevenness / 3), MAX_WIDENING))
    return 8 * min(math.ceil(min(24 * n_features**0.25 * math.sqrt(effort), k / 4) * widening / 8), k // 8)


def own_center_penalty(margin: float, is_averaged: bool) -> float:
    """The best was under 0.03 at a margin of 0.08, and 0.13 to 0.3 at 0.22, where it gained 0.2 to 0.5%.

    A longer run has time to settle from more, which gained 0.03% on the token vectors.
    """
    return min(max(25 * margin**3, 0.06 * is_averaged), 0.6)


def averaged_penalty(n_rows: int, k: int) -> float:
    """Small clusters fit their own rows most. 2 k / n_rows would just undo a row's pull on its centre; 5 did better."""
    return min(5 * k / n_rows, 0.15)


def renews_neighbours(epoch: int) -> bool:
    """Centres move most at first."""
    return epoch < 2 or epoch % 3 == 0
