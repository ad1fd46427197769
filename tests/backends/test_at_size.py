"""Sizes at which a real GPU runs thousands of programs at once. Emulation is too slow for them, and has no races."""

import numpy as np
import pytest

from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import blobs, make_points

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(not cupy.is_available(), reason="needs a real GPU")
resident_or_streamed = pytest.mark.parametrize("backend", ["triton", "streamed"], indirect=True)


@resident_or_streamed
@pytest.mark.parametrize(("n_rows", "n_features", "k"), [(3_000_000, 3, 200), (300_000, 100, 500), (40_000, 500, 1100)])
def test_many_rows_agree_with_the_cpu(backend, n_rows, n_features, k):
    points, exact = make_points(blobs(n_rows, n_features, 20).astype(np.float32))
    ours, theirs = (each.load(points, METRICS["euclidean"], Control()) for each in (backend, CpuBackend()))
    centers = exact[:k]
    for _ in range(6):
        found, expected = ours.assign(centers), theirs.assign(centers)
        np.testing.assert_array_equal(ours.labels(), theirs.labels())
        np.testing.assert_array_equal(found.weights, expected.weights)
        np.testing.assert_allclose(found.sums, expected.sums, rtol=1e-9, atol=1e-6)
        centers = found.sums / np.maximum(found.weights, 1)[:, None]


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
@pytest.mark.parametrize("seed", range(16))
def test_lloyd_steps_agree_with_the_cpu_on_any_data(backend, seed):
    rng = np.random.default_rng(seed)
    n_features, k = [2, 5, 8, 17, 64, 100, 200, 700][seed % 8], int(rng.integers(2, 600))
    values = blobs(4_000_000 // (n_features + 20), n_features, k // 3 + 1, seed, 10 ** rng.uniform(-2, 1))
    values = [values, values * rng.pareto(1.5, (len(values), 1)), (values * 3).round(), np.exp(values / 4)][seed // 4]
    weights = rng.integers(3, size=len(values)).astype(float) if seed % 3 == 0 else None
    points, exact = make_points(values.astype([np.float32, np.float64][seed % 2]), weights)
    ours, theirs = (each.load(points, METRICS["euclidean"], Control()) for each in (backend, CpuBackend()))
    centers = exact[:k]
    for _ in range(6):
        centers, totals, _ = ours.lloyd_steps(centers, 2, 0.0, np.inf)
        np.testing.assert_array_equal(totals.weights, theirs.assign(centers).weights)
        np.testing.assert_array_equal(ours.labels(), theirs.labels())
        centers = totals.sums / np.maximum(totals.weights, 1)[:, None]


@resident_or_streamed
def test_more_than_2_to_the_31_values(backend):
    values = np.zeros((2**24 + 100, 128), np.uint8)
    values[-50:] = 3
    zeros, ones = np.zeros(128), np.ones(128)
    rows = backend.load(
        DenseMatrix(values, None, zeros, ones, None, zeros, 3 * ones, zeros), METRICS["euclidean"], Control()
    )
    totals = rows.assign(np.array([zeros, 2 * ones]))
    assert list(totals.weights) == [len(values) - 50, 50]
    assert list(totals.sums[:, -1]) == [0, 150]
    assert rows.measure().squared[1] == 50 * 128
