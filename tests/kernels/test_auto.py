import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, silhouette_score

from kmeansd_kernels.control import Control
from tests.kernels.matrices import assert_consistent, blobs, fit, grid, missed_clusters


@pytest.mark.parametrize(("side", "rows_each"), [(4, 50), (8, 400), (16, 60)])
def test_every_cluster_of_a_grid_is_found(side, rows_each):
    values, centers = grid(side, rows_each)
    for seed in range(5):
        assert missed_clusters(fit(values, k=side**2, seed=seed).centroids, centers) == 0


@pytest.mark.parametrize("seed", range(3))
def test_every_cluster_is_found_in_many_columns(seed):
    values, centers = blobs(8000, 64, 40, spread=1, seed=seed)
    assert missed_clusters(fit(values, k=40).centroids, centers) == 0


@pytest.mark.parametrize(("algorithm", "k"), [("auto", 5), ("batch", 5), ("auto", 300)])
def test_a_small_far_cluster_survives_sampling(algorithm, k):
    values, _ = blobs(300_000, 4, 4)
    values[777:782] += 3000
    for seed in range(3):
        labels = fit(values, k=k, algorithm=algorithm, seed=seed, max_iter=3).labels
        assert np.isin(labels, labels[777:782]).sum() == 5


@pytest.mark.parametrize(("algorithm", "k"), [("auto", 6), ("batch", 6), ("auto", 300)])
def test_an_outlier_does_not_hide_a_small_far_cluster(algorithm, k):
    values, _ = blobs(300_000, 4, 4)
    values[777:782] += 3000
    values[5] = 1e12
    labels = fit(values, k=k, algorithm=algorithm, max_iter=1).labels
    assert np.isin(labels, labels[777:782]).sum() == 5


def test_an_outlier_does_not_draw_many_centres_to_its_neighbours():
    values = blobs(60_000, 32, 1000, spread=4)[0].astype(np.float32)
    clean = fit(values, k=1000).inertia
    values[77] = 1e6
    assert fit(values, k=1000).inertia < 1.1 * clean


def test_weights_steer_the_search():
    values, centers = grid(5, 2000)
    wanted = np.repeat(np.arange(25) % 2 == 0, 2000)
    result = fit(values, np.where(wanted, 1, 1e-6), k=13)
    assert missed_clusters(result.centroids, centers[::2]) == 0


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize("k", [2, 3, 5, 10])
def test_as_good_as_ten_restarts(load, k):
    values = load().data
    values = (values - values.mean(0)) / values.std(0)
    ours = np.mean([fit(values, k=k, seed=seed).inertia for seed in range(20)])
    assert ours <= 1.001 * np.mean([KMeans(k, n_init=10, random_state=seed).fit(values).inertia_ for seed in range(5)])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_many_clusters_are_all_filled(metric):
    values = blobs(20_000, 48, 300, spread=1)[0].astype(np.float32)
    values[:5000] = values[0]
    weights = np.arange(len(values)) % 3
    result = fit(values, weights, k=600, metric=metric)
    assert len(result.sizes) == 600
    assert result.cluster_weights.min() > 0
    if metric == "euclidean":
        assert_consistent(values, result, weights)
        theirs = KMeans(600, init="random", max_iter=10, random_state=0).fit(values, sample_weight=weights)
        assert result.inertia < theirs.inertia_


def test_many_clusters_with_no_time():
    values, _ = blobs(20_000, 16, 300)
    result = fit(values, control=Control(1e-9), k=400)
    assert (len(result.sizes), result.stopped) == (400, "time_limit")
    assert_consistent(values, result)


@pytest.mark.parametrize(("rows", "columns", "k"), [(90, 3, 3), (3000, 8, 12), (3000, 100, 5), (6000, 20, 33)])
def test_k_is_found(rows, columns, k):
    result = fit(blobs(rows, columns, k, spread=12)[0])
    assert (len(result.sizes), result.warnings) == (k, [])


def test_k_is_found_on_a_line_and_past_twenty():
    line = np.repeat([0, 10, 20], 300) + np.random.default_rng(0).normal(size=900)
    assert len(fit(line).sizes) == 3
    assert len(fit(grid(7, 100)[0]).sizes) == 49
    assert len(fit(grid(7, 100)[0], k_max=30).sizes) <= 30


