"""Which back end takes a job, and what happens when a GPU or a cluster fails under it."""

import threading
import traceback
from collections.abc import Callable, Collection
from types import ModuleType
from typing import NamedTuple, TypeVar

from kmeansd_kernels.backends import probe
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.dask import Member
from kmeansd_kernels.backends.dask.backend import DaskBackend, NotWorthwhileError, scheduler_address
from kmeansd_kernels.backends.interface import Backend
from kmeansd_kernels.backends.small import SmallBackend, is_small
from kmeansd_kernels.errors import DeviceUnavailableError
from kmeansd_kernels.native.threads import thread_count
from kmeansd_kernels.plan import Device

Result = TypeVar("Result")

# Estimates, which need only place the break-even point within a few times. Work is rows × centres × columns.
CORE_WORK_PER_SECOND = 3e10
GPU_WORK_PER_SECOND = {"triton": 5e12, "cupy": 1e10}
UPLOADED_VALUES_PER_SECOND = 2e9
ROUND_TRIP_SECONDS = 5e-4
PROBE_SECONDS = 5.0
DASK_START_SECONDS = 2.0
DASK_ROUND_TRIP_SECONDS = 0.05
DASK_BYTES_PER_SECOND = 2e8  # through the scheduler, on a real network
FULL_PASSES_IN_A_FIT = 10  # bounds make the other passes cheap
ITERATIONS_IN_A_FIT = 50
KEPT_GPU_BYTES = 1 << 28

_probing = threading.Lock()
_finding: probe.Finding | None = None


class Workload(NamedTuple):
    rows: int
    width: int
    k: int
    fitting: bool = True  # or else one assignment
    only_iterating: bool = False  # Lloyd's steps, from a start that is cheap

    @property
    def work(self) -> float:
        return self.rows * (self.k + 8) * (self.width + 2) * (FULL_PASSES_IN_A_FIT if self.fitting else 1)

    def cpu_seconds(self) -> float:
        return self.work / (CORE_WORK_PER_SECOND * thread_count())

    def gpu_seconds(self, backend_name: str) -> float:
        round_trips = 4 + (self.k + ITERATIONS_IN_A_FIT if self.fitting else 0)
        copying = self.rows * (self.width + 3) / UPLOADED_VALUES_PER_SECOND
        return round_trips * ROUND_TRIP_SECONDS + copying + self.work / GPU_WORK_PER_SECOND[backend_name]

    def dask_seconds(self, members: Collection[Member]) -> float:
        speed = sum(
            GPU_WORK_PER_SECOND["triton"] if member.has_gpu else CORE_WORK_PER_SECOND * member.threads
            for member in members
        )
        round_trips = 4 + (ITERATIONS_IN_A_FIT if self.fitting else 0)
        traffic = (
            12 * self.rows + (FULL_PASSES_IN_A_FIT if self.fitting else 1) * len(members) * self.k * self.width * 16
        )
        waiting = DASK_START_SECONDS + round_trips * DASK_ROUND_TRIP_SECONDS + traffic / DASK_BYTES_PER_SECOND
        return waiting + self.work / speed


def run(device: Device, load: Workload, job: Callable[[Backend], Result]) -> Result:
    """Do a job where it was asked for or, under `auto`, where it should finish first. It may be started twice."""
    if device == "dask":
        return job(DaskBackend(scheduler_address()))
    if device == "auto" and load.cpu_seconds() > 2 * DASK_START_SECONDS and (address := scheduler_address()):
        try:
            return job(DaskBackend(address, lambda members: _dask_pays(load, members)))
        except NotWorthwhileError:
            pass
        except DeviceUnavailableError as error:
            probe.log.warning("%s The job runs on this machine instead.", error)
    return _run_here(device, load, job)


def _run_here(device: Device, load: Workload, job: Callable[[Backend], Result]) -> Result:
    if device == "gpu" or (device == "auto" and _gpu_pays(load)):
        found = finding()
        if found.backend is None or found.cupy is None:
            raise DeviceUnavailableError(f"device=gpu cannot be used. {found.reason} Leave out device to use the CPU.")
        try:
            return job(found.backend)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # or they would hold the rows while memory is given back
            if (trouble := _gpu_trouble(error)) is None:
                raise
        finally:
            _release_spare_memory(found.cupy)
        if device == "gpu":
            raise DeviceUnavailableError(f"The GPU {trouble}. Try again later, or use device=auto or device=cpu.")
        probe.log.warning("The GPU %s, so the job starts again on the CPU.", trouble)
    return job(SmallBackend() if is_small(load.rows, load.width, load.k, not load.only_iterating) else CpuBackend())


def strongest() -> Backend:
    """For a Dask worker, whose shards are large."""
    found = finding()
    return found.backend if found.backend and found.name == "triton" else CpuBackend()


def finding() -> probe.Finding:
    global _finding
    with _probing:
        _finding = _finding or probe.find_gpu()
        return _finding


def report() -> dict[str, str]:
    found = finding()
    return {"device": "gpu" if found.backend else "cpu", "backend": found.name, "reason": found.reason}


def warm_up(announce: Callable[[str], None]) -> None:
    if _finding is None and probe.has_driver():
        announce("Checking the GPU. The first start compiles its kernels, which takes about a minute.")
    announce("Device: {device}. {reason}".format_map(report()))


def _gpu_pays(load: Workload) -> bool:
    on_cpu = load.cpu_seconds()
    if _finding is None and on_cpu < load.gpu_seconds("triton") + PROBE_SECONDS:
        return False
    found = _finding or finding()
    return found.backend is not None and load.gpu_seconds(found.name) < on_cpu


def _dask_pays(load: Workload, members: Collection[Member]) -> bool:
    return load.dask_seconds(members) < (load.gpu_seconds(finding().name) if _gpu_pays(load) else load.cpu_seconds())


def _gpu_trouble(error: Exception) -> str | None:
    if isinstance(error, MemoryError):
        return "ran out of memory"
    return f"failed ({probe.brief(error)})" if type(error).__module__.startswith("cupy") else None


def _release_spare_memory(cupy: ModuleType) -> None:
    """CuPy keeps what it has freed, but the server and its workers share the card."""
    pool = cupy.get_default_memory_pool()
    if pool.free_bytes() > KEPT_GPU_BYTES:
        pool.free_all_blocks()
