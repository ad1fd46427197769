"""Every algorithm is written once, so a seed means the same fit on every back end."""

import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.cpu.hamerly_float32 import HamerlyFloat32
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.segmented import SegmentedArray
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import blobs, make_points, sq_dists_between

CONFIGS = {
    "medians": Config(k=3, algorithm="medians", metric="manhattan", max_iter=2),
    "batch": Config(k=3, algorithm="batch", scale="standard", max_iter=3, distances=True),
    "sampled": Config(k=3, algorithm="sampled", metric="cosine", init="rows", sample_rate=0.5, max_iter=3),
    "cosine": Config(k=4, algorithm="batch", metric="cosine", init="rows", max_iter=3, history=True),
    "auto": Config(k=3, max_iter=2),
    "k=auto": Config(k_max=3, algorithm="batch", max_iter=2),
    "an empty cluster": Config(algorithm="batch", init=np.outer([-1, 1, 500], np.ones(10)), max_iter=3),
}


@pytest.fixture
def use(monkeypatch):
    monkeypatch.setattr(engine, "prefers_one_pass", lambda *_: False)
    return lambda backend: monkeypatch.setattr(dispatch, "run", lambda device, workload, job, *_: job(backend))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_fit_is_the_same_as_on_the_reference_back_end(backend, use, name):
    values, weights = blobs(120, 10, 3).astype(np.float32), np.linspace(0, 2, 120)
    use(ArrayBackend())
    expected = engine.cluster(values, CONFIGS[name], weights)
    use(backend)
    found = engine.cluster(values, CONFIGS[name], weights)
    assert found.device == backend.device
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centers, expected.centers, rtol=1e-9)
    assert found.inertia == pytest.approx(expected.inertia, rel=1e-9)
    assert (found.iterations, found.stopped) == (expected.iterations, expected.stopped)


@pytest.mark.parametrize(("n_features", "metric"), [(2, "haversine"), (1, "euclidean")])
def test_places_and_one_column_are_fitted_as_on_the_reference_back_end(backend, use, n_features, metric):
    values = np.random.default_rng(0).normal([48.86, 2.35], 1e-3, (120, 2))[:, :n_features]
    config = Config(k=3, metric=metric, max_iter=3, distances=True)
    use(ArrayBackend())
    expected = engine.cluster(values, config)
    use(backend)
    found = engine.cluster(values, config)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.distances, expected.distances, atol=1e-9)


def test_rows_in_several_arrays_are_fitted_as_one(backend, use, monkeypatch):
    monkeypatch.setattr("kmeansd_kernels.tuning.gpu.STAGED_VALUES", 256)  # Uploads then end within rows.
    values, config = blobs(120, 10, 3).astype(np.float32), Config(k=3, algorithm="batch", init="rows", max_iter=2)
    use(ArrayBackend())
    expected = engine.cluster(values, config)
    use(backend)
    found = engine.cluster(SegmentedArray([rows.copy() for rows in np.split(values, [1, 50, 90])]), config)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centers, expected.centers, rtol=1e-9)


@pytest.mark.parametrize(("empty", "sizes"), [("reseed", [1, 2, 3]), ("keep", [0, 3, 3]), ("drop", [3, 3])])
def test_a_cluster_that_empties_midway(backend, use, empty, sizes):
    """The middle centre starts with a row on each side, and loses both once the outer ones have moved in."""
    values = np.array([-1.3, -1.2, -1, 1, 1.2, 1.5])[:, None]
    use(backend)
    fit = engine.cluster(values, Config(algorithm="batch", init=np.array([[-2.2], [0], [2.2]]), empty=empty))
    assert sorted(fit.sizes) == sizes
    np.testing.assert_array_equal(fit.labels, sq_dists_between(values, fit.centers, 2).argmin(axis=1))


@pytest.mark.parametrize("algorithm", ["batch", "sampled"])
def test_means_keep_their_digits_beside_large_offsets(backend, use, algorithm):
    group = np.arange(120) % 4
    near = np.random.default_rng(0).normal(size=120) + 20 * (group % 2)
    values = np.column_stack([near, np.where(group < 2, 1700000000123457.0, -3.3e18)])
    use(backend)
    fit = engine.cluster(values, Config(algorithm=algorithm, init=values[:4], max_iter=2), np.full(120, 0.7))
    np.testing.assert_allclose(fit.centers[:, 0], np.bincount(group, near) / 30, atol=1e-12)
    np.testing.assert_array_equal(fit.centers[:, 1], values[:4, 1])


def test_rounding_does_not_split_one_direction(backend, use):
    values = np.random.default_rng(0).uniform(1, 9, (16, 1)) * [np.cos(1), np.sin(1)]
    start = np.array([[np.cos(angle), np.sin(angle)] for angle in (0.9, 1.1)])
    use(backend)
    assert list(engine.cluster(values, Config(algorithm="batch", metric="cosine", init=start)).sizes) == [16]


@pytest.mark.parametrize("backend", ["small", "cpu-int16", "cpu-yinyang", "triton"], indirect=True)
@pytest.mark.parametrize("case", ["tenths", "squares that underflow"])
def test_tuned_back_ends_round_near_ties_alike(backend, case, monkeypatch):
    rng = np.random.default_rng(0)
    tiny = np.vstack([rng.normal(size=(100, 2)) * 1e-200, np.ones(2)])
    points, exact = make_points(rng.integers(1, 6, (400, 12)) / 10 if case == "tenths" else tiny)
    found = backend.load(points, METRICS["euclidean"], Control())
    assert found.assign(exact[:8]).tied
    monkeypatch.setattr("kmeansd_kernels.backends.cpu.assigner.choose_filter", lambda *_: HamerlyFloat32)
    expected = CpuBackend().load(points, METRICS["euclidean"], Control())
    expected.assign(exact[:8])
    np.testing.assert_array_equal(found.labels(), expected.labels())


@pytest.mark.parametrize("backend", ["cpu", "dask"], indirect=True)
def test_many_clusters_are_as_good_as_in_float64(backend, use):
    """Their epochs are approximate, so back ends may end in different minima."""
    values, fits = blobs(3000, 6, 100), []
    for each in [ArrayBackend(), backend]:
        use(each)
        fits.append(engine.cluster(values, Config(k=300)))
    assert fits[1].inertia == pytest.approx(fits[0].inertia, rel=0.01)
    np.testing.assert_array_equal(fits[1].labels, sq_dists_between(values, fits[1].centers, 2).argmin(axis=1))


def test_predict(backend, use):
    values, centers = blobs(120, 10, 3), blobs(4, 10, 3)
    use(backend)
    labels, distances = engine.predict(values, centers, "euclidean", None)
    sq_dists = sq_dists_between(values, centers, 2)
    np.testing.assert_array_equal(labels, sq_dists.argmin(axis=1))
    np.testing.assert_allclose(distances**2, sq_dists.min(axis=1), rtol=1e-11)
