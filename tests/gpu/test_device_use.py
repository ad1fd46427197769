"""How the tuned back end uses a device, as the stand-in counts it: waits, copies, memory and work."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kmeansd_kernels.backends import copying
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.kernels.access import Labelling, RowList
from kmeansd_kernels.backends.gpu.kernels.differences import label_by_differences
from kmeansd_kernels.backends.gpu.kernels.exact import scan_centers
from kmeansd_kernels.backends.gpu.kernels.products import find_leaders
from kmeansd_kernels.backends.gpu.kernels.ranking import SCORE_BITS, Leaders
from kmeansd_kernels.backends.gpu.kernels.sketch import Precision, Sketch
from kmeansd_kernels.backends.gpu.transfer import unscaled_points
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from tests.backends.reference import Referee, blobs, make_points
from tests.gpu.strict_cupy import DeviceArray, StrictCupy

either_width = pytest.mark.parametrize("width", [3, 40])


def load(device, values):
    points, exact = make_points(values)
    return Referee(GpuBackend(device).load(points, METRICS["euclidean"], Control()), exact)


def counted(device, action):
    """Waits, bytes uploaded, and values that kernels read or wrote."""
    before = np.array([device.waits, device.uploaded, device.accesses])
    action()
    return np.array([device.waits, device.uploaded, device.accesses]) - before


@either_width
def test_an_iteration_waits_once_and_uploads_only_its_centres(width):
    device = StrictCupy()
    referee = load(device, blobs(300, width, 4))
    rows, centers, sample = referee.rows, referee.exact[:4], np.arange(50)
    for each in [centers, centers + 0.1]:
        assert list(counted(device, lambda each=each: rows.assign(each))[:2]) == [1, centers.nbytes]
    sampling = counted(device, lambda: rows.sample_totals(sample, centers))
    assert list(sampling[:2]) == [1, centers.nbytes + sample.nbytes]
    assert counted(device, lambda: rows.subset(sample, None))[1] == sample.nbytes


@either_width
def test_a_step_of_a_walk_waits_once_and_uploads_nothing(width):
    device = StrictCupy()
    referee = load(device, blobs(300, width, 4))
    referee.assign(referee.exact[:4])
    assert list(counted(device, referee.rows.walk(spherical=False).move)[:2]) == [1, 0]


def test_a_large_upload_arrives_whole(monkeypatch):
    monkeypatch.setattr(copying, "PIECE_VALUES", 50)
    values = np.arange(1001 * 3, dtype=np.int16).reshape(-1, 3)
    np.testing.assert_array_equal(copying.upload(StrictCupy(), values, Control(), np.float32).get(), values)


@either_width
def test_settled_rows_are_not_read(width):
    device = StrictCupy()
    referee = load(device, blobs(1000, width, 3, spread=0.01))
    centers = np.random.default_rng(0).normal(scale=3, size=(3, width))
    referee.assign(centers)
    creeping, swapped = (counted(device, lambda at=at: referee.assign(at))[2] for at in [centers + 1e-3, centers[::-1]])
    assert creeping < swapped - 2 * referee.exact.size


def test_near_ties_are_rechecked_against_a_shortlist_and_not_every_centre():
    device = StrictCupy()
    centers = blobs(120, 40, 120)
    clear, halfway = (load(device, centers[:60] + share * (centers[60:] - centers[:60])) for share in (0.1, 0.500001))
    costs = [counted(device, lambda each=each: each.assign(centers))[2] for each in (clear, halfway)]
    assert costs[0] < costs[1] < costs[0] + 60 // tiles.SCAN.rows * centers.size


def test_programs_stride_when_there_are_more_tiles_than_programs():
    referee = load(StrictCupy(), blobs(34_000, 2, 3).astype(np.float32))
    referee.lloyd(referee.exact[:3], 2)


def test_the_tiles_for_cards_before_hopper():
    referee = load(StrictCupy(89), blobs(200, 130, 5))
    referee.lloyd(referee.exact[:140], 2)


def test_rows_beyond_the_devices_memory_are_streamed():
    values = blobs(1000, 120, 3)
    device = StrictCupy(memory=values.nbytes * 9 // 10)
    referee = load(device, values)
    referee.assign(referee.exact[:3])
    uploaded = counted(device, lambda: referee.assign(referee.exact[3:6]))[1]
    assert values.nbytes / 2 < uploaded < values.nbytes  # what fits stays


def test_concurrent_jobs_do_not_count_on_the_same_free_memory():
    """Either job fits alone, and both are loaded before either has allocated its state."""
    device, (points, exact) = (
        StrictCupy(memory=1_010_000, dry=True),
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
    referee = load(device, blobs(100, 40, 3))
    referee.assign(referee.exact[:3])
    del referee
    assert device.used == 0


class TestOffsetsPast32Bits:
    """One listed row at the far end of more than 2^31 values. The pages before it are never touched."""

    @staticmethod
    def far_row(width, dtype):
        device = StrictCupy(memory=1 << 40)
        count = (1 << 31) // width + 2
        matrix = np.zeros((count, width), dtype)
        matrix[-1] = 1
        listed = RowList(*(device.asarray(np.array([each], np.int32)) for each in (count - 1, 1)))
        labels, former, moved = (device.zeros(count, np.int32) for _ in range(3))
        counters = [device.zeros(1, np.int32) for _ in range(3)]
        labelling = Labelling(
            labels, device.zeros(count, np.float32), former, RowList(moved, counters[0]), *counters[1:]
        )
        return device, DeviceArray(device, matrix), listed, labelling

    def test_in_the_points(self):
        device, matrix, listed, labelling = self.far_row(16, np.float16)
        card, by_column = Card(device), device.asarray(np.tile([0.0, 1.0], (16, 1)))
        card.launch(scan_centers, tiles.SCAN, 1, unscaled_points(card, matrix), listed, by_column, 2, 2, 1.0, labelling)
        assert int(labelling.labels[-1]) == 1

    @pytest.mark.parametrize(("width", "dtype"), [(8, np.float32), (64, np.float16)])
    def test_in_the_sketch(self, width, dtype):
        device, matrix, listed, labelling = self.far_row(width, dtype)
        card, zeros = Card(device), device.zeros(len(matrix), np.float32)
        cells = np.arange(256, dtype=dtype)[:, None] / 4 * np.ones(width, dtype)
        squares = (cells.astype(np.float32) ** 2).sum(axis=1)
        rows = Sketch(matrix, device.zeros(len(matrix), np.float32), zeros, zeros, len(matrix))
        rows.squares[-1] = width
        centers = Sketch(device.asarray(cells), device.asarray(squares), zeros, zeros, len(cells))
        tile, given = tiles.for_filter(card, width), (listed, rows, centers, 8)
        if dtype is np.float32:
            exact = Precision(*np.zeros(len(Precision._fields), np.float32))
            card.launch(label_by_differences, tile, 1, *given, exact, labelling, listed, STRIDE=width)
            assert int(labelling.labels[-1]) == 4
        else:
            leaders = Leaders(labelling.labels, labelling.former, zeros, zeros, zeros)
            card.launch(find_leaders, tile, 1, *given, 1, SCORE_BITS.value, leaders, ONE_STEP=True)
            assert int(leaders.label[0]) == 4
