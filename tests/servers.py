"""Real `kmeansd serve` and `kmeansd worker` processes, for tests and benchmarks."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[1]
PATIENCE = 600  # a first start compiles the kernels


def eventually(condition, seconds=120):
    """Wait for the condition, and return its first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


class Command:
    """A running subcommand. Keyword arguments are settings. `memory_cap` holds each process's own memory, in bytes.

    `launcher` is put before the command line.
    """

    def __init__(self, name, data_dir, memory_cap=None, launcher=(), **settings):
        self.data_dir = Path(data_dir)
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("KMEANSD_")}
        given = {f"KMEANSD_{key.upper()}": str(value) for key, value in {"data_dir": data_dir, **settings}.items()}
        path = os.pathsep.join(str(ROOT / part) for part in ("service", "kernels"))
        self._output = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        capping = ["prlimit", f"--data={memory_cap}"] if memory_cap else []
        self.process = subprocess.Popen(
            [*launcher, *capping, sys.executable, "-m", "kmeansd", name],
            env=inherited | given | {"PYTHONPATH": path},
            stdout=self._output,
            stderr=self._output,
        )

    @property
    def output(self):
        return Path(self._output.name).read_text()

    def events(self, message):
        lines = (json.loads(line) for line in self.output.splitlines(True) if line[0] == "{" and line[-1] == "\n")
        return [line for line in lines if line["message"] == message]

    def await_event(self, message):
        def logged():
            assert self.process.poll() is None, self.output
            return self.events(message)

        return eventually(logged, PATIENCE)[0]

    def workers(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return [child for child in psutil.Process(self.process.pid).children() if is_alive(child)]
        return []

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(120)

    def close(self):
        with self._output:
            self.stop(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Server(Command):
    def __init__(self, data_dir, port=0, **settings):
        super().__init__("serve", data_dir, port=port, **settings)
        try:
            self.url = self.await_event("Ready")["url"].replace("0.0.0.0", "127.0.0.1")
        except BaseException:
            self.process.kill()
            raise
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    def close(self):
        self.http.close()
        super().close()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def serve(**settings):
    """Yield a ready server on a free port, with an empty data folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as data_dir, Server(data_dir, **settings) as server:
        yield server
