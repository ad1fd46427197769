"""`kmeansd.KMeans` beside scikit-learn's."""

import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted

from kmeansd import BadOptionError, KMeans

BLOBS = make_blobs(600, 5, centers=6, cluster_std=2.5, random_state=0)[0]


def assert_same_fit(data, weights=None, **parameters):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        theirs = cluster.KMeans(**parameters).fit(data, sample_weight=weights)
        ours = KMeans(algorithm="lloyd", **parameters).fit(data, sample_weight=weights)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-9, atol=1e-9)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_checks_that_scikit_learns_passes():
    def list_passed(estimator):
        results = check_estimator(estimator, on_fail=None)
        return {each["check_name"] for each in results} - {e["check_name"] for e in results if e["status"] != "passed"}

    assert list_passed(cluster.KMeans(2)) - list_passed(KMeans(2)) == set()


@pytest.mark.parametrize("seed", range(8))
def test_from_one_start_it_takes_scikit_learns_steps(seed):
    rng = np.random.default_rng(seed)
    for trial in range(25):
        n_rows, n_features = rng.integers(30, 400 if trial else 30_000), rng.choice([1, 2, 7, 30])
        k = int(rng.integers(1, 14))
        data = rng.standard_t(rng.choice([2, 30]), (n_rows, n_features)) + rng.integers(4, size=(n_rows, 1)) * 3
        start = data[rng.choice(n_rows, k, replace=False)] if trial % 2 else rng.normal(0, 15, (k, n_features))
        weights = rng.random(n_rows) * (rng.random(n_rows) > 0.1) if rng.random() < 0.3 else None
        stops = {"max_iter": int(rng.choice([1, 2, 5, 300, 300])), "tol": rng.choice([0, 1e-4, 1e-4, 1e-2, 1])}
        assert_same_fit(data, weights, n_clusters=k, init=start, **stops)


@pytest.mark.parametrize(("load", "dtype"), [(load_iris, float), (load_digits, float), (load_digits, np.uint8)])
def test_ties_among_rounded_rows_go_as_in_scikit_learn(load, dtype):
    data, rng = load().data.astype(dtype), np.random.default_rng(0)
    for k in [3, 10, 20] * 5:
        weights = rng.integers(3, size=len(data)) if rng.random() < 0.3 else None
        assert_same_fit(data, weights, n_clusters=k, init=data[rng.choice(len(data), k, replace=False)])


@pytest.mark.parametrize("n_features", [1, 3, 40])
@pytest.mark.parametrize("max_iter", [1, 2])
def test_a_start_with_many_ties_ends_on_scikit_learns_centres_and_the_nearest_labels(n_features, max_iter):
    rng = np.random.default_rng(n_features)
    data = rng.integers(40 if n_features == 1 else 4, size=(20_011, n_features)) / 10
    start = rng.choice(np.unique(data, axis=0), 12, replace=False)
    ours, theirs = (
        kind(12, init=start, algorithm="lloyd", max_iter=max_iter).fit(data) for kind in (KMeans, cluster.KMeans)
    )
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    distances = cdist(data, ours.cluster_centers_)
    np.testing.assert_allclose(distances[np.arange(len(data)), ours.labels_], distances.min(1), rtol=1e-14)


def test_random_and_callable_starts_are_scikit_learns():
    def draw(data, k, random_state):
        return random_state.uniform(-5, 5, (k, data.shape[1]))

    for init in ("random", draw):
        assert_same_fit(BLOBS, n_clusters=9, init=init, random_state=3)
        assert_same_fit(BLOBS, np.arange(600.0), n_clusters=9, init=init, n_init=2, random_state=4)