@pytest.mark.parametrize("shape", [(60, 2), (1000, 1), (3000, 2), (800, 50)])
@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_noise_has_no_clusters(draw, shape):
    values = getattr(np.random.default_rng(0), draw)(shape)
    result = fit(values)
    assert len(result.sizes) == 1
    assert "no cluster structure" in result.warnings[0]
    forced = fit(values, k_min=3, k_max=5)
    assert 3 <= len(forced.sizes) <= 5
    assert [score.k for score in forced.k_scores] == [3, 4, 5]


@pytest.mark.parametrize("columns", [3, 400])
def test_k_is_the_number_of_rows_that_are_repeated(columns):
    rng = np.random.default_rng(0)
    result = fit(rng.normal(size=(7, columns))[rng.integers(7, size=6000)])
    assert (len(result.sizes), result.warnings) == (7, [])


def test_k_is_found_among_many_noisy_columns():
    assert len(fit(blobs(4000, 200, 12, spread=0.4)[0]).sizes) == 12


def test_too_many_clusters_do_not_pass_for_noise():
    result = fit(blobs(1200, 100, 100, spread=1)[0])
    assert len(result.sizes) > 1
    assert "Set k_max" in result.warnings[0]


@pytest.mark.parametrize(("metric", "apart"), [("euclidean", 0), ("euclidean", 1e8), ("cosine", 0)])
@pytest.mark.parametrize("columns", [4, 300])
def test_k_scores_estimate_the_inertia_of_the_result(columns, metric, apart):
    values, _ = blobs(2000, columns, 5)
    values[1000:] += apart
    result = fit(values, metric=metric)
    inertias = {score.k: score.inertia for score in result.k_scores}
    assert inertias[len(result.sizes)] == pytest.approx(result.inertia, rel=0.02)


@pytest.mark.parametrize("scale", [1e-80, 1, 1e80])
def test_wide_rows_keep_their_clusters_beside_an_outlier_and_a_far_group(scale):
    values, centers = blobs(4000, 300, 8, spread=0.5)
    values[5], values[100:105] = 1e12, values[100:105] + 40
    result = fit(values * scale, k=10)
    assert result.sizes[-2:].tolist() == [5, 1]
    assert missed_clusters(result.centroids[:8] / scale, centers) == 0


@pytest.mark.parametrize(("apart", "options"), [(3, {"k": 16}), (3.5, {})])
def test_clusters_are_found_in_columns_that_vary_less_than_many_others(apart, options):
    rng = np.random.default_rng(0)
    truth = rng.integers(16, size=3000)
    values = rng.normal(size=(3000, 240)) * np.repeat([1, 0.1], [60, 180])
    values[np.arange(3000), 120 + truth] += apart
    for seed in range(3):
        assert adjusted_rand_score(truth, fit(values, seed=seed, **options).labels) > 0.99


def test_k_scores_are_the_usual_ones():
    values, _ = blobs(300, 4, 4)
    result = fit(values)
    assert [score.k for score in result.k_scores] == list(range(2, 21))
    chosen = result.k_scores[2]
    assert chosen.inertia == pytest.approx(result.inertia)
    assert chosen.calinski_harabasz == pytest.approx(calinski_harabasz_score(values, result.labels))
    assert chosen.silhouette == pytest.approx(silhouette_score(values, result.labels))
    np.testing.assert_array_equal(result.centroids, fit(values, k=4).centroids)


@pytest.mark.parametrize(
    ("values", "k"),
    [
        ([5], 1),
        ([0.1] * 50, 1),
        ([1, 2], 2),
        ([1, 1.5, 7, 7.5], 2),
        ([0.1, 0.7, 0.3] * 30, 3),
        ([0, 1, 9, 10, 20, 21], 3),
    ],
)
def test_k_for_few_rows(values, k):
    assert len(fit(values).sizes) == k


@pytest.mark.parametrize("n_weighted", [3, 5, 7])
def test_k_for_few_rows_of_any_weight_among_many(n_weighted):
    values = np.random.default_rng(0).normal(size=(400, 3))
    assert len(fit(values, np.arange(400) < n_weighted).sizes) <= n_weighted
