import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

import kmeansd
from kmeansd_kernels import engine
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.dask import WorkerInfo
from kmeansd_kernels.backends.dask import backend as dask_backend
from kmeansd_kernels.backends.dask import cluster as dask_cluster
from kmeansd_kernels.backends.dask.backend import VARIABLE, DaskBackend
from kmeansd_kernels.backends.dask.span import register_mapping, span_of
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import DeviceUnavailableError, FitCancelledError
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.tuning import gpu as tuning
from tests.backends.reference import CheckedRows, blobs, make_points, sq_dists_between
from tests.clusters import DaskCluster, closed_address
from tests.servers import ROOT, eventually, serve
from tests.shards import write_shards

VALUES = blobs(6000, 12, 9, spread=3).astype(np.float32)


@pytest.fixture(scope="module")
def running_cluster():
    with DaskCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    """Two workers, which each test must leave with nothing on them."""
    running_cluster.grow_to(2)
    monkeypatch.setenv(VARIABLE, running_cluster.address)
    yield running_cluster
    eventually(lambda: len(running_cluster.client.nthreads()) == len(running_cluster.workers))
    eventually(lambda: not running_cluster.tasks())


@pytest.fixture
def file(tmp_path):
    np.save(tmp_path / "the rows.npy", VALUES)
    return tmp_path / "the rows.npy"


@pytest.fixture
def files_only(monkeypatch):
    monkeypatch.setattr(dask_backend, "MAX_SENT_BYTES", 0)


@pytest.fixture
def slow_machine(monkeypatch):
    """Every job looks long, and the cluster twice as fast."""
    monkeypatch.setattr(tuning, "CORE_WORK_PER_SECOND", 1e3)
    monkeypatch.setattr(dispatch.Workload, "estimate_cpu_seconds", lambda workload, threads: workload.work / 1e3)
    monkeypatch.setattr(dispatch, "_estimate_on_this_gpu", lambda *_: np.inf)


def assert_same(found, expected):
    assert (found.device, found.iterations) == ("dask", expected.iterations)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centroids, expected.centroids, rtol=1e-9, atol=1e-12)
    assert found.inertia == pytest.approx(expected.inertia, rel=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 9},
        {"k": 9, "metric": "cosine", "scale": "standard", "weights": np.arange(len(VALUES)) % 3},
        {"k": 4, "algorithm": "sampled", "max_iter": 5},
        {"k": 4, "algorithm": "medians", "max_iter": 3},
        {"k": 4, "algorithm": "batch", "init": "farthest", "max_iter": 3},
    ],
    ids=["default", "cosine", "sampled", "medians", "farthest"],
)
def test_workers_read_the_file_and_give_the_one_machine_answer(cluster, file, files_only, options):
    options = {"seed": 1, "max_iter": 8} | options
    assert_same(kmeansd.fit(file, device="dask", **options), kmeansd.fit(file, device="cpu", **options))


def test_many_clusters_differ_from_one_machine_only_by_the_epochs_float32_sums(cluster, file, files_only):
    found, expected = (kmeansd.fit(file, k=250, seed=1, max_iter=8, device=device) for device in ("dask", "cpu"))
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_allclose(found.centroids, expected.centroids, atol=1e-5)


@pytest.mark.parametrize("suffix", [".npy", ".fvecs"])
def test_workers_map_their_own_rows_of_shards(cluster, tmp_path, files_only, suffix):
    write_shards(tmp_path, suffix, VALUES, [700, 701, 4100])
    options = {"k": 9, "seed": 1, "max_iter": 8}
    assert_same(kmeansd.fit(tmp_path, device="dask", **options), kmeansd.fit(VALUES, device="cpu", **options))


@pytest.mark.parametrize("k", [9, 250, "auto"])
def test_a_search_makes_no_round_trip_for_each_of_its_steps(cluster, file, monkeypatch, k):
    trips, run = [], dask_cluster.Cluster.run
    monkeypatch.setattr(dask_cluster.Cluster, "run", lambda *arguments: trips.append(1) or run(*arguments))
    kmeansd.fit(file, k=k, device="dask", max_iter=1)
    assert len(trips) < 2 * (25 + (20 if k == 250 else 0))  # Each of those 20 epochs is a pass over all the rows.


@pytest.mark.parametrize("rows", [1, 500])
def test_rows_in_memory_are_sent(cluster, rows):
    options = {"k": min(rows, 3), "algorithm": "batch", "seed": 1, "max_iter": 3}
    assert_same(kmeansd.fit(VALUES[:rows], device="dask", **options), kmeansd.fit(VALUES[:rows], **options))


