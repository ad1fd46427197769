import os
import secrets
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

import kmeansd
from tests.programs import require_program
from tests.servers import eventually, serve


@pytest.fixture(scope="session")
def server():
    with serve() as running:
        yield running


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture(scope="session")
def client(server):
    with kmeansd.Client(server.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def postgres():
    """Run a PostgreSQL server of our own, on loopback."""
    programs = Path(require_program("initdb", Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"postgresql://kmeansd@127.0.0.1:{port}"

    def answers():
        with suppress(psycopg.OperationalError), psycopg.connect(f"{url}/postgres"):
            return True

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        run_as = {"user": "nobody" if os.geteuid() == 0 else None, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "-Ddata", "-Ukmeansd", "-Atrust", "-N", "--no-locale", "-EUTF8"], check=True, **run_as
        )
        command = [programs / "postgres", "-Ddata", "-h127.0.0.1", f"-p{port}", "-k", "", "-F"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **run_as) as process:
            try:
                eventually(answers)
                yield url
            finally:
                process.send_signal(signal.SIGQUIT)


@pytest.fixture
def postgres_url(postgres):
    """Return the URL of an empty database."""
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres}/{name}"
