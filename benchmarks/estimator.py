"""`kmeansd.KMeans` beside scikit-learn's, with nothing changed but the import.

    python -m benchmarks.estimator [FOLDER] [--only TEXT]

Each figure is scikit-learn's time over ours. The default fits take three seeds, and Lloyd's 20 iterations one start.
"""

import argparse

import numpy as np
from sklearn import cluster
from sklearn.datasets import load_digits, load_iris

import kmeansd
from benchmarks.matrices import best_time, mixture, real

SEEDS = range(3)


def list_cases(folder):
    """Yield each case's name, a function that makes its rows, and k."""
    yield "small iris", lambda: load_iris().data, 3
    yield "small mixture", lambda: mixture(500, 20, 1).astype(np.float64), 5
    yield "small digits", lambda: load_digits().data, 10
    yield "letter", lambda: real("letter", folder)[1].astype(np.float64), 26
    yield "skin", lambda: real("skin", folder)[1].astype(np.float64), 8
    yield "long mixture", lambda: mixture(500_000, 16, 10), 10
    yield "fashion-mnist", lambda: real("fashion-mnist", folder)[1][:20_000], 10
    yield "wide minilm", lambda: real("minilm", folder)[1][:10_000].astype(np.float64), 256


def measure(kind, values, k):
    """Return the seconds of each method, and the default fits' mean inertia."""
    start = values[np.random.default_rng(0).choice(len(values), k, replace=False)]
    model = kind(k, init=start, algorithm="lloyd", max_iter=20)
    model.fit(values).transform(values[:1])
    calls = {
        "fit": lambda: np.mean([kind(k, random_state=seed).fit(values).inertia_ for seed in SEEDS]),
        "lloyd": lambda: model.fit(values),
        "predict": lambda: model.predict(values),
        "predict one": lambda: model.predict(values[:1]),
        "transform": lambda: model.transform(values),
    }
    timed = {name: best_time(call, seconds=0.3, most=200) for name, call in calls.items()}
    return {name: seconds for name, (seconds, _) in timed.items()}, timed["fit"][1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", help="holds letter, skin, fashion-mnist and minilm as .npz")
    parser.add_argument("--only", default="", help="just the data whose name holds this")
    arguments = parser.parse_args()
    for k in (8, 128):  # This loads the kernels.
        kmeansd.KMeans(k).fit(mixture(2000, 100, 8))
    print("| Data | k | Default fit | Lloyd | `predict` | `predict`, one row | `transform` | Our inertia |")
    for name, make, k in list_cases(arguments.folder):
        if arguments.only in name:
            values = make()
            (ours, inertia), (theirs, their_inertia) = (measure(each.KMeans, values, k) for each in (kmeansd, cluster))
            ratios = " | ".join(f"{theirs[call] / ours[call]:.1f}" for call in ours)
            data = f"{name}, {len(values):,} × {values.shape[1]} {values.dtype}"
            print(f"| {data} | {k} | {ratios} | {inertia / their_inertia - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
