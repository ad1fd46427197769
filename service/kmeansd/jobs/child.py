"""A supervisor's handle on its worker process."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe

from kmeansd.jobs.messages import Cancel, DeviceReport, Done, Task
from kmeansd.runtime.settings import Settings
from kmeansd.schema.records import Problem, Progress

_CANCEL_GRACE_SECONDS = 0.5


class DiedError(Exception):
    def __init__(self, exit_code: int) -> None:
        self.was_asked_to_stop = exit_code == -signal.SIGTERM
        if exit_code == -signal.SIGKILL:
            super().__init__("was killed by SIGKILL, which usually means that the machine ran out of memory")
        elif exit_code < 0:
            super().__init__(f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})")
        else:
            super().__init__(f"exited with code {exit_code}")


class Child:
    def __init__(self, settings: Settings) -> None:
        self.device: DeviceReport | None = None  # until the worker has warmed up
        self._pipe, far_end = Pipe()
        with far_end:
            command = [sys.executable, "-P", "-m", "kmeansd.jobs.worker", str(far_end.fileno())]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[far_end.fileno()])
        self.send(settings)

    def can_work(self) -> bool:
        """For between tasks. It takes in what the worker has said of its device meanwhile."""
        if self._process.poll() is not None:
            return False
        try:
            self.receive(0)
        except DiedError:
            return False
        return not (self.device and self.device.needs_new_process)

    def send(self, message: Settings | Task | Cancel) -> None:
        with suppress(OSError):  # `receive` reports a death
            self._pipe.send(message)

    def receive(self, seconds: float) -> Progress | Done | Problem | None:
        deadline = time.monotonic() + seconds
        try:
            while self._pipe.poll(max(deadline - time.monotonic(), 0)):
                message: DeviceReport | Progress | Done | Problem = self._pipe.recv()
                if not isinstance(message, DeviceReport):
                    return message
                self.device = message
        except (EOFError, OSError):
            raise DiedError(self._process.wait()) from None
        return None

    def abandon_task(self) -> None:
        """Returns once the worker has let go of its task: by itself if it is quick, which keeps it warm."""
        self.send(Cancel())
        deadline = time.monotonic() + _CANCEL_GRACE_SECONDS
        with suppress(DiedError):
            while (seconds := deadline - time.monotonic()) > 0:
                if isinstance(self.receive(seconds), Done | Problem):
                    return
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
