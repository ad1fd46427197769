"""Progress on standard error, for work that takes long enough to wonder about."""

import sys
import threading
import time
from typing import Self

from kmeansd.outputs.wording import printable

_QUIET_SECONDS = 2.0
_TERMINAL_SECONDS, _LOG_SECONDS = 0.1, 5.0  # between updates
_ERASE_LINE = "\r\x1b[K"


class Status:
    """One line that is rewritten on a terminal; elsewhere, a new line now and then."""

    def __init__(self, is_shown: bool) -> None:
        self._text, self._began = "starting", time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        self._done = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        if not is_shown:
            self._done.set()

    def __enter__(self) -> Self:
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._done.set()
        self._ticker.join()

    def show(self, stage: str, done: int = 0, limit: int = 0) -> None:
        self._text = f"{stage}: {done:,} of at most {limit:,}" if done else stage

    def tell(self, news: str) -> None:
        """A line that stays."""
        if not self._done.is_set():
            print(_ERASE_LINE * self._is_terminal + news + "\n", end="", file=sys.stderr, flush=True)

    def _tick(self) -> None:
        if self._done.wait(_QUIET_SECONDS / 2 if self._is_terminal else _QUIET_SECONDS):
            return
        start, end, pause = (_ERASE_LINE, "", _TERMINAL_SECONDS) if self._is_terminal else ("", "\n", _LOG_SECONDS)
        while not self._done.is_set():
            line = f"[{time.monotonic() - self._began:.0f} s] {printable(self._text)}"
            print(start + line, end=end, file=sys.stderr, flush=True)
            self._done.wait(pause)
        print(start, end="", file=sys.stderr, flush=True)
