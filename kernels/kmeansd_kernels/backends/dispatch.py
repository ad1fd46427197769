"""Which back end takes a job, and what happens when a GPU or a cluster fails under it."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, TypeVar

from kmeansd_kernels.backends import gpu_state, probe
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.dask import Member
from kmeansd_kernels.backends.dask.backend import DaskBackend, NotWorthwhileError, scheduler_address
from kmeansd_kernels.backends.interface import Backend
from kmeansd_kernels.backends.small import SmallBackend, is_small
from kmeansd_kernels.config import Device
from kmeansd_kernels.errors import DeviceFullError, DeviceUnavailableError
from kmeansd_kernels.native.parallel import thread_count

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


class Workload(NamedTuple):
    rows: int
    n_features: int
    k: int
    fitting: bool = True  # or else one assignment
    only_iterating: bool = False  # Lloyd's steps, from a start that is cheap
    itemsize: int = 8  # of a value

    @property
    def full_passes(self) -> int:
        return FULL_PASSES_IN_A_FIT if self.fitting else 1

    @property
    def row_work(self) -> int:
        return (self.k + 8) * (self.n_features + 2)

    @property
    def work(self) -> float:
        return self.rows * self.row_work * self.full_passes

    def cpu_seconds(self) -> float:
        return self.work / (CORE_WORK_PER_SECOND * thread_count())

    def gpu_seconds(self, backend_name: str, streamed_rows: int = 0) -> float:
        """Streamed rows keep no bounds, so every pass uploads them and compares them in full."""
        round_trips = 4 + (self.k + ITERATIONS_IN_A_FIT if self.fitting else 0)
        resident_rows = self.rows - streamed_rows
        visits = streamed_rows * (ITERATIONS_IN_A_FIT if self.fitting else 2)  # 2: labels, then distances
        copying = (resident_rows + visits) * (self.n_features + 3) / UPLOADED_VALUES_PER_SECOND
        comparing = (resident_rows * self.full_passes + visits) * self.row_work / GPU_WORK_PER_SECOND[backend_name]
        return round_trips * ROUND_TRIP_SECONDS + copying + comparing

    def dask_seconds(self, members: Collection[Member]) -> float:
        speed = sum(
            GPU_WORK_PER_SECOND["triton"] if member.has_gpu else CORE_WORK_PER_SECOND * member.threads
            for member in members
        )
        round_trips = 4 + (ITERATIONS_IN_A_FIT if self.fitting else 0)
        traffic = 12 * self.rows + self.full_passes * len(members) * self.k * self.n_features * 16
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
    if device == "gpu" or (device == "auto" and _seconds_on_gpu(load) < load.cpu_seconds()):
        try:
            return _run_on_gpu(job)
        except DeviceUnavailableError as error:
            if device == "gpu":
                advice = "Try again later, or leave" if isinstance(error, DeviceFullError) else "Leave"
                raise type(error)(f"{error} {advice} out device to let the CPU take the job.") from None
            probe.log.warning("%s The job runs on the CPU instead.", error)
    return job(
        SmallBackend() if is_small(load.rows, load.n_features, load.k, not load.only_iterating) else CpuBackend()
    )


def _run_on_gpu(job: Callable[[Backend], Result]) -> Result:
    found = gpu_state.finding()
    if found.backend is None:
        refusal = DeviceFullError if found.card_full else DeviceUnavailableError
        raise refusal(f"device=gpu cannot be used. {found.reason}")
    try:
        with gpu_state.failures_explained(found):
            return job(found.backend)
    finally:
        gpu_state.release_spare_memory(found)


def report() -> dict[str, str]:
    return gpu_state.finding().summary


def warm_up(announce: Callable[[str], None]) -> None:
    if not gpu_state.known() and probe.has_driver():
        announce("Checking the GPU. The first start compiles its kernels, which takes about a minute.")
    announce("Device: {device}. {reason}".format_map(report()))


def _seconds_on_gpu(load: Workload) -> float:
    """Infinite where the GPU cannot beat the CPU. The card is checked, or asked for its memory, only if it might."""
    on_cpu, found = load.cpu_seconds(), gpu_state.known()
    if not found and on_cpu < load.gpu_seconds("triton") + PROBE_SECONDS:
        return math.inf
    found = found or gpu_state.finding()
    if found.backend and load.gpu_seconds(found.name) < on_cpu:
        with suppress(DeviceUnavailableError), gpu_state.failures_explained(found):
            room = found.rows_that_fit(load.n_features, load.itemsize) if found.rows_that_fit else load.rows
            return load.gpu_seconds(found.name, max(load.rows - room, 0))
    return math.inf


def _dask_pays(load: Workload, members: Collection[Member]) -> bool:
    return load.dask_seconds(members) < min(_seconds_on_gpu(load), load.cpu_seconds())
