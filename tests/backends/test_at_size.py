"""Sizes at which a real GPU runs thousands of programs at once. Emulation is too slow for them, and has no races."""

import numpy as np
import pytest

from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch
from tests.backends.reference import blobs, make_points

cupy = pytest.importorskip("cupy")
pytestmark = [
    pytest.mark.skipif(not cupy.is_available(), reason="needs a real GPU"),
    pytest.mark.parametrize("backend", ["triton", "streamed"], indirect=True),
]


@pytest.mark.parametrize(("count", "width", "k"), [(3_000_000, 3, 200), (300_000, 100, 500), (40_000, 500, 1100)])
def test_many_rows_agree_with_the_cpu(backend, count, width, k):
    points, exact = make_points(blobs(count, width, 20).astype(np.float32))
    ours, theirs = (each.load(points, 2, Watch()) for each in (backend, CpuBackend()))
    centers = exact[:k]
    for _ in range(6):
        found, expected = ours.assign(centers), theirs.assign(centers)
        np.testing.assert_array_equal(ours.labels(), theirs.labels())
        np.testing.assert_array_equal(found.weights, expected.weights)
        np.testing.assert_allclose(found.sums, expected.sums, rtol=1e-9, atol=1e-6)
        centers = found.sums / np.maximum(found.weights, 1)[:, None]


def test_more_than_2_to_the_31_values(backend):
    values = np.zeros((2**24 + 100, 128), np.uint8)
    values[-50:] = 3
    zeros, ones = np.zeros(128), np.ones(128)
    rows = backend.load(Points(values, None, zeros, ones, None, zeros, 3 * ones, zeros), 2, Watch())
    totals = rows.assign(np.array([zeros, 2 * ones]))
    assert list(totals.weights) == [len(values) - 50, 50]
    assert list(totals.sums[:, -1]) == [0, 150]
    assert rows.measure().squared[1] == 50 * 128