def test_too_many_rows_in_memory_are_refused(cluster, files_only):
    with pytest.raises(kmeansd.DeviceUnavailableError, match="Store them as an NPY"):
        kmeansd.fit(VALUES, k=3, device="dask")


def test_another_file_at_the_same_path_is_never_read(cluster, file, monkeypatch):
    points, exact = make_points(np.load(file, "r"))
    with closing(DaskBackend(cluster.address).load(points, METRICS["euclidean"], Control())) as sending:
        monkeypatch.setattr(dask_backend, "MAX_SENT_BYTES", 0)
        with closing(DaskBackend(cluster.address).load(points, METRICS["euclidean"], Control())) as reading:
            np.save(file.with_name("other.npy"), -VALUES)
            os.utime(file.with_name("other.npy"), (0, 0))
            file.with_name("other.npy").replace(file)
            CheckedRows(sending, exact).assign(exact[:3])
            with pytest.raises(DeviceUnavailableError, match="same folder at the same path"):
                reading.assign(exact[:3])


def test_only_a_read_only_mapping_stands_for_its_file(file):
    mapped = np.load(file, "r")
    np.testing.assert_array_equal(span_of(mapped[1000:]).rows(slice(7, 90)).open(), VALUES[1007:1090])
    with file.open("rb") as opened:
        mapping = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    register_mapping(mapping, file, file.stat())
    by_arrow = np.frombuffer(pa.py_buffer(mapping), np.float32, offset=mapped.offset).reshape(VALUES.shape)
    np.testing.assert_array_equal(span_of(by_arrow).open(), VALUES)
    assert span_of(VALUES) is None
    assert span_of(np.load(file, "c")) is None
    file.unlink()
    assert span_of(mapped) is span_of(by_arrow) is None
    np.save(file, np.vstack([VALUES[:-1], -VALUES[-1:]]))
    os.utime(file, (0, 0))
    assert span_of(mapped) is span_of(by_arrow) is None


def test_a_fit_survives_the_death_of_a_worker(cluster, file, files_only):
    def kill_midway(progress):
        if progress.stage == "iterating" and progress.done == 3:
            cluster.kill_worker()

    values, config = np.load(file, "r"), {"k": 20, "algorithm": "batch", "max_iter": 8}
    control = Control(on_progress=kill_midway, resources=Resources(scheduler=cluster.address))
    found = engine.cluster(values, Config(device="dask", **config), control=control)
    assert len(cluster.workers) == 1
    assert_same(found, engine.cluster(values, Config(device="cpu", **config)))


def test_a_scheduler_that_stalls_is_waited_for_but_not_for_ever(cluster, monkeypatch):
    monkeypatch.setattr(dask_cluster, "CONNECT_SECONDS", 0.5)
    points, exact = make_points(VALUES)
    with closing(DaskBackend(cluster.address).load(points, METRICS["euclidean"], Control())) as rows:
        try:
            cluster.scheduler.send_signal(signal.SIGSTOP)
            threading.Timer(1.5, cluster.scheduler.send_signal, [signal.SIGCONT]).start()
            CheckedRows(rows, exact).assign(exact[:3])

            monkeypatch.setattr(dask_cluster, "SILENT_SECONDS", 0.2)
            cluster.scheduler.send_signal(signal.SIGSTOP)
            with pytest.raises(DeviceUnavailableError, match="scheduler was lost"):
                rows.assign(exact[:3])
        finally:
            cluster.scheduler.send_signal(signal.SIGCONT)


def test_a_lost_shard_comes_back_with_its_labels_and_sq_dists(cluster):
    points, exact = make_points(VALUES)
    with closing(DaskBackend(cluster.address).load(points, METRICS["euclidean"], Control())) as rows:
        checked = CheckedRows(rows, exact)
        checked.assign(exact[:4])
        rows.reset_sq_dists(True)
        rows.add_center(exact[4])
        cluster.kill_worker()
        sq_dists = sq_dists_between(exact, exact[:5], 2).min(axis=1)
        np.testing.assert_allclose(rows.sq_dists_at(np.arange(len(exact))), sq_dists, rtol=1e-12)
        checked.check_costs()
        checked.assign(exact[1:5])

        cluster.grow_to(2)
        eventually(lambda: checked.assign(exact[2:6]) and all(cluster.client.has_what().values()))
        checked.check_costs()


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_cancelling_stops_a_pass_that_is_under_way(cluster):
    """The pass would take the workers many minutes, far longer than the fixture waits for them to be idle."""
    values, control = (
        np.random.default_rng(0).random((4_000_000, 2), np.float32),
        Control(resources=Resources(scheduler=cluster.address)),
    )

    def cancel_once_running():
        eventually(lambda: sorted(cluster.tasks()) == ["executing"] * 2 + ["memory"] * 2)
        control.cancel()

    threading.Thread(target=cancel_once_running, daemon=True).start()
    with pytest.raises(FitCancelledError):
        engine.predict(values, values[:1_500_000].astype(float), "manhattan", None, "dask", control)


