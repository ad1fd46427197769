"""Medoids, medians, online k-means and the metrics, each beside its nearest peer.

    python -m benchmarks.methods [FOLDER] [--only medoids|medians|online|metrics]

Each line gives both times, and a figure that shows whether the two answers are as good as each other.
"""

import argparse
import statistics
import tracemalloc

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import metrics as scores
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_limits

import kmeansd
from benchmarks.lloyd import start_for
from benchmarks.matrices import best_time, inertia_of, mixture, real

SEEDS = 3
MEDIAN_ITERATIONS = 10


def report(case, values, ours, peer, theirs, agreement):
    shape = f"{len(values):,} × {values.shape[1]}"
    print(f"| {case}, {shape} | {ours:.3f} | {peer} {theirs:.3f} | {theirs / ours:.1f} | {agreement} |", flush=True)


def over_seeds(run):
    """The mean time and the mean answer."""
    runs = [best_time(lambda seed=seed: run(seed), most=1) for seed in range(SEEDS)]
    return map(statistics.mean, zip(*runs, strict=True))


def compare_medoids(name, values, k, metric):
    import kmedoids

    def fasterpam(seed):
        distances = scores.pairwise_distances(values, metric=metric, n_jobs=-1 if metric == "manhattan" else None)
        return kmedoids.fasterpam(distances, k, random_state=seed).loss / len(values)

    ours, error = over_seeds(lambda seed: kmeansd.fit(values, k=k, algorithm="medoids", metric=metric, seed=seed).error)
    theirs, their_error = over_seeds(fasterpam)
    report(
        f"medoids, {metric}, k={k}, {name}", values, ours, "FasterPAM", theirs, f"loss {error / their_error - 1:+.2%}"
    )


def medoids(folder):
    name, letter = real("letter", folder)
    for metric in ("euclidean", "manhattan"):
        compare_medoids(name, letter[:10_000], 26, metric)
    compare_medoids(name, letter[:1_000], 8, "euclidean")
    name, images = real("fashion-mnist", folder)
    compare_medoids(name, images[:10_000], 10, "euclidean")
    for rows in (250_000, 1_000_000):
        values = mixture(rows, 16, 26)
        tracemalloc.start()
        seconds, _ = best_time(lambda values=values: kmeansd.fit(values, k=26, algorithm="medoids"), most=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| medoids, k=26, mixture, {rows:,} × 16 | {seconds:.3f} | | | {peak / 1e6:.0f} MB at the peak |")


def iterated_cases(folder):
    yield *real("letter", folder), 26
    yield *real("skin", folder), 64
    yield "mixture", mixture(1_000_000, 16, 10), 10
    name, images = real("fashion-mnist", folder)
    yield name, images[:20_000], 10


def numpy_medians(values, centers, iterations):
    for _ in range(iterations):
        labels = cdist(values, centers, "cityblock").argmin(axis=1)
        centers = [np.median(values[labels == cluster], axis=0) for cluster in np.unique(labels)]
    return cdist(values, centers, "cityblock").min(axis=1).mean()


def compare_medians(name, values, k):
    start = start_for(values, k)
    ours, fit = best_time(
        lambda: kmeansd.fit(values, algorithm="medians", init=start, max_iter=MEDIAN_ITERATIONS, tol=0), 0.5
    )
    theirs, error = best_time(lambda: numpy_medians(values, start, fit.iterations), 0.5)
    report(f"medians, k={k}, {name}", values, ours, "SciPy and NumPy", theirs, f"loss {fit.error / error - 1:+.2%}")


def compare_online(name, values, k):
    """One pass. Mini-batch k-means keeps the same running means, but moves them once for 1,024 rows."""
    start = start_for(values, k)

    @threadpool_limits.wrap(1)  # on batches this small, its threads only slow it down
    def peer():
        model = MiniBatchKMeans(k, init=start, n_init=1, reassignment_ratio=0, compute_labels=False)
        for first in range(0, len(values), 1024):
            model.partial_fit(values[first : first + 1024])
        model.predict(values)
        return model

    ours, fit = best_time(lambda: kmeansd.fit(values, algorithm="online", init=start, max_iter=1), 0.5)
    theirs, model = best_time(peer, 0.5)
    excess = fit.inertia / inertia_of(values, model.cluster_centers_) - 1
    report(f"online, k={k}, {name}", values, ours, "MiniBatchKMeans", theirs, f"inertia {excess:+.2%}")


def compare_metrics(name, values, k):
    """Our time includes the one iteration that makes the labels."""
    start = start_for(values, k)
    ours, fit = best_time(
        lambda: kmeansd.fit(values, algorithm="batch", init=start, max_iter=1, include="metrics"), 0.5
    )
    size = fit.metrics["sample_size"] if fit.metrics["sampled"] else None

    def peer():
        return (
            scores.silhouette_score(values, fit.labels, sample_size=size, random_state=0),
            scores.davies_bouldin_score(values, fit.labels),
            scores.calinski_harabasz_score(values, fit.labels),
        )

    theirs, expected = best_time(peer, 0.5)
    found = [fit.metrics[score] for score in ("silhouette", "davies_bouldin", "calinski_harabasz")]
    agreement = f"differ by {np.abs(np.divide(found, expected) - 1).max():.0e}" + (" (sampled)" if size else "")
    report(f"metrics, k={k}, {name}", values, ours, "scikit-learn", theirs, agreement)


def on_each_case(compare):
    return lambda folder: [compare(*case) for case in iterated_cases(folder)]


def main():
    suites = {
        "medoids": medoids,
        "medians": on_each_case(compare_medians),
        "online": on_each_case(compare_online),
        "metrics": on_each_case(compare_metrics),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", help="holds letter, skin and fashion-mnist as .npz")
    parser.add_argument("--only", choices=suites, nargs="+", default=list(suites))
    arguments = parser.parse_args()
    for algorithm in ("online", "medians", "medoids"):
        kmeansd.fit(mixture(50_000, 4, 3), k=3, algorithm=algorithm, include="metrics")  # loads the kernels
    print("| Case | kmeansd, s | Peer, s | Ratio | Ours against the peer's |")
    for suite in arguments.only:
        suites[suite](arguments.folder)


if __name__ == "__main__":
    main()
