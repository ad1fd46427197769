"""The worker process. It knows files but no database, and ends the moment its supervisor does."""

import gc
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue

from kmeansd import outputs
from kmeansd.jobs.messages import DeviceReport, Done, Task
from kmeansd.jobs.stored_outcome import save_outcome
from kmeansd.runtime import logs
from kmeansd.runtime.memory import Claim, MemoryBudget
from kmeansd.runtime.process import use_system_allocator
from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import explain
from kmeansd.schema.records import Problem, Progress
from kmeansd.storage import files
from kmeansd.storage.dataset_directory import DirectoryFile, guard_against_writes, open_location
from kmeansd.storage.folders import make_durable
from kmeansd_kernels.control import Control
from kmeansd_kernels.control import Progress as FitProgress

_REPORT_SECONDS = 0.1
_IDLE_SECONDS = 5.0  # between looks at the device


def _run_task(task: Task, settings: Settings, claim: Claim, control: Control) -> Done:
    with (
        guard_against_writes(task.data.paths(), control.cancel)
        if isinstance(task.data, DirectoryFile)
        else nullcontext()
    ):
        return _fit_and_store(task, settings, claim, control)


def _fit_and_store(task: Task, settings: Settings, claim: Claim, control: Control) -> Done:
    from kmeansd import pipeline  # It loads Numba, which must wait until `main` has lowered our priority.

    options, source = files.read_options(task.job), open_location(task.data)
    start = files.read_model(task.start_from) if task.start_from else None
    limits = settings.limits
    needed = partial(pipeline.memory_needed, source, options, start, limits, control.resources, any_output=True)
    claim.resize_for_fit(lambda count: needed(n_iterations=count), "history" in options.include)
    outcome = pipeline.run(source, options, start=start, control=control, limits=limits, any_output=True)
    outcome.result.model = task.model.name
    save_outcome(outcome, task.result / files.RESULT)
    if outputs.FORMATS[options.output].module:  # written now, since the dataset may be deleted later
        with (task.result / files.OUTPUT).open("wb") as file:
            outputs.write_to(file, outcome, options.output)
    files.write_model(outcome.model, task.result)
    shutil.copyfile(task.result / files.MODEL, task.model / files.MODEL)  # Each can be deleted without the other.
    make_durable(task.result, task.model)
    return Done(files.summarize_model(outcome.model))


def _warm_up() -> None:
    """Load what jobs need, so that the first does not wait for it, and keep all that out of later collections."""
    gc.disable()  # Imports make many objects, and no garbage.
    from kmeansd_kernels import warmup

    warmup.warm_up(announce=lambda _: None)
    for module in ("kmeansd.pipeline", "kmeansd.inputs.preprocess.table"):
        import_module(module)
    gc.freeze()
    gc.enable()


class Worker:
    def __init__(self, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._settings: Settings = supervisor.recv()
        self._tasks: SimpleQueue[tuple[Task, Control]] = SimpleQueue()
        self._claim = MemoryBudget(self._settings.max_memory_bytes).claim()
        self._next_report = 0.0
        self._device: DeviceReport | None = None

    def run(self) -> None:
        logs.configure(self._settings.log_level)
        threading.Thread(target=self._listen, daemon=True).start()
        _warm_up()  # It is slow, so the listener goes first.
        while True:
            self._report_device(renew=self._tasks.empty())
            with suppress(Empty):
                answer = self._attempt(*self._tasks.get(timeout=_IDLE_SECONDS))
                self._report_device(renew=False)  # first, so that a worker that lost its GPU gets no further job
                self._supervisor.send(answer)

    def _report_device(self, renew: bool) -> None:
        """Renewing may check the GPU, which no job should wait for."""
        from kmeansd_kernels.backends.gpu import state

        found = state.get_status() if renew else state.get_cached_status()
        if found and (report := DeviceReport(found.summary, found.needs_new_process)) != self._device:
            self._device = report
            self._supervisor.send(report)

    def _listen(self) -> None:
        resources = self._settings.resources
        control = Control(resources=resources)
        with suppress(EOFError, OSError):
            while True:
                if isinstance(message := self._supervisor.recv(), Task):
                    control = Control(on_progress=self._report_progress, resources=resources)
                    self._tasks.put((message, control))
                else:
                    control.cancel()
        os._exit(0)

    def _report_progress(self, progress: FitProgress) -> None:
        self._claim.follow_progress(progress)
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_SECONDS
            self._supervisor.send(Progress(**progress._asdict()))

    def _attempt(self, task: Task, control: Control) -> Done | Problem:
        self._next_report = 0.0
        try:
            with self._claim:
                return _run_task(task, self._settings, self._claim, control)
        except Exception as error:
            if not explain(error):
                logs.log_failure("A job met a fault", error, job=task.job.name)
            return Problem.of(error)


def main() -> None:
    use_system_allocator()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the supervisor acts on it
    os.nice(10)  # requests come before jobs
    with suppress(OSError):  # where memory runs out, Linux should end this process rather than the server
        Path("/proc/self/oom_score_adj").write_text("800")
    with suppress(EOFError, ConnectionError):
        Worker(Connection(int(sys.argv[1]))).run()


if __name__ == "__main__":
    main()