def test_auto_takes_the_cluster_only_for_a_long_job_on_a_file(cluster, file, request):
    assert kmeansd.fit(file, k=3, max_iter=2).device != "dask"
    request.getfixturevalue("slow_machine")
    assert kmeansd.fit(file, k=3, max_iter=2).device == "dask"
    assert kmeansd.fit(VALUES, k=3, max_iter=2).device == "cpu"


def test_a_cluster_pays_only_if_it_is_stronger_than_this_machine():
    load = dispatch.Workload(10_000_000, 768, 1000)
    assert (
        load.estimate_dask_seconds([WorkerInfo(8, False)] * 4)
        < load.estimate_cpu_seconds(8)
        < load.estimate_dask_seconds([WorkerInfo(4, False)] * 2)
    )
    assert load.estimate_dask_seconds([WorkerInfo(1, True)] * 2) < load.estimate_dask_seconds(
        [WorkerInfo(8, False)] * 4
    )


@pytest.mark.parametrize("trouble", ["is not set", "not installed", "cannot be reached", "no answer"])
def test_a_missing_cluster_is_refused_by_name_and_passed_over_by_auto(file, slow_machine, monkeypatch, trouble):
    monkeypatch.setattr(dask_cluster, "CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = {"is not set": "", "no answer": f"127.0.0.1:{silent.getsockname()[1]}"}
        monkeypatch.setenv(VARIABLE, addresses.get(trouble, closed_address()))
        if trouble == "not installed":
            monkeypatch.delitem(sys.modules, dask_cluster.__name__)
            monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(kmeansd.DeviceUnavailableError, match=trouble):
            kmeansd.fit(file, k=3, device="dask")
        assert kmeansd.fit(file, k=3).device == "cpu"


def test_a_failing_cluster_ends_the_fit_with_its_cause(monkeypatch):
    monkeypatch.setattr(dask_cluster, "WORKERLESS_SECONDS", 0.1)
    points, exact = make_points(VALUES)
    with DaskCluster(workers=0) as cluster:
        backend = DaskBackend(cluster.address)
        with pytest.raises(DeviceUnavailableError, match="has no workers"):
            backend.load(points, METRICS["euclidean"], Control())
        cluster.grow_to(1)
        with (
            closing(backend.load(points, METRICS["euclidean"], Control())) as first,
            closing(backend.load(points, METRICS["euclidean"], Control())) as second,
        ):
            cluster.kill_worker()
            with pytest.raises(DeviceUnavailableError, match="lost all its workers"):
                first.assign(exact[:3])
            monkeypatch.setattr(dask_cluster, "WORKERLESS_SECONDS", 600)
            cluster.client.close()
            cluster.scheduler.kill()
            with pytest.raises(DeviceUnavailableError, match="scheduler was lost"):
                second.assign(exact[:3])


def test_a_server_runs_jobs_and_requests_on_the_cluster(cluster, file):
    options = {"k": 9, "seed": 1, "max_iter": 5}
    expected = kmeansd.fit(file, device="cpu", **options)
    with serve(dask_scheduler=cluster.address) as server:
        assert server.http.get("/v1/info").json()["dask"]["workers"] == 2
        client = kmeansd.Client(server.url)
        job = client.submit(client.upload(file), device="dask", **options)
        assert client.wait(job.id).status == "succeeded"
        assert_same(client.result(job.id), expected)
        assert_same(client.cluster(VALUES, device="dask", **options), expected)


def test_the_command_runs_on_the_cluster(cluster, file):
    result = file.with_name("result.json")
    command = [sys.executable, "-m", "kmeansd", "fit", file, "-k", "3", "--device", "dask", "-o", result]
    path = os.pathsep.join(str(ROOT / part) for part in ("service", "kernels"))
    finished = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert (finished.returncode, "Warning" in finished.stderr) == (0, False), finished.stderr
    assert '"device":"dask"' in result.read_text()
