"""include=stability: how well each cluster recurs when the rows are resampled."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine

import kmeansd
from kmeansd_kernels.control import Control
from tests.kernels.matrices import blobs, fit


def bootstrap_jaccard(values, labels, k):
    rng, overlaps = np.random.default_rng(0), []
    for seed in range(20):
        found = KMeans(k, n_init=10, random_state=seed).fit(rng.choice(values, len(values))).predict(values)
        own, other = (labels == np.arange(k)[:, None])[:, None], found == np.arange(k)[:, None]
        overlaps.append(((own & other).sum(2) / (own | other).sum(2)).max(1))
    return np.mean(overlaps, axis=0)


@pytest.mark.parametrize(("load", "k"), [(load_iris, 3), (load_wine, 3), (load_wine, 6)])
def test_it_is_the_mean_best_jaccard_overlap_of_bootstrap_fits(load, k):
    values = load().data
    values = (values - values.mean(0)) / values.std(0)
    result = fit(values, k=k, stability=True)
    assert result.stability == pytest.approx(bootstrap_jaccard(values, result.labels, k), abs=0.17)


@pytest.mark.parametrize(
    "options",
    [{"algorithm": name} for name in ("auto", "batch", "sampled", "online", "medians", "medoids")]
    + [{"metric": "cosine"}, {"weights": np.arange(400) % 3}],
)
def test_real_clusters_are_steady_and_arbitrary_ones_are_named(options):
    rng = np.random.default_rng(0)
    clear = rng.normal(np.repeat(np.eye(4, 10) * 30, 100, axis=0))
    result = kmeansd.fit(clear, k=4, include=["stability"], **options)
    assert (result.stability.round(2).tolist(), result.warnings) == ([1] * 4, [])
    np.testing.assert_array_equal(result.labels, kmeansd.fit(clear, k=4, **options).labels)
    result = kmeansd.fit(rng.normal(size=(400, 10)), k=4, include=["stability"], **options)
    assert result.stability.mean() < 0.65
    assert "unsteady" in result.warnings[0]


@pytest.mark.parametrize("columns", [3, 300])
def test_a_small_far_cluster_among_many_rows_is_steady(columns):
    values, _ = blobs(12_000, columns, 3)
    values[50:60] += 500
    result = fit(values, k=4, stability=True)
    assert result.sizes[-1] == 10
    assert result.stability.min() > 0.95


@pytest.mark.parametrize("algorithm", ["auto", "medians", "medoids"])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_a_few_rows_have_a_stability_for_each_cluster(k, algorithm):
    stability = kmeansd.fit([[0], [1], [5]], k=k, algorithm=algorithm, include=["stability"]).stability
    assert stability.shape == (k,)
    assert ((stability > 0) & (stability <= 1)).all()


def test_it_is_left_out_when_there_is_no_time():
    result = fit(blobs(500, 3, 3)[0], control=Control(1e-9), k=3, stability=True)
    assert result.stability is None
    assert "no time to measure stability" in result.warnings[0]