@pytest.mark.parametrize("seed", range(4))
def test_sparse_rows_are_fitted_as_scikit_learn_fits_them(seed):
    rng = np.random.default_rng(seed)
    data = sparse.random_array((200, 40), density=0.3, rng=rng).tocsr().multiply(np.arange(40) > 3).tocsr()
    for init in ("random", rng.normal(0, 0.4, (7, 40))):
        assert_same_fit(data, n_clusters=7, init=init, n_init=1, tol=[0, 1e-4, 0.1, 1][seed], random_state=seed)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_method_takes_sparse_rows(metric):
    data = sparse.csc_matrix(np.maximum(BLOBS, 0) + np.eye(5)[0], dtype=np.float32)
    model, dense = KMeans(4, metric=metric, random_state=0).fit(data), data.toarray()
    assert model.cluster_centers_.dtype == model.transform(data).dtype == np.float32
    np.testing.assert_allclose(model.transform(data), model.transform(dense), atol=1e-5)
    np.testing.assert_array_equal(model.predict(dense), model.labels_)
    assert model.score(data) == pytest.approx(-model.inertia_)
    stepped = pickle.loads(pickle.dumps(model)).partial_fit(dense[:50])
    np.testing.assert_allclose(model.partial_fit(data[:50]).cluster_centers_, stepped.cluster_centers_, rtol=1e-5)


def test_random_state():
    def fit(random_state):
        return KMeans(20, algorithm="lloyd", random_state=random_state).fit(BLOBS).inertia_

    state = np.random.RandomState(5)
    assert fit(5) == fit(5) == fit(state) != fit(state)
    np.random.seed(5)  # noqa: NPY002
    assert fit(None) == fit(5) != fit(None)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("k", [1, 3, 8, 19])
def test_methods_agree_with_direct_distances(metric, dtype, k):
    data, weights = (BLOBS[:333] * 10).astype(dtype), np.linspace(1, 2, 333)
    model = KMeans(k, metric=metric, random_state=0)
    distances = model.fit_transform(data, sample_weight=weights)
    assert distances.dtype == model.cluster_centers_.dtype == (np.float32 if dtype is np.float32 else np.float64)
    expected = cdist(data, model.cluster_centers_, metric.replace("manhattan", "cityblock"))
    np.testing.assert_allclose(distances, expected, atol=1e-4 if dtype is np.float32 else 1e-11)
    np.testing.assert_array_equal(model.transform(data[:5]), distances[:5])
    np.testing.assert_array_equal(model.predict(data), model.labels_)
    assert model.inertia_ == pytest.approx(weights @ expected.min(1) ** 2, rel=1e-5)
    assert model.score(data, sample_weight=weights) == pytest.approx(-model.inertia_)


def test_centres_that_a_user_sets_are_used():
    model = KMeans(4, random_state=0).fit(BLOBS.astype(np.float32))
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    np.testing.assert_array_equal(model.predict(BLOBS), 3 - model.labels_)
    model.cluster_centers_ = BLOBS[:3]
    labels = cdist(BLOBS, BLOBS[:3]).argmin(1)
    np.testing.assert_allclose(model.partial_fit(BLOBS).cluster_centers_, pd.DataFrame(BLOBS).groupby(labels).mean())


def test_a_subclasss_fit_serves_every_method():
    class Weighted(KMeans):
        def fit(self, X, y=None, sample_weight=None):
            return super().fit(X, sample_weight=X[:, 0] ** 2)

    model = Weighted(4, random_state=0)
    np.testing.assert_array_equal(clone(model).fit_transform(BLOBS), model.fit(BLOBS).transform(BLOBS))
    np.testing.assert_array_equal(clone(model).fit_predict(BLOBS), model.labels_)


def test_max_iter_may_be_as_good_as_infinite():
    assert_same_fit(BLOBS, n_clusters=4, init=BLOBS[:4], max_iter=10**20)


def test_a_refused_fit_leaves_it_unfitted():
    with pytest.raises(ValueError, match="NaN"):
        (model := KMeans()).fit(BLOBS * np.nan)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_too_few_distinct_rows_still_give_every_centre(init):
    data = np.repeat([[0.0, 0], [4, 4], [8, 0]], 4, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\) found smaller than n_clusters \(5\)") as seen:
        model = KMeans(5, init=init, random_state=0).fit(data)
    assert [each.filename for each in seen] == [__file__]
    assert model.transform(data).shape == (12, 5)
    np.testing.assert_array_equal(model.cluster_centers_[model.predict(data)], data)
    np.testing.assert_array_equal(model.predict(data), model.labels_)


