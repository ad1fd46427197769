import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from kmeansd_kernels import engine
from kmeansd_kernels.config import Config


def medians(values, weights=None, **config):
    return engine.cluster(values, Config(algorithm="medians", metric="manhattan", **config), weights)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    rows=st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 4)), min_size=1, max_size=40),
    start=st.integers(-20, 20),
    unit=st.sampled_from([1, 0.1, 1e-30]),
)
def test_a_weight_equals_a_repeat(rows, start, unit):
    values, repeats = np.array([*rows, (0, 1)]).T
    fit = medians(values[:, None], repeats * unit, init=np.array([[start / 2]]))
    assert fit.centroids[0, 0] == np.median(values.repeat(repeats))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k", "dtype"),
    [(50, 1, 3, "f8"), (400, 70, 6, "f4"), (3000, 11, 40, "i1"), (30_000, 5, 8, "f2"), (600_000, 13, 1, "f4")],
)
def test_iterations_match_numpy(n_rows, n_features, k, dtype):
    values = (np.random.default_rng(0).normal(size=(n_rows, n_features)) * 9).astype(dtype)
    exact = values.astype(float)
    fit, centers = medians(values, init=exact[:k], max_iter=12, tol=0, history=True), exact[:k]
    for step in fit.history:
        labels = cdist(exact, centers, "cityblock").argmin(axis=1)
        centers = np.array([np.median(exact[labels == cluster], axis=0) for cluster in range(k)])
        assert_array_equal(step.centroids, centers)
    assert fit.error == pytest.approx(cdist(exact, centers, "cityblock").min(axis=1).mean())


def test_sorted_and_periodic_columns():
    ramp = np.arange(200_001.0)
    values = np.column_stack([ramp, -ramp, ramp % 1024, np.abs(ramp - 1e5), ramp * 0])
    assert_array_equal(medians(values, k=1).centroids[0], np.median(values, axis=0))


def test_an_outlier_neither_drags_a_centre_nor_ends_the_run_early():
    values = np.append(np.arange(100.0), -1e5)[:, None]
    fit = medians(values, init=np.array([[2.0], [5]]))
    assert_allclose(fit.centroids, [[24], [74]], atol=1)


def test_twenty_million_alternating_values():
    fit = medians(np.tile(np.float32([1, 3]), 10_000_000)[:, None], k=1)
    assert (fit.centroids[0, 0], fit.inertia) == (2, 2e7)
