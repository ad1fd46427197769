"""The default method beside scikit-learn with ten restarts: inertia, time, and whether every true cluster is found.

    python -m benchmarks.quality [FOLDER] [--part labelled|real|tables] [--seeds 100]

A set is *solved* when the centroid index is 0 (Fränti, Rezaei and Zhao, 2014): found and true centres pair off.
Without FOLDER, mixtures stand in for the labelled and real sets. The tables come with scikit-learn.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

import kmeansd
from benchmarks.matrices import inertia_of, real

LABELLED = {"r15": 15, "s1": 15, "s3": 15, "unbalance": 8, "a1": 20, "a3": 50, "birch1": 100}


def labelled(folder):
    for name, k in LABELLED.items():
        if folder:
            stored = np.load(Path(folder, f"{name}.npz"))
            values, truth = stored["X"].astype(float), stored["y"].ravel()
        else:
            centers = 6.0 * np.column_stack(np.divmod(np.arange(k), round(k**0.5)))
            name, (values, truth) = "grid", datasets.make_blobs(200 * k, centers=centers, random_state=0)
        yield name, values, k, np.array([values[truth == label].mean(0) for label in np.unique(truth)])


def real_sets(folder):
    for name, k in (("letter", 26), ("skin", 10), ("fashion-mnist", 10)):
        yield *real(name, folder), k, None


def tables(_):
    for name in ("iris", "wine", "diabetes", "breast_cancer", "digits"):
        values = getattr(datasets, f"load_{name}")().data
        for k in (2, 3, 5, 7, 10):
            yield name, values if name == "digits" else scale(values), k, None


def is_solved(found, true):
    distances = cdist(found, true)
    return len(set(distances.argmin(0))) == len(set(distances.argmin(1))) == len(true)


def runs(fit, seeds, seconds):
    """Return the centres from each seed, for as many as fit in the time, and the median time."""
    time.sleep(0.15)
    found, times = [], []
    while len(times) < seeds and sum(times) < seconds:
        began = time.perf_counter()
        found.append(fit(len(times)))
        times.append(time.perf_counter() - began)
    return found, statistics.median(times)


def compare(name, values, k, true, seeds):
    kmeansd.fit(values[:5000], k=k)
    ours, seconds = runs(lambda seed: kmeansd.fit(values, k=k, seed=seed).centroids, seeds, 2 if true is None else 30)
    theirs, peer_seconds = runs(
        lambda seed: KMeans(k, n_init=10, random_state=seed).fit(values).cluster_centers_, 20, 1
    )
    our_inertia, their_inertia = (np.mean([inertia_of(values, found) for found in side]) for side in (ours, theirs))
    excess = our_inertia / their_inertia - 1
    cells = [
        name,
        k,
        f"{excess:+.2%}",
        f"{seconds * 1e3:.1f}",
        f"{peer_seconds * 1e3:.0f}",
        f"{peer_seconds / seconds:.1f}",
    ]
    if true is not None:
        chosen, _ = runs(lambda seed: kmeansd.fit(values, k_max=k + 25, seed=seed).k, 10, 5)
        _, searching = runs(lambda seed: kmeansd.fit(values, k_max=20, seed=seed), 10, 1)
        _, at_twenty = runs(lambda seed: kmeansd.fit(values, k=20, seed=seed), 10, 1)
        cells.append(f"{sum(is_solved(found, true) for found in ours)}/{len(ours)}")
        cells += [f"{chosen.count(k)}/{len(chosen)}", f"{searching / at_twenty:.1f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return excess, peer_seconds / seconds


def main():
    parts = {"labelled": labelled, "real": real_sets, "tables": tables}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", help="holds NAME.npz, with X and y, for each set")
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--seeds", type=int, default=100)
    arguments = parser.parse_args()
    print("| Data | k | Inertia | ms | scikit-learn ms | Ratio | Solved | k=auto right | k=auto to 20, in fits |")
    cases = (case for part in arguments.part or parts for case in parts[part](arguments.folder))
    excesses, ratios = zip(*(compare(*case, arguments.seeds) for case in cases), strict=True)
    print(f"Inertia at worst {max(excesses):+.2%}.", end=" ")
    print(f"Time ratio: geometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}")


if __name__ == "__main__":
    main()
