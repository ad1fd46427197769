"""The optimum in one column, beside `ckmeans`, which also finds it.

python -m benchmarks.one_column [--only normal] [--rows 1000000] [--k 5 50]
"""

import argparse
from functools import partial

import ckmeans
import numpy as np

import kmeansd
from benchmarks.matrices import best_time

SHAPES = {
    "normal": lambda rng, n_rows: rng.normal(size=n_rows),
    "lognormal": lambda rng, n_rows: rng.lognormal(0, 2, n_rows),
    "20 groups": lambda rng, n_rows: rng.normal(rng.random(20)[rng.integers(20, size=n_rows)], 0.01),
    "prices in cents": lambda rng, n_rows: rng.lognormal(3, 1, n_rows).round(2),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SHAPES)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--k", type=int, nargs="+", default=[5, 50])
    arguments = parser.parse_args()
    kmeansd.fit(np.arange(100_000.0)[:, None], k=5)  # This loads the kernels.
    print("| Values | k | kmeansd, s | ckmeans, s | Speed | Inertia, ours / theirs - 1 |\n|---|---|---|---|---|---|")
    for name in [arguments.only] if arguments.only else SHAPES:
        values = SHAPES[name](np.random.default_rng(0), arguments.rows)
        for k in arguments.k:
            ours, result = best_time(partial(kmeansd.fit, values[:, None], k=k), seconds=0.5)
            theirs, groups = best_time(partial(ckmeans.ckmeans, values, k), seconds=0.5)
            excess = result.inertia / sum(np.var(group) * len(group) for group in groups) - 1
            print(f"| {name} | {k} | {ours:.3f} | {theirs:.2f} | {theirs / ours:.1f}× | {excess:.0e} |", flush=True)


if __name__ == "__main__":
    main()
