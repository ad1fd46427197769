"""Bounds and low precision on inputs large enough for several threads and blocks, against plain float64."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from kmeansd_kernels import engine
from kmeansd_kernels.backends.cpu import CpuBackend, kept, labeller, middle, narrow, wide
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.validate import validate_matrix
from kmeansd_kernels.metric import METRICS

DRAWS = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "lattice": lambda rng, shape: rng.integers(3, size=shape).astype(float),
    "tight and far": lambda rng, shape: (
        rng.normal(size=shape) + rng.normal(0, 3e3, (4, shape[1]))[np.arange(shape[0]) % 4]
    ),
    "any scale": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.uniform(-18, 18, (shape[0], 1)),
}


def load(values, norm):
    return CpuBackend().load(
        validate_matrix(values, None, "none", False, Control())[0],
        METRICS["manhattan" if norm == 1 else "euclidean"],
        Control(),
    )


def check_passes(values, k, norm, rng):
    loaded = load(values, norm)
    centers = values[:k].astype(float)
    for step in range(9):
        totals, gaps = loaded.assign(centers), cdist(values, centers, "sqeuclidean" if norm == 2 else "cityblock")
        labels = loaded.labels()
        np.testing.assert_allclose(gaps[np.arange(len(values)), labels], gaps.min(1), rtol=1e-14)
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
    width=st.integers(1, 70),
    k=st.integers(1, 150),
    kind=st.sampled_from([narrow.NarrowFilter, middle.MiddleFilter, wide.WideFilter]),
    budget=st.sampled_from([1 << 16, 1 << 28]),
    seed=st.integers(0, 999),
)
def test_every_pass_is_exact(draw, dtype, width, k, kind, budget, seed):
    rng = np.random.default_rng(seed)
    values = DRAWS[draw](rng, (5003, width)).astype(dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labeller, "filter_for", lambda *_: kind)
        patch.setattr(labeller, "WIDTH_TO_START_QUANTIZED", 0)
        patch.setattr(wide, "BOUNDS_BUDGET", budget)
        patch.setattr(kept, "KEPT_BUDGET", budget)
        check_passes(values, k, 2, rng)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("width", "k", "norm"), [(1, 100, 2), (2, 300, 2), (3, 97, 1), (6, 200, 2)])
def test_passes_by_neighbour_lists_are_exact(draw, width, k, norm):
    rng = np.random.default_rng(width)
    check_passes(DRAWS[draw](rng, (5003, width)), k, norm, rng)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(("width", "dtype"), [(2, np.float64), (45, np.float32)])
def test_candidates_are_priced_exactly(draw, width, dtype):
    rng = np.random.default_rng(width)
    values = DRAWS[draw](rng, (5003, width)).astype(dtype)
    loaded, gaps = load(values, 2), np.full(len(values), np.inf)
    loaded.reset_sq_dists(assigned=False)
    for _ in range(40):
        candidates = values[rng.integers(len(values), size=5)].astype(float)
        lowered = np.minimum(gaps, cdist(candidates, values, "sqeuclidean"))
        np.testing.assert_allclose(loaded.candidate_costs(candidates), lowered.sum(1), rtol=1e-12)
        gaps = lowered[3]
        assert loaded.add_center(candidates[3]) == pytest.approx(gaps.sum(), rel=1e-12)
        np.testing.assert_allclose(loaded.sq_dists_at(np.arange(len(values))), gaps, rtol=1e-13)


@pytest.mark.parametrize(("rows", "width", "k"), [(300, 2, 4), (9000, 3, 12), (3000, 40, 9), (1500, 200, 60)])
@pytest.mark.parametrize(("tol", "max_iter"), [(0, 300), (0, 9), (1e-4, 300)])
@pytest.mark.parametrize("draw", ["noise", "heavy tails", "lattice"])
def test_steps_taken_in_a_kernel_equal_those_taken_singly(draw, rows, width, k, tol, max_iter):
    values = DRAWS[draw](np.random.default_rng(1), (rows, width))
    config = Config(init=values[:k], algorithm="batch", tol=tol, max_iter=max_iter, device="cpu")
    hurried, single = (engine.cluster(values, replace(config, history=history)) for history in (False, True))
    assert (hurried.iterations, hurried.stopped) == (single.iterations, single.stopped)
    np.testing.assert_array_equal(hurried.centers, single.centers)
    np.testing.assert_array_equal(hurried.labels, single.labels)


@pytest.mark.parametrize(("width", "k"), [(30, 12), (120, 70), (900, 8), (900, 30)])
@pytest.mark.parametrize("draw", ["noise", "tight and far"])
def test_the_filters_that_a_shape_gets_are_exact_until_it_settles(draw, width, k):
    """Late passes lean on the finest margins, and tight clusters make the labeller change its filter."""
    values = DRAWS[draw](np.random.default_rng(2), (1500, width)).astype(np.float32)
    loaded, centers = load(values, 2), values[:k].astype(float)
    for _ in range(20):
        totals = loaded.assign(centers)
        np.testing.assert_array_equal(loaded.labels(), cdist(values, centers, "sqeuclidean").argmin(1))
        np.testing.assert_array_equal(totals.weights, np.bincount(loaded.labels(), minlength=k))
        centers = (centers + totals.sums / np.maximum(totals.weights, 1)[:, None]) / 2


@pytest.mark.parametrize("k", [8, 120])
@pytest.mark.parametrize("outlier", [1e29, 1e30, 1e31])
def test_an_outlier_that_shrinks_every_centre_to_a_few_bits_changes_no_label(k, outlier):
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
