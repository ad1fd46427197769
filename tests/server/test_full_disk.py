"""A disk that something else has filled: a small tmpfs, mounted where only a child process sees it."""

import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import kmeansd
from tests.server.samples import LABELS, POINTS, noise
from tests.servers import ROOT, Server, eventually


def test_deleting_frees_a_full_disk_also_after_a_restart(tmp_path):
    mounting = 'mount -t tmpfs -o size=24m none "$0" && "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounting, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("needs Linux's user namespaces")
    subprocess.run([*mounted, sys.executable, "-m", "tests.server.test_full_disk", tmp_path], cwd=ROOT, check=True)


def fill(disk):
    eventually((disk / "spare").exists)
    with suppress(OSError), (disk / "filler").open("ab") as file:
        file.write(bytes(2**25))
    assert shutil.disk_usage(disk).free == 0


def delete_on_a_full_disk(disk):
    with Server(disk, workers=0) as server, kmeansd.Client(server.url, retries=0) as client:
        kept, first, second = client.upload(POINTS), client.upload(noise(60_000)), client.upload(noise(60_000))
        job = client.submit(noise(60_000), k=2)
        for stored in (first, job):
            fill(disk)
            with pytest.raises(kmeansd.DiskFullError):
                client.upload(POINTS)
            client.delete(stored)
        eventually((disk / "spare").exists)
        server.stop(signal.SIGTERM)
    fill(disk)
    with Server(disk, workers=0) as server, kmeansd.Client(server.url, retries=0) as client:
        client.delete(second)
        assert client.cluster(kept, k=2).labels.tolist() == LABELS
        client.upload(POINTS)


if __name__ == "__main__":
    delete_on_a_full_disk(Path(sys.argv[1]))
