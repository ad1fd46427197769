"""A disk that something else has filled: a small tmpfs, mounted where only a child process sees it."""

import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import kmeansd
from tests.server.samples import LABELS, POINTS, noise
from tests.servers import ROOT, Server, eventually


@pytest.mark.parametrize("scenario", ["delete_on_a_full_disk", "delete_on_a_disk_that_stays_full"])
def test_deleting_works_on_a_full_disk_also_after_a_restart(tmp_path, scenario):
    mounting = 'mount -t tmpfs -o size=24m none "$0" && "$@"'
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounting, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("needs Linux's user namespaces")
    script = [sys.executable, "-m", "tests.server.test_full_disk", scenario, tmp_path]
    subprocess.run([*mounted, *script], cwd=ROOT, check=True)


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


@contextmanager
def kept_full(disk):
    """Another program takes whatever is freed."""

    def refill():
        with (disk / "filler").open("ab", buffering=0) as file:
            while not ended.wait(0.0005):
                with suppress(OSError):
                    file.write(bytes(2**21))

    fill(disk)
    ended = threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(refill)
        try:
            yield
        finally:
            ended.set()


def delete_on_a_disk_that_stays_full(disk):
    with Server(disk, workers=0) as server, kmeansd.Client(server.url, retries=0) as client:
        datasets = [client.upload(POINTS) for _ in range(30)]
        jobs = [client.submit(POINTS, k=2) for _ in range(10)]
        with kept_full(disk), ThreadPoolExecutor(4) as pool:
            assert {job.status for job in pool.map(client.cancel, jobs[:5])} == {"cancelled"}
            list(pool.map(client.delete, datasets[:15] + jobs))
        server.stop(signal.SIGTERM)
    fill(disk)
    with Server(disk, workers=0) as server, kmeansd.Client(server.url, retries=0) as client:
        for dataset in datasets[15:]:
            client.delete(dataset)
            with suppress(OSError), (disk / "filler").open("ab") as file:
                file.write(bytes(2**21))
        assert not list(disk.glob("*/*"))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
