"""`assign_nearby` on a device: what it copies, waits for and allocates, and a whole fit that is made of it."""

import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.algorithms.auto import many_clusters
from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.backends.gpu.rows import GpuRows
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import FitCancelledError
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.tuning import many_clusters as tuning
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


def test_a_search_misses_few_neighbours_and_mostly_far_ones(monkeypatch):
    monkeypatch.setattr("kmeansd_kernels.tuning.gpu.MAX_GROUP_MINIMA", 64 * 130)  # The centres take three runs.
    centers = np.random.default_rng(0).normal(size=(300, 4))
    found, nearest = (
        start(StrictCupy(), centers, 1)[0].rows.find_neighbours(centers, 8),
        list_nearest(centers, centers, 8),
    )
    is_found = (nearest[:, :, None] == found[:, None, :]).any(axis=2)
    assert is_found.mean() > 15 / 16
    assert is_found[:, 1].mean() > 0.97
    assert (np.diff(np.linalg.norm(centers[found] - centers[:, None], axis=2)) > 0).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_centres_stay_on_the_device_between_epochs(monkeypatch, metric):
    monkeypatch.setattr(tuning, "CENTERS_PER_COARSE_CLUSTER", 4)
    device, (points, _) = StrictCupy(), make_points(blobs(24, 96, 8), unit_length=metric == "cosine")
    rows = GpuBackend(device).load(points, METRICS[metric], Control())
    context = FitContext(rows, Config(k=8), np.random.default_rng(0))
    plan = many_clusters.Plan(n_epochs=4, n_averaged=0, n_neighbours=4, gains=None)
    epochs = many_clusters._run_epochs(context, many_clusters.seed_in_two_levels(context, 8), plan)
    means = next(epochs).means
    device.uploaded = device.downloaded = 0
    n_epochs = len(list(epochs))
    assert n_epochs >= 2
    assert device.downloaded < 0.25 * n_epochs * means.nbytes
    assert device.uploaded < 0.25 * n_epochs * means.nbytes  # A split cluster gets a new axis.


def test_an_epoch_uploads_each_streamed_row_once():
    device, values = StrictCupy(), blobs(240, 30, 2)
    checked, search = start(device, values, 2, cuts=[1])
    device.uploaded = 0
    checked.rows.assign_nearby(search)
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
    centers, candidates = np.tile(search.centers, (130, 1)), np.arange(130, dtype=np.int32)[None, ::-1]
    checked.rows.assign_nearby(search._make([centers, candidates, 1.0, 0 * centers, True]))
    assert (checked.rows.nearby_labels() == 129).all()


def test_a_row_and_a_centre_beyond_float32_spoil_no_others():
    values = blobs(70, 3, 4)
    values[[3, 50]] = 1e100
    checked, search = start(StrictCupy(), values, 4)
    totals = checked.rows.assign_nearby(search._replace(own_factor=1.0))
    np.testing.assert_array_equal(checked.rows.nearby_labels(), list_nearest(checked.exact, search.centers, 1)[:, 0])
    assert 1e20 * totals.removal_costs[:3].max() < totals.removal_costs[3] < np.inf


def test_a_whole_fit_matches_the_reference_and_moves_the_rows_only_once(monkeypatch):
    """The thresholds are lowered, since a hundred clusters take long to emulate."""
    for name, value in {
        "MIN_CLUSTERS": 12,
        "CENTERS_PER_COARSE_CLUSTER": 4,
        "USUAL_EPOCHS": 6,
        "LLOYD_WORK": 0,
    }.items():
        monkeypatch.setattr(tuning, name, value)
    monkeypatch.setattr(many_clusters, "is_small", lambda *_: False)
    searches, assign_nearby = [], GpuRows.assign_nearby
    monkeypatch.setattr(GpuRows, "assign_nearby", lambda *given: searches.append(1) or assign_nearby(*given))
    device, values, fits = StrictCupy(), blobs(800, 16, 12), []
    for backend in [ArrayBackend(), GpuBackend(device)]:
        monkeypatch.setattr(dispatch, "run", lambda device, workload, job, *_, backend=backend: job(backend))
        fits.append(engine.cluster(values, Config(k=12), np.linspace(1, 2, 800)))
    assert len(searches) > 6
    assert fits[1].inertia == pytest.approx(fits[0].inertia, rel=1e-3)
    np.testing.assert_array_equal(fits[1].labels, list_nearest(values, fits[1].centers, 1)[:, 0])
    assert device.downloaded < values.nbytes < device.uploaded < 2 * values.nbytes
