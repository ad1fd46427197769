"""Kill the server or its worker at random during uploads and jobs, then check that nothing accepted was lost.

python -m benchmarks.soak [--kills 100] [--seed 0] [--database-url URL]
"""

import argparse
import contextlib
import itertools
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import kmeansd
from kmeansd.schema.ids import kind_of
from kmeansd.storage.queue import MAX_DEATHS
from tests.servers import Server, eventually, is_alive

BACKLOG = 3
OPTIONS = {"k": 40, "algorithm": "batch", "n_init": 3, "max_iter": 30}


def rows(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(40_000, 16))


class Soak:
    def __init__(self, folder: Path, seed: int, **settings: str) -> None:
        self.folder, self.settings, self.random = folder, settings, random.Random(seed)
        self.server = Server(folder, **settings)
        self.client = kmeansd.Client(self.server.url, retries=0)
        self.finished = threading.Event()
        self.datasets: dict[str, int] = {}  # the seed of each accepted one
        self.jobs: dict[str, int] = {}
        self.processes: set[psutil.Process] = set()
        self.kills: Counter[str] = Counter()
        self.worker_kills: Counter[str] = Counter()  # that each job may have met

    def upload(self) -> None:
        for seed in itertools.count():
            if self.finished.wait(0.5):
                return
            with contextlib.suppress(kmeansd.UnavailableError):
                self.datasets[self.client.upload(rows(seed)).id] = seed

    def submit(self) -> None:
        """Every other job brings its own rows. An unanswered request is repeated under the same key."""
        while not self.finished.wait(0.05):
            with contextlib.suppress(kmeansd.UnavailableError):
                if self.datasets and len(self.unfinished()) < BACKLOG:
                    number = len(self.jobs)
                    dataset, seed = list(self.datasets.copy().items())[-1]
                    self.submit_until_answered(dataset if number % 2 else rows(seed), seed, f"job {number}")

    def submit_until_answered(self, data: object, seed: int, key: str) -> None:
        def accepted() -> str | None:
            with contextlib.suppress(kmeansd.UnavailableError):
                return self.client.submit(data, idempotency_key=key, **OPTIONS).id
            return None

        self.jobs[eventually(accepted)] = seed

    def unfinished(self) -> list[str]:
        """List the jobs, oldest first."""
        return [job.id for job in itertools.islice(self.client.jobs(), 2 * BACKLOG) if not job.ended][::-1]

    def kill_something(self) -> None:
        (worker,) = eventually(self.server.workers)
        self.processes.add(worker)
        if self.random.random() < 0.7:  # otherwise it is struck while it starts
            done = len(self.jobs)
            eventually(lambda: len(self.jobs) > done + 1)
        time.sleep(self.random.uniform(0, 0.5))
        victim = self.random.choice(["server", "worker", "both"])
        if victim == "worker" and not self.kill_lone_worker(worker):
            victim = "server"
        if victim != "worker":
            self.server.stop(signal.SIGKILL)
            if victim == "both":
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
            self.server.close()
            self.server = Server(self.folder, port=self.server.url.rpartition(":")[2], **self.settings)
        self.kills[victim] += 1

    def kill_lone_worker(self, worker: psutil.Process) -> bool:
        worker.suspend()  # so that no further job can pass through it
        exposed = self.unfinished()[:2]
        if any(self.worker_kills[job] >= MAX_DEATHS - 1 for job in exposed):
            worker.resume()
            return False
        self.worker_kills.update(exposed)
        worker.kill()
        eventually(lambda: not is_alive(worker))
        return True

    def verify(self) -> int:
        """Return how many jobs ran more than once."""
        for job, seed in self.jobs.items():
            result, undisturbed = self.client.result(job), kmeansd.fit(rows(seed), **OPTIONS)
            assert np.array_equal(result.labels, undisturbed.labels), job
            assert np.array_equal(self.client.model(str(result.model)).centroids, undisturbed.centroids), job
        for dataset, seed in self.datasets.items():
            assert np.array_equal(np.load(self.folder / "datasets" / dataset / "values.npy"), rows(seed)), dataset
            assert self.client.dataset(dataset).rows == len(rows(seed))
        jobs, models = list(self.client.jobs()), list(self.client.models())
        assert {job.id for job in jobs} == self.jobs.keys()
        assert {job.model for job in jobs} == {model.id for model in models}
        eventually(lambda: not any(self.folder.glob("pending/*")))
        on_disk = {path.name for path in self.folder.glob("*/*")}
        listed = {record.id for record in (*jobs, *models, *self.client.datasets())}
        assert listed <= on_disk
        assert [kind_of(name) for name in on_disk - listed] == ["result"] * len(jobs)
        assert not list(self.folder.glob("*/*/upload"))
        self.processes.update(self.server.workers())
        assert self.server.stop() == 0
        assert not any(map(is_alive, self.processes))
        return sum(job.attempts > 1 for job in jobs)


def soak(kills: int, seed: int = 0, **settings: str) -> str:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        run = Soak(Path(folder), seed, **settings)
        try:
            callers = [pool.submit(run.upload), pool.submit(run.submit)]
            for _ in range(kills):
                run.kill_something()
            run.finished.set()
            for caller in callers:
                caller.result()
            repeated = run.verify()
        finally:
            run.finished.set()
            run.server.close()
    return (
        f"Killed {dict(run.kills)}. All {len(run.datasets)} datasets and {len(run.jobs)} jobs are intact "
        f"({repeated} ran again), with no stray files or processes."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database-url", default="", help="an empty PostgreSQL database, instead of SQLite")
    print(soak(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
