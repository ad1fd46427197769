"""Cut each host off in mid-job, restore it, and check that no job is lost or wrong and no request hangs.

    python -m benchmarks.hosts [--only server database ...] [--ways down drop] [--patience 12] [--seconds 18]

It needs root, iproute2, iptables and PostgreSQL. The hosts share the data folder directly, so that is never cut.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np

import kmeansd
from benchmarks.hosts.deployment import DASK_WORKERS, Deployment
from benchmarks.hosts.network import Network
from kmeansd.schema.records import Job
from tests.servers import eventually

VICTIMS = ("worker-1", "server", "database", "dask-1", "scheduler", "caller")
ROWS = np.random.default_rng(0).normal(size=(60_000, 24))
OPTIONS = {"k": 64, "algorithm": "batch", "init": "rows", "tol": 0, "max_iter": 150}
N_JOBS = 3  # one for each worker, and one that waits
REQUESTS_PER_SECOND = 5


class Trial:
    def __init__(self, deployment: Deployment, seconds: float) -> None:
        self.deployment, self.seconds = deployment, seconds
        self.client = kmeansd.Client(deployment.server.url, retries=0)
        self.dataset = self.client.upload(ROWS)
        self.client.set_alias("segments", self.client.cluster(ROWS[:100], k=2, save=True))
        self.undisturbed = [kmeansd.fit(ROWS, seed=seed, **OPTIONS).labels for seed in range(N_JOBS)]
        self.accepted: set[str] = set()

    def cut_during_jobs(self, cut: AbstractContextManager, device: str) -> str:
        eventually(lambda: self.deployment.count_dask_workers() == len(DASK_WORKERS))
        jobs = [self.client.submit(self.dataset, seed=seed, device=device, **OPTIONS).id for seed in range(N_JOBS)]
        self.accepted.update(jobs)
        eventually(lambda: all(self.has_begun(job, device) for job in jobs[:2]))
        with ThreadPoolExecutor(1000) as pool:
            with cut:
                cut_at, answers = time.time(), []
                for number in range(int(self.seconds * REQUESTS_PER_SECOND)):
                    answers.append(pool.submit(self.time_request, number))
                    time.sleep(1 / REQUESTS_PER_SECOND)
            restored_at = time.monotonic()
            eventually(lambda: self.time_request(0)[0] == 200)
            recovery = time.monotonic() - restored_at
        statuses, waits = zip(*(each.result() for each in answers), strict=True)
        assert set(statuses) <= {200, 503}, statuses
        n_revived = self.await_jobs(jobs)
        ended = [self.client.job(job) for job in jobs]
        return (
            f"{sum(job.finished_at.timestamp() > cut_at for job in ended)} jobs were unfinished at the cut: "
            f"{dict(Counter(self.judge(job, seed, device) for seed, job in enumerate(ended)))}. "
            f"Requests: {dict(Counter(statuses))}, the slowest in {max(waits):.1f} s, and 200 again "
            f"{recovery:.1f} s after the repair. Dask workers restarted: {n_revived}."
        )

    def cut_during_call(self, cut: AbstractContextManager) -> str:
        """The caller waits for a fit with no timeout, and is cut off until it gives up."""
        endless = {"k": 64, "algorithm": "batch", "n_init": 10_000, "time_limit": 5}
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(self.client.cluster, self.dataset, **endless)
            time.sleep(1)
            with cut:
                began, error = time.monotonic(), call.exception(60)
        assert isinstance(error, kmeansd.UnavailableError), error
        seconds = time.monotonic() - began
        eventually(self.is_answered)
        return f"The call failed in {seconds:.0f} s: {error}"

    def is_answered(self) -> bool:
        with suppress(kmeansd.UnavailableError):
            return bool(self.client.dataset(self.dataset))
        return False

    def has_begun(self, identifier: str, device: str) -> bool:
        """On Dask, the rows must have reached the workers."""
        job = self.client.job(identifier)
        is_iterating = job.progress and job.progress.stage == "iterating" and job.progress.done
        return bool(job.ended or is_iterating or (device == "cpu" and job.status == "running"))

    def time_request(self, number: int) -> tuple[int, float]:
        """Take turns to read, predict and write."""
        method, path, body = [
            ("GET", "/v1/jobs", None),
            ("POST", "/v1/models/segments/predict", {"data": ROWS[:1].tolist()}),
            ("PUT", "/v1/aliases/copy", {"model": "segments"}),
        ][number % 3]
        began = time.monotonic()
        return self.deployment.server.http.request(method, path, json=body).status_code, time.monotonic() - began

    def await_jobs(self, jobs: list[str]) -> int:
        """Return how many Dask workers had to be started again."""
        n_revived = 0

        def is_settled() -> bool:
            nonlocal n_revived
            n_revived += self.deployment.revive_dask_workers()
            time.sleep(0.5)
            has_ended = all(self.client.job(job).ended for job in jobs)
            return has_ended and self.deployment.count_dask_workers() == len(DASK_WORKERS)

        eventually(is_settled, 300)
        return n_revived

    def judge(self, job: Job, seed: int, device: str) -> str:
        if job.problem:
            assert device == "dask", job.problem
            assert isinstance(job.problem.to_error(), kmeansd.DeviceUnavailableError), job.problem
            return job.problem.detail
        assert np.array_equal(self.client.result(job).labels, self.undisturbed[seed]), job.id
        return "right" if job.attempts == 1 else "right when run again"

    def verify_store(self) -> None:
        """Each job that succeeded has one result and one model, and nothing was restarted or logged a fault."""
        folder, jobs = self.deployment.data_dir, list(self.client.jobs())
        assert {job.id for job in jobs} == self.accepted
        eventually(lambda: not any(folder.glob("pending/*")))
        models = {job.model for job in jobs if job.model}
        assert len(list(folder.glob("results/*"))) == len(models)
        assert {path.name for path in folder.glob("models/*")} == models | {self.client.alias("segments").model}
        for command in (self.deployment.server, *self.deployment.workers):
            assert command.process.poll() is None, command.output
            assert "met a fault" not in command.output, command.output


def run_trials(network: Network, arguments: argparse.Namespace) -> None:
    ways = {"down": network.take_down, "drop": network.drop_packets}
    with tempfile.TemporaryDirectory() as folder, Deployment(network, Path(folder), arguments.patience) as deployment:
        deployment.start()
        trial = Trial(deployment, arguments.seconds)
        for victim, way in itertools.product(arguments.only, arguments.ways):
            cut, device = ways[way](victim), "dask" if victim in ("scheduler", *DASK_WORKERS) else "cpu"
            report = trial.cut_during_call(cut) if victim == "caller" else trial.cut_during_jobs(cut, device)
            print(f"{victim}, {way}: {report}", flush=True)
        trial.verify_store()
    print(f"All {len(trial.accepted)} jobs ended, with no stray or doubled result and no restart of kmeansd.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=VICTIMS, default=VICTIMS, help="the hosts to cut off")
    parser.add_argument("--ways", nargs="+", choices=["down", "drop"], default=["down", "drop"])
    parser.add_argument("--patience", type=int, default=12, help="the lease and Dask's TCP timeout; 30 is the default")
    parser.add_argument("--seconds", type=float, default=18, help="how long each cut lasts")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        run_trials(Network(arguments.inside), arguments)
        return
    network = Network(prefix := f"kmeansd-{os.getpid()}")
    with network.build():  # The trials run on the caller's host.
        command = [sys.executable, "-m", "benchmarks.hosts", *sys.argv[1:], "--inside", prefix]
        sys.exit(subprocess.call([*network.launcher("caller"), *command]))


if __name__ == "__main__":
    main()
