"""Sparse rows in the engine, against the same rows made dense and against plain float64 arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics as scores
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from kmeansd_kernels import engine
from kmeansd_kernels.backends.sparse.rows import SparseRows
from kmeansd_kernels.backends.sparse.validate import validate_sparse
from kmeansd_kernels.config import Config, Scaling
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseValues
from kmeansd_kernels.errors import BadDataError, FitCancelledError
from kmeansd_kernels.metric import METRICS as BY_NAME
from kmeansd_kernels.resources import Resources

METRICS = ["euclidean", "cosine"]


def make_documents(n_rows=600, n_features=400, n_topics=6, seed=0):
    """Each row has eight words of its topic and eight common ones, unsorted and with repeats."""
    rng = np.random.default_rng(seed)
    topics, words = rng.integers(n_topics, size=n_rows), rng.integers(n_features, size=(n_topics, 12))
    own = words[topics[:, None], rng.integers(12, size=(n_rows, 8))]
    columns = np.hstack([own, (rng.random((n_rows, 8)) ** 2 * n_features).astype(int)]).ravel()
    indptr = np.arange(n_rows + 1) * 16
    return sparse.csr_array((rng.uniform(0.5, 1, len(columns)), columns, indptr), (n_rows, n_features)), topics


def fit(matrix, weights=None, control=None, **options):
    return engine.cluster(SparseValues.from_scipy(matrix), Config(**options), weights, control)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [2, 20, 40, 70, 150])
def test_lloyd_goes_where_it_does_on_dense_rows(metric, k):
    matrix = make_documents()[0]
    dense, weights = matrix.toarray(), np.random.default_rng(k).uniform(-0.2, 2, 600).clip(min=0)
    config = Config(algorithm="batch", init=dense[weights > 0][:k], metric=metric, tol=0, distances=True, device="cpu")
    found, wanted = (engine.cluster(each, config, weights) for each in (SparseValues.from_scipy(matrix), dense))
    assert np.array_equal(found.labels, wanted.labels)
    assert (found.iterations, found.stopped) == (wanted.iterations, wanted.stopped)
    assert found.centroids == pytest.approx(wanted.centroids, abs=1e-12)
    assert found.distances == pytest.approx(wanted.distances, abs=1e-7)
    assert found.inertia == pytest.approx(wanted.inertia, rel=1e-12)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.integers(0, 2**32),
    st.sampled_from(METRICS),
    st.sampled_from(["plain", "whole", "offset", "outlier", "far centre", "tiny", "near ties", "unit"]),
)
def test_labels_are_those_of_dense_rows_bit_for_bit(seed, metric, kind):
    rng = np.random.default_rng(seed)
    n_rows, n_features, k = rng.integers(1, 90), rng.integers(1, 70), rng.integers(1, 40)
    points = rng.normal(size=(n_rows + k, n_features)) * (rng.random((n_rows + k, n_features)) < rng.uniform(0.02, 0.5))
    points = points.round() if kind == "whole" else points * 1e-60 if kind == "tiny" else points
    points[~points.any(axis=1), 0] = np.abs(points).max() or 1
    if kind == "offset":
        points[:, 0] += 10.0 ** rng.integers(3, 13)
    elif kind in ("outlier", "far centre"):
        points[0 if kind == "outlier" else -1] *= 10.0 ** rng.integers(5, 60)
    elif kind == "near ties":
        points[n_rows:] = points[-1] * (1 + 1e-9 * rng.normal(size=(k, n_features)))
    rows, centers = np.split(normalize(points) if kind == "unit" else points, [n_rows])
    centers = centers / np.linalg.norm(centers, axis=1, keepdims=True) if metric == "cosine" else centers
    values, m = SparseValues.from_scipy(sparse.csr_array(rows)), int(rng.integers(1, k + 1))
    for call in (
        lambda data: engine.predict(data, centers, metric, None, "cpu"),
        lambda data: engine.find_nearest(data, centers, metric, None, m, Control()),
    ):
        (labels, distances), wanted = call(values), call(rows)
        assert np.array_equal(labels, wanted[0])
        assert distances == pytest.approx(wanted[1], rel=1e-11, abs=0)
    wanted = cdist(normalize(rows * 1e70), centers) ** 2 / 2 if metric == "cosine" else cdist(rows, centers)
    found = engine.measure_all(values, centers, metric, False, Control())
    assert found == pytest.approx(wanted, rel=1e-10, abs=1e-15 * (metric == "cosine"))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 3, 5, 12, 32, 33])
def test_rows_are_labelled_as_they_come_with_repeats_ties_and_zeros(metric, k):
    matrix = make_documents()[0]
    matrix.indices[160:176], matrix.data[160:176] = [7] * 15 + [9], [1e9, -1e9] * 7 + [1, 1]
    dense = matrix.toarray()
    centers = (normalize(dense) if metric == "cosine" else dense)[[0, *range(k - 1)]]
    wanted = cdist(dense, centers, metric)
    for measures in (False, True):
        labels, distances = engine.predict(SparseValues.from_scipy(matrix), centers, metric, None, measures=measures)
        assert np.array_equal(labels, engine.predict(dense, centers, metric, None)[0])
        assert wanted[np.arange(600), labels] == pytest.approx(wanted.min(axis=1), abs=1e-14)
    assert distances == pytest.approx(wanted.min(axis=1), abs=1e-14)
    matrix.data[-1] = np.inf
    with pytest.raises(BadDataError, match="row 599"):
        engine.predict(SparseValues.from_scipy(matrix), centers, metric, None)


def test_passes_that_threads_share_give_one_answer():
    matrix, topics = make_documents(30_000, 1500)
    one, many = (fit(matrix, None, Control(resources=Resources(n)), k=6) for n in (1, 3))
    assert np.array_equal(one.centroids, many.centroids)
    assert scores.adjusted_rand_score(topics, one.labels) > 0.99


def test_far_rows_do_not_spoil_the_search_among_the_rest():
    matrix, topics = make_documents()
    matrix.data[:48] *= 1e9
    assert scores.adjusted_rand_score(topics[3:], fit(matrix, k=9).labels[3:]) > 0.99


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "options",
    [{"k": 6}, {}, {"k": 6, "algorithm": "sampled", "sample_rate": 0.3, "history": True}]
    + [{"k": 6, "init": init} for init in ("rows", "uniform", "partition", "farthest")]
    + [{"k": 6, "algorithm": "batch", "init": init, "n_init": 2} for init in ("k-means++", "uniform")],
    ids=str,
)
def test_every_method_ends_with_exact_labels_whatever_the_threads(metric, options):
    matrix = make_documents(3000, 1500)[0]
    one, many = (fit(matrix, None, Control(resources=Resources(n)), metric=metric, **options) for n in (1, 3))
    assert np.array_equal(one.labels, many.labels)
    assert np.array_equal(one.centroids, many.centroids)
    distances = cdist(matrix.toarray(), one.centroids, metric)
    assert np.array_equal(one.labels, distances.argmin(axis=1))
    assert one.inertia == pytest.approx((distances.min(axis=1) ** 2).sum())
    assert len(one.sizes) == 6


@pytest.mark.parametrize("metric", METRICS)
def test_the_default_finds_the_topics_that_scikit_learn_misses(metric):
    matrix, topics = make_documents(3000, 5000, 25)
    matrix = normalize(matrix.tocoo().tocsr().astype(np.float64))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    found = fit(matrix, k=25, metric=metric)
    assert scores.adjusted_rand_score(topics, found.labels) > 0.99
    assert scores.adjusted_rand_score(topics, KMeans(25, random_state=0).fit_predict(matrix)) < 0.99


@pytest.mark.parametrize("metric", METRICS)
def test_scores_are_those_of_scikit_learn(metric):
    matrix = make_documents(300)[0]
    found = fit(matrix, k=6, metric=metric, metrics=True, stability=True)
    dense = normalize(matrix.toarray()) if metric == "cosine" else matrix.toarray()
    assert found.metrics.silhouette == pytest.approx(scores.silhouette_score(dense, found.labels, metric=metric))
    assert found.metrics.calinski_harabasz == pytest.approx(scores.calinski_harabasz_score(dense, found.labels))
    assert found.metrics.davies_bouldin == pytest.approx(scores.davies_bouldin_score(dense, found.labels), rel=1e-5)
    assert found.stability.min() > 0.9


def test_unsorted_repeated_and_zero_values_are_read_without_changing_them():
    matrix, rng = make_documents(50, 3000)[0], np.random.default_rng(0)
    matrix.data[::7] = 0
    long_row = sparse.csr_array((rng.random(5000), rng.integers(3000, size=5000), [0, 5000]), (1, 3000))
    matrix = sparse.vstack([matrix, long_row], "csr")
    before = [each.copy() for each in (matrix.data, matrix.indices, matrix.indptr)]
    found = fit(matrix, k=51, algorithm="batch", init="rows")
    assert found.centroids[found.labels] == pytest.approx(matrix.toarray())
    assert all(map(np.array_equal, before, (matrix.data, matrix.indices, matrix.indptr)))


@pytest.mark.parametrize("algorithm", ["auto", "batch", "sampled"])
def test_under_cosine_rows_of_zeros_are_labelled_and_move_no_centre(algorithm):
    matrix = make_documents()[0]
    padded = sparse.vstack([sparse.csr_array((300, 400)), matrix], "csr")
    options = {"algorithm": algorithm, "metric": "cosine", "init": matrix[:6].toarray(), "distances": True}
    found, wanted = fit(padded, **options), fit(matrix, **options)
    assert found.centroids == pytest.approx(wanted.centroids)
    assert found.inertia == pytest.approx(wanted.inertia)
    assert found.distances[:300] == pytest.approx(1)
    searched = fit(padded, k=6, algorithm=algorithm, metric="cosine")
    labels = engine.predict(SparseValues.from_scipy(padded), searched.centers, "cosine", None)[0]
    assert np.array_equal(searched.labels, labels)
    assert np.array_equal(searched.sizes, np.sort(np.bincount(labels))[::-1])
    assert not labels[:300].any()


@pytest.mark.parametrize("k", [None, 1, 3])
def test_few_distinct_rows_give_few_clusters(k):
    assert fit(sparse.csr_array((40, 90)), k=k).sizes.tolist() == [40]
    two = sparse.csr_array(np.repeat(np.eye(2, 90) / 3, [30, 10], axis=0))
    assert fit(two, k=k).sizes.tolist() == ([40] if k == 1 else [30, 10])


def test_a_huge_value_that_passes_through_a_cluster_leaves_no_trace():
    matrix = make_documents()[0].tolil()
    matrix[0, 3] = 1e13
    checked = validate_sparse(SparseValues.from_scipy(matrix), None, False, Control())
    rows = SparseRows(checked, BY_NAME["euclidean"], Control())
    centers = matrix[1:7].toarray()
    for moved in (centers[5].copy(), matrix[[0]].toarray()[0]):
        centers[5] = moved
        sums = rows.assign(centers).sums
        wanted = np.eye(6)[rows.labels()].T @ matrix.toarray()
        assert sums == pytest.approx(wanted, rel=1e-12, abs=0)


def test_a_time_limit_and_cancelling_are_honoured():
    matrix = make_documents(3000, 1500)[0]
    found = fit(matrix, None, Control(time_limit=1e-4), k=40)
    assert (found.stopped, len(found.sizes)) == ("time_limit", 40)
    assert found.inertia == pytest.approx(cdist(matrix.toarray(), found.centers, "sqeuclidean").min(axis=1).sum())
    control = Control(on_progress=lambda _: control.cancel())
    with pytest.raises(FitCancelledError):
        fit(matrix, None, control, k=40)


def test_a_model_with_a_scaling_labels_sparse_rows():
    matrix = make_documents()[0]
    found = engine.cluster(matrix.toarray(), Config(k=6, algorithm="batch", scale="standard"))
    labels = engine.predict(SparseValues.from_scipy(matrix), found.centers, "euclidean", found.scaling)[0]
    assert np.array_equal(labels, found.labels)


@pytest.mark.parametrize(
    ("options", "named"),
    [({"algorithm": name}, name) for name in ("online", "medians", "medoids")]
    + [({"metric": name}, name) for name in ("manhattan", "haversine")]
    + [({"device": name}, name) for name in ("gpu", "dask")]
    + [({"scale": "standard"}, "scale"), ({"scale": Scaling(np.zeros(3), np.ones(3))}, "start_from")]
    + [({"size_max": 2}, "size_max"), ({"balanced": True}, "balanced")],
)
def test_what_is_not_built_is_refused_by_name(options, named):
    with pytest.raises(BadDataError, match=f"{named}.*sparse"):
        fit(sparse.eye_array(3), k=2, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": np.array([1, np.nan, 1])}, "row 1, column 1 .* NaN"),
        ({"data": np.full(3, 1e-120)}, "too little to square"),
        ({"data": np.ones(3, complex)}, "real numbers"),
        ({"indices": np.array([0, 1, 2**32])}, "outside its 3 columns"),
        ({"indices": np.array([0, -1, 2])}, "outside its 3 columns"),
        ({"indptr": np.array([0, 9, 2, 3])}, "damaged"),
        ({"shape": (3, 2**40)}, "the limit is"),
        ({"data": np.zeros(3)}, "all zeros"),
    ],
)
def test_bad_values_are_refused(changes, message):
    with pytest.raises(BadDataError, match=message):
        engine.cluster(replace(SparseValues.from_scipy(sparse.eye_array(3)), **changes), Config(k=2, metric="cosine"))
