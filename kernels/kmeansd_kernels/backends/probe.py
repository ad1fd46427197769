"""Finds the best back end that this machine's GPU can run, and says why it is no better."""

import ctypes
import importlib
import logging
import sys
from types import ModuleType
from typing import NamedTuple

from kmeansd_kernels.backends.array import ArrayBackend
from kmeansd_kernels.backends.interface import Backend
from kmeansd_kernels.backends.selfcheck import check_backend

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
OLDEST_TUNED_CAPABILITY = (8, 0)
INSTALL_ADVICE = "Run `make serve`, or `pip install '.[gpu]'`, in the kmeansd folder."

log = logging.getLogger("kmeansd.devices")


class Finding(NamedTuple):
    name: str  # triton, cupy or cpu
    reason: str
    backend: Backend | None = None
    cupy: ModuleType | None = None


def has_driver() -> bool:
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        return False
    return True


def find_gpu() -> Finding:
    """Never raises: whatever goes wrong with a GPU, the CPU is still there."""
    if not has_driver():
        return Finding("cpu", "No NVIDIA driver was found.")
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"cannot be imported ({brief(error)})"
        return Finding("cpu", f"There is an NVIDIA driver, but CuPy {problem}. {INSTALL_ADVICE}")
    try:
        return _best_on(cupy)
    except Exception as error:
        log.debug("The GPU cannot be used.", exc_info=True)
        return Finding("cpu", f"There is an NVIDIA driver, but CuPy cannot use a GPU ({brief(error)}).")


def _best_on(cupy: ModuleType) -> Finding:
    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    card, capability = properties["name"].decode(), (properties["major"], properties["minor"])
    if capability < OLDEST_TUNED_CAPABILITY:
        problem = "it has compute capability {}.{}, and they need {}.{}".format(*capability, *OLDEST_TUNED_CAPABILITY)
    else:
        try:
            return Finding("triton", f"The tuned kernels passed their check on {card}.", _tuned(cupy), cupy)
        except Exception as error:
            log.warning("The tuned GPU kernels failed their check.", exc_info=True)
            problem = brief(error)
    plain = ArrayBackend(cupy)
    check_backend(plain)
    return Finding("cupy", f"{card} runs plain CuPy, not the tuned kernels: {problem}.", plain, cupy)


def _tuned(cupy: ModuleType) -> Backend:
    from kmeansd_kernels.backends.gpu.backend import GpuBackend  # imports Triton

    backend = GpuBackend(cupy)
    check_backend(backend)
    return backend


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}"
