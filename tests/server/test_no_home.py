"""A user with no HOME and no passwd entry, as in a container that runs under an arbitrary id."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.samples import PEOPLE
from tests.servers import ROOT, Server

UNKNOWN_USER = ["unshare", "--map-user=54321", "env", "-uHOME", "-uXDG_DATA_HOME", "-uXDG_CACHE_HOME", "-uMPLCONFIGDIR"]


@pytest.fixture
def homeless(monkeypatch, tmp_path):
    """Return the start of a command line. The kernels come from the usual cache, to save compiling them."""
    if not shutil.which("unshare") or subprocess.run([*UNKNOWN_USER, "true"], check=False).returncode:
        pytest.skip("needs Linux's user namespaces")
    cache = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(ROOT / part) for part in ("service", "kernels")))
    monkeypatch.delenv("KMEANSD_DATA_DIR", raising=False)
    return UNKNOWN_USER


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_without_a_data_folder_the_command_asks_for_one(homeless, command):
    ended = subprocess.run([*homeless, sys.executable, "-m", "kmeansd", command], capture_output=True, timeout=120)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert b"--data-dir" in line


def test_with_a_data_folder_a_server_runs_jobs_and_draws(homeless, tmp_path):
    with Server(tmp_path / "data", launcher=homeless) as server:
        job = server.http.post("/v1/jobs?k=2&output=plot", content=PEOPLE).headers["Location"]
        server.http.get(f"{job}?wait=600")
        assert server.http.get(f"{job}/result").content.startswith(b"\x89PNG")
