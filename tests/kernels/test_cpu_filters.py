"""Bounds and low precision on inputs large enough for several threads and blocks, against plain float64."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from kmeansd_kernels import engine
from kmeansd_kernels.backends.cpu import CpuBackend, assigner, yinyang
from kmeansd_kernels.backends.cpu.hamerly_float32 import HamerlyFloat32
from kmeansd_kernels.backends.cpu.hamerly_int16 import HamerlyInt16
from kmeansd_kernels.backends.cpu.yinyang import Yinyang
from kmeansd_kernels.backends.small import SmallBackend
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.tuning import cpu as tuning
from kmeansd_kernels.tuning import fresh_pass
from kmeansd_kernels.validate import validate_matrix

DRAWS = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "lattice": lambda rng, shape: rng.integers(3, size=shape).astype(float),
    "tight and far": lambda rng, shape: (
        rng.normal(size=shape) + rng.normal(0, 3e3, (4, shape[1]))[np.arange(shape[0]) % 4]
    ),
    "any scale": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.uniform(-18, 18, (shape[0], 1)),
}


def load(values, norm, backend=CpuBackend):
    return backend().load(
        validate_matrix(values, None, "none", False, Control())[0],
        METRICS["manhattan" if norm == 1 else "euclidean"],
        Control(),
    )


def check_passes(values, k, norm, rng):
    loaded = load(values, norm)
    centers = values[:k].astype(float)
    for step in range(9):
        totals, sq_dists = loaded.assign(centers), cdist(values, centers, "sqeuclidean" if norm == 2 else "cityblock")
        labels = loaded.labels()
        np.testing.assert_allclose(sq_dists[np.arange(len(values)), labels], sq_dists.min(1), rtol=1e-14)
        members = (labels == np.arange(k)[:, None]).astype(float)
        mass = members @ np.abs(values).sum(1, dtype=float)
        assert (np.abs(totals.sums - members @ values) <= 1e-10 * mass[:, None]).all()
        np.divide(totals.sums, totals.weights[:, None], out=centers, where=totals.weights[:, None] > 0)
        if step == 5:
            centers[rng.integers(k)] = values[-1] * rng.choice([1, 1e3])


@settings(max_examples=90)
@given(
    draw=st.sampled_from(list(DRAWS)),
    dtype=st.sampled_from([np.float32, np.float64]),
    n_features=st.integers(1, 70),
    k=st.integers(1, 150),
    filter_type=st.sampled_from([HamerlyFloat32, HamerlyInt16, Yinyang]),
    budget=st.sampled_from([1 << 16, 1 << 28]),
    seed=st.integers(0, 999),
)
def test_every_pass_is_exact(draw, dtype, n_features, k, filter_type, budget, seed):
    rng = np.random.default_rng(seed)
    values = DRAWS[draw](rng, (5003, n_features)).astype(dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assigner, "choose_filter", lambda *_: filter_type)
        patch.setattr(tuning, "MIN_FEATURES_TO_START_IN_INT16", 0)
        patch.setattr(tuning, "MAX_BOUNDS_BYTES", budget)
        patch.setattr(tuning, "MAX_CACHE_BYTES", budget)
        patch.setattr(fresh_pass, "MIN_GROUPS_TO_SCREEN", seed % 3 * 2)
        check_passes(values, k, 2, rng)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("screens", [False, True])
@pytest.mark.parametrize(("n_features", "k"), [(3, 180), (37, 290)])
def test_no_guess_and_no_screening_changes_a_label_or_a_sum(monkeypatch, draw, screens, n_features, k):
    monkeypatch.setattr(assigner, "choose_filter", lambda *_: Yinyang)
    monkeypatch.setattr(tuning, "int16_is_too_coarse", lambda *_: False)
    monkeypatch.setattr(fresh_pass, "MIN_GROUPS_TO_SCREEN", 0)
    monkeypatch.setattr(yinyang, "HAS_VNNI", screens)  # Screening works without VNNI, if slowly.
    rng = np.random.default_rng(k)
    values = DRAWS[draw](rng, (4703, n_features)).astype(np.float32)
    centers = values[:k].astype(float)
    centers[-20:] = centers[:20]
    moved = centers + 1e-3 * (centers[::-1] - centers)
    plain = load(values, 2, SmallBackend)
    expected = [(plain.assign(each).weights, plain.labels().copy()) for each in (centers, moved)]
    right = expected[0][1]
    last_copies, wrong = np.where(right < 20, right + k - 20, right), rng.integers(k, size=len(values), dtype=np.int32)
    sums = load(values, 2).assign(centers).sums
    for guesses in (right, last_copies, wrong, right - 1, right + k, right[1:]):
        rows = load(values, 2)
        rows.start_from_labels(guesses)
        for each, (weights, labels) in zip((centers, moved), expected, strict=True):
            totals = rows.assign(each)
            np.testing.assert_array_equal(rows.labels(), labels)
            np.testing.assert_array_equal(totals.weights, weights)
            if each is centers:
                np.testing.assert_array_equal(totals.sums, sums)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("n_features", "k", "norm"), [(1, 100, 2), (2, 300, 2), (3, 97, 1), (6, 200, 2)])
def test_passes_by_neighbour_lists_are_exact(draw, n_features, k, norm):
    rng = np.random.default_rng(n_features)
    check_passes(DRAWS[draw](rng, (5003, n_features)), k, norm, rng)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("n_features", "dtype"), [(2, np.float64), (45, np.float32)])
def test_candidates_are_evaluated_exactly(draw, n_features, dtype):
    rng = np.random.default_rng(n_features)
    values = DRAWS[draw](rng, (5003, n_features)).astype(dtype)
    loaded, sq_dists = load(values, 2), np.full(len(values), np.inf)
    loaded.reset_sq_dists(assigned=False)
    for _ in range(40):
        candidates = values[rng.integers(len(values), size=5)].astype(float)
        lowered = np.minimum(sq_dists, cdist(candidates, values, "sqeuclidean"))
        np.testing.assert_allclose(loaded.candidate_costs(candidates), lowered.sum(1), rtol=1e-12)
        sq_dists = lowered[3]
        assert loaded.add_center(candidates[3]) == pytest.approx(sq_dists.sum(), rel=1e-12)
        np.testing.assert_allclose(loaded.sq_dists_at(np.arange(len(values))), sq_dists, rtol=1e-13)


@pytest.mark.parametrize(("rows", "n_features", "k"), [(300, 2, 4), (9000, 3, 12), (3000, 40, 9), (1500, 200, 60)])
@pytest.mark.parametrize(("tol", "max_iter"), [(0, 300), (0, 9), (1e-4, 300)])
@pytest.mark.parametrize("draw", ["noise", "heavy tails", "lattice"])
def test_steps_taken_in_a_kernel_equal_those_taken_singly(draw, rows, n_features, k, tol, max_iter):
    values = DRAWS[draw](np.random.default_rng(1), (rows, n_features))
    config = Config(init=values[:k], algorithm="batch", tol=tol, max_iter=max_iter, device="cpu")
    in_kernel, single = (engine.cluster(values, replace(config, history=history)) for history in (False, True))
    assert (in_kernel.iterations, in_kernel.stopped) == (single.iterations, single.stopped)
    np.testing.assert_array_equal(in_kernel.centers, single.centers)
    np.testing.assert_array_equal(in_kernel.labels, single.labels)


@pytest.mark.parametrize(("n_features", "k"), [(30, 12), (120, 70), (900, 8), (900, 30)])
@pytest.mark.parametrize("draw", ["noise", "tight and far"])
def test_the_filters_that_a_shape_gets_are_exact_in_late_passes_too(draw, n_features, k):
    """Late passes lean on the finest margins, and tight clusters make the assigner change its filter."""
    values = DRAWS[draw](np.random.default_rng(2), (1500, n_features)).astype(np.float32)
    loaded, centers = load(values, 2), values[:k].astype(float)
    for _ in range(20):
        totals = loaded.assign(centers)
        np.testing.assert_array_equal(loaded.labels(), cdist(values, centers, "sqeuclidean").argmin(1))
        np.testing.assert_array_equal(totals.weights, np.bincount(loaded.labels(), minlength=k))
        centers = (centers + totals.sums / np.maximum(totals.weights, 1)[:, None]) / 2


@pytest.mark.parametrize("k", [8, 120])
@pytest.mark.parametrize("outlier", [1e29, 1e30, 1e31])
def test_an_outlier_that_shrinks_every_centre_to_a_few_bits_changes_no_label(k, outlier, monkeypatch):
    monkeypatch.setattr(engine, "prefers_one_pass", lambda *_: False)
    rng = np.random.default_rng(3)
    values, centers = rng.normal(size=(3000, 64)), rng.normal(0, 1e-3, (k, 64))
    values[::2], values[0, 0] = 0, outlier
    labels, _ = engine.predict(values, centers, "euclidean", None, "cpu")
    np.testing.assert_array_equal(labels[1:], cdist(values[1:], centers, "sqeuclidean").argmin(1))


@pytest.mark.parametrize("copies", [1, 5000])
@pytest.mark.parametrize("history", [False, True])
def test_a_last_move_too_light_to_shift_a_centre_still_counts(copies, history):
    values = np.tile([[0.0], [2], [4], [10], [12], [6]], (copies, 1))
    weights = np.tile([1, 1, 1, 1, 1, 1e-30], copies)
    config = Config(init=np.array([[0.0], [5]]), algorithm="batch", tol=0, device="cpu", history=history)
    fit = engine.cluster(values, config, weights)
    assert (fit.iterations, fit.stopped) == (3, "centroids_unchanged")


def test_the_memory_estimate_covers_each_thread_s_scores_of_many_centres():
    rng = np.random.default_rng(4)
    values, centers = rng.normal(size=(2500, 8)), rng.normal(size=(12_000, 8))
    engine.predict(values, centers, "euclidean", None, "cpu")  # loads the kernels
    tracemalloc.start()
    try:
        engine.predict(values, centers, "euclidean", None, "cpu")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= engine.memory_to_predict(*values.shape, len(centers), "euclidean")


@pytest.mark.parametrize("backend", [SmallBackend, CpuBackend])
@pytest.mark.parametrize(("n_features", "k"), [(3, 5), (70, 8), (200, 60)])
@pytest.mark.parametrize(
    ("min_shift", "max_seconds", "n_steps"), [(0.0, np.inf, 3), (np.inf, np.inf, 0), (0.0, 0.0, 0)]
)
def test_lloyd_steps_end_on_the_assignment_that_they_return(backend, n_features, k, min_shift, max_seconds, n_steps):
    values = np.random.default_rng(5).normal(size=(900, n_features))
    centers = values[:k].copy()
    labels = previous = cdist(values, centers).argmin(1)
    for _ in range(n_steps):
        centers = np.array([values[labels == cluster].mean(0) for cluster in range(k)])
        previous, labels = labels, cdist(values, centers).argmin(1)
    rows = load(values, 2, backend)
    rows.assign(values[:k])
    steps = rows.lloyd_steps(values[:k], 3, min_shift, max_seconds)
    assert (steps.n_steps, steps.totals.moved) == (n_steps, np.count_nonzero(labels != previous))
    np.testing.assert_allclose(steps.centers, centers, atol=1e-12)
    np.testing.assert_array_equal(rows.labels(), labels)
