"""Hundreds to thousands of clusters on real vectors: the default beside faiss's e-means and SuperKMeans.

    python -m benchmarks.many_clusters [--only CASE ...] [--epochs 1 2 5] [--plot FILE.png]

Every time includes exact labels for all the rows. The error is the mean squared distance of 10,000 held-out rows from
their nearest centre, against that of e-means at its default of 5 epochs. SuperKMeans is in its hierarchical mode,
which is its quickest. `codebooks` trains a product quantiser, beside faiss's own.
It needs Debian's dataset-fashion-mnist, and downloads two models (1.2 GB) from Hugging Face.
"""

import argparse
import statistics
from functools import lru_cache, partial
from typing import NamedTuple

import faiss
import numpy as np
from faiss.contrib.e_means import NumpyEmeans
from superkmeans import SuperKMeans

import kmeansd
from benchmarks import vectors
from benchmarks.matrices import best_time

SETS = {
    "fashion": lambda: vectors.hold_out(vectors.load_fashion(), 50_000),
    "tokens": lambda: vectors.hold_out(vectors.fetch_token_vectors(vectors.TOKENS_384), 200_000),
    "patches": lambda: vectors.hold_out(vectors.make_patches(510_000), 500_000),
    "bert": lambda: vectors.hold_out(vectors.fetch_token_vectors(vectors.TOKENS_768), 100_000),
}
CASES = ["fashion-256", "tokens-512", "tokens-2048", "patches-4096", "patches-16384", "bert-1024"]
NOT_TUNED_ON = "bert-1024"
RAISED_MAX_ITER = 20
REFERENCE = "e-means, 5"


class Run(NamedTuple):
    seconds: float
    error: float


@lru_cache(1)
def load(name):
    return SETS[name]()


def by_e_means(values, k, epochs):
    model = NumpyEmeans(values.shape[1], k, nepochs=epochs)
    centers, _ = model.train(values)
    model.assign(values)
    return centers


def by_superkmeans(values, k):
    model = SuperKMeans(k, values.shape[1], hierarchical=True)
    centers = model.train(values)
    model.assign(values, centers)
    return centers


def by_kmeansd(values, k, **options):
    return kmeansd.fit(values, k=k, **options).centroids


def measure_error(held_out, centers):
    sq_dists, _ = faiss.knn(np.ascontiguousarray(held_out), np.ascontiguousarray(centers, np.float32), 1)
    return float(sq_dists.mean(dtype=np.float64))


def list_contenders(epochs):
    return {f"e-means, {each}": partial(by_e_means, epochs=each) for each in sorted({*epochs, 5})} | {
        "SuperKMeans": by_superkmeans,
        "kmeansd": by_kmeansd,
        f"kmeansd, max_iter={RAISED_MAX_ITER}": partial(by_kmeansd, max_iter=RAISED_MAX_ITER),
    }


def compare(case, contenders):
    name, k = case.split("-")
    (values, held_out), runs = load(name), {}
    by_kmeansd(values[:10_000], 256)  # This loads the kernels.
    for contender, train in contenders.items():
        seconds, centers = best_time(partial(train, values, int(k)), seconds=1)
        runs[contender] = Run(seconds, measure_error(held_out, centers))
    cells = [f"{name}, {len(values):,} × {values.shape[1]}", f"{int(k):,}"]
    cells += [f"{run.seconds:.2f} s, {run.error / runs[REFERENCE].error - 1:+.2%}" for run in runs.values()]
    print("|", " | ".join(cells), f"| {measure_speed_up(runs):.1f} |", flush=True)
    return runs


def measure_speed_up(runs):
    return runs[REFERENCE].seconds / runs["kmeansd"].seconds


def compare_codebooks(n_codebooks=48, k=256):
    values, held_out = load("tokens")
    values = values[:65_536]

    def by_faiss():
        quantiser = faiss.ProductQuantizer(values.shape[1], n_codebooks, 8)
        quantiser.train(values)
        return faiss.vector_to_array(quantiser.centroids).reshape(n_codebooks, k, -1)

    def by_default_fits():
        return [by_kmeansd(columns, k) for columns in np.hsplit(values, n_codebooks)]

    by_kmeansd(values[:, :8], k)
    theirs, ours = (
        Run(seconds, sum(map(measure_error, np.hsplit(held_out, n_codebooks), codebooks)))
        for seconds, codebooks in map(best_time, (by_faiss, by_default_fits))
    )
    print(
        f"{n_codebooks} codebooks of {k} on {len(values):,} × {values.shape[1]}:",
        f"faiss.ProductQuantizer {theirs.seconds:.2f} s;",
        f"kmeansd {ours.seconds:.2f} s, with {ours.error / theirs.error - 1:+.2%} error",
        flush=True,
    )


def plot(results, path):
    """Draw error against time, with a line for each library."""
    from matplotlib.figure import Figure

    n_columns = min(len(results), 3)
    n_rows = -(-len(results) // n_columns)
    figure = Figure(figsize=(3.6 * n_columns, 2.9 * n_rows), layout="constrained")
    for number, (case, runs) in enumerate(results.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, number, title=case.replace("-", ", k = "), xlabel="seconds")
        axes.axhline(0, color="0.85", linewidth=1)
        for library, marker in (("kmeansd", "o"), ("e-means", "s"), ("SuperKMeans", "^")):
            seconds, errors = np.array([run for name, run in runs.items() if name.startswith(library)]).T
            axes.plot(seconds, 100 * (errors / runs[REFERENCE].error - 1), marker=marker, label=library)
        axes.set_xlim(left=0)
    figure.axes[0].legend()
    figure.supylabel("held-out error, % over e-means")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*CASES, "codebooks"], default=[*CASES, "codebooks"])
    parser.add_argument("--epochs", nargs="+", type=int, default=[1, 2, 5], help="of e-means; 5 is always run")
    parser.add_argument("--plot", help="where to save a plot of error against time")
    arguments = parser.parse_args()
    contenders = list_contenders(arguments.epochs)
    print("| Data | k |", " | ".join(contenders), "| Speed-up |")
    results = {case: compare(case, contenders) for case in arguments.only if case in CASES}
    if speed_ups := [measure_speed_up(runs) for case, runs in results.items() if case != NOT_TUNED_ON]:
        print(f"Speed-up, without {NOT_TUNED_ON}: geometric mean {statistics.geometric_mean(speed_ups):.1f}")
    if arguments.plot and results:
        plot(results, arguments.plot)
    if "codebooks" in arguments.only:
        compare_codebooks()


if __name__ == "__main__":
    main()
