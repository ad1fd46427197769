"""Caches this process's GPU status, and renews it whenever it may have stopped being true."""

import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kmeansd_kernels.backends.gpu import probe
from kmeansd_kernels.backends.gpu.probe import GpuStatus
from kmeansd_kernels.errors import DeviceFullError, DeviceUnavailableError
from kmeansd_kernels.tuning import gpu as tuning

_probing = threading.Lock()
_status: GpuStatus | None = None
_unusable: list[GpuStatus] = []  # kept alive, since unloading their kernels would call CUDA and fail


def get_cached_status() -> GpuStatus | None:
    """Return the status, or None if finding it out would take a check of the device."""
    status = _status
    return status if status and time.monotonic() < status.expires else None


def get_status() -> GpuStatus:
    global _status
    with _probing:
        if not (status := get_cached_status()):
            status = _status = probe.find_gpu()
            release_spare_memory(status)
        return status


@contextmanager
def translate_errors(status: GpuStatus) -> Iterator[None]:
    """Turn CuPy's errors into ours. After any but a lack of memory, the status is no longer trusted."""
    try:
        yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # They would hold the rows while memory is given back.
        if probe.is_out_of_memory(error):
            raise DeviceFullError("The GPU ran out of memory.") from None
        if not probe.is_from_cupy(error):
            raise
        _invalidate(status)
        raise DeviceUnavailableError(f"The GPU failed ({probe.summarize_error(error)}).") from None


def release_spare_memory(status: GpuStatus) -> None:
    """Give back memory that CuPy has freed but keeps, since other processes share the device."""
    if status.cupy:
        with suppress(Exception):  # A broken device must not hide how the job ended.
            pool = status.cupy.get_default_memory_pool()
            if pool.free_bytes() > tuning.KEPT_GPU_BYTES:
                pool.free_all_blocks()


def _invalidate(status: GpuStatus) -> None:
    """Give up on a CUDA error that comes back from every later call. After any other, check the device again."""
    global _status
    if _status is not status or not status.cupy:
        return
    try:
        status.cupy.cuda.get_current_stream().synchronize()
    except Exception as error:
        cause = probe.summarize_error(error)
        _give_up(f"A CUDA error has made the GPU unusable until this process is restarted ({cause}).")
    else:
        _status = None


def _give_up(reason: str) -> None:
    global _status
    _unusable.extend([_status] if _status else [])
    _status = GpuStatus("cpu", reason, needs_new_process=True)


def _renew_after_fork() -> None:
    global _probing
    _probing = threading.Lock()  # A thread that held it is not in this process.
    if _status and _status.backend:
        _give_up("CUDA does not work in a process forked after its first use. Start processes with `spawn`.")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_after_fork)
