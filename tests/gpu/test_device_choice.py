"""Which device takes a job, and what the user is told, on machines with every kind of GPU trouble."""

import multiprocessing
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import cupy
import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.gpu import filters
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import BadDataError, DeviceUnavailableError, FitCancelledError
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.tuning import gpu as tuning
from tests.backends.reference import blobs, make_points
from tests.gpu.strict_cupy import StrictCupy

VALUES = blobs(200, 3, 3)
EIGHT_THREADS = Resources(threads=8)
ILLEGAL_ADDRESS = partial(cupy.cuda.runtime.CUDARuntimeError, 700)
NO_MEMORY_FOR_A_CONTEXT = partial(cupy.cuda.runtime.CUDARuntimeError, 2)


def fit_on(device):
    return engine.cluster(VALUES, Config(k=3, algorithm="batch", init=VALUES[:3], max_iter=2, device=device))


def device_for(*workload, **how):
    return dispatch.run("auto", dispatch.Workload(*workload, **how), lambda backend: backend.device, EIGHT_THREADS)


def test_a_gpu_that_passes_its_check_runs_the_tuned_kernels(machine):
    report = machine(StrictCupy(), cases=[(2, "float16", 5)])
    assert (report["device"], report["backend"]) == ("gpu", "triton")
    assert "Emulated GPU" in report["reason"]
    assert [fit_on(device).device for device in ("gpu", "cpu", "auto")] == ["gpu", "cpu", "cpu"]


def test_auto_sends_only_heavy_jobs_to_the_gpu(machine):
    machine(StrictCupy())
    assert device_for(1_000_000, 128, 1024) == device_for(10_000_000, 3, 256) == "gpu"
    assert device_for(20_000, 16, 26) == device_for(1_000_000, 16, 4, fitting=False) == "cpu"


def test_only_seeding_one_centre_at_a_time_waits_for_each():
    seeded = dispatch.Workload(100_000, 16, 16_384)
    for other in (seeded._replace(in_epochs=True), seeded._replace(only_iterating=True)):
        assert other.estimate_gpu_seconds("triton") < 0.1 * seeded.estimate_gpu_seconds("triton")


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


def test_an_old_gpu_runs_plain_cupy_when_asked(machine):
    report = machine(StrictCupy(75), cases=[(2, "float16", 5)])
    assert report["backend"] == "cupy"
    assert "compute capability 7.5" in report["reason"]
    np.testing.assert_array_equal(fit_on("gpu").labels, fit_on("cpu").labels)
    assert device_for(1_000_000, 128, 1024) == "cpu"


def test_kernels_that_give_wrong_answers_are_not_used(machine, monkeypatch):
    steps = filters.Float16Filter._bind_search
    monkeypatch.setattr(
        filters.Float16Filter, "_bind_search", lambda *given: steps(*given)[:-1]
    )  # Near ties are not rechecked.
    report = machine(StrictCupy(), cases=[(20, "float16", 70)])
    assert report["backend"] == "cupy"
    assert "wrong labels on 20 columns" in report["reason"]


def test_running_out_of_device_memory(machine, monkeypatch):
    device = StrictCupy()
    machine(device)
    monkeypatch.setattr(tuning, "CORE_WORK_PER_SECOND", 1)
    monkeypatch.setattr(device.cuda.runtime, "memGetInfo", lambda: (1 << 30, 1 << 30))
    device.memory = VALUES.nbytes + 2000  # another process took the rest, after the rows were found to fit
    assert fit_on("auto").device == "cpu"
    with pytest.raises(DeviceUnavailableError, match="ran out of memory"):
        fit_on("gpu")
    device.memory = 1 << 30
    assert fit_on("auto").device == "gpu"


def test_a_cancelled_job_gives_its_memory_back(machine, monkeypatch):
    device = StrictCupy()
    machine(device)
    monkeypatch.setattr(tuning, "KEPT_GPU_BYTES", 0)
    control = Control(on_progress=lambda progress: progress.done == 1 and control.cancel())
    config = Config(algorithm="batch", init=VALUES[:3], tol=0, device="gpu", history=True)  # Each step is reported.
    with pytest.raises(FitCancelledError):
        engine.cluster(VALUES, config, control=control)
    assert device.held == 0


