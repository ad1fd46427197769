"""What online, medians and medoids all promise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from kmeansd_kernels import engine
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import BadDataError, FitCancelledError
from kmeansd_kernels.resources import Resources

METRICS = {"online": "euclidean", "medians": "manhattan", "medoids": "euclidean"}
FOUR, FAR_START = np.array([[0.0], [1], [10], [11]]), np.array([[0.0], [10], [500]])


@pytest.fixture(params=METRICS)
def method(request):
    return request.param


@pytest.fixture
def cluster(method):
    def run(values, weights=None, control=None, **config):
        return engine.cluster(values, Config(algorithm=method, metric=METRICS[method], **config), weights, control)

    return run


def noise(n_rows, n_features=3):
    return np.random.default_rng(0).normal(size=(n_rows, n_features))


def assert_nearest(fit, values, method):
    distances = cdist(values, fit.centroids, "cityblock" if method == "medians" else "euclidean")
    assert_array_equal(fit.labels, distances.argmin(axis=1))
    assert fit.error == pytest.approx(distances.min(axis=1).mean())


@pytest.mark.parametrize("n_rows", [90, 24_000])
@pytest.mark.parametrize(
    ("positions", "spread", "dtype"),
    [(1e6 + np.arange(3) * 10, 0.5, "f4"), (1.7e9 + np.arange(3) * 20, 1, "f8"), ([0, 0.01, 1e7], 1e-4, "f8")],
)
def test_groups_far_from_the_origin(cluster, n_rows, positions, spread, dtype):
    values = (np.tile(positions, n_rows // 3)[:, None] + noise(n_rows, 1) * spread).astype(dtype)
    fit = cluster(values, k=3)
    assert_array_equal(fit.labels, np.tile(fit.labels[:3], n_rows // 3))
    assert len(set(fit.labels)) == 3


def test_units_change_neither_labels_nor_iterations(cluster):
    values = noise(500)
    plain, tiny = (cluster(values * scale, init=values[:6] * scale) for scale in (1, 2.0**-20))
    assert_array_equal(plain.labels, tiny.labels)
    assert plain.iterations == tiny.iterations


@pytest.mark.parametrize("repeats", [4, 20_000])
@pytest.mark.parametrize("init", ["k-means++", "rows", "uniform", "partition", "farthest"])
def test_too_few_distinct_rows(cluster, init, repeats):
    fit = cluster(np.tile([[0.1, 0], [0.7, 3], [5.3, 1]], (repeats, 1)), k=5, init=init)
    assert (fit.sizes.tolist(), len(fit.warnings)) == ([repeats] * 3, 1)
    assert fit.error == pytest.approx(0, abs=1e-9)


def test_every_row_alone_in_many_columns(cluster):
    assert cluster(noise(4, 300), k=4).error == 0


def test_empty_policies(cluster, method):
    reseeded = cluster(FOUR, init=FAR_START)
    assert (sorted(reseeded.sizes), reseeded.inertia) == ([1, 1, 2], 1 if method == "medoids" else 0.5)
    assert cluster(FOUR, init=FAR_START, empty="drop").sizes.tolist() == [2, 2]
    kept = cluster(FOUR, init=FAR_START, empty="keep")
    assert kept.sizes.all() if method == "medoids" else kept.centroids[2, 0] == 500
    with pytest.raises(BadDataError, match="Cluster 2"):
        cluster(FOUR, init=FAR_START, empty="error")


@pytest.mark.parametrize("seed", range(5))
def test_a_row_of_no_weight_only_gets_a_label(cluster, method, seed):
    fit = cluster(np.array([[0], [0.1], [4], [4.1], [900]]), np.array([1, 1, 1, 1, 0]), k=2, seed=seed)
    assert_allclose(fit.centroids.ravel(), [4.05, 0.05], atol=0.051 if method == "medoids" else 0)
    assert fit.labels.tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("n_rows", [800, 30_000])
def test_history_has_a_step_for_each_iteration(cluster, method, n_rows):
    values = noise(n_rows)
    fit = cluster(values, k=9, max_iter=2, tol=0, history=True)
    assert len(fit.history) == fit.iterations == 2
    assert_allclose(fit.history[-1].centroids, fit.centroids)
    assert fit.start.error > fit.history[-1].error == pytest.approx(fit.error)
    assert_nearest(fit, values, method)


def test_a_spent_time_limit_still_gives_an_answer(cluster, method):
    values = noise(200_000)
    fit = cluster(values, control=Control(time_limit=0), k=40)
    assert (fit.stopped, fit.iterations) == ("time_limit", 0)
    assert_nearest(fit, values, method)


def test_cancelling(cluster):
    control = Control(on_progress=lambda progress: progress.stage == "iterating" and control.cancel())
    with pytest.raises(FitCancelledError):
        cluster(noise(30_000), control=control, k=9)


def test_restarts_keep_the_lowest_loss(cluster, method):
    fits = [cluster(noise(300) ** 3, k=8, init="rows", n_init=restarts) for restarts in range(1, 12)]
    losses = [fit.inertia if method == "online" else fit.error for fit in fits]
    assert losses == sorted(losses, reverse=True)


def test_threads_change_nothing(cluster):
    controls = [Control(resources=Resources(threads=threads)) for threads in (1, 3)]
    fits = [cluster(noise(25_000, 9), control=control, k=7, max_iter=8, metrics=True) for control in controls]
    assert_array_equal(fits[0].labels, fits[1].labels)
    assert_array_equal(fits[0].centroids, fits[1].centroids)
    assert fits[0].metrics == fits[1].metrics


def test_the_reference_back_end_agrees_on_a_read_only_file(cluster, monkeypatch, tmp_path):
    np.save(tmp_path / "rows.npy", noise(30_000, 5).astype(np.float32))
    values = np.load(tmp_path / "rows.npy", mmap_mode="r")
    tuned = cluster(values, k=6, max_iter=6, scale="minmax")
    monkeypatch.setattr(dispatch, "run", lambda *arguments: arguments[2](ArrayBackend()))
    plain = cluster(values, k=6, max_iter=6, scale="minmax")
    assert_array_equal(tuned.labels, plain.labels)
    assert_allclose(tuned.centroids, plain.centroids)
