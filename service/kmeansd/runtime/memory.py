"""How much memory there is for requests, and who holds it."""

import resource
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from kmeansd.schema.errors import OverloadedError, TooLargeError
from kmeansd_kernels.control import Progress

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_IDLE_BYTES = 400 * 2**20  # a server and its worker, with their kernels loaded
_SMALL_CLAIM_BYTES = 4 * 2**20


def default_budget() -> int:
    """Return three quarters of what the machine, the container and the process's own limits leave."""
    caps = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            caps.append(int(Path(path).read_text()))
    caps += [cap for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA) if (cap := resource.getrlimit(kind)[0]) > 0]
    return max(min(caps) - _IDLE_BYTES, min(caps) // 4) * 3 // 4


def describe_bytes(count: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} bytes"


class MemoryBudget:
    def __init__(self, total: int) -> None:
        self.total = total
        self.claimed = 0
        self._lock = threading.Lock()

    def claim(self) -> "Claim":
        return Claim(self)

    def require(self, wanted: int) -> None:
        if wanted > self.total:
            raise TooLargeError(
                f"This needs about {describe_bytes(wanted)} of memory, and the server has {describe_bytes(self.total)} "
                "to give (KMEANSD_MAX_MEMORY_BYTES). A stored NPY dataset needs the least."
            )

    def exchange(self, held: int, wanted: int) -> None:
        """Resize a claim or refuse at once: requests that waited while holding memory could deadlock."""
        self.require(wanted)
        with self._lock:
            # Small claims always pass, so that large requests cannot shut them out.
            if wanted > max(held, _SMALL_CLAIM_BYTES) and self.claimed - held + wanted > self.total:
                raise OverloadedError("Other requests hold the memory that this one needs. Try again shortly.")
            self.claimed += wanted - held


class Claim:
    """One request's share of the budget, which follows what is learnt about the request, and the files that it maps."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._pins = ExitStack()
        self._budget = budget
        self._held = 0
        self._lasting = 0
        self._estimate: Callable[[int], int] | None = None
        self._n_iterations = 0  # that the claim covers

    def resize(self, wanted: int) -> None:
        self._hold(self._lasting + wanted)

    def resize_for_fit(self, estimate: Callable[[int], int], keeps_history: bool) -> None:
        """`estimate` gives the bytes for a number of iterations. A history is claimed as it grows."""
        self._estimate, self._n_iterations = estimate if keeps_history else None, 1
        self.resize(estimate(1))

    def follow_progress(self, progress: Progress) -> None:
        """Stay at least one iteration ahead of the fit."""
        if self._estimate and progress.stage == "iterating" and progress.done >= self._n_iterations:
            self._n_iterations = progress.done + 1 + progress.done // 8
            self.resize(self._estimate(self._n_iterations))

    def add_lasting(self, count: int) -> None:
        """Claim bytes that the request holds to its end, whatever size the rest takes."""
        self._hold(self._held + count)
        self._lasting += count

    def keep(self, pin: AbstractContextManager[object]) -> None:
        """Enter the context, and leave it when the request ends."""
        self._pins.enter_context(pin)

    def _hold(self, count: int) -> None:
        self._budget.exchange(self._held, count)
        self._held = count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._estimate = None
        self._hold(0)
        self._pins.__exit__(*failure)
