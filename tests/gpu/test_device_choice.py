"""Which device takes a job, and what the user is told, on machines with every kind of GPU trouble."""

import subprocess
import sys
from pathlib import Path

import cupy
import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.backends import devices, probe, selfcheck
from kmeansd_kernels.backends.gpu import filters
from kmeansd_kernels.errors import BadDataError, DeviceUnavailableError, FitCancelledError
from kmeansd_kernels.plan import Plan
from kmeansd_kernels.watch import Watch
from tests.backends.reference import blobs
from tests.gpu.strict_cupy import StrictCupy

VALUES = blobs(200, 3, 3)


@pytest.fixture
def machine(monkeypatch):
    """Gives this process a driver and the CuPy passed, and returns the device report."""

    def equip(module, driver=True, cases=selfcheck.CASES[:1]):
        monkeypatch.setattr(devices, "_finding", None)
        monkeypatch.setattr(probe, "has_driver", lambda: driver)
        monkeypatch.setattr(selfcheck, "CASES", cases)
        monkeypatch.setitem(sys.modules, "cupy", module)
        monkeypatch.setattr(devices, "thread_count", lambda: 8)
        return engine.device_report()

    return equip


def fit_on(device):
    return engine.cluster(VALUES, Plan(k=3, algorithm="batch", init=VALUES[:3], max_iter=2, device=device))


def device_for(*workload, **how):
    return devices.run("auto", devices.Workload(*workload, **how), lambda backend: backend.device)


def test_the_tuned_kernels_pass_the_whole_start_up_check(machine):
    report = machine(StrictCupy(), cases=selfcheck.CASES)
    assert (report["device"], report["backend"]) == ("gpu", "triton")
    assert "Emulated GPU" in report["reason"]
    assert [fit_on(device).device for device in ("gpu", "cpu", "auto")] == ["gpu", "cpu", "cpu"]


def test_auto_sends_only_heavy_jobs_to_the_gpu(machine):
    machine(StrictCupy())
    assert device_for(1_000_000, 128, 1024) == device_for(10_000_000, 3, 256) == "gpu"
    assert device_for(20_000, 16, 26) == device_for(1_000_000, 16, 4, fitting=False) == "cpu"


@pytest.mark.parametrize(
    ("module", "driver", "words"),
    [
        (cupy, False, "No NVIDIA driver"),
        (None, True, r"CuPy is not installed.*pip install '\.\[gpu\]'"),
        pytest.param(
            cupy, True, "CuPy cannot use a GPU", marks=pytest.mark.skipif(cupy.is_available(), reason="it can")
        ),
    ],
)
def test_without_a_usable_gpu_the_cpu_runs_and_says_why(machine, module, driver, words):
    report = machine(module, driver)
    assert report["device"] == fit_on("auto").device == device_for(1_000_000, 128, 1024) == "cpu"
    with pytest.raises(DeviceUnavailableError, match=words) as refusal:
        fit_on("gpu")
    assert report["reason"] in str(refusal.value)


def test_an_old_card_runs_plain_cupy_when_asked(machine):
    report = machine(StrictCupy(75))
    assert report["backend"] == "cupy"
    assert "compute capability 7.5" in report["reason"]
    np.testing.assert_array_equal(fit_on("gpu").labels, fit_on("cpu").labels)
    assert device_for(1_000_000, 128, 1024) == "cpu"


def test_kernels_that_give_wrong_answers_are_not_used(machine, monkeypatch):
    steps = filters.TensorFilter._steps
    monkeypatch.setattr(filters.TensorFilter, "_steps", lambda *given: steps(*given)[:-1])  # near ties go unsettled
    report = machine(StrictCupy(), cases=[(20, "float16", 70, 2)])
    assert report["backend"] == "cupy"
    assert "wrong labels on 20 columns" in report["reason"]


def test_running_out_of_device_memory(machine, monkeypatch):
    device = StrictCupy()
    machine(device)
    monkeypatch.setattr(devices, "CORE_WORK_PER_SECOND", 1)
    monkeypatch.setattr(device.cuda.runtime, "memGetInfo", lambda: (1 << 30, 1 << 30))
    device.memory = VALUES.nbytes + 2000  # another process took the rest, after the rows were found to fit
    assert fit_on("auto").device == "cpu"
    with pytest.raises(DeviceUnavailableError, match="ran out of memory"):
        fit_on("gpu")
    device.memory = 1 << 30
    assert fit_on("auto").device == "gpu"


def test_a_cancelled_job_gives_its_memory_back(machine, monkeypatch):
    device, held = StrictCupy(), []
    machine(device)
    monkeypatch.setattr(devices, "_release_spare_memory", lambda _: held.append(device.used))
    watch = Watch(on_progress=lambda progress: progress.done == 1 and watch.cancel())
    with pytest.raises(FitCancelledError):
        engine.cluster(VALUES, Plan(algorithm="batch", init=VALUES[:3], tol=0, device="gpu"), watch=watch)
    assert held == [0]


def test_a_fault_in_the_data_is_not_blamed_on_the_gpu(machine):
    def job(backend):
        raise BadDataError(backend.device)

    machine(StrictCupy())
    with pytest.raises(BadDataError, match="gpu"):
        devices.run("auto", devices.Workload(1_000_000, 128, 1024), job)


def test_gpu_libraries_are_not_imported_without_a_driver_or_for_small_jobs():
    script = """
import sys
from kmeansd_kernels.backends import devices, probe
probe.has_driver = lambda: True
devices.run("auto", devices.Workload(100_000, 16, 10), repr)
probe.has_driver = lambda: False
devices.report()
sys.exit("cupy" in sys.modules or "triton" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(engine.__file__).parents[1]).returncode == 0
