"""Matrices to time on: real ones from a folder where it has them, generated ones otherwise."""

import gzip
import time
from pathlib import Path

import numpy as np

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
# For a real set that is missing, a mixture of its shape: rows, columns, clusters.
SHAPES = {
    "birch1": (100_000, 2, 100),
    "skin": (245_057, 3, 20),
    "letter": (20_000, 16, 26),
    "fashion-mnist": (70_000, 784, 10),
    "minilm": (30_522, 384, 200),
}


def mixture(rows, columns, clusters, spread=2.0, seed=0):
    """Draw unit Gaussians, around centres that are themselves Gaussian with this spread."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((rows, columns), np.float32)
    values += rng.normal(0, spread, (clusters, columns)).astype(np.float32)[rng.integers(clusters, size=rows)]
    return values


def noise(rows, columns):
    return np.random.default_rng(0).standard_normal((rows, columns), np.float32)


def real(name, folder):
    """Return the name to print, and `X` of FOLDER/NAME.npz as float32."""
    if folder and (path := Path(folder, f"{name}.npz")).exists():
        return name, np.load(path)["X"].astype(np.float32)
    if name == "fashion-mnist" and DEBIAN_FASHION_MNIST.exists():
        files = sorted(DEBIAN_FASHION_MNIST.glob("*-images-*.gz"), reverse=True)
        images = [np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16) for file in files]
        return name, np.concatenate(images).reshape(-1, 784).astype(np.float32)
    return f"mixture for {name}", mixture(*SHAPES[name])


def best_time(run, seconds=1.5, most=7):
    """Return the least time of up to `most` runs, stopping after about `seconds`, and the last answer."""
    time.sleep(0.25)  # OpenMP and BLAS threads of the previous contender spin for a while
    times = []
    while sum(times) < seconds and len(times) < most:
        began = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - began)
    return min(times), answer


def inertia_of(values, centers):
    from sklearn.metrics import pairwise_distances_argmin

    labels = pairwise_distances_argmin(values, centers.astype(values.dtype))
    chunks = [slice(start, start + 20_000) for start in range(0, len(values), 20_000)]
    return sum(((values[chunk] - centers.astype(np.float64)[labels[chunk]]) ** 2).sum() for chunk in chunks)
