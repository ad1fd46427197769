"""Rows that lie exactly between two centres, and rows that differ only by rounding."""

import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.algorithms.auto.ward import merge_clusters
from kmeansd_kernels.metric import EUCLIDEAN
from tests.kernels.matrices import STARTS, fit


@pytest.mark.parametrize(
    ("algorithm", "metric", "middle"), [("batch", "euclidean", np.mean), ("medians", "manhattan", np.median)]
)
def test_a_converged_centre_is_the_middle_of_its_rows_once_they_are_numbered_by_size(algorithm, metric, middle):
    for seed in range(1000):
        values = np.random.default_rng(seed).integers(5, size=(12, 2))
        result = fit(values, k=4, algorithm=algorithm, metric=metric, init="rows", seed=seed, tol=0, history=True)
        middles = [middle(values[result.labels == label], axis=0) for label in range(len(result.sizes))]
        assert np.allclose(result.centroids, middles)
        assert (np.diff(result.sizes) <= 0).all()
        assert len(result.history) == result.iterations
        assert np.array_equal(result.history[-1].centroids, result.centroids)


@pytest.mark.parametrize("algorithm", ["auto", "batch", "sampled", "online", "medoids"])
@pytest.mark.parametrize("init", STARTS)
def test_three_directions_make_three_clusters_whatever_their_lengths(algorithm, init):
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=(3, 5)), (40, 1)) * rng.uniform(0.1, 10, (120, 1))
    result = fit(values, k=5, metric="cosine", algorithm=algorithm, init=init)
    assert result.sizes.tolist() == [40, 40, 40]
    assert "3 of the 5" in result.warnings[0]
    assert result.iterations < 60


def test_rounding_does_not_change_the_order_of_merged_centres():
    rng = np.random.default_rng(0)
    centers, weights = rng.normal(size=(200, 6)), rng.integers(1, 50, 200).astype(float)
    nudged = centers * (1 + 1e-15 * rng.normal(size=centers.shape))
    np.testing.assert_allclose(*(merge_clusters(given, weights, 60, EUCLIDEAN) for given in (nudged, centers)))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_few_rows_get_the_labels_that_they_would_among_many(metric):
    rng = np.random.default_rng(0)
    rows, centers = rng.integers(1, 4, (2, 3000, 12)) / 10  # with many ties, and near ties by rounding
    centers = centers / np.linalg.norm(centers, axis=1, keepdims=True) if metric == "cosine" else centers
    labels, distances = engine.predict(rows, centers, metric, None)
    few_labels, few_distances = engine.predict(rows[:500], centers, metric, None)
    assert np.array_equal(few_labels, labels[:500])
    assert np.array_equal(few_distances, distances[:500])