@pytest.mark.parametrize(
    ("parameters", "data"),
    [
        ({"n_clusters": 0}, BLOBS),
        ({"tol": -1}, BLOBS),
        ({"random_state": "a"}, BLOBS),
        ({}, BLOBS[:3]),
        ({}, BLOBS[:, 0]),
        ({}, BLOBS * [1, 1, np.nan, 1, 1]),
        ({"init": "random"}, BLOBS * np.inf),
        ({"init": BLOBS[:7]}, BLOBS),
        ({"init": BLOBS[:8, :2]}, BLOBS),
        ({"init": lambda data, k, random_state: data[:2]}, BLOBS),
    ],
)
def test_errors_are_scikit_learns(parameters, data):
    with pytest.raises(ValueError, match=r".") as theirs:
        cluster.KMeans(**parameters).fit(data)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        KMeans(**parameters).fit(data)


def test_misuse_is_named():
    with pytest.raises(NotFittedError):
        KMeans().predict(BLOBS)
    with pytest.warns(RuntimeWarning, match="only one init in KMeans instead of n_init=4") as seen:
        KMeans(2, init=BLOBS[:2], n_init=4).fit(BLOBS)
    assert seen[0].filename == __file__
    with pytest.raises(BadOptionError, match="manhattan"):
        KMeans(metric="manhattan", algorithm="lloyd").fit(BLOBS)
    with pytest.raises(BadOptionError, match="manhattan"):
        KMeans(metric="manhattan").partial_fit(BLOBS)


@pytest.mark.parametrize("tol", [0, 1e-1])
def test_verbose_prints_scikit_learns_lines(capsys, tol):
    def read_lines(kind):
        kind(6, init=BLOBS[:6], tol=tol, verbose=1).fit(BLOBS)
        return re.sub(r"(\.\d{4})\d+|(shift).*", r"\1\2", capsys.readouterr().out)

    assert read_lines(KMeans) == read_lines(cluster.KMeans)


def test_partial_fit_takes_mini_batch_steps():
    ours, theirs = KMeans(6, init=BLOBS[:6]), cluster.MiniBatchKMeans(6, init=BLOBS[:6], reassignment_ratio=0)
    for batch in np.split(BLOBS, [100, 101, 350]):
        for model in (ours, theirs):
            model.partial_fit(batch, sample_weight=1 + batch[:, 0] ** 2)
        np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
        np.testing.assert_array_equal(ours.labels_, theirs.labels_)
        assert (ours.inertia_, ours.n_steps_) == pytest.approx((theirs.inertia_, theirs.n_steps_))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_stream_comes_close_to_a_whole_fit(metric):
    streamed, whole = KMeans(6, metric=metric, random_state=0), KMeans(6, metric=metric, random_state=0).fit(BLOBS)
    for batch in np.split(BLOBS, 3):
        streamed.partial_fit(batch)
    assert -streamed.score(BLOBS) < 1.2 * whole.inertia_


