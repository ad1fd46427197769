import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from kmeansd_kernels import engine
from kmeansd_kernels.backends.cpu import assigner
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import FitCancelledError
from kmeansd_kernels.resources import Resources
from tests.kernels.matrices import SHAPES, STARTS, WIDE_SHAPE, assert_consistent, blobs, fit

SHAPES_WITH_K = [*((*shape, 6) for shape in SHAPES), WIDE_SHAPE]
each_shape = pytest.mark.parametrize(("rows", "columns"), SHAPES)
each_method = pytest.mark.parametrize("algorithm", ["auto", "batch", "sampled"])
SEVEN = [(1, 1), (1.5, 2), (3, 4), (5, 7), (3.5, 5), (4.5, 5), (3.5, 4.5)]


def test_seven_points():
    result = fit(SEVEN, k=2, init="farthest", algorithm="batch", history=True)
    assert sorted(result.start.centroids.tolist()) == [[1, 1], [5, 7]]
    np.testing.assert_allclose(result.centroids, [(3.9, 5.1), (1.25, 1.5)])
    assert result.inertia == pytest.approx(8.525)


@pytest.mark.parametrize(("rows", "columns", "k"), [(400, 3, 5), (30_000, 7, 40), (5000, 43, 150), (2000, 301, 19)])
def test_iterations_are_scikit_learns(rows, columns, k):
    values, _ = blobs(rows, columns, k // 2, spread=1)
    ours = fit(values, init=values[:k], algorithm="batch", tol=0)
    theirs = KMeans(k, init=values[:k], n_init=1, tol=0).fit(values)
    np.testing.assert_array_equal(ours.labels, theirs.labels_)
    np.testing.assert_allclose(ours.centroids, theirs.cluster_centers_, atol=1e-10)
    assert (ours.iterations, ours.stopped) == (theirs.n_iter_, "labels_unchanged")


@each_shape
def test_a_weight_equals_a_repeat(rows, columns):
    values, _ = blobs(rows, columns, 4, spread=1)
    repeats = np.random.default_rng(0).integers(4, size=rows)
    config = {"init": values[:5], "algorithm": "batch", "scale": "standard"}
    weighted, repeated = fit(values, repeats, **config), fit(np.repeat(values, repeats, 0), **config)
    np.testing.assert_allclose(weighted.centroids, repeated.centroids, atol=1e-10)
    assert (weighted.inertia, weighted.error) == pytest.approx((repeated.inertia, repeated.error))


def test_the_shapes_reach_every_filter(monkeypatch):
    used, choose = set(), assigner.choose_filter
    monkeypatch.setattr(assigner, "choose_filter", lambda *given: used.add(choose(*given).__name__) or choose(*given))
    for rows, columns, k in SHAPES_WITH_K:
        fit(blobs(rows, columns, 4)[0], k=k, algorithm="batch", init="rows", max_iter=1)
    assert used == {"HamerlyFloat32", "HamerlyInt16", "Yinyang"}


@pytest.mark.parametrize(("rows", "columns", "k"), SHAPES_WITH_K)
@each_method
def test_threads_memory_order_and_dtype_change_nothing(algorithm, rows, columns, k):
    values = (blobs(rows, columns, 4, spread=1)[0] * 9 + 100).round().astype(np.uint8)
    values.flags.writeable = False
    expected = fit(values, k=k, algorithm=algorithm, scale="standard")
    for threads, same in [(1, np.asfortranarray(values)), (3, values.astype(">f4")), (7, values.astype(np.int64))]:
        control = Control(resources=Resources(threads=threads))
        result = fit(same, control=control, k=k, algorithm=algorithm, scale="standard")
        np.testing.assert_array_equal(result.labels, expected.labels)
        np.testing.assert_array_equal(result.centroids, expected.centroids)
        assert result.inertia == expected.inertia


@each_shape
@each_method
@pytest.mark.parametrize("seconds", [None, 1e-9])
def test_an_early_stop_still_labels_every_row(seconds, algorithm, rows, columns):
    values, _ = blobs(rows, columns, 1)
    result = fit(values, control=Control(seconds), k=7, algorithm=algorithm, max_iter=2, tol=0)
    assert_consistent(values, result)
    assert len(result.sizes) == 7
    # On few rows, auto has all but converged before its first iteration.
    assert result.stopped == ("time_limit" if seconds else "max_iter") or (algorithm == "auto" and rows < 1000)


@each_shape
def test_tol_stops_at_the_first_small_shift(rows, columns):
    values, _ = blobs(rows, columns, 1)
    result = fit(values, init=values[:6], algorithm="batch", tol=1e-3, history=True)
    path, shares = [result.start.centroids] + [step.centroids for step in result.history], []
    for before, after in zip(path, path[1:], strict=False):  # noqa: RUF007
        squared = cdist(values, before, "sqeuclidean")
        shares.append(np.bincount(squared.argmin(1)) @ ((after - before) ** 2).sum(1) / squared.min(1).sum())
    assert min(shares[:-1]) >= 1e-3 > shares[-1]
    assert (result.stopped, result.iterations) == ("centroids_unchanged", len(result.history))
    assert result.history[-1].error == pytest.approx(result.error)


@each_shape
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_scaling_equals_fitting_scaled_values(scale, rows, columns):
    values = blobs(rows, columns, 4)[0] * np.arange(1, columns + 1) + 1000
    offset, spread = (values.mean(0), values.std(0)) if scale == "standard" else (values.min(0), np.ptp(values, 0))
    result = fit(values, init=values[:4], scale=scale, algorithm="batch")
    by_hand = fit((values - offset) / spread, init=(values[:4] - offset) / spread, algorithm="batch")
    np.testing.assert_array_equal(result.labels, by_hand.labels)
    np.testing.assert_allclose(result.centroids, by_hand.centroids * spread + offset)


@each_shape
@each_method
def test_cosine_centres_are_unit_mean_directions(algorithm, rows, columns):
    values, _ = blobs(rows, columns, 4)
    result = fit(values, k=4, metric="cosine", algorithm=algorithm, distances=True, tol=0)
    np.testing.assert_allclose(result.distances, cdist(values, result.centroids, "cosine").min(1), atol=1e-12)
    unit = values / np.linalg.norm(values, axis=1, keepdims=True)
    sums = np.array([unit[result.labels == cluster].sum(0) for cluster in range(4)])
    np.testing.assert_allclose(result.centroids, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=0.02)
    assert result.error == pytest.approx(result.distances.mean())


@each_shape
@pytest.mark.parametrize("limits", [{"tol": 0}, {"tol": 1e-4}, {"tol": 0, "max_iter": 7}], ids=str)
def test_a_history_changes_neither_the_iterations_nor_why_they_stop(limits, rows, columns):
    """With a history, Python takes every step. Without one, the back end may take many by itself."""
    values, _ = blobs(rows, columns, 2)
    plain, recorded = (fit(values, init=values[:6], algorithm="batch", history=on, **limits) for on in (False, True))
    assert (plain.iterations, plain.stopped) == (recorded.iterations, recorded.stopped)
    np.testing.assert_array_equal(plain.centroids, recorded.centroids)


def test_restarts_keep_the_best():
    values, _ = blobs(600, 2, 12, spread=10)
    inertias = [fit(values, k=12, algorithm="batch", init="rows", n_init=count).inertia for count in (1, 3, 30)]
    assert inertias[0] >= inertias[1] >= inertias[2] < inertias[0]


def test_uniform_starts_keep_to_their_range():
    start = fit(blobs(300, 2, 3)[0], k=30, init="uniform", init_range=(-2, 2), algorithm="batch", history=True).start
    assert 1.5 < np.abs(start.centroids).max() <= 2


def test_farthest_starts_at_the_widest_pair():
    for seed in range(10):
        values, _ = blobs(200, 6, 1, seed=seed)
        start = fit(values, k=2, init="farthest", algorithm="batch", history=True).start.centroids
        assert cdist(start, start).max() == cdist(values, values).max()


def test_sampled_does_not_starve_small_data():
    values, _ = blobs(200, 2, 8, spread=10)
    ours = np.mean([fit(values, k=8, algorithm="sampled", seed=seed).inertia for seed in range(10)])
    assert ours < 1.2 * np.mean([KMeans(8, random_state=seed).fit(values).inertia_ for seed in range(10)])


def test_the_farthest_start_heeds_the_time_limit():
    values = blobs(2000, 2, 1)[0]
    unlimited, out_of_time = (
        fit(values, control=Control(seconds), k=30, algorithm="batch", init="farthest", max_iter=1, history=True)
        for seconds in (None, 1e-9)
    )
    assert (len(out_of_time.sizes), out_of_time.stopped) == (30, "time_limit")
    assert out_of_time.start.error != pytest.approx(unlimited.start.error)


def test_with_no_time_empty_clusters_are_filled_all_at_once():
    values = np.repeat(blobs(1500, 3, 1)[0], 2, axis=0)
    start = np.arange(900).reshape(300, 3) + 1000
    unlimited, out_of_time = (fit(values, control=Control(seconds), init=start, max_iter=1) for seconds in (None, 1e-9))
    assert_consistent(values, out_of_time)
    assert (len(out_of_time.sizes), out_of_time.stopped) == (300, "time_limit")
    assert out_of_time.sizes.min() > 0
    assert out_of_time.inertia > unlimited.inertia


@each_shape
def test_cancelling_stops_the_fit(rows, columns):
    control = Control(on_progress=lambda progress: progress.done >= 2 and control.cancel())
    with pytest.raises(FitCancelledError):
        fit(blobs(rows, columns, 1)[0], control=control, k=9, algorithm="batch", tol=0)


@settings(max_examples=300)
@given(
    arrays(np.float64, st.tuples(st.integers(1, 30), st.integers(1, 9)), elements=st.integers(-3, 3).map(float)),
    st.sampled_from(["auto", "batch", "sampled"]),
    st.sampled_from(STARTS),
    st.data(),
)
def test_any_small_lattice_gets_a_consistent_answer(values, algorithm, init, data):
    k, max_iter = data.draw(st.integers(1, len(values))), data.draw(st.sampled_from([1, None]))
    result = fit(values, k=k, algorithm=algorithm, init=init, max_iter=max_iter)
    assert_consistent(values, result)
    assert len(result.sizes) == min(k, len(np.unique(values, axis=0)))
    assert result.sizes.tolist() == sorted(result.sizes, reverse=True)
    assert result.sizes.min() > 0
    np.testing.assert_array_equal(engine.predict(values, result.centers, "euclidean", None)[0], result.labels)


@pytest.mark.parametrize(("rows", "columns"), [(90_000, 3), (30_000, 12), (4000, 400)])
def test_a_row_gets_one_label_however_many_come_with_it(rows, columns):
    rng = np.random.default_rng(0)
    values, centers = rng.integers(3, size=(rows, columns)), rng.integers(7, size=(12, columns)) / 3
    together = engine.predict(values, centers, "euclidean", None)[0]
    apart = [engine.predict(part, centers, "euclidean", None)[0] for part in np.array_split(values, 200)]
    np.testing.assert_array_equal(together, np.concatenate(apart))
