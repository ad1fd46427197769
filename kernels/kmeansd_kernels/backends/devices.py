"""Which back end takes a job."""

from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.interface import Backend
from kmeansd_kernels.backends.small import SmallBackend, is_small
from kmeansd_kernels.errors import DeviceUnavailableError
from kmeansd_kernels.plan import Device


def choose_backend(device: Device, count: int, width: int, k: int) -> Backend:
    if device not in ("auto", "cpu"):
        raise DeviceUnavailableError(f"device={device} is not available.")
    return SmallBackend() if is_small(count, width, k) else CpuBackend()


def report() -> dict[str, str]:
    return {"device": "cpu", "backend": "cpu", "reason": "No other back end is built."}
