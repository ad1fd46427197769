"""What this process knows of its GPU, renewed whenever it may have stopped being true."""

import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kmeansd_kernels.backends import probe
from kmeansd_kernels.backends.probe import Finding
from kmeansd_kernels.errors import DeviceFullError, DeviceUnavailableError

KEPT_GPU_BYTES = 1 << 28

_probing = threading.Lock()
_finding: Finding | None = None
_unusable: list[Finding] = []  # kept alive, since unloading their kernels would call CUDA and fail


def known() -> Finding | None:
    """None if finding out would take a check of the card."""
    found = _finding
    return found if found and time.monotonic() < found.expires else None


def finding() -> Finding:
    global _finding
    with _probing:
        if not (found := known()):
            found = _finding = probe.find_gpu()
            release_spare_memory(found)
        return found


@contextmanager
def failures_explained(found: Finding) -> Iterator[None]:
    """Around work on the GPU. Its failures become the device's errors, and put the finding in doubt."""
    try:
        yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # or they would hold the rows while memory is given back
        if probe.is_out_of_memory(error):
            raise DeviceFullError("The GPU ran out of memory.") from None
        if not probe.is_from_cupy(error):
            raise
        _reconsider(found)
        raise DeviceUnavailableError(f"The GPU failed ({probe.brief(error)}).") from None


def release_spare_memory(found: Finding) -> None:
    """CuPy keeps what it has freed, but other processes share the card."""
    if found.cupy:
        with suppress(Exception):  # a broken card must not hide how the job ended
            pool = found.cupy.get_default_memory_pool()
            if pool.free_bytes() > KEPT_GPU_BYTES:
                pool.free_all_blocks()


def _reconsider(found: Finding) -> None:
    """Some CUDA errors come back from every later call in the process. After any other, the card is checked again."""
    global _finding
    if _finding is not found or not found.cupy:
        return
    try:
        found.cupy.cuda.get_current_stream().synchronize()
    except Exception as error:
        _give_up(f"A CUDA error has made the GPU unusable until this process is restarted ({probe.brief(error)}).")
    else:
        _finding = None


def _give_up(reason: str) -> None:
    global _finding
    _unusable.extend([_finding] if _finding else [])
    _finding = Finding("cpu", reason, needs_new_process=True)


def _renew_after_fork() -> None:
    global _probing
    _probing = threading.Lock()  # a thread that held it is not in this process
    if _finding and _finding.backend:
        _give_up("CUDA does not work in a process forked after its first use. Start processes with `spawn`.")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_after_fork)
