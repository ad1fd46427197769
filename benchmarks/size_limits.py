"""Size limits: beside k-means-constrained, beside faiss's balanced e-means, and against our own free fit.

    python -m benchmarks.size_limits [FOLDER] [--only CASE ...]

FOLDER holds letter.npz, birch1.npz and skin.npz, each with X. Without it, mixtures stand in for them.
The peers run once, from one start. Our figures on their cases are the means of five seeds.
It needs Debian's dataset-fashion-mnist, and `tokens` downloads a model (470 MB) from Hugging Face.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import kmeansd
from benchmarks import vectors
from benchmarks.matrices import best_time, mixture

# Each case has the stride of its rows, its shape, k, and the least and most rows in a cluster.
CASES = {
    "letter": (1, (20_000, 16), 26, 769, 770),
    "birch1": (5, (20_000, 2), 40, 450, 550),
    "skin": (25, (9803, 3), 20, None, 600),
    "fashion": (1, (10_000, 784), 20, 400, None),
}


def load(name, folder):
    stride, shape, k, *_ = CASES[name]
    if name == "fashion":
        return name, vectors.load_fashion()[: shape[0]].astype(float)
    if folder:
        return name, np.load(Path(folder, f"{name}.npz"))["X"][::stride].astype(float)
    return f"mixture for {name}", mixture(*shape, 2 * k).astype(float)


def make_places(n_rows):
    """Towns of Zipf's sizes lie in a dozen regions. A tenth of the places are a town's very centre, and more repeat."""
    rng, n_towns = np.random.default_rng(0), 3000
    regions = np.c_[rng.uniform(-40, 60, 12), rng.uniform(-180, 180, 12)]
    towns = regions[rng.choice(12, n_towns, p=rng.dirichlet(np.ones(12)))] + rng.normal(size=(n_towns, 2)) * 5
    sizes = 1 / np.arange(1, n_towns + 1)
    town = rng.choice(n_towns, n_rows, p=sizes / sizes.sum())
    places = towns[town] + rng.standard_t(3, (n_rows, 2)).clip(-20, 20) * (0.25 * sizes[town] ** 0.35)[:, None]
    coarseness = rng.random(n_rows)
    places[coarseness < 0.3] = places[coarseness < 0.3].round(2)
    places[coarseness < 0.1] = towns[town[coarseness < 0.1]]
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    return places


def run_once(run):
    began = time.perf_counter()
    answer = run()
    return time.perf_counter() - began, answer


def measure_inertia(values, centers, labels):
    return float(np.square(values - centers[labels]).sum(dtype=np.float64))


def compare_with_constrained(case, folder):
    from k_means_constrained import KMeansConstrained

    (name, values), (k, low, high) = load(case, folder), CASES[case][2:]
    limits = {"size_min": low, "size_max": high}
    kmeansd.fit(values, k=k, **limits)
    ours = [run_once(lambda seed=seed: kmeansd.fit(values, k=k, seed=seed, **limits)) for seed in range(5)]
    peer_seconds, peer = run_once(lambda: KMeansConstrained(k, n_init=1, random_state=0, **limits).fit(values))
    seconds, inertia = np.mean([(seconds, result.inertia) for seconds, result in ours], axis=0)
    excess = inertia / measure_inertia(values, peer.cluster_centers_, peer.labels_) - 1
    cells = [
        name,
        k,
        f"{peer_seconds:.1f} s",
        f"{seconds * 1e3:.0f} ms",
        f"{peer_seconds / seconds:.0f}",
        f"{excess:+.2%}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return peer_seconds / seconds


def compare_with_e_means(k=500):
    from faiss.contrib.e_means import NumpyEmeansBalanced

    values, _ = vectors.hold_out(vectors.fetch_token_vectors(vectors.TOKENS_384), 100_000)

    def by_e_means():
        model = NumpyEmeansBalanced(values.shape[1], k)
        centers, _ = model.train(values)
        return centers, next(each for each in model.assign(values) if each.dtype.kind == "i")

    kmeansd.fit(values[:12_000], k=100, balanced=True)
    seconds, ours = best_time(lambda: kmeansd.fit(values, k=k, balanced=True))
    peer_seconds, (centers, labels) = run_once(by_e_means)
    sizes = np.bincount(labels, minlength=k)
    print(
        f"Token vectors, k = {k}: NumpyEmeansBalanced {peer_seconds:.1f} s, sizes {sizes.min()} to {sizes.max()};",
        f"kmeansd {seconds:.1f} s, sizes {ours.sizes.min()} to {ours.sizes.max()},",
        f"inertia {ours.inertia / measure_inertia(values, centers, labels) - 1:+.2%}",
        flush=True,
    )


def compare_with_free_fit(k=200):
    places = make_places(1_000_000)
    kmeansd.fit(places[:10_000], k=20, metric="haversine", balanced=True)
    free_seconds, _ = best_time(lambda: kmeansd.fit(places, k=k, metric="haversine"))
    seconds, ours = best_time(lambda: kmeansd.fit(places, k=k, metric="haversine", balanced=True))
    print(
        f"A million places, k = {k}: free {free_seconds:.2f} s; balanced {seconds:.2f} s,",
        f"which is {seconds / free_seconds:.1f} free fits, with sizes {ours.sizes.min()} to {ours.sizes.max()}",
    )


def main():
    every = [*CASES, "tokens", "places"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--only", nargs="+", choices=every, default=every)
    arguments = parser.parse_args()
    if cases := [case for case in arguments.only if case in CASES]:
        print("| Data | k | k-means-constrained | kmeansd | Speed-up | Inertia |")
        speed_ups = [compare_with_constrained(case, arguments.folder) for case in cases]
        print(f"Speed-up: geometric mean {statistics.geometric_mean(speed_ups):.0f}, least {min(speed_ups):.0f}")
    if "tokens" in arguments.only:
        compare_with_e_means()
    if "places" in arguments.only:
        compare_with_free_fit()


if __name__ == "__main__":
    main()
