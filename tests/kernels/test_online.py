import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kmeansd_kernels import engine
from kmeansd_kernels.config import Config

SEVEN = np.array([[1, 1], [1.5, 2], [3, 4], [5, 7], [3.5, 5], [4.5, 5], [3.5, 4.5]])
AFTER_ONE_PASS = [[11 / 6, 7 / 3], [4.125, 5.375]]


def online(values, weights=None, **config):
    return engine.cluster(values, Config(algorithm="online", **config), weights)


def macqueen(values, weights, served, passes, spherical=False):
    """Every centre is recomputed from its members before each row."""
    members = np.full(len(values), -1)
    members[served] = np.arange(len(served))

    def centers():
        means = np.array([np.average(values[members == c], 0, weights[members == c]) for c in range(len(served))])
        return means / np.linalg.norm(means, axis=1, keepdims=True) if spherical else means

    for done in range(passes):
        for row in range(len(values)):
            if done or row not in served:
                members[row] = np.linalg.norm(centers() - values[row], axis=1).argmin()
    return centers()


def test_seven_points_after_the_first_pass():
    fit = online(SEVEN, k=2, init="farthest", max_iter=1)
    assert_allclose(sorted(fit.centroids.tolist()), AFTER_ONE_PASS)
    assert (fit.iterations, fit.stopped) == (1, "max_iter")


def test_seven_points_step_by_step():
    fit = online(SEVEN, k=2, init="farthest", history=True)
    assert_array_equal(fit.start.centroids, [[5, 7], [1, 1]])
    assert_allclose(fit.history[0].centroids[::-1], AFTER_ONE_PASS)
    assert_allclose(fit.history[1].centroids, [[3.9, 5.1], [1.25, 1.5]])


@pytest.mark.parametrize("algorithm", ["batch", "online"])
def test_seven_points_at_the_end(algorithm):
    fit = engine.cluster(SEVEN, Config(k=2, init="farthest", algorithm=algorithm))
    assert_allclose(fit.centroids, [[3.9, 5.1], [1.25, 1.5]])
    assert fit.labels.tolist() == [1, 1, 0, 0, 0, 0, 0]
    assert (fit.inertia, fit.stopped) == (pytest.approx(8.525), "labels_unchanged")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    k=st.integers(1, 20),
    n_features=st.integers(2, 19) | st.just(53),
    passes=st.integers(1, 3),
    spherical=st.booleans(),
    seed=st.integers(0, 99),
)
def test_passes_match_a_plain_macqueen(k, n_features, passes, spherical, seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(60, n_features)), rng.uniform(0.1, 3, 60)
    served = rng.choice(60, k, replace=False)
    metric = "cosine" if spherical else "euclidean"
    fit = online(values, weights, init=values[served], max_iter=passes, tol=0, metric=metric, empty="keep")
    points = values / np.linalg.norm(values, axis=1, keepdims=True) if spherical else values
    assert_allclose(fit.centroids, macqueen(points, weights, served, passes, spherical), atol=1e-10)


@pytest.mark.parametrize("k", [1, 4, 7])
def test_wide_rows_see_the_moves_of_the_rows_just_before_them(k):
    rng = np.random.default_rng(k)
    values = rng.normal(size=(63, 2)) @ rng.normal(size=(2, 70))
    fit = online(values, init=values[:k], max_iter=3, tol=0, empty="keep")
    assert_allclose(fit.centroids, macqueen(values, np.ones(63), np.arange(k), 3), atol=1e-10)


def test_a_centre_that_takes_nearly_every_row_is_told():
    values = np.random.default_rng(0).normal(size=(400, 300))
    fit = online(values, k=6)
    assert fit.sizes.tolist() == [395, 1, 1, 1, 1, 1]
    assert fit.warnings[0].startswith("A single row makes up 5 of the 6 clusters.")
    assert online(values[:, :3], k=6).warnings == []


def test_a_start_that_is_no_row_has_no_weight():
    fit = online(np.array([[0.0], [1], [10], [12]]), init=np.array([[-3.0], [14]]), max_iter=1)
    assert_allclose(fit.centroids, [[0.5], [11]])


def test_a_large_input_ends_at_the_means_of_its_clusters():
    values = np.random.default_rng(0).integers(0, 255, (60_000, 3), dtype=np.uint8)
    fit = online(values, k=20, tol=0, max_iter=2000)
    assert fit.stopped == "labels_unchanged"
    assert_allclose(fit.centroids, [values[fit.labels == cluster].mean(0) for cluster in range(20)], rtol=1e-12)


def test_a_huge_row_that_passes_through_leaves_no_trace():
    values = np.array([[0.1], [0.2], [0.3], [1e17], [1.9e17], [1.1e17], [1.2e17]])
    fit = online(values, init=np.array([[0.1], [2.5e17]]), tol=0)
    assert_allclose(fit.centroids, [[0.2], [1.3e17]])


@pytest.mark.parametrize("empty", ["reseed", "drop", "error"])
def test_a_model_carries_on_with_fewer_rows_than_clusters(empty):
    centers, counts = np.array([[0.0, 0], [10, 10], [20, 0]]), np.array([3.0, 4, 5])
    fit = online(np.array([[0.0, 0], [15, 15]]), init=centers, init_weights=counts, empty=empty)
    assert_allclose(fit.centroids, [[0, 0], [11, 11], [20, 0]])
    assert (fit.cluster_weights.tolist(), fit.sizes.tolist(), fit.labels.tolist()) == ([4, 5, 5], [1, 1, 0], [0, 1])
    assert (fit.warnings, counts.tolist()) == ([], [3, 4, 5])


def test_a_stream_of_batches_ends_where_one_fit_does():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(900, 2)) + np.tile([[0, 0], [30, 0], [0, 30]], (300, 1))
    weights = rng.random(900)
    whole = online(values, weights, init=values[:3])
    fit = online(values[:100], weights[:100], init=values[:3])
    for part in np.array_split(np.arange(100, 900), 5):
        fit = online(values[part], weights[part], init=fit.centroids, init_weights=fit.cluster_weights)
    assert_allclose(fit.centroids, whole.centroids)
    assert_allclose(fit.cluster_weights, whole.cluster_weights)
