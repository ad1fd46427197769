"""Thousands of clusters, labels included: the default beside faiss and SuperKMeans's hierarchical mode.

    python -m benchmarks.many_clusters [FOLDER]

faiss makes 10 iterations. The last pair of columns is our default with SuperKMeans's time as its `time_limit`.
"""

import argparse

import faiss
from superkmeans import SuperKMeans

import kmeansd
from benchmarks.matrices import best_time, inertia_of, mixture, real


def cases(folder):
    yield "mixture", mixture(500_000, 128, 4096, spread=1), 4096
    yield *real("minilm", folder), 1024
    yield "mixture", mixture(200_000, 64, 500, spread=0.7), 2000


def by_faiss(values, k):
    model = faiss.Kmeans(values.shape[1], k, niter=10, min_points_per_centroid=1)
    model.train(values)
    model.index.search(values, 1)
    return model.centroids


def by_superkmeans(values, k):
    model = SuperKMeans(k, values.shape[1], hierarchical=True)
    centers = model.train(values)
    model.assign(values, centers)
    return centers


def compare(name, values, k):
    kmeansd.fit(values[:20_000], k=256)
    timed = [best_time(lambda peer=peer: peer(values, k)) for peer in (by_faiss, by_superkmeans)]
    timed.append(best_time(lambda: kmeansd.fit(values, k=k).centroids))
    timed.append(best_time(lambda: kmeansd.fit(values, k=k, time_limit=timed[1][0]).centroids))
    inertias = [inertia_of(values, centers) for _, centers in timed]
    cells = [f"{name}, {len(values):,} × {values.shape[1]}", f"{k:,}", f"{timed[0][0]:.2f}"]
    for (seconds, _), inertia in zip(timed[1:], inertias[1:], strict=True):
        cells += [f"{seconds:.2f}", f"{inertia / inertias[0] - 1:+.1%}"]
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", help="holds minilm.npz")
    print("| Data | k | faiss s | SuperKMeans s | inertia | kmeansd s | inertia | with limit s | inertia |")
    for case in cases(parser.parse_args().folder):
        compare(*case)


if __name__ == "__main__":
    main()
