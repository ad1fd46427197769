"""Finds the best back end that this machine's GPU can run, and says why a better one cannot be used."""

import ctypes
import importlib
import logging
import math
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from kmeansd_kernels.backends.gpu import selfcheck, transfer
from kmeansd_kernels.backends.interface import Backend
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.data.device import INSTALL_ADVICE

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
MIN_TUNED_CAPABILITY = (8, 0)
# Here Triton 3.6 compiles `tl.dot` to tcgen05 instructions with a barrier missing (triton-lang/triton#9871).
# A race can pass any check, so the kernels are not tried.
RACING_MAJOR_CAPABILITIES = (10,)
RETRY_SECONDS = 10.0  # after a failure that may pass
OUT_OF_MEMORY_STATUSES = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED")

log = logging.getLogger("kmeansd.devices")


class GpuStatus(NamedTuple):
    name: str  # triton, cupy or cpu
    reason: str
    backend: Backend | None = None
    cupy: ModuleType | None = None
    count_rows_that_fit: Callable[[int, int], int] | None = None  # from n_features and itemsize; the rest are streamed
    expires: float = math.inf  # on the monotonic clock
    is_full: bool = False
    needs_new_process: bool = False  # CUDA worked in this one, and never will again.
    card: int | None = None  # CUDA's number for the GPU; None if the status holds for all

    @property
    def summary(self) -> dict[str, str]:
        return {"device": "gpu" if self.backend else "cpu", "backend": self.name, "reason": self.reason}


def has_driver() -> bool:
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        return False
    return True


def find_gpu(card: int | None = None) -> GpuStatus:
    """Check this card, or else the current one. It never raises: whatever goes wrong, the CPU is still there."""
    if not has_driver():
        return GpuStatus("cpu", "No NVIDIA driver was found.")
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"cannot be imported ({summarize_error(error)})"
        return GpuStatus("cpu", f"There is an NVIDIA driver, but CuPy {problem}. {INSTALL_ADVICE}")
    try:
        card = cupy.cuda.runtime.getDevice() if card is None else card
        with cupy.cuda.Device(card):
            return _choose_backend(cupy)._replace(card=card)
    except Exception as error:
        log.debug("The GPU cannot be used.", exc_info=True)
        full = is_out_of_memory(error)
        problem = "the GPU's memory is full" if full else "CuPy cannot use a GPU"
        reason = f"There is an NVIDIA driver, but {problem} ({summarize_error(error)})."
        return GpuStatus("cpu", reason, cupy=cupy, expires=time.monotonic() + RETRY_SECONDS, is_full=full, card=card)


def _choose_backend(cupy: ModuleType) -> GpuStatus:
    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    name, capability = properties["name"].decode(), (properties["major"], properties["minor"])
    selfcheck.check_upload(cupy)
    if capability < MIN_TUNED_CAPABILITY:
        problem = "it has compute capability {}.{}, and they need {}.{}".format(*capability, *MIN_TUNED_CAPABILITY)
    elif capability[0] in RACING_MAJOR_CAPABILITIES:
        problem = "on compute capability {}.{}, Triton 3.6 compiles matrix products with a race".format(*capability)
    else:
        try:
            return _check_tuned_backend(cupy, name)
        except Exception as error:
            if is_out_of_memory(error):
                raise  # It says nothing about the kernels.
            log.warning("The tuned GPU kernels failed their check.", exc_info=True)
            problem = summarize_error(error)
    plain = ArrayBackend(cupy, transfer.upload)
    selfcheck.check_cases(plain.load, selfcheck.CASES)
    return GpuStatus("cupy", f"{name} runs plain CuPy, not the tuned kernels: {problem}.", plain, cupy)


def _check_tuned_backend(cupy: ModuleType, name: str) -> GpuStatus:
    from kmeansd_kernels.backends.gpu.backend import GpuBackend  # This imports Triton.

    backend = GpuBackend(cupy)
    selfcheck.check_tuned(backend)
    return GpuStatus(
        "triton", f"The tuned kernels passed their check on {name}.", backend, cupy, backend.count_rows_that_fit
    )


def is_from_cupy(error: BaseException) -> bool:
    return type(error).__module__.startswith("cupy")


def is_out_of_memory(error: BaseException) -> bool:
    """Only CuPy's pool raises MemoryError. Making a context, loading a kernel and cuBLAS each give a status instead."""
    return isinstance(error, MemoryError) or (is_from_cupy(error) and str(error).startswith(OUT_OF_MEMORY_STATUSES))


def summarize_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}"