def test_feature_names_and_frames_out():
    frame = pd.DataFrame(BLOBS, columns=list("abcde"), index=range(5, 605))
    model = pickle.loads(pickle.dumps(KMeans(2, random_state=0).set_output(transform="pandas").fit(frame)))
    assert model.feature_names_in_.tolist() == list("abcde")
    for distances in (model.transform(frame), clone(model).fit_transform(frame)):
        assert distances.columns.tolist() == ["kmeans0", "kmeans1"]
        assert distances.index.equals(frame.index)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("edcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(BLOBS)
    assert not hasattr(model.fit(BLOBS), "feature_names_in_")


def test_pipelines_searches_and_workers():
    data, species = load_iris(return_X_y=True)
    steps = make_pipeline(StandardScaler(), KMeans(random_state=0), LogisticRegression())
    search = GridSearchCV(steps, {"kmeans__n_clusters": [1, 8]}, cv=3, n_jobs=2).fit(data, species)
    assert search.best_params_ == {"kmeans__n_clusters": 8}
    assert search.best_score_ > 0.85
    model = KMeans(6, random_state=0)
    fitted = Parallel(2, max_nbytes=1)(delayed(model.fit)(BLOBS) for _ in range(2))  # The workers map it read-only.
    np.testing.assert_array_equal(fitted[1].cluster_centers_, model.fit(BLOBS).cluster_centers_)


def test_scikit_learn_is_an_extra():
    program = """
import sys
sys.modules["sklearn"] = None
from kmeansd import *
print(fit([1, 2, 9], k=2).k)
from kmeansd import KMeans
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.stdout == "2\n"
    assert "pip install 'kmeansd[sklearn]'" in ended.stderr


def test_places_are_in_degrees_and_distances_in_km():
    rng = np.random.default_rng(0)
    places = np.column_stack([rng.uniform(-80, 80, 200), rng.uniform(-180, 180, 200)])
    model = KMeans(5, metric="haversine", init="random", n_init=2, random_state=0).fit(places)
    for _ in range(2):
        expected = 6371.0088 * haversine_distances(np.radians(places), np.radians(model.cluster_centers_))
        np.testing.assert_allclose(model.transform(places), expected, rtol=1e-5)
        np.testing.assert_array_equal(model.predict(places), expected.argmin(1))
        model.cluster_centers_ = places[:3] + 1
    assert model.fit(places).score(places) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(("n_features", "k"), [(1, 2), (3, 9), (8, 5), (41, 7), (41, 150)])
def test_predictions_break_ties_low_and_find_any_bad_value(n_features, k):
    rng, model = np.random.default_rng(k), KMeans(k)
    model.cluster_centers_ = rng.integers(3, size=(k, n_features))
    for n_rows in (1, 17, 3001):
        data = rng.integers(3, size=(n_rows, n_features)).astype(np.float32)
        np.testing.assert_array_equal(model.predict(data), cdist(data, model.cluster_centers_).argmin(1))
        data[rng.integers(n_rows), rng.integers(n_features)] = np.nan if n_rows % 3 else np.inf
        with pytest.raises(ValueError, match=r"Input X contains (NaN|infinity)"):
            model.predict(data)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e5), (1e-25, 0), (1e19, 0), (1e30, 0)])
def test_float32_rows_near_a_border_get_their_float64_label(scale, offset):
    rng, model = np.random.default_rng(0), KMeans(11)
    model.cluster_centers_ = centers = rng.normal(size=(11, 20)) * scale + offset
    data = centers[rng.integers(11, size=4000)]
    data[::20] = (data[::20] + centers[rng.integers(11, size=200)]) / 2
    data = data.astype(np.float32)
    np.testing.assert_array_equal(model.predict(data), cdist(data, centers).argmin(1))


@pytest.mark.parametrize(
    ("limits", "low", "high"), [({"size_min": 70}, 70, 600), ({"size_max": 80}, 0, 80), ({"balanced": True}, 75, 75)]
)
@pytest.mark.parametrize("start", [{}, {"init": BLOBS[:8], "algorithm": "lloyd"}, {"metric": "cosine"}])
def test_size_limits_hold_and_predict_follows_the_prices(limits, low, high, start):
    model = pickle.loads(pickle.dumps(KMeans(random_state=0, **limits, **start).fit(BLOBS)))
    sizes = np.bincount(model.labels_, minlength=8)
    assert low <= sizes.min() <= sizes.max() <= high
    assert np.count_nonzero(model.predict(BLOBS) != model.labels_) <= 8  # A row on a border may go either way.
    assert np.count_nonzero(model.transform(BLOBS).argmin(1) != model.labels_) > 8
    with pytest.raises(BadOptionError, match="size_min, size_max or balanced"):
        model.partial_fit(BLOBS)
