"""Sparse rows: `kmeansd.fit` beside scikit-learn and sparsekmeans.

    python -m benchmarks.sparse [--suite lloyd|default] [--only tfidf|hashed|one-hot] [--k K ...]
        [--rows N] [--cpu-time]

`lloyd` runs 20 iterations from one start, and `default` sets only k. The documents are Python's standard library, in
runs of 16 lines. sparsekmeans takes no start, so its seeding is replaced by ours.
"""

import argparse
import contextlib
import io
import statistics
import sysconfig
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import kmeansd
from benchmarks.matrices import mixture
from kmeansd_kernels.resources import usable_cores

LINES, ITERATIONS = 16, 20


def read_documents():
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted(library.rglob("*.py")):
        if "site-packages" not in path.relative_to(library).parts:
            lines = path.read_text(errors="ignore").splitlines()
            yield from ("\n".join(lines[start : start + LINES]) for start in range(0, len(lines), LINES))


DATA = {
    "tfidf": (lambda: TfidfVectorizer(min_df=3, sublinear_tf=True).fit_transform(read_documents()), (20, 100, 500)),
    "hashed": (lambda: HashingVectorizer(alternate_sign=False, norm=None).transform(read_documents()), (20,)),
    "one-hot": (lambda: OneHotEncoder().fit_transform(mixture(200_000, 16, 40).round()), (40,)),
}


def by_scikit_learn(algorithm):
    def fit(matrix, start, threads):
        return KMeans(len(start), init=start, max_iter=ITERATIONS, tol=0, algorithm=algorithm).fit(matrix)

    return fit


def by_sparsekmeans(name):
    def fit(matrix, start, threads):
        import sparsekmeans
        from graphblas.io import from_scipy_sparse

        model = getattr(sparsekmeans, name)(n_clusters=len(start), n_threads=threads, max_iter=ITERATIONS, tol=0)
        model._initialize_centroids = lambda _: from_scipy_sparse(sparse.csr_matrix(start))
        with contextlib.redirect_stdout(io.StringIO()):
            return model.fit(matrix)

    return fit


PEERS = {
    "scikit-learn": by_scikit_learn("lloyd"),
    "scikit-learn Elkan": by_scikit_learn("elkan"),
    "sparsekmeans": by_sparsekmeans("LloydKmeans"),
    "sparsekmeans Elkan": by_sparsekmeans("ElkanKmeans"),
}


def measure(clock, run, *arguments, **options):
    """Return the least time of up to five runs, stopping after about two seconds, and the last answer."""
    time.sleep(0.25)  # The OpenMP threads of the previous contender spin for a while.
    times = []
    while sum(times) < 2 and len(times) < 5:
        began = clock()
        answer = run(*arguments, **options)
        times.append(clock() - began)
    return min(times), answer


def compare_lloyd(matrix, ks, clock, threads):
    peers = dict(PEERS)
    for k in ks:
        drawn = matrix[np.random.default_rng(0).choice(np.flatnonzero(np.diff(matrix.indptr)), 2 * k, replace=False)]
        start = np.array(list({row.tobytes(): row for row in drawn.toarray()}.values())[:k])
        options = {"algorithm": "batch", "init": start, "max_iter": ITERATIONS, "tol": 0, "threads": threads}
        seconds, _ = measure(clock, kmeansd.fit, matrix, **options)
        times = {name: measure(clock, fit, matrix, start, threads)[0] for name, fit in peers.items()}
        fastest = min(times.values())
        yield k, seconds, ", ".join(f"{name} {each:.2f}" for name, each in times.items()), fastest / seconds
        if k >= 100:  # Each library goes on only with its faster method, since a larger k takes it most of a minute.
            pairs = [
                [name for name in times if name.split()[0] == library] for library in ("scikit-learn", "sparsekmeans")
            ]
            peers = {name: PEERS[name] for name in (min(pair, key=times.get) for pair in pairs)}


def compare_defaults(matrix, ks, clock, threads):
    """Each time and inertia is the median over the seeds."""
    for k in ks:
        ours, theirs = [], []
        for seed in range(3 if k < 100 else 1):
            seconds, result = measure(clock, kmeansd.fit, matrix, k=k, seed=seed, threads=threads)
            ours.append((seconds, result.inertia))
            seconds, model = measure(clock, KMeans(k, random_state=seed).fit, matrix)
            theirs.append((seconds, model.inertia_))
        (seconds, inertia), (their_seconds, their_inertia) = np.median(ours, axis=0), np.median(theirs, axis=0)
        described = f"scikit-learn {their_seconds:.3f}; our inertia {inertia / their_inertia - 1:+.2%}"
        yield k, seconds, described, their_seconds / seconds


def main():
    suites = {"lloyd": compare_lloyd, "default": compare_defaults}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--suite", choices=suites, default="lloyd")
    parser.add_argument("--only", choices=DATA, default="tfidf")
    parser.add_argument("--k", type=int, nargs="+")
    parser.add_argument("--rows", type=int, help="take a sample of the rows, and the columns that it uses")
    parser.add_argument("--cpu-time", action="store_true", help="count one thread's CPU time, as on a busy machine")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    make, ks = DATA[arguments.only]
    matrix, ratios = make(), []
    if arguments.rows:
        matrix = matrix[np.random.default_rng(0).choice(matrix.shape[0], arguments.rows, replace=False)]
        matrix = matrix[:, np.unique(matrix.indices)]
    clock, threads = (time.process_time, 1) if arguments.cpu_time else (time.perf_counter, usable_cores())
    for algorithm in ("auto", "batch"):  # These load the kernels.
        kmeansd.fit(matrix[:5000], k=3, algorithm=algorithm)
    print(f"{matrix.shape[0]:,} × {matrix.shape[1]:,}, with {matrix.nnz:,} values")
    print("| k | kmeansd | Peers | Ratio to fastest |")
    with threadpool_limits(threads):
        for k, seconds, peers, ratio in suites[arguments.suite](matrix, arguments.k or ks, clock, threads):
            print(f"| {k} | {seconds:.3f} | {peers} | {ratio:.1f} |", flush=True)
            ratios.append(ratio)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
