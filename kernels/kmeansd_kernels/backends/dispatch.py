"""Chooses the back end for a fit or a prediction, and falls back to another when a GPU or a cluster fails under it."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.dask import WorkerInfo
from kmeansd_kernels.backends.dask.backend import DaskBackend, NotWorthwhileError
from kmeansd_kernels.backends.gpu import probe, state
from kmeansd_kernels.backends.interface import Backend
from kmeansd_kernels.backends.small import SmallBackend, is_small
from kmeansd_kernels.config import Device
from kmeansd_kernels.data.device import COPY_ADVICE
from kmeansd_kernels.errors import DeviceFullError, DeviceUnavailableError
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.tuning import gpu as tuning

Outcome = TypeVar("Outcome")


class Workload(NamedTuple):
    n_rows: int
    n_features: int
    k: int
    fitting: bool = True  # or else one assignment
    only_iterating: bool = False  # Lloyd's steps, from a start that is cheap
    itemsize: int = 8  # of a value
    in_epochs: bool = False  # `auto` with many clusters, which seeds them all at once

    @property
    def full_passes(self) -> int:
        if self.in_epochs:
            return tuning.FULL_PASSES_FOR_MANY_CLUSTERS
        return tuning.FULL_PASSES_IN_A_FIT if self.fitting else 1

    @property
    def row_work(self) -> int:
        return (self.k + 8) * (self.n_features + 2)

    @property
    def work(self) -> float:
        return self.n_rows * self.row_work * self.full_passes

    def estimate_cpu_seconds(self, threads: int) -> float:
        return self.work / (tuning.CORE_WORK_PER_SECOND * threads)

    def estimate_gpu_seconds(self, backend_name: str, streamed_rows: int = 0) -> float:
        """Streamed rows keep no bounds, so every pass uploads them and compares them in full."""
        seeding = 0 if self.only_iterating else self.k  # k-means++ waits for each centre.
        fitting = tuning.ROUND_TRIPS_FOR_MANY_CLUSTERS if self.in_epochs else seeding + tuning.ITERATIONS_IN_A_FIT
        round_trips = 4 + (fitting if self.fitting else 0)
        resident_rows = self.n_rows - streamed_rows
        n_passes = tuning.ITERATIONS_IN_A_FIT if self.fitting else 2  # One finds labels, and one distances.
        compared_rows = resident_rows * self.full_passes + streamed_rows * n_passes
        if self.in_epochs:  # These keep no bounds anyway.
            n_passes, compared_rows = tuning.PASSES_FOR_MANY_CLUSTERS, self.n_rows * self.full_passes
        uploaded_rows = resident_rows + streamed_rows * n_passes
        copying = uploaded_rows * (self.n_features + 3) / tuning.UPLOADED_VALUES_PER_SECOND
        comparing = compared_rows * self.row_work / tuning.GPU_WORK_PER_SECOND[backend_name]
        return round_trips * tuning.GPU_ROUND_TRIP_SECONDS + copying + comparing

    def estimate_dask_seconds(self, workers: Collection[WorkerInfo]) -> float:
        speed = sum(
            tuning.GPU_WORK_PER_SECOND["triton"] if worker.has_gpu else tuning.CORE_WORK_PER_SECOND * worker.threads
            for worker in workers
        )
        round_trips = 4 + (tuning.ITERATIONS_IN_A_FIT if self.fitting else 0)
        # Each row sends back a label and a distance. In each pass, every worker gets centres and returns sums.
        n_passes = tuning.PASSES_FOR_MANY_CLUSTERS if self.in_epochs else self.full_passes
        traffic = 12 * self.n_rows + n_passes * len(workers) * self.k * self.n_features * 16
        waiting = tuning.DASK_START_SECONDS + round_trips * tuning.DASK_ROUND_TRIP_SECONDS
        return waiting + traffic / tuning.DASK_BYTES_PER_SECOND + self.work / speed


def run(device: Device, workload: Workload, task: Callable[[Backend], Outcome], resources: Resources) -> Outcome:
    """Do a job where it was asked for or, under `auto`, where it should finish first. It may be started twice."""
    if device == "dask":
        return task(DaskBackend(resources.scheduler))
    cpu_seconds = workload.estimate_cpu_seconds(resources.threads)
    if device == "auto" and resources.scheduler and cpu_seconds > 2 * tuning.DASK_START_SECONDS:
        try:
            return task(DaskBackend(resources.scheduler, partial(_is_dask_faster, workload, cpu_seconds)))
        except NotWorthwhileError:
            pass
        except DeviceUnavailableError as error:
            probe.log.warning("%s The job runs on this machine instead.", error)
    if device == "gpu" or (device == "auto" and _estimate_on_this_gpu(workload, cpu_seconds) < cpu_seconds):
        try:
            with _use_gpu(None, "device=gpu cannot be used.") as backend:
                return task(backend)
        except DeviceUnavailableError as error:
            if device == "gpu":
                advice = "Try again later, or leave" if isinstance(error, DeviceFullError) else "Leave"
                raise type(error)(f"{error} {advice} out device to let the CPU take the job.") from None
            probe.log.warning("%s The job runs on the CPU instead.", error)
    small = is_small(workload.n_rows, workload.n_features, workload.k, not workload.only_iterating)
    return task(SmallBackend() if small else CpuBackend())


@contextmanager
def use_tensors_card(card: int) -> Iterator[Backend]:
    """Yield the back end of the card that holds a tensor. There is no falling back, which would copy the tensor."""
    try:
        with _use_gpu(card, "The tensor's GPU cannot be used.") as backend:
            yield backend
    except DeviceUnavailableError as error:
        advice = " With PyTorch, torch.cuda.empty_cache() may free enough." * isinstance(error, DeviceFullError)
        raise type(error)(f"{error}{advice} {COPY_ADVICE}") from None


@contextmanager
def _use_gpu(card: int | None, failure: str) -> Iterator[Backend]:
    status = state.get_status(card)
    if status.backend is None:
        refusal = DeviceFullError if status.is_full else DeviceUnavailableError
        raise refusal(f"{failure} {status.reason}")
    try:
        with state.translate_errors(status):
            yield status.backend
    finally:
        state.release_spare_memory(status)


def report() -> dict[str, str]:
    return state.get_status().summary


def warm_up(announce: Callable[[str], None]) -> None:
    if not state.get_cached_status() and probe.has_driver():
        announce("Checking the GPU. The first start compiles its kernels, which takes about a minute.")
    announce("Device: {device}. {reason}".format_map(report()))


def _estimate_on_this_gpu(workload: Workload, cpu_seconds: float) -> float:
    """Return seconds, or infinity if the GPU cannot beat the CPU. The device is consulted only if it might."""
    status = state.get_cached_status()
    if not status and cpu_seconds < workload.estimate_gpu_seconds("triton") + tuning.PROBE_SECONDS:
        return math.inf
    status = status or state.get_status()
    if status.backend and workload.estimate_gpu_seconds(status.name) < cpu_seconds:
        with suppress(DeviceUnavailableError), state.translate_errors(status):
            count_fitting = status.count_rows_that_fit
            n_fitting = count_fitting(workload.n_features, workload.itemsize) if count_fitting else workload.n_rows
            return workload.estimate_gpu_seconds(status.name, max(workload.n_rows - n_fitting, 0))
    return math.inf


def _is_dask_faster(workload: Workload, cpu_seconds: float, workers: Collection[WorkerInfo]) -> bool:
    return workload.estimate_dask_seconds(workers) < min(_estimate_on_this_gpu(workload, cpu_seconds), cpu_seconds)
