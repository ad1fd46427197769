"""Measures how well the default preparation of a table serves k-means.

    python benchmarks/tables.py FOLDER

FOLDER has `labelled/*.arff`, whose class is the column named so or else the last, `points/*.npz` with `X` and `y`, and
`tables/`, with files as their users saved them. Each labelled table is clustered with its true k and without its
class, and scored by the adjusted Rand index, as a mean over seeds. Each file in `tables/` is also cut in four, to show
any giant or single-row cluster. To compare two versions, run it with each on the path.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import kmeansd

# The class of each file in `tables/` that has one: its name for kmeansd, and what pandas needs to read it.
CLASSES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "penguins.csv": ("species", 0, {}),
    "seeds_dataset.txt": ("#7", 7, {"sep": r"\s+", "header": None}),
    "wholesale_customers_notes.csv": ("Channel", 0, {"encoding": "latin-1"}),
    "mushrooms.csv": ("#0", 0, {}),
    "fb_live.csv": ("status_type", 1, {}),
}
Case = tuple[str, Path, list[str], Any]  # a name, a file, the columns to exclude, and each row's class


def list_labelled_tables(folder: Path, scratch: Path) -> Iterator[Case]:
    """ARFF is rewritten as CSV, so that a version that cannot read it can be measured too."""
    for path in sorted(folder.glob("labelled/*.arff")):
        head, rows = re.split(r"(?im)^@data\s*$", path.read_text(errors="replace"))
        names = re.findall(r"(?im)^@attribute\s+'?([^\s']+)", head)
        (copy := scratch / f"{path.stem}.csv").write_text(
            "\n".join([",".join(names), *re.findall(r"(?m)^[^%\s].*", rows)])
        )
        target = next((name for name in names if name.lower() == "class"), names[-1])
        yield path.stem, copy, [target], pd.read_csv(copy)[target].astype(str).str.strip()
    for name, (target, position, reading) in CLASSES.items():
        path = folder / "tables" / name
        yield path.stem, path, [target], pd.read_csv(path, **reading).iloc[:, position].dropna()


def list_point_sets(folder: Path, scratch: Path) -> Iterator[Case]:
    for path in sorted(folder.glob("points/*.npz")):
        with np.load(path) as stored:
            pd.DataFrame(stored["X"]).add_prefix("x").to_csv(copy := scratch / f"{path.stem}.csv", index=False)
            yield path.stem, copy, [], stored["y"]


def print_scores(cases: Iterator[Case], n_seeds: int) -> None:
    scores = {}
    for name, path, exclude, classes in cases:
        try:
            fits = [kmeansd.fit(path, k=len(set(classes)), exclude=exclude, seed=seed) for seed in range(n_seeds)]
        except kmeansd.BadInputError:
            print(f"{name:32} refused")
            continue
        scores[name] = np.mean([adjusted_rand_score(classes, fit.labels) for fit in fits])
        print(f"{name:32} {scores[name]:.3f}")
    scores.pop("mushrooms", None)  # 0.1.0 refuses it, having only text.
    print(f"{'mean, mushrooms aside':32} {np.mean(list(scores.values())):.3f}\n")


def print_sizes(folder: Path) -> None:
    for path in sorted(each for each in folder.glob("tables/*") if each.suffix != ".json"):
        try:
            sizes = kmeansd.fit(path, k=4).sizes
            print(f"{path.stem:32} largest {sizes.max() / sizes.sum():4.0%}, smallest {sizes.min():,} rows")
        except kmeansd.BadInputError:
            print(f"{path.stem:32} refused")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--skip-points", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_scores(list_labelled_tables(arguments.folder, Path(scratch)), arguments.seeds)
        if not arguments.skip_points:
            print_scores(list_point_sets(arguments.folder, Path(scratch)), min(arguments.seeds, 2))
    print_sizes(arguments.folder)


if __name__ == "__main__":
    main()