def test_auto_counts_an_upload_for_each_pass_over_rows_that_do_not_fit(machine):
    device = StrictCupy(memory=8 << 30)
    machine(device)
    assert device_for(100_000_000, 16, 12) == "cpu"
    assert device_for(10_000_000, 16, 12) == device_for(100_000_000, 16, 50_000) == "gpu"
    device.memory = 80 << 30
    assert device_for(100_000_000, 16, 12) == "gpu"


@pytest.mark.parametrize("trouble", [{"memory": 1000}, {"lasting_error": NO_MEMORY_FOR_A_CONTEXT}])
def test_a_gpu_that_was_full_at_the_start_is_tried_again(machine, monkeypatch, trouble):
    device, clock = StrictCupy(), time.monotonic
    vars(device).update(trouble)
    assert machine(device)["device"] == "cpu"
    with pytest.raises(DeviceUnavailableError, match=r"memory is full.*Try again later"):
        fit_on("gpu")
    device.memory, device.lasting_error = 1 << 30, None
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 11)
    assert fit_on("gpu").device == "gpu"
    assert engine.device_report()["backend"] == "triton"


def test_a_lasting_cuda_error_sends_this_job_and_later_ones_to_the_cpu(machine):
    device, tried = StrictCupy(), []
    machine(device)

    def job(backend):
        tried.append(backend.device)
        if backend.device == "gpu":
            device.lasting_error = ILLEGAL_ADDRESS  # from now on, even asking the pool for its size fails
            device.wait()

    for _ in range(2):
        dispatch.run("auto", dispatch.Workload(1_000_000, 128, 1024), job, EIGHT_THREADS)
    assert tried == ["gpu", "cpu", "cpu"]
    assert engine.device_report()["device"] == "cpu"
    with pytest.raises(DeviceUnavailableError, match=r"restarted.*IllegalAddress"):
        fit_on("gpu")


def test_the_gpu_is_checked_again_after_a_passing_cuda_error(machine):
    def job(backend):
        raise cupy.cuda.runtime.CUDARuntimeError(1)

    device = StrictCupy()
    machine(device)
    with pytest.raises(DeviceUnavailableError, match="The GPU failed"):
        dispatch.run("gpu", dispatch.Workload(10, 2, 2), job, EIGHT_THREADS)
    uploaded = device.uploaded
    assert engine.device_report()["backend"] == "triton"
    assert device.uploaded > uploaded


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_use_its_parents_context(machine):
    machine(StrictCupy())
    with multiprocessing.get_context("fork").Pool(1) as pool:
        report = pool.apply(engine.device_report)
    assert (report["device"], engine.device_report()["device"]) == ("cpu", "gpu")
    assert "forked" in report["reason"]


def test_a_failed_compile_prints_nothing(machine, capfd):
    report = machine(StrictCupy(110), cases=[(2, "float16", 5)])  # Triton's assembler does not know this GPU
    assert report["backend"] == "cupy"
    assert "PTXAS" in report["reason"]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("capability", [100, 120])
def test_gpus_whose_products_can_race_run_plain_cupy(machine, capability):
    device = StrictCupy(capability, dry=True)
    with closing(GpuBackend(device).load(make_points(blobs(50, 20, 3))[0], METRICS["euclidean"], Control())) as rows:
        rows.assign(np.eye(3, 20))
    can_race = any("tcgen05.mma" in kernel.compiled.asm["ptx"] for kernel in device.kernels)
    assert can_race == (capability < 120)
    assert machine(StrictCupy(capability))["backend"] == ("cupy" if can_race else "triton")


def test_a_fault_in_the_data_is_not_blamed_on_the_gpu(machine):
    def job(backend):
        raise BadDataError(backend.device)

    machine(StrictCupy())
    with pytest.raises(BadDataError, match="gpu"):
        dispatch.run("auto", dispatch.Workload(1_000_000, 128, 1024), job, EIGHT_THREADS)


def test_gpu_libraries_are_not_imported_without_a_driver_or_for_small_jobs():
    script = """
import sys
from kmeansd_kernels.backends.gpu import probe
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.resources import Resources
probe.has_driver = lambda: True
dispatch.run("auto", dispatch.Workload(100_000, 16, 10), repr, Resources(threads=8))
probe.has_driver = lambda: False
dispatch.report()
sys.exit("cupy" in sys.modules or "triton" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(engine.__file__).parents[1]).returncode == 0
