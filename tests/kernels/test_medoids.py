import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from kmeansd_kernels import engine
from kmeansd_kernels.config import Config

SCIPY_NAMES = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine"}


def medoids(values, weights=None, **config):
    return engine.cluster(values, Config(algorithm="medoids", **config), weights)


def test_five_points():
    fit = medoids(np.array([[0], [1], [5], [20], [21]]), np.array([1, 1, 1, 1, 2]), k=2)
    assert (fit.medoids.tolist(), fit.centroids.tolist(), fit.error) == ([1, 4], [[1], [21]], 1)


def test_rows_that_are_searched_whole_need_no_further_iteration():
    fit = medoids(np.array([[0], [1], [2], [20], [21], [22]]), init=np.array([[1.0], [21.0]]))
    assert fit.iterations == 1


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    n_rows=st.integers(12, 700),
    n_features=st.integers(2, 14) | st.sampled_from([37, 70]),
    k=st.integers(1, 8),
    metric=st.sampled_from(list(SCIPY_NAMES)),
    init=st.sampled_from(["k-means++", "rows", "uniform", "partition", "farthest"]),
    seed=st.integers(0, 99),
)
def test_no_single_swap_lowers_the_loss(n_rows, n_features, k, metric, init, seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(n_rows, n_features)), rng.uniform(0.1, 4, n_rows)
    fit = medoids(values, weights, k=k, metric=metric, init=init, seed=seed, tol=0)
    distances = cdist(values, values, SCIPY_NAMES[metric])
    loss = distances[fit.medoids].min(axis=0) @ weights
    assert fit.error * weights.sum() == pytest.approx(loss)
    assert_array_equal(fit.labels, distances[fit.medoids].argmin(axis=0))
    for place in range(k):
        others = distances[np.delete(fit.medoids, place)].min(axis=0, initial=np.inf)
        assert (np.minimum(distances, others) @ weights).min() >= loss * (1 - (1e-9 if n_features < 32 else 1e-6))


def test_centroids_are_the_rows_bit_for_bit_after_scaling():
    values = np.random.default_rng(0).lognormal(size=(200, 3))
    fit = medoids(values, k=5, scale="standard")
    assert_array_equal(fit.centroids, values[fit.medoids])


def test_a_given_start_keeps_its_numbers():
    fit = medoids(np.array([[0], [1], [2], [10], [11], [12], [13], [14]]), init=np.array([[-4.0], [30]]))
    assert fit.medoids.tolist() == [1, 5]


def test_a_row_of_no_weight_is_never_a_medoid():
    values = np.array([[1, 0], [0, 0], [-1, 0], [0, 1], [0, -1]])
    assert medoids(values, np.array([1, 0, 1, 1, 1]), init=np.zeros((1, 2))).medoids[0] != 1


@pytest.mark.parametrize("metric", SCIPY_NAMES)
def test_a_sample_loses_little_and_keeps_a_small_far_cluster(metric):
    rng = np.random.default_rng(0)
    centers = np.eye(40)[:6] * 20
    centers[5] *= 1e4
    far = 200 if metric == "cosine" else 5  # no angle is very far
    truth = np.append(rng.integers(5, size=40_000 - far), [5] * far)
    values = centers[truth] + rng.normal(size=(40_000, 40))
    fit = medoids(values, k=6, metric=metric, init="farthest")
    assert sorted(fit.sizes) == sorted(np.bincount(truth))
    most_central = cdist(centers, values, SCIPY_NAMES[metric]).argmin(axis=1)
    assert fit.error <= cdist(values[most_central], values, SCIPY_NAMES[metric]).min(axis=0).mean() * 1.002


def test_a_million_rows_take_memory_linear_in_their_number():
    values = np.random.default_rng(0).random((1_000_000, 4), np.float32)
    medoids(values[:30_000], k=2, max_iter=1)
    tracemalloc.start()
    fit = medoids(values, k=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * len(values)
    assert_array_equal(fit.centroids, values[fit.medoids])
