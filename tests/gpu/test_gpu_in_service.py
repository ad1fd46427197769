"""How a server, its job workers and Dask's workers deal with a GPU."""

import numpy as np
import pytest
from distributed import LocalCluster

from kmeansd_kernels.backends.dask.backend import DaskBackend
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.tuning import gpu as tuning
from tests.backends.reference import CheckedRows, blobs, make_points
from tests.gpu.strict_cupy import StrictCupy
from tests.servers import ROOT, eventually, serve

ORDINARY, FILLING, RUINING = (blobs(count, 2, 2).tolist() for count in (40, 41, 42))
# Run as each process starts. It gets an old GPU, which fails on those numbers of rows.
FAULTY_GPU = """
import sys
import cupy
from kmeansd_kernels.backends.gpu import probe, selfcheck
from kmeansd_kernels.backends import reference
from tests.gpu.strict_cupy import StrictCupy

device = sys.modules["cupy"] = StrictCupy(75)
probe.has_driver = lambda: True
del selfcheck.CASES[1:]

def faulty_load(backend, points, *others, load=reference.ArrayBackend.load):
    if backend.xp is device:
        device.memory = 100 if points.n_rows == 41 else 1 << 30
        if points.n_rows == 42:
            device.lasting_error = lambda: cupy.cuda.runtime.CUDARuntimeError(700)
    return load(backend, points, *others)

reference.ArrayBackend.load = faulty_load
"""


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    (root / "service").mkdir()
    (root / "service/sitecustomize.py").write_text(FAULTY_GPU)
    for link, target in {"kernels": "kernels", "service/kmeansd": "service/kmeansd", "service/tests": "tests"}.items():
        (root / link).symlink_to(ROOT / target)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.servers.ROOT", root)
        with serve(workers=1) as server:
            yield server.http


def run_job(http, rows):
    path = "/v1/jobs/" + http.post("/v1/jobs?k=2&device=gpu", json=rows).json()["id"]
    return eventually(lambda: (job := http.get(path).json())["finished_at"] and job)


def test_a_full_gpu_is_a_reason_to_try_again(http):
    reply = http.post("/v1/cluster?k=2&device=gpu", json=FILLING)
    assert (reply.status_code, reply.headers.get("Retry-After")) == (503, "1")
    assert http.post("/v1/cluster?k=2&device=gpu", json=ORDINARY).json()["device"] == "gpu"
    assert run_job(http, FILLING)["problem"]["status"] == 503


def test_a_worker_that_has_lost_its_gpu_is_replaced(http):
    assert "IllegalAddress" in run_job(http, RUINING)["problem"]["detail"]
    assert run_job(http, ORDINARY)["status"] == "succeeded"


def test_info_shows_a_worker_whose_device_differs(http):
    """It comes last, since it leaves the server without its GPU."""
    assert http.get("/v1/info").json()["worker_devices"] == []
    assert http.post("/v1/cluster?k=2&device=gpu", json=RUINING).status_code == 422
    (worker,) = eventually(lambda: http.get("/v1/info").json()["worker_devices"])
    assert (http.get("/v1/info").json()["backend"], worker["backend"]) == ("cpu", "cupy")


@pytest.mark.parametrize("resources", [{}, {"GPU": 1}], ids=["undeclared", "declared"])
def test_a_dask_worker_uses_only_a_gpu_that_it_declares_and_gives_its_memory_back(machine, monkeypatch, resources):
    device, (points, exact) = StrictCupy(), make_points(blobs(100, 3, 3))
    machine(device)
    monkeypatch.setattr(tuning, "KEPT_GPU_BYTES", 0)
    addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    worker = {"threads_per_worker": 1, "memory_limit": 0, "resources": resources}
    with LocalCluster(n_workers=1, processes=False, **addresses, **worker) as cluster:
        rows = DaskBackend(cluster.scheduler_address).load(points, METRICS["euclidean"], Control())
        CheckedRows(rows, exact).assign(exact[:3])
        assert np.sign(device.used) == len(resources)
        assert all((task.resource_restrictions or {}) == resources for task in cluster.scheduler.tasks.values())
        rows.close()
        if resources:
            eventually(lambda: device.held == 0, 10)
