"""How a caller controls a running fit: its resources, deadline and cancellation, and its reports of progress."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.errors import FitCancelledError
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources


class Progress(NamedTuple):
    stage: str
    done: int
    limit: int  # The stage may end sooner.
    cost: float | None = None  # under `Config.reports_cost`


class Control:
    def __init__(
        self,
        time_limit: float | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        resources: Resources = DEFAULT_RESOURCES,
    ) -> None:
        self.resources = resources
        self.halt = np.zeros(1, np.uint8)  # It is an array, so that compiled loops see it change.
        self._on_progress = on_progress
        self.start_clock(time_limit)

    def start_clock(self, time_limit: float | None) -> None:
        self._deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        self.ran_out = False  # This becomes true once any work is left undone for want of time.

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def has_time(self, seconds: float = 0) -> bool:
        self.check()
        enough = self.seconds_left > seconds
        self.ran_out |= not enough
        return enough

    @contextmanager
    def reserving(self, seconds: float) -> Iterator[None]:
        """Bring the deadline forward, to leave time for what must follow."""
        deadline, self._deadline = self._deadline, self._deadline - min(seconds, sys.float_info.max)
        try:
            yield
        finally:
            self._deadline = deadline

    def spend(self, seconds: float) -> None:
        """Bring the deadline forward for good, to pay for work that follows the fit."""
        self._deadline -= seconds

    def cancel(self) -> None:
        """Stop the fit soon. Any thread may call this."""
        self.halt[0] = 1

    def check(self) -> None:
        if self.halt[0]:
            raise FitCancelledError("The fit was cancelled.")

    def report(self, stage: str, done: int, limit: int, cost: float | None = None) -> None:
        self.check()
        if self._on_progress:
            self._on_progress(Progress(stage, done, limit, cost))
