"""Caches the status of each GPU that this process uses, and renews it whenever it may have stopped being true."""

import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from kmeansd_kernels.backends.gpu import probe
from kmeansd_kernels.backends.gpu.probe import GpuStatus
from kmeansd_kernels.errors import DeviceFullError, DeviceUnavailableError
from kmeansd_kernels.tuning import gpu as tuning

_probing = threading.Lock()
_status: GpuStatus | None = None  # of the first card that was used, which takes the jobs whose rows are on the host
_other_cards: dict[int, GpuStatus] = {}  # those that only tensors have come on
_unusable: list[GpuStatus] = []  # kept alive, since unloading their kernels would call CUDA and fail


def get_cached_status() -> GpuStatus | None:
    """Return the status, or None if finding it out would take a check of the device."""
    return _unless_expired(_status)


def get_status(card: int | None = None) -> GpuStatus:
    global _status
    with _probing:
        if card is not None and (card in _other_cards or (_status and _status.card not in (None, card))):
            if not (status := _unless_expired(_other_cards.get(card))):
                status = _other_cards[card] = probe.find_gpu(card)
                release_spare_memory(status)
        elif not (status := get_cached_status()):
            status = _status = probe.find_gpu(card)
            release_spare_memory(status)
        return status


def _unless_expired(status: GpuStatus | None) -> GpuStatus | None:
    return status if status and time.monotonic() < status.expires else None


def _switch_card(status: GpuStatus) -> AbstractContextManager[object]:
    return status.cupy.cuda.Device(status.card) if status.cupy and status.card is not None else nullcontext()


@contextmanager
def translate_errors(status: GpuStatus) -> Iterator[None]:
    """Work on the status's card, and turn CuPy's errors into ours. Any but a lack of memory outdates the status."""
    try:
        with _switch_card(status):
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
        with suppress(Exception), _switch_card(status):  # A broken device must not hide how the job ended.
            pool = status.cupy.get_default_memory_pool()
            if pool.free_bytes() > tuning.KEPT_GPU_BYTES:
                pool.free_all_blocks()


def _invalidate(status: GpuStatus) -> None:
    """Give up on a CUDA error that comes back from every later call. After any other, check the device again."""
    global _status
    if not status.cupy or not any(status is each for each in _list_statuses()):
        return
    try:
        with _switch_card(status):
            status.cupy.cuda.get_current_stream().synchronize()
    except Exception as error:
        cause = probe.summarize_error(error)
        _give_up(f"A CUDA error has made the GPU unusable until this process is restarted ({cause}).")
    else:
        if status is _status:
            _status = None
        elif status.card is not None:
            _other_cards.pop(status.card, None)


def _list_statuses() -> list[GpuStatus]:
    return [each for each in (_status, *_other_cards.values()) if each]


def _give_up(reason: str) -> None:
    global _status
    _unusable.extend(_list_statuses())
    _other_cards.clear()
    _status = GpuStatus("cpu", reason, needs_new_process=True)


def _renew_after_fork() -> None:
    global _probing
    _probing = threading.Lock()  # A thread that held it is not in this process.
    if any(status.backend for status in _list_statuses()):
        _give_up("CUDA does not work in a process forked after its first use. Start processes with `spawn`.")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_after_fork)
