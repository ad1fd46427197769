"""Each filter and method once, against NumPy. It is small enough for an emulated CPU: see `make test-arm`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeansd_kernels import engine
from kmeansd_kernels.config import Config


def draw_groups(n_rows, n_features, k, spread):
    rng = np.random.default_rng(0)
    return rng.uniform(50, 200, (k, n_features))[np.arange(n_rows) % k] + rng.normal(0, spread, (n_rows, n_features))


def measure(values, centers, norm=2):
    return np.stack([np.linalg.norm(values - center, norm, axis=1) for center in centers], axis=1)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k", "dtype"),
    [
        pytest.param(60, 2, 3, "f8", id="small"),
        pytest.param(45_000, 3, 8, "f2", id="hamerly_float32"),
        pytest.param(3000, 70, 8, "u1", id="hamerly_int16"),
        pytest.param(1500, 130, 70, "f4", id="yinyang"),
    ],
)
def test_lloyd_follows_plain_float64(n_rows, n_features, k, dtype):
    values = draw_groups(n_rows, n_features, 2, spread=10).astype(dtype)
    exact = values.astype(float)
    centers = exact[:k] + np.random.default_rng(1).normal(0, 0.1, (k, n_features))
    fit = engine.cluster(values, Config(k=k, algorithm="batch", init=centers, max_iter=4, device="cpu"))
    for _ in range(4):
        labels = measure(exact, centers).argmin(axis=1)
        centers = np.array([exact[labels == cluster].mean(axis=0) for cluster in range(k)])
    assert_allclose(fit.centroids, centers, rtol=1e-12)
    assert_array_equal(fit.labels, measure(exact, centers).argmin(axis=1))


@pytest.mark.parametrize(
    ("algorithm", "metric", "n_rows", "n_features", "k"),
    [
        ("auto", "euclidean", 2000, 80, 6),
        ("auto", "euclidean", 6000, 24, 300),
        ("medians", "manhattan", 300, 20, 4),
        ("medoids", "euclidean", 300, 20, 4),
    ],
)
def test_each_method_finds_distinct_groups(algorithm, metric, n_rows, n_features, k):
    values = draw_groups(n_rows, n_features, k, spread=0.5)
    fit = engine.cluster(values, Config(k=k, algorithm=algorithm, metric=metric, device="cpu"))
    assert len(set(fit.labels[:k])) == k
    assert_array_equal(fit.labels, np.resize(fit.labels[:k], n_rows))
    assert_array_equal(fit.labels, measure(values, fit.centroids, 1 if metric == "manhattan" else 2).argmin(axis=1))
