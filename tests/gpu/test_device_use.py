"""How the tuned back end uses a device, as the emulator counts it: waits, copies, memory and work."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kmeansd_kernels.backends.gpu import tiles, transfer
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.backends.gpu.device import GpuDevice
from kmeansd_kernels.backends.gpu.kernels.access import Labelling, RowList, wrap_matrix
from kmeansd_kernels.backends.gpu.kernels.exact import scan_centers
from kmeansd_kernels.backends.gpu.kernels.float16_filter import SCORE_BITS, TopTwo, find_top_two
from kmeansd_kernels.backends.gpu.kernels.float32_filter import label_by_differences
from kmeansd_kernels.backends.gpu.kernels.low_precision import LowPrecisionCopy, Precision
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.tuning import gpu as tuning
from tests.backends.reference import CheckedRows, blobs, make_points
from tests.gpu.strict_cupy import DeviceArray, StrictCupy

few_or_many_features = pytest.mark.parametrize("n_features", [3, 40])


def load(device, values):
    points, exact = make_points(values)
    return CheckedRows(GpuBackend(device).load(points, METRICS["euclidean"], Control()), exact)


def counted(device, action):
    """Waits, bytes uploaded, and values that kernels read or wrote."""
    before = np.array([device.waits, device.uploaded, device.accesses])
    action()
    return np.array([device.waits, device.uploaded, device.accesses]) - before


@few_or_many_features
def test_an_iteration_waits_once_and_uploads_only_its_centres(n_features):
    device = StrictCupy()
    checked = load(device, blobs(300, n_features, 4))
    rows, centers, sample = checked.rows, checked.exact[:4], np.arange(50)
    for each in [centers, centers + 0.1]:
        assert list(counted(device, lambda each=each: rows.assign(each))[:2]) == [1, centers.nbytes]
    sampling = counted(device, lambda: rows.sample_totals(sample, centers))
    assert list(sampling[:2]) == [1, centers.nbytes + sample.nbytes]
    assert counted(device, lambda: rows.subset(sample, None))[1] == sample.nbytes


@few_or_many_features
def test_a_lloyd_step_waits_once_and_uploads_nothing(n_features, monkeypatch):
    graphs, record = [], GpuDevice.record
    monkeypatch.setattr(GpuDevice, "record", lambda *given: graphs.append(1) or record(*given))
    device = StrictCupy()
    checked = load(device, blobs(300, n_features, 4))
    centers = checked.exact[:4]
    checked.assign(centers)

    def take(n_steps):
        assert checked.rows.lloyd_steps(centers, n_steps, -1.0, np.inf).n_steps == n_steps

    # Each of the n + 1 assignments has one wait, and the centres that they end at are downloaded once.
    for n_steps, n_waits in [(0, 1), (1, 3), (4, 6)]:
        assert list(counted(device, lambda n_steps=n_steps: take(n_steps))[:2]) == [n_waits, centers.nbytes]
    assert len(graphs) == 1


def test_a_large_upload_arrives_whole(monkeypatch):
    monkeypatch.setattr(tuning, "STAGED_VALUES", 50)
    values = np.arange(1001 * 3, dtype=np.int16).reshape(-1, 3)
    np.testing.assert_array_equal(transfer.upload(StrictCupy(), values, Control(), np.float32).get(), values)


@few_or_many_features
def test_rows_with_slack_are_not_read(n_features):
    device = StrictCupy()
    checked = load(device, blobs(1000, n_features, 3, spread=0.01))
    centers = np.random.default_rng(0).normal(scale=3, size=(3, n_features))
    checked.assign(centers)
    creeping, swapped = (counted(device, lambda at=at: checked.assign(at))[2] for at in [centers + 1e-3, centers[::-1]])
    assert creeping < swapped - 2 * checked.exact.size


def test_near_ties_are_rechecked_against_a_shortlist_and_not_every_centre():
    device = StrictCupy()
    centers = blobs(120, 40, 120)
    clear, halfway = (load(device, centers[:60] + share * (centers[60:] - centers[:60])) for share in (0.1, 0.500001))
    costs = [counted(device, lambda each=each: each.assign(centers))[2] for each in (clear, halfway)]
    assert costs[0] < costs[1] < costs[0] + 60 // tiles.SCAN.rows * centers.size


def test_programs_stride_when_there_are_more_tiles_than_programs():
    checked = load(StrictCupy(), blobs(34_000, 2, 3).astype(np.float32))
    checked.lloyd(checked.exact[:3], 2)


def test_the_tiles_for_gpus_before_hopper():
    checked = load(StrictCupy(89), blobs(200, 130, 5))
    checked.lloyd(checked.exact[:140], 2)


def test_rows_beyond_the_devices_memory_are_streamed():
    values = blobs(1000, 120, 3)
    device = StrictCupy(memory=values.nbytes * 9 // 10)
    checked = load(device, values)
    checked.assign(checked.exact[:3])
    uploaded = counted(device, lambda: checked.assign(checked.exact[3:6]))[1]
    assert values.nbytes / 2 < uploaded < values.nbytes  # what fits stays


def test_concurrent_jobs_do_not_count_on_the_same_free_memory():
    """Either job fits alone, and both are loaded before either has allocated its state."""
    device, (points, exact) = (
        StrictCupy(memory=1_045_000, dry=True),
        make_points(blobs(1000, 100, 3).astype(np.float16)),
    )
    backend = GpuBackend(device)
    jobs = [backend.load(points, METRICS["euclidean"], Control())]
    assert backend.cuts_for(points)
    jobs.append(backend.load(points, METRICS["euclidean"], Control()))
    for rows in jobs:
        rows.assign(exact[:3])
    del jobs, rows
    assert not backend.cuts_for(points)


def test_other_processes_see_the_memory_that_a_job_will_need():
    device, (points, exact) = StrictCupy(memory=4 << 20, dry=True), make_points(blobs(4000, 3, 3))
    rows = GpuBackend(device).load(points, METRICS["euclidean"], Control())
    free_once_loaded = device.cuda.runtime.memGetInfo()
    rows.assign(exact[:3])
    assert device.cuda.runtime.memGetInfo() == free_once_loaded


def test_two_threads_that_want_one_kernel_load_it_once():
    device = StrictCupy(dry=True)
    backend, both_ready = GpuBackend(device), threading.Barrier(2)

    def upload(points):
        both_ready.wait()
        backend.load(points, METRICS["euclidean"], Control())

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(upload, [make_points(blobs(50, 3, 2))[0]] * 2))
    assert len(device.kernels) == 1


def test_memory_is_given_back_without_the_garbage_collector():
    device = StrictCupy()
    checked = load(device, blobs(100, 40, 3))
    checked.rows.lloyd_steps(checked.exact[:3], 1, 0.0, np.inf)
    del checked
    assert device.used == 0


class TestOffsetsPast32Bits:
    """One listed row at the far end of more than 2^31 values. The pages before it are never touched."""

    @staticmethod
    def far_row(n_features, dtype):
        device = StrictCupy(memory=1 << 40)
        n_rows = (1 << 31) // n_features + 2
        matrix = np.zeros((n_rows, n_features), dtype)
        matrix[-1] = 1
        listed = RowList(*(device.asarray(np.array([each], np.int32)) for each in (n_rows - 1, 1)))
        labels, previous, moved = (device.zeros(n_rows, np.int32) for _ in range(3))
        counters = [device.zeros(1, np.int32) for _ in range(3)]
        labelling = Labelling(
            labels, device.zeros(n_rows, np.float32), previous, RowList(moved, counters[0]), *counters[1:]
        )
        return device, DeviceArray(device, matrix), listed, labelling

    def test_in_the_points(self):
        device, matrix, listed, labelling = self.far_row(16, np.float16)
        gpu, by_column = GpuDevice(device), device.asarray(np.tile([0.0, 1.0], (16, 1)))
        gpu.launch(scan_centers, tiles.SCAN, 1, wrap_matrix(device, matrix), listed, by_column, 2, 2, 1.0, labelling)
        assert int(labelling.labels[-1]) == 1

    @pytest.mark.parametrize(("n_features", "dtype"), [(8, np.float32), (64, np.float16)])
    def test_in_the_low_precision_copy(self, n_features, dtype):
        device, matrix, listed, labelling = self.far_row(n_features, dtype)
        gpu, zeros = GpuDevice(device), device.zeros(len(matrix), np.float32)
        cells = np.arange(256, dtype=dtype)[:, None] / 4 * np.ones(n_features, dtype)
        squares = (cells.astype(np.float32) ** 2).sum(axis=1)
        rows = LowPrecisionCopy(matrix, device.zeros(len(matrix), np.float32), zeros, zeros, len(matrix))
        rows.sq_norms[-1] = n_features
        centers = LowPrecisionCopy(device.asarray(cells), device.asarray(squares), zeros, zeros, len(cells))
        tile, given = tiles.choose_for_filter(gpu.capability, n_features), (listed, rows, centers, 8)
        if dtype is np.float32:
            exact = Precision(*np.zeros(len(Precision._fields), np.float32))
            gpu.launch(label_by_differences, tile, 1, *given, exact, labelling, listed, STRIDE=n_features)
            assert int(labelling.labels[-1]) == 4
        else:
            top_two = TopTwo(labelling.labels, labelling.previous, zeros, zeros, zeros)
            gpu.launch(find_top_two, tile, 1, *given, 1, SCORE_BITS.value, top_two, ONE_STEP=True)
            assert int(top_two.label[0]) == 4
