import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn import metrics as reference

from kmeansd_kernels import engine
from kmeansd_kernels.algorithms.scores import compute_silhouettes
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS


def blobs(n_rows, n_features, k=4, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(k, n_features))[rng.integers(k, size=n_rows)] * 3 + rng.normal(size=(n_rows, n_features))


def scored(values, weights=None, control=None, **config):
    return engine.cluster(values, Config(**{"algorithm": "batch", "metrics": True} | config), weights, control)


def scores(fit):
    return [fit.metrics.silhouette, fit.metrics.davies_bouldin, fit.metrics.calinski_harabasz]


def expected(values, labels, metric="euclidean"):
    return [
        reference.silhouette_score(values, labels, metric=metric),
        reference.davies_bouldin_score(values, labels),
        reference.calinski_harabasz_score(values, labels),
    ]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(n_rows=st.integers(3, 300), n_features=st.integers(1, 40), share=st.floats(0, 1), seed=st.integers(0, 99))
def test_scores_match_scikit_learn(n_rows, n_features, share, seed):
    values = blobs(n_rows, n_features, seed=seed)
    fit = scored(values, k=2 + int(share * (n_rows - 3)), seed=seed)
    assert scores(fit) == pytest.approx(expected(values, fit.labels), rel=1e-5)
    assert (fit.metrics.sampled, fit.metrics.sample_size) == (False, n_rows)


def test_cosine_scores_the_unit_rows():
    values = blobs(500, 7)
    fit = scored(values, k=4, metric="cosine")
    unit = values / np.linalg.norm(values, axis=1, keepdims=True)
    assert scores(fit) == pytest.approx(expected(unit, fit.labels, "cosine"), rel=1e-9)


def test_scores_are_taken_after_scaling():
    values = (blobs(400, 3) * [1, 50, 900]).astype(np.int16)
    fit = scored(values, k=3, scale="standard")
    assert scores(fit) == pytest.approx(expected((values - values.mean(0)) / values.std(0), fit.labels), rel=1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e90, 0), (1e-90, 0)])
def test_units_change_nothing(scale, offset):
    values = blobs(300, 2)
    assert scores(scored(values * scale + offset, k=4)) == pytest.approx(scores(scored(values, k=4)), rel=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("apart", [0, 1e3, 1e7, 1e30])
@pytest.mark.parametrize("n_features", [70, 301])
def test_wide_rows_are_scored_well_however_close_or_far(n_features, metric, apart):
    values, rng = blobs(200, n_features), np.random.default_rng(1)
    values[:20], values[-1] = values[0], values[-1] + apart
    values[100:] += min(apart, 1e7)
    if metric == "cosine":
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    labels = rng.integers(2, size=200) + np.arange(200) // 100 * 2
    distances = cdist(values, values) if metric == "euclidean" else cdist(values, values, "sqeuclidean") / 2
    wanted = reference.silhouette_score(distances, labels, metric="precomputed")
    assert compute_silhouettes(values, labels[None], METRICS[metric], Control()) == pytest.approx([wanted], abs=1e-6)


def test_a_whole_weight_equals_a_repeat():
    values, weights = blobs(120, 3), np.random.default_rng(1).integers(0, 4, 120)
    fit = scored(values, weights, k=5)
    assert scores(fit) == pytest.approx(expected(values.repeat(weights, 0), fit.labels.repeat(weights)), rel=1e-7)


@pytest.mark.parametrize("weight", [1 / 120, 2.5])
def test_equal_fractional_weights_change_nothing(weight):
    values = blobs(120, 3)
    fit = scored(values, np.full(120, weight), k=5)
    assert scores(fit) == pytest.approx(expected(values, fit.labels), rel=1e-9)


@pytest.mark.parametrize("k", [1, 6])
def test_undefined_scores_are_none(k):
    assert scores(scored(blobs(6, 2), k=k)) == [None, None, None]


def test_clusters_of_identical_rows_have_no_finite_variance_ratio():
    silhouette, davies_bouldin, calinski_harabasz = scores(scored(np.repeat([[0.1], [0.7], [5.3]], 333, axis=0), k=3))
    assert (silhouette, davies_bouldin) == pytest.approx((1, 0))
    assert calinski_harabasz is None


def test_a_kept_empty_cluster_is_left_out():
    values = np.array([[0.0], [1], [10], [12]])
    fit = scored(values, init=np.array([[0.0], [500], [10]]), empty="keep")
    assert scores(fit) == pytest.approx(expected(values, fit.labels))


def test_a_million_rows_are_sampled_in_little_memory():
    values = blobs(1_000_000, 2).astype(np.float32)
    scored(values[:50], k=4)
    tracemalloc.start()
    fit = scored(values, k=4, max_iter=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fit.metrics.sampled, fit.metrics.sample_size) == (True, 10_000)
    assert peak < 200e6
    silhouette = reference.silhouette_score(values[:5000], fit.labels[:5000])
    assert fit.metrics.silhouette == pytest.approx(silhouette, abs=0.02)
    assert fit.metrics.calinski_harabasz == pytest.approx(
        reference.calinski_harabasz_score(values.astype(float), fit.labels)
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_the_sample_keeps_a_tiny_cluster(weighted):
    values = np.random.default_rng(0).normal(size=(200_000, 1))
    values[7] = 1e4
    weights = np.random.default_rng(1).random(len(values)) if weighted else None
    fit = scored(values, weights, init=np.array([[0.0], [1e4]]))
    assert fit.metrics.sampled
    assert fit.metrics.silhouette == pytest.approx(1, abs=1e-3)


def test_many_small_clusters_are_scored_on_a_sample_when_time_is_spent():
    values = np.random.default_rng(0).normal(size=(6000, 3))
    fit = scored(values, control=Control(time_limit=0), init=values[:3000])
    assert (fit.metrics.sampled, fit.metrics.sample_size) == (True, 1000)
    assert fit.metrics.silhouette == pytest.approx(reference.silhouette_score(values, fit.labels), abs=0.03)
    means = np.array([values[fit.labels == cluster].mean(0) for cluster in range(3000)])
    spreads = np.bincount(fit.labels, np.linalg.norm(values - means[fit.labels], axis=1)) / fit.sizes
    overlaps = (spreads + spreads[:, None]) / (cdist(means, means) + np.diag(np.full(3000, np.inf)))
    assert fit.metrics.davies_bouldin == pytest.approx(overlaps.max(1).mean(), rel=0.02)


def test_a_spent_time_limit_shrinks_the_sample():
    fit = scored(blobs(5000, 2), control=Control(time_limit=0), k=3)
    assert (fit.metrics.sampled, fit.metrics.sample_size) == (True, 1000)


@pytest.mark.parametrize(("metric", "name"), [("euclidean", "euclidean"), ("manhattan", "cityblock")])
def test_many_labelings_share_one_call(metric, name):
    values, rng = blobs(150, 5), np.random.default_rng(2)
    labelings = np.array([np.zeros(150, int), np.arange(150), *(rng.integers(k, size=150) * 2 for k in (2, 9, 70))])
    distances = cdist(values, values, name)
    wanted = [reference.silhouette_score(distances, labels, metric="precomputed") for labels in labelings[2:]]
    assert compute_silhouettes(values, labelings, METRICS[metric], Control()) == pytest.approx([None, None, *wanted])
