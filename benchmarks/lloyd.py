"""25 Lloyd iterations from one start: `kmeansd.fit` beside scikit-learn, its Intel extension, faiss and SuperKMeans.

    python -m benchmarks.lloyd [FOLDER] [--suite standard|other|noise|awkward] [--only TEXT]

Our time includes input checks and the last labelling. faiss and SuperKMeans are timed without that labelling.
SuperKMeans takes no start, so it draws its own rows, and its inertia agrees more loosely.
"""

import argparse
import statistics
import warnings

import numpy as np

import kmeansd
from benchmarks.matrices import best_time, inertia_of, mixture, noise, real

ITERATIONS = 25


def standard(folder):
    yield *real("birch1", folder), 100
    yield *real("skin", folder), 64
    yield *real("letter", folder), 26
    yield "mixture", mixture(1_000_000, 16, 10), 10
    yield "mixture", mixture(300_000, 32, 256), 256
    yield "mixture", mixture(100_000, 128, 1024), 1024
    yield *real("fashion-mnist", folder), 10
    yield *real("fashion-mnist", folder), 256
    yield *real("minilm", folder), 512


def other(_):
    rng = np.random.default_rng(1)
    yield "mixture", mixture(500_000, 5, 30, 3), 20
    yield "mixture", mixture(50_000, 11, 100), 700
    yield "mixture", mixture(200_000, 24, 12, 1), 40
    yield "mixture", mixture(400_000, 50, 8, 0.5), 5
    yield "float64 mixture", mixture(150_000, 64, 50, 1).astype(np.float64), 100
    yield "heavy tails", rng.standard_t(2, (200_000, 20)).astype(np.float32), 50
    yield "skewed", np.exp(mixture(100_000, 96, 30, 1) / 2), 64
    yield "mixture", mixture(10_000, 1536, 100, 0.3), 50
    yield "mixture", mixture(5_000, 8, 6), 8


def pure_noise(_):
    yield "noise", noise(500_000, 8), 16
    yield "noise", noise(200_000, 32), 128
    yield "noise", noise(50_000, 128), 512
    yield "noise", noise(30_000, 768), 10
    yield "noise", noise(20_000, 768), 256


def awkward(_):
    """Yield fits of a few milliseconds, many centres in few columns, and data that low precision suits badly."""
    rng = np.random.default_rng(1)
    yield "small", mixture(500, 20, 1), 5
    yield "small", mixture(12_000, 10, 8, 1), 8
    yield "small", mixture(3_000, 100, 10, 0.3), 10
    yield "small", mixture(2_000, 500, 10, 0.15), 8
    yield "many centres", mixture(50_000, 4, 50), 1000
    yield "integers", rng.integers(5, size=(100_000, 16), dtype=np.uint8).astype(np.float32), 20
    yield "duplicated", mixture(2_000, 12, 20)[rng.integers(2_000, size=200_000)], 30
    yield "tight and far apart", mixture(100_000, 32, 4, 300), 24
    yield "very wide", mixture(6_000, 3072, 40, 0.1), 20


def ours(values, start):
    return kmeansd.fit(values, algorithm="batch", init=start, max_iter=ITERATIONS, tol=0, device="cpu").centroids


def estimator(kind, **options):
    def fit(values, start):
        return (
            kind(len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0, **options).fit(values).cluster_centers_
        )

    return fit


def by_faiss(values, start):
    import faiss

    model = faiss.Kmeans(values.shape[1], len(start), niter=ITERATIONS, max_points_per_centroid=len(values))
    model.cp.min_points_per_centroid = 1
    model.train(values, init_centroids=start.astype(np.float32))
    return model.centroids


def by_superkmeans(values, start):
    from superkmeans import SuperKMeans

    options = {"hierarchical": False, "sampling_fraction": 1.0, "max_points_per_cluster": len(values)}
    model = SuperKMeans(len(start), values.shape[1], iters=ITERATIONS, early_termination=False, **options)
    return model.train(values.astype(np.float32, copy=False))


def peers():
    from sklearn.cluster import KMeans

    found = {"sklearn": estimator(KMeans), "elkan": estimator(KMeans, algorithm="elkan")}
    try:
        from sklearnex.cluster import KMeans as IntelKMeans

        found["intelex"] = estimator(IntelKMeans)
    except ImportError:
        print("scikit-learn-intelex is not installed (it is built for x86 alone).")
    return found | {"faiss": by_faiss, "superkmeans": by_superkmeans}


def start_for(values, k):
    drawn = values[np.random.default_rng(0).choice(len(values), 2 * k, replace=False)]
    return drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])[:k]]


def compare(name, values, k, contenders):
    start = start_for(values, k)
    ours(values, start)
    seconds, centers = best_time(lambda: ours(values, start))
    inertia, times = inertia_of(values, centers), {}
    for peer, fit in contenders.items():
        times[peer], centers = best_time(lambda fit=fit: fit(values, start))
        difference = inertia_of(values, centers) / inertia - 1
        if abs(difference) > (0.5 if peer == "superkmeans" else 0.01):
            print(f"DISAGREEMENT: the inertia of {peer} is {difference:+.2%} from ours on the next line")
    ratio = min(times.values()) / seconds
    cells = [f"{name}, {len(values):,} × {values.shape[1]}", k, *(f"{time:.4f}" for time in (seconds, *times.values()))]
    print("|", " | ".join(map(str, cells)), f"| {ratio:.1f} |", flush=True)
    return ratio


def main():
    suites = {"standard": standard, "other": other, "noise": pure_noise, "awkward": awkward}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", help="holds birch1, skin, letter, fashion-mnist and minilm as .npz")
    parser.add_argument("--suite", choices=suites, default="standard")
    parser.add_argument("--only", default="", help="just the data whose name holds this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    contenders = peers()
    print("| Data | k | kmeansd |", " | ".join(contenders), "| Ratio to fastest |")
    cases = (case for case in suites[arguments.suite](arguments.folder) if arguments.only in case[0])
    ratios = [compare(*case, contenders) for case in cases]
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
