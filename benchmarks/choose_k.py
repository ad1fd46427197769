"""k=auto: how steady its answer is on real tables, whether it finds the k of labelled sets, and its time.

    python -m benchmarks.choose_k FOLDER [--part tables|points|speed] [--seed 0]

FOLDER holds `tables/`, of delimited text files, and `points/`, as `benchmarks.quality` reads it.
"""

import argparse
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets

import kmeansd
from benchmarks.features.peer_fits import best_silhouette
from benchmarks.quality import labelled

KEPT_LINES = 6  # Titles and headings are among these.
STRUCTURE_WARNINGS = ("toss-up", "unsteady", "no cluster structure", "small clusters")


def fit_lines(path, rng, share):
    """Fit a share of the file's rows, in a random order if that is all of them."""
    lines = path.read_bytes().splitlines()
    picked = rng.permutation(np.arange(KEPT_LINES, len(lines)))[: round(share * (len(lines) - KEPT_LINES))]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_bytes(
            b"\n".join(lines[:KEPT_LINES] + [lines[at] for at in (np.sort(picked) if share < 1 else picked)])
        )
        return kmeansd.fit(copy).k


def tables(folder, rng):
    print("| Table | k | Eight 90% subsamples | Other seeds, orders and k_max | Warning |\n|---|---|---|---|---|")
    steady, warned = [], []
    for path in sorted(path for path in Path(folder, "tables").iterdir() if path.suffix != ".json"):
        result = kmeansd.fit(path)
        subsamples = [fit_lines(path, rng, 0.9) for _ in range(8)]
        others = {fit_lines(path, rng, 1), kmeansd.fit(path, seed=1).k}
        others |= {kmeansd.fit(path, k_max=k_max).k for k_max in (result.k + 1, 12, 50) if k_max > result.k}
        kinds = [kind for kind in STRUCTURE_WARNINGS if any(kind in warning for warning in result.warnings)]
        steady.append(subsamples.count(statistics.mode(subsamples)) >= 7)
        warned.append(bool(kinds))
        print(f"| {path.stem} | {result.k} | {subsamples} | {sorted(others)} | {', '.join(kinds)} |", flush=True)
    print(
        f"\nOf {len(steady)} tables, {sum(steady)} give one k on seven subsamples, and {sum(warned)} get a warning.\n"
    )


def points(folder, rng):
    print("| Set | True k | k | Three 90% subsamples |\n|---|---|---|---|")
    for name, values, k, _ in labelled(Path(folder, "points")):
        subsamples = [kmeansd.fit(rng.permutation(values)[: len(values) * 9 // 10]).k for _ in range(3)]
        print(f"| {name} | {k} | {kmeansd.fit(values).k} | {subsamples} |", flush=True)
    print()


def speed(_, rng):
    """The peer fits k = 2 to 20 once each, and keeps the best silhouette."""
    print("| 2,000 rows | With stability, ms | scikit-learn loop, ms | Ratio |\n|---|---|---|---|")
    cases = {
        "5 blobs, 8 columns": datasets.make_blobs(2000, 8, centers=5, random_state=0)[0],
        "skewed, 4 columns": rng.gamma(2, size=(2000, 4)),
        "skewed, 20 columns": rng.gamma(2, size=(2000, 20)) @ rng.random((20, 20)) ** 4,
        "noise, 8 columns": rng.normal(size=(2000, 8)),
    }
    for name, values in cases.items():
        ours = min(timeit.repeat(partial(kmeansd.fit, values, include=["stability"]), number=1, repeat=5))
        theirs = min(timeit.repeat(partial(best_silhouette, values, 20), number=1, repeat=2))
        print(f"| {name} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {theirs / ours:.1f} |", flush=True)


def main():
    parts = {"tables": tables, "points": points, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--part", choices=parts)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        parts[name](arguments.folder, np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
