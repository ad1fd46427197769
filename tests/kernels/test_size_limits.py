"""Size limits, against SciPy's exact solver and plain arithmetic."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import kmeansd


def least_cost(sq_dists, low, high):
    """Give each cluster `high` places. Rows that do not exist may take all but `low` of them."""
    n_rows, k = sq_dists.shape
    costs = np.zeros((k * high, k * high))
    costs[:n_rows] = np.repeat(sq_dists, high, axis=1)
    costs[n_rows:, np.tile(np.arange(high) < low, k)] = np.inf
    return costs[linear_sum_assignment(costs)].sum()


def check_optimal(values, centers, result, low, high):
    sq_dists = cdist(values, centers, "sqeuclidean")
    own = sq_dists[np.arange(len(values)), result.labels]
    assert np.array_equal(result.sizes, np.bincount(result.labels, minlength=result.k))
    assert low <= result.sizes.min() <= result.sizes.max() <= high
    assert own.sum() == pytest.approx(least_cost(sq_dists, low, high), rel=1e-10, abs=sq_dists.max() * 1e-28)
    return own


def uneven(n_rows, n_features=2, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_features)) + 5 * rng.normal(size=(6, n_features))[rng.geometric(0.5, n_rows) % 6]


def to_vectors(places):
    latitudes, longitudes = np.radians(places).T
    return np.c_[np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)]


@pytest.mark.parametrize("kind", ["plain", "duplicates", "grid", "tiny units", "far clusters"])
def test_the_assignment_costs_what_the_exact_solver_finds(kind):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        n_rows, n_features = int(rng.integers(6, 150)), rng.choice([1, 2, 3, 12, 60])
        k, values = int(rng.integers(2, min(n_rows, 30))), uneven(n_rows, n_features, seed)
        if kind == "duplicates":
            values = values[rng.integers(2 + n_rows // 15, size=n_rows)]
        values = {"grid": values.round(), "tiny units": values * 1e-40}.get(kind, values)
        if kind == "far clusters":
            values += rng.integers(3, size=(n_rows, 1)) * 10.0 ** rng.integers(3, 9)
        low, high = int(rng.integers(1, n_rows // k + 1)), -(-n_rows // k) + int(rng.integers(3))
        limits = [{"balanced": True}, {"size_max": high}, {"size_min": low, "size_max": high}][seed % 3]
        low, high = [(n_rows // k, -(-n_rows // k)), (0, high), (low, high)][seed % 3]
        how = [
            {"max_iter": 2},
            {"algorithm": "batch"},
            {"init": values[rng.integers(n_rows, size=k)], "max_iter": 1},
            {"time_limit": 1e-9},
        ][seed // 3 % 4]
        result = kmeansd.fit(values, k=k, seed=seed, **limits, **how)
        own = check_optimal(values, result.centroids, result, low, high)
        assert result.inertia == pytest.approx(own.sum(), rel=1e-10, abs=1e-200)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
@pytest.mark.parametrize("limits", [{"balanced": True}, {"size_max": 45}, {"size_min": 35}])
def test_prices_repeat_the_labels_and_distances_leave_them_out(metric, limits, tmp_path):
    values = uneven(487) + np.array([20, 180 * (metric == "haversine")])
    result = kmeansd.fit(values, k=12, metric=metric, include=["distances"], **limits)
    convert = {"cosine": lambda rows: rows / np.linalg.norm(rows, axis=1)[:, None], "haversine": to_vectors}
    points, centers = map(convert.get(metric, np.asarray), (values, result.centroids))
    low, high = (40, 41) if "balanced" in limits else (limits.get("size_min", 0), limits.get("size_max", 102))
    own = check_optimal(points, centers, result, low, high)
    plain = {"cosine": own / 2, "haversine": 2 * 6371.0088 * np.arcsin(np.sqrt(own).clip(0, 2) / 2)}
    np.testing.assert_allclose(result.distances, plain.get(metric, np.sqrt(own)), rtol=1e-5, atol=1e-12)
    sq_dists = cdist(points, centers, "sqeuclidean")
    assert np.array_equal((sq_dists + result.prices).argmin(axis=1), result.labels)
    assert list(result.sizes) == sorted(result.sizes, reverse=True)

    result.save(tmp_path / "limited.model")
    predicted = kmeansd.predict(tmp_path / "limited.model", values, nearest=1)
    assert np.array_equal(predicted.labels, result.labels)
    np.testing.assert_allclose(predicted.distances, result.distances, rtol=1e-9)
    assert np.array_equal(predicted.nearest_labels[:, 0], sq_dists.argmin(axis=1))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k"), [(12_000, 2, 40), (4000, 100, 40), (900, 3, 300), (2400, 2, 600)]
)
def test_prices_prove_a_larger_assignment_optimal_on_any_number_of_threads(n_rows, n_features, k):
    values = uneven(n_rows, n_features)
    values[: n_rows // 10] = values[0]
    result, other = (kmeansd.fit(values, k=k, balanced=True, threads=threads) for threads in (1, 2))
    priced = cdist(values, result.centroids, "sqeuclidean") + result.prices
    assert set(result.sizes) == {n_rows // k}
    assert (priced[np.arange(n_rows), result.labels] - priced.min(axis=1)).max() < 1e-8 * np.ptp(result.prices)
    assert np.array_equal(result.labels, other.labels)


def test_hundreds_of_small_clusters_find_the_planted_groups_of_a_dense_and_a_sparse_region():
    rng, grid = np.random.default_rng(0), np.mgrid[:16, :16].reshape(2, -1).T
    groups = np.vstack([grid * 0.01, grid + 20.0]).repeat(4, axis=0)
    values = groups + rng.normal(size=groups.shape) * 1e-4
    result = kmeansd.fit(values, size_max=4)
    assert result.k == 512
    assert result.inertia == pytest.approx(values.reshape(512, 4, 2).var(axis=1).sum() * 4)


def test_the_free_fit_is_returned_if_it_meets_the_limits():
    values = uneven(500)
    free = kmeansd.fit(values, k=5)
    limited = kmeansd.fit(values, k=5, size_min=free.sizes.min(), size_max=free.sizes.max())
    assert np.array_equal(limited.labels, free.labels)
    assert np.array_equal(limited.centroids, free.centroids)
    assert (free.prices, limited.prices.tolist()) == (None, [0] * 5)


def test_equal_rows_are_shared_out():
    assert kmeansd.fit(np.ones((90, 2)), k=9, balanced=True).sizes.tolist() == [10] * 9


@pytest.mark.parametrize("kind", ["fractions", "whole", "heavy tail", "zeros", "planted"])
def test_limits_on_weight_are_met(kind):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        k = int(rng.integers(2, 16))
        values = uneven(k * int(rng.integers(12, 60)), seed=seed)
        weights = {
            "fractions": rng.random(len(values)),
            "heavy tail": rng.pareto(1.5, len(values)).clip(0, 8) + 0.1,
            "zeros": rng.random(len(values)) * rng.integers(2, size=len(values)),
        }.get(kind, rng.integers(1, 30, len(values)).astype(float))
        low, high = weights.sum() / k * 0.99, weights.sum() / k * 1.01
        if kind == "whole":
            low, high = weights.sum() // k, -(-weights.sum() // k)
        if kind == "planted":  # Each cluster can be filled exactly by a few heavy rows.
            cuts = np.sort(rng.permuted(np.tile(np.arange(1, 20), (k, 1)), axis=1)[:, :3])
            weights, values, low, high = np.diff(cuts, prepend=0, append=20).ravel(), values[: 4 * k], 0, 20
        result = kmeansd.fit(values, k=k, weights=weights, size_min=low, size_max=high, seed=seed)
        loads = np.bincount(result.labels, weights, k)
        assert low <= loads.min() <= loads.max() <= high
        assert result.inertia == pytest.approx(
            weights @ np.square(values - result.centroids[result.labels]).sum(axis=1)
        )


def test_whole_weights_fill_many_clusters_that_leave_no_room():
    values, weights = uneven(3000), np.random.default_rng(0).integers(5, 60, 3000)
    weights[0] += -weights.sum() % 60
    result = kmeansd.fit(values, weights=weights, size_max=weights.sum() // 60)
    assert np.bincount(result.labels, weights).tolist() == [weights.sum() // 60] * 60


def test_light_weights_cost_about_what_their_repeated_rows_do():
    values, weights = uneven(2000), np.random.default_rng(0).integers(1, 4, 2000)
    how = {"init": values[:10], "size_max": -(-weights.sum() // 10)}
    weighted, repeated = kmeansd.fit(values, weights=weights, **how), kmeansd.fit(values.repeat(weights, axis=0), **how)
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=0.01)
    assert np.mean(kmeansd.predict(weighted, values).labels == weighted.labels) > 0.98


def test_size_max_alone_takes_the_least_k_and_auto_searches_from_there():
    values = np.random.default_rng(0).normal(size=(600, 2)) + np.arange(600)[:, None] % 6 * [30, 0]
    least = kmeansd.fit(values, size_max=250)
    assert (least.k, least.warnings) == (3, ["k is 3, the least that can keep every cluster within size_max."])
    assert kmeansd.fit(values, k="auto", size_max=250).k == 6
    assert kmeansd.fit(values, k="auto", size_max=70).k >= 9
    assert kmeansd.fit(values, size_min=140).k <= 4
    # The total allows 4, but a 7 leaves no room for a 4.
    packed = kmeansd.fit(values[:7], weights=[7, 7, 7, 4, 4, 4, 4], size_max=10)
    assert packed.k == 5
    assert "k is 5, the least for which a way was found" in packed.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 3, "size_max": 3}, r"10 / 3 = 3.333333, so k must be at least 4"),
        ({"k": 3, "size_min": 3.5}, r"10 / 4 = 2.5, so k can be at most 2"),
        ({"k_max": 2, "size_max": 3}, "k_max is 2, which is too few"),
        ({"size_min": 4, "size_max": 4}, "No k can meet"),
        ({"size_min": 11}, "only 10 rows"),
        ({"size_min": 5, "size_max": 4}, "size_min .5. is above size_max"),
        ({"size_max": 8, "weights": range(10)}, "row 9 alone has a weight of 9"),
        (
            {"k": 4, "size_max": 10, "weights": [7, 7, 7, 4, 4, 4, 4, 0, 0, 0]},
            "No way was found to share a weight of 37",
        ),
        ({"balanced": True, "weights": range(10)}, "'balanced' counts rows"),
        ({"balanced": True, "size_max": 5}, "cannot go with 'size_max'"),
        ({"balanced": True, "algorithm": "online"}, "'balanced' belongs to algorithm=auto or batch"),
        ({"size_min": 2, "metric": "manhattan"}, "'size_min' cannot go with metric=manhattan"),
        ({"size_max": 5, "empty": "drop"}, "empty=drop"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(options, message):
    with pytest.raises((kmeansd.BadInputError, kmeansd.BadOptionError), match=message):
        kmeansd.fit(uneven(10), **options)


def test_history_frames_and_scores_follow_the_limited_labels():
    from sklearn.metrics import silhouette_score

    values = uneven(300)
    how = {"k": 6, "balanced": True, "algorithm": "batch"}
    result = kmeansd.fit(values, include=["history", "projection", "metrics", "stability"], **how)
    assert np.array_equal(result.labels, kmeansd.fit(values, **how).labels)
    assert np.array_equal(result.history[-1]["centroids"], result.centroids)
    assert result.history[-1]["error"] == pytest.approx(result.error)
    for frame in result.projection["frames"]:
        assert np.abs(np.bincount(frame["labels"]) - 50).max() <= 5  # Only rows on a border may differ.
    assert result.metrics["silhouette"] == pytest.approx(silhouette_score(values, result.labels), abs=1e-6)
    assert result.stability.shape == (6,)


def test_stability_refits_within_the_limits():
    """Equal thirds of a line recur in any resample, though free fits would divide it elsewhere."""
    values = np.random.default_rng(0).exponential(size=(900, 1))
    assert kmeansd.fit(values, k=3, balanced=True, include=["stability"]).stability.min() > 0.85


def test_a_refit_from_a_model_keeps_its_numbers_and_needs_its_limits_again():
    values = uneven(400)
    first = kmeansd.fit(values, k=8, balanced=True)
    assert np.mean(kmeansd.fit(values, start_from=first, balanced=True).labels == first.labels) > 0.98
    assert "had size limits" in kmeansd.fit(values, start_from=first).warnings[0]


def test_the_estimator_keeps_limits_and_predicts_by_their_borders():
    values = uneven(400)
    for init in ("k-means++", "random"):
        fitted = kmeansd.KMeans(8, balanced=True, init=init, random_state=0).fit(values)
        assert np.bincount(fitted.labels_).tolist() == [50] * 8
        assert np.array_equal(fitted.predict(values), fitted.labels_)
        assert fitted.score(values) == pytest.approx(-fitted.inertia_)


@pytest.mark.parametrize("n_features", [1, 2, 10])
def test_fractional_weights_on_tied_rows_end_within_the_limits(n_features):
    """Ties let a path move one row twice, by way of a sliver of flow."""
    rng = np.random.default_rng(n_features)
    values, weights = np.sign(rng.normal(size=(200, n_features))), rng.random(200)
    size_max = weights.sum() / 11 * 1.05
    result = kmeansd.fit(values, k=11, weights=weights, size_max=size_max, include=["stability"])
    assert np.bincount(result.labels, weights).max() <= size_max
