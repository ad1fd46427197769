"""The worker process. It knows files but no database, and ends the moment its supervisor does."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue

from kmeansd.jobs.messages import DeviceReport, Done, Task
from kmeansd.runtime import logs
from kmeansd.runtime.process import keep_lean
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import explain
from kmeansd.schema.records import Problem, Progress
from kmeansd_kernels import control as controlling

_REPORT_SECONDS = 0.1
_IDLE_SECONDS = 5.0  # between looks at the device


class Worker:
    def __init__(self, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._settings: Settings = supervisor.recv()
        self._tasks: SimpleQueue[tuple[Task, controlling.Control]] = SimpleQueue()
        self._next_report = 0.0
        self._device: DeviceReport | None = None

    def run(self) -> None:
        logs.configure(self._settings.log_level)
        threading.Thread(target=self._listen, daemon=True).start()
        from kmeansd_kernels import engine  # loads Numba, which is slow: the listener goes first

        engine.warm_up(announce=lambda _: None)
        while True:
            self._report_device(renew=self._tasks.empty())
            with suppress(Empty):
                answer = self._answer(*self._tasks.get(timeout=_IDLE_SECONDS))
                self._report_device(renew=False)  # first, so that a worker that lost its GPU gets no further job
                self._supervisor.send(answer)

    def _report_device(self, renew: bool) -> None:
        """Renewing may check the card, which no job should wait for."""
        from kmeansd_kernels.backends import gpu_state

        found = gpu_state.finding() if renew else gpu_state.known()
        if found and (report := DeviceReport(found.summary, found.needs_new_process)) != self._device:
            self._device = report
            self._supervisor.send(report)

    def _listen(self) -> None:
        resources = self._settings.resources
        control = controlling.Control(resources=resources)
        with suppress(EOFError, OSError):
            while True:
                if isinstance(message := self._supervisor.recv(), Task):
                    control = controlling.Control(on_progress=self._report, resources=resources)
                    self._tasks.put((message, control))
                else:
                    control.cancel()
        os._exit(0)

    def _report(self, progress: controlling.Progress) -> None:
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_SECONDS
            self._supervisor.send(Progress(**progress._asdict()))

    def _answer(self, task: Task, control: controlling.Control) -> Done | Problem:
        from kmeansd.jobs.task import run_task

        self._next_report = 0.0
        try:
            return run_task(task, self._settings, control)
        except Exception as error:
            if not explain(error):
                logs.log_failure("A job met a fault", error, job=task.job.name)
            return Problem.of(error)


def main() -> None:
    keep_lean()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the supervisor acts on it
    os.nice(10)  # requests come before jobs
    with suppress(OSError):  # where memory runs out, Linux should end this process rather than the server
        Path("/proc/self/oom_score_adj").write_text("800")
    with suppress(EOFError, ConnectionError):
        Worker(Connection(int(sys.argv[1]))).run()


if __name__ == "__main__":
    main()
