"""How often predict warns of rows that are like a model's own, and misses rows that are not.

python -m benchmarks.drift [TABLE ...]

With no files, it uses the tables that come with scikit-learn.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn import datasets

from kmeansd import pipeline
from kmeansd.inputs.objects import read_object
from kmeansd.inputs.preprocess.prepare import prepare
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.source import Source, Table
from kmeansd.model import Model
from kmeansd.model.drift import describe_drift
from kmeansd.schema.errors import quoted
from kmeansd.schema.options import Options
from kmeansd_kernels import engine
from kmeansd_kernels.control import Control

SIZES = (1, 2, 5, 10, 30, 100, 300, 1000, 3000)
DRAWS, SINGLE_ROWS, HALVES = 20, 200, 3
FIT, PREDICT = Options.parse({"k": 4}), Options.parse({})


class Rows:
    """A table that is parsed and labelled once, so that many parts of it can be checked quickly."""

    def __init__(self, source: Source, model: Model) -> None:
        self.model = model
        self.prepared = prepare(source, PREDICT, model.preprocessor)
        self.distances = pipeline.predict(source, model, PREDICT).result.distances

    def take(self, rows: np.ndarray) -> Prepared:
        whole = self.prepared
        blanks = None if whole.blanks is None else whole.blanks[rows]
        blank_rows = None if blanks is None else np.flatnonzero(blanks.all(axis=1))
        source = take(whole.source, rows) if blanks is not None else whole.source
        return replace(
            whole, source=source, values=whole.values[rows], blanks=blanks, blank_rows=blank_rows, warnings=[]
        )

    def check(self, rows: np.ndarray) -> list[str]:
        return describe_drift(self.take(rows), self.model, self.distances[rows], Control())

    def names(self, feature: int, changed: Prepared) -> bool:
        """Tell whether a warning about the changed rows names the feature."""
        model = self.model
        clustered = model.preprocessor.compress(changed.values)
        distances = engine.predict(clustered, model.centers, model.metric, model.scaling)[1]
        name = quoted(model.preprocessor.feature_names[feature])
        return any(name in warning for warning in describe_drift(changed, model, distances, Control()))


def take(source: Source, rows: np.ndarray) -> Source:
    if isinstance(source, Table):
        return replace(source, cells=source.cells.take(rows))
    return replace(source, values=source.values[rows])


def draw_parts(n_rows: int, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    for row in rng.permutation(n_rows)[:SINGLE_ROWS]:
        yield "single rows", np.array([row])
    for size in (each for each in SIZES[1:] if each < n_rows):
        for _ in range(DRAWS):
            yield "samples", rng.choice(n_rows, size, replace=False)
            yield "runs", np.arange(size) + rng.integers(n_rows - size + 1)
    yield "whole", np.arange(n_rows)


def list_changes(own: Rows, rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    """Change each numeric column in turn, and tell whether a warning named it."""
    preprocessor, n_rows = own.model.preprocessor, len(own.distances)
    for feature in np.flatnonzero(~preprocessor.is_one_hot)[:30]:
        for size in (1, 100):
            rows = rng.permutation(n_rows)[:size]
            for change, factor in (("× 100", 100), ("÷ 100", 0.01)):
                changed = own.take(rows)
                changed.values[:, feature] *= factor
                if changed.values[:, feature].any() and (
                    changed.blanks is None or not changed.blanks[:, feature].all()
                ):
                    yield f"{change}, {size} rows", own.names(feature, changed)
        changed = own.take(rows)
        if isinstance(changed.source, Table):
            changed.blanks = np.zeros(changed.values.shape, bool) if changed.blanks is None else changed.blanks
            changed.blanks[: len(rows) * 9 // 10, feature] = True
            yield "90% blank, 100 rows", own.names(feature, changed)


def measure(name: str, source: Source, warned: Counter[str], tried: Counter[str], is_verbose: bool) -> None:
    rng = np.random.default_rng(0)
    own = Rows(source, pipeline.run(source, FIT).model)
    cases = [("own", own)]
    for _ in range(HALVES):
        first, second = (take(source, np.sort(half)) for half in np.array_split(rng.permutation(source.rows), 2))
        cases.append(("held-out", Rows(second, pipeline.run(first, FIT).model)))
    for origin, rows in cases:
        for kind, part in draw_parts(len(rows.distances), rng):
            warnings = rows.check(part)
            tried[f"{origin} {kind}"] += 1
            warned[f"{origin} {kind}"] += bool(warnings)
            if warnings and is_verbose:
                print(f"{name}, {origin} {kind} of {len(part)}: {warnings[0]}")
    for change, is_named in list_changes(own, rng):
        tried[change] += 1
        warned[change] += is_named
        if not is_named and is_verbose:
            print(f"{name}, missed {change}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--verbose", action="store_true", help="print each false alarm and miss")
    arguments = parser.parse_args()
    loaders = (datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits)
    tables = {path.name: path for path in arguments.tables} or {
        load.__name__: load(as_frame=True).data for load in loaders
    }
    warned, tried = Counter[str](), Counter[str]()
    for name, table in tables.items():
        measure(name, read_object(table, FIT), warned, tried, arguments.verbose)
    for case, count in tried.items():
        print(f"{case:24}{warned[case]:7,} of {count:7,} warned ({warned[case] / count:.2%})")


if __name__ == "__main__":
    main()
