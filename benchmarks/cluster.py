"""How an iteration's time falls with Dask workers, and what losing one costs. All of it runs on this machine.

    python -m benchmarks.cluster [--rows 500000] [--columns 128] [-k 2048] [--workers 2]

Each worker has one thread. The rows are noise, on which bounds skip little, so every iteration is a full pass.
"""

import argparse
import statistics
import tempfile
import threading
import time
import timeit
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmeansd_kernels import engine
from kmeansd_kernels.backends.dask.backend import DaskBackend
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.resources import Resources
from kmeansd_kernels.validate import validate_matrix
from tests.clusters import DaskCluster

ITERATIONS = 4


def timed(label, values, config, resources, after_first=lambda: None):
    """The fit, its time, and its median iteration's."""
    marks = []

    def mark(progress):
        if progress.stage == "iterating" and progress.done:
            marks.append(time.perf_counter())
            if progress.done == 1:
                after_first()

    began = time.perf_counter()
    fit = engine.cluster(values, config, control=Control(on_progress=mark, resources=resources))
    seconds, iteration = time.perf_counter() - began, statistics.median(np.diff(marks))
    print(f"{label:<34}{seconds:6.2f} s for the fit, {iteration:.3f} s an iteration", flush=True)
    return fit, seconds, iteration


def exchange(cluster, n_features, k=64):
    """An assignment of so few rows that it is nearly all traffic: the centres out, and their sums back."""
    centers = np.random.default_rng(0).random((k, n_features))
    points, _ = validate_matrix(centers, None, "none", False, Control())
    with closing(DaskBackend(cluster.address).load(points, METRICS["euclidean"], Control())) as rows:
        seconds = min(timeit.repeat(lambda: rows.assign(centers), number=1, repeat=4))
    print(f"Exchanging {2 * centers.nbytes * len(cluster.workers) / 1e6:.2f} MB takes {seconds:.3f} s", flush=True)


def compare(values, k, workers):
    config = Config(algorithm="batch", init=values[:k].astype(float), max_iter=ITERATIONS, tol=0, device="dask")
    brief = replace(config, init=config.init[:64])
    engine.cluster(values[:20_000], replace(brief, device="cpu"))
    expected, *_ = timed("No Dask, one thread", values, replace(config, device="cpu"), Resources(threads=1))
    with DaskCluster(workers=0) as cluster:
        resources = Resources(threads=1, scheduler=cluster.address)
        runs = []
        for count in (1, workers):
            cluster.grow_to(count)
            engine.cluster(values[:20_000], brief, control=Control(resources=resources))  # Workers load their kernels.
            runs.append(timed(f"Dask workers: {count}", values, config, resources))
        for n_features in (8, 50_000):
            exchange(cluster, n_features)
        killer = threading.Timer(runs[1][2] / 2, cluster.kill_worker)
        runs.append(timed("One killed in iteration 2", values, config, resources, killer.start))
    print(f"Speed-up: {runs[0][1] / runs[1][1]:.2f} for the fit, {runs[0][2] / runs[1][2]:.2f} for an iteration")
    differing = sum(np.count_nonzero(fit.labels != expected.labels) for fit, *_ in runs)
    apart = max(np.abs(fit.centroids - expected.centroids).max() for fit, *_ in runs)
    print(f"Against no Dask: {differing} labels differ, and centroids by at most {apart:.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--rows": 500_000, "--columns": 128, "-k": 2048, "--workers": 2}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.npy")
        np.save(file, np.random.default_rng(0).standard_normal((arguments.rows, arguments.columns), np.float32))
        compare(np.load(file, "r"), arguments.k, arguments.workers)


if __name__ == "__main__":
    main()
