"""What `assign_nearby` copies, waits for and allocates on a device. tests/backends/ checks its answers."""

import numpy as np
import pytest

from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import FitCancelledError
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import CheckedRows, blobs, make_points
from tests.backends.test_nearby import list_nearest, make_search
from tests.gpu.strict_cupy import StrictCupy


def start(device, values, k, cuts=()):
    """Return rows that are assigned to k centres, and a search among all of those."""
    points, exact = make_points(values)
    checked = CheckedRows(GpuBackend(device).load_split(points, cuts, METRICS["euclidean"], Control()), exact)
    centers = exact[:k]
    checked.rows.assign(centers)
    return checked, make_search(np.random.default_rng(0), centers, list_nearest(centers, centers, k), restart=True)


def test_copies_and_waits_do_not_grow_with_the_rows():
    def count(n_rows):
        device = StrictCupy(dry=True)
        checked, search = start(device, blobs(n_rows, 20, 4), 4)
        device.waits = device.uploaded = device.downloaded = 0
        checked.rows.assign_nearby(search)
        return device.waits, device.uploaded, device.downloaded

    assert count(100) == count(10_000)
    assert count(100)[0] == 3  # two sorts, and the totals


def test_an_epoch_uploads_each_streamed_row_once():
    device, values = StrictCupy(), blobs(240, 30, 2)
    checked, search = start(device, values, 2, cuts=[1])
    device.uploaded = 0
    for batch in range(3):
        checked.rows.assign_nearby(search._replace(restart=not batch, batch=batch, n_batches=3))
    assert values.nbytes < device.uploaded < 1.5 * values.nbytes


@pytest.mark.parametrize("n_features", [9, 129, 2000])
def test_memory_is_within_the_estimate(n_features):
    device = StrictCupy(dry=True)
    n_fitting = GpuBackend(device).count_rows_that_fit(n_features, itemsize=2)
    checked, search = start(device, blobs(4096, n_features, 2).astype(np.float16), 2)
    checked.rows.assign_nearby(search)
    assert device.held / 4096 < 0.8 * device.memory / n_fitting


def test_a_cancelled_search_launches_nothing():
    device = StrictCupy()
    checked, search = start(device, blobs(50, 3, 2), 2)
    checked.rows.control.cancel()
    device.accesses = 0
    with pytest.raises(FitCancelledError):
        checked.rows.assign_nearby(search)
    assert device.accesses == 0


def test_ties_go_to_the_first_candidate_even_from_another_tile():
    checked, search = start(StrictCupy(), blobs(70, 3, 2), 1)
    centers, candidates, ones = (
        np.tile(search.centers, (130, 1)),
        np.arange(130, dtype=np.int32)[None, ::-1],
        np.ones(130),
    )
    checked.rows.assign_nearby(search._make([centers, candidates, ones, ones, 0 * centers, True, 0, 1]))
    assert (checked.rows.nearby_labels() == 129).all()


def test_a_row_and_a_centre_beyond_float32_spoil_no_others():
    values = blobs(70, 3, 4)
    values[[3, 50]] = 1e100
    checked, search = start(StrictCupy(), values, 4)
    totals = checked.rows.assign_nearby(search._replace(own_factors=np.ones(4), other_factors=np.ones(4)))
    np.testing.assert_array_equal(checked.rows.nearby_labels(), list_nearest(checked.exact, search.centers, 1)[:, 0])
    assert 1e20 * totals.removal_costs[:3].max() < totals.removal_costs[3] < np.inf
