"""The `progress` of a call in Python."""

import sys
import time
from typing import Self

from kmeansd_kernels.control import Progress

_SECONDS_BETWEEN_LINES = 0.1
_LINE_WIDTH = 48


class ProgressPrinter:
    """It rewrites one line of standard error, which both terminals and notebooks can show."""

    def __init__(self) -> None:
        self._began = self._next_due = time.monotonic()
        self._stage = ""

    def __call__(self, progress: Progress) -> None:
        stage, done, limit = progress[:3]
        if stage != self._stage or time.monotonic() >= self._next_due:
            self._stage, self._next_due = stage, time.monotonic() + _SECONDS_BETWEEN_LINES
            self._print(f"{stage}: {done:,} of at most {limit:,}" if done else stage, end="")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._print("stopped" if failure else "done", end="\n")

    def _print(self, text: str, end: str) -> None:
        line = f"[{time.monotonic() - self._began:.1f} s] {text}"
        print(f"\r{line:{_LINE_WIDTH}}", end=end, file=sys.stderr, flush=True)
