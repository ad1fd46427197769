"""A real Dask scheduler and workers, each a process of its own, for tests and benchmarks.

Every address is given as loopback, since Dask otherwise looks for its own by a route to the internet.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from distributed import Client

from tests.servers import ROOT, eventually

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskCluster:
    def __init__(self, workers=2):
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._processes = []
        self.workers = []
        try:
            file = Path(self._folder.name, "scheduler.json")
            self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
            eventually(lambda: file.exists() and file.read_text().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            self.client = Client(self.address, set_as_default=False)
            self.grow_to(workers)
        except BaseException:
            self._stop()
            raise

    def grow_to(self, count, memory_limit="0"):
        eventually(lambda: len(self.client.nthreads()) == len(self.workers))
        options = ["--no-nanny", "--nthreads", "1", "--memory-limit", memory_limit]
        while len(self.workers) < count:
            self.workers.append(self._start("worker", self.address, *options))
        eventually(lambda: len(self.client.nthreads()) == count)

    def kill_worker(self):
        worker = self.workers.pop()
        worker.kill()
        worker.wait()

    def tasks(self):
        """The state of every task that a worker knows, whether running or holding a result."""
        states = self.client.run(lambda dask_worker: [task.state for task in dask_worker.state.tasks.values()])
        return [state for each in states.values() for state in each]

    def _start(self, role, *arguments):
        environment = os.environ | {"PYTHONPATH": str(ROOT / "kernels"), "DASK_TEMPORARY_DIRECTORY": self._folder.name}
        command = [sys.executable, "-m", "dask", role, *arguments, *_LOOPBACK]
        with Path(self._folder.name, "log").open("a") as log:
            self._processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        return self._processes[-1]

    def _stop(self):
        for process in self._processes:
            process.kill()
            process.wait()
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.client.close()
        finally:
            self._stop()


def closed_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"
