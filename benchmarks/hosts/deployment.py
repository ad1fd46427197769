"""A server, two workers, PostgreSQL, and a Dask scheduler with two workers, each on its own host."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.hosts.network import ADDRESSES, SERVER_FRONT, Network
from tests.programs import require_program
from tests.servers import Command, Server, eventually

SCHEDULER = f"tcp://{ADDRESSES['scheduler']}:8786"
DASK_WORKERS = ("dask-1", "dask-2")


class Deployment(ExitStack):
    """`patience` is both the lease and the time for which Dask lets a connection stay silent."""

    def __init__(self, network: Network, folder: Path, patience: int) -> None:
        super().__init__()
        self._network, self._folder, self._patience = network, folder, patience
        self._dask: dict[str, subprocess.Popen] = {}
        self.data_dir = folder / "data"

    def start(self) -> None:
        os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP"] = f"{self._patience}s"
        os.environ["DASK_TEMPORARY_DIRECTORY"] = str(self._folder)
        self._start_postgresql()
        self._start_dask("scheduler", "scheduler")
        self.revive_dask_workers()
        shared = {
            "database_url": f"postgresql://kmeansd@{ADDRESSES['database']}/postgres",
            "dask_scheduler": SCHEDULER,
            "lease_seconds": self._patience,
            "threads": 1,
        }
        launch, public = self._network.launcher, {"host": SERVER_FRONT, "open": 1, "allowed_hosts": SERVER_FRONT}
        self.server = self.enter_context(
            Server(self.data_dir, launcher=launch("server"), workers=0, **public, **shared)
        )
        self.workers = [
            self.enter_context(Command("worker", self.data_dir, launcher=launch(host), **shared))
            for host in ("worker-1", "worker-2")
        ]
        eventually(lambda: all(each.workers() for each in self.workers))

    def revive_dask_workers(self) -> int:
        """Dask ends a worker that loses its scheduler. Start those again, as compose would, and count them."""
        ended = [host for host in DASK_WORKERS if host not in self._dask or self._dask[host].poll() is not None]
        for host in ended:
            self._start_dask(host, "worker", SCHEDULER, "--no-nanny", "--nthreads", "1", "--memory-limit", "0")
        return len(ended)

    def count_dask_workers(self) -> int:
        return self.server.http.get("/v1/info").json()["dask"]["workers"]

    def _start_dask(self, host: str, *arguments: str) -> None:
        listening = ["--host", ADDRESSES[host], "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self._dask[host] = self._start(host, [sys.executable, "-m", "dask", *arguments, *listening], signal.SIGKILL)

    def _start_postgresql(self) -> None:
        programs = Path(require_program("initdb", Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
        as_nobody, data = ["setpriv", "--reuid=nobody"], self._folder / "postgresql"
        self._folder.chmod(0o777)
        initdb = [*as_nobody, programs / "initdb", f"-D{data}", "-Ukmeansd", "-Atrust", "-N", "--no-locale", "-EUTF8"]
        subprocess.run(initdb, check=True, cwd=self._folder, stdout=subprocess.DEVNULL)
        (data / "pg_hba.conf").write_text("host all all samenet trust\n")
        command = [*as_nobody, programs / "postgres", f"-D{data}", f"-h{ADDRESSES['database']}", "-k", "", "-F"]
        self._start("database", command, signal.SIGQUIT)
        eventually(lambda: "ready" in (self._folder / "database.log").read_text())

    def _start(self, host: str, command: list, ending: signal.Signals) -> subprocess.Popen:
        with (self._folder / f"{host}.log").open("a") as log:
            process = subprocess.Popen([*self._network.launcher(host), *command], stdout=log, stderr=log)
        self.enter_context(process)
        self.callback(process.send_signal, ending)
        return process
