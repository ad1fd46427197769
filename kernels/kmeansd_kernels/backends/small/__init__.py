"""The back end for small jobs and samples, where Python's overhead would outweigh the arithmetic.

It compares every row with every centre in float64, on one thread. Its methods exist in compiled form too, so an
algorithm marked `portable` runs on it with no Python between the steps.
"""

import functools
from typing import Any, cast

import numpy as np
from numba.extending import overload

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Steps, Totals
from kmeansd_kernels.backends.small.assignment import assign, lloyd_steps, measure
from kmeansd_kernels.backends.small.gaps import add_center, candidate_costs, draw, reset_sq_dists
from kmeansd_kernels.backends.small.tiles import ASSIGNED, SQ_DIST, Tiles, bind_to_tiles, lay_out, take
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.jit import Function, kernel

MAX_WORK = 2_000_000  # rows × centres × (columns + 2): a pass then takes about a tenth of a millisecond
_NONE = np.empty(0)


def is_small(count: int, n_features: int, k: int, seeding: bool = True) -> bool:
    """Without `seeding`, which runs compiled only here, the tuned back end's bounds pay off sooner."""
    return count * (k + 4) * (n_features + 2) * (1 if seeding else 6) <= MAX_WORK


class SmallBackend(Backend):
    device = "cpu"

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        return SmallRows(points, metric, control)


class SmallRows(Rows):
    def __init__(self, points: DenseMatrix, metric: Metric, control: Control) -> None:
        super().__init__(points, metric, control)
        weights = _NONE if points.weights is None else np.array(points.weights)
        row_gain = _NONE if points.row_gain is None else np.array(points.row_gain)
        values, factors = points.values.astype(np.float64), (np.array(points.offset), np.array(points.gain), row_gain)
        self.compiled: Tiles = Tiles(
            points.n_rows, metric.code, points.origin_spacing, *lay_out(values, *factors, weights)
        )

    def assign(self, centers: Floats) -> Totals:
        self.control.check()
        return assign(self.compiled, np.array(centers, order="C"))

    def lloyd_steps(self, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
        self.control.check()
        return lloyd_steps(self.compiled, np.array(centers, order="C"), max_steps, float(min_shift), float(max_seconds))

    def measure(self) -> Costs:
        return measure(self.compiled)

    def labels(self) -> Labels:
        return self.compiled.label_of[: self.matrix.n_rows]

    def distances(self) -> Floats:
        sq_dists = self.compiled.per_row[ASSIGNED, : self.matrix.n_rows]
        return sq_dists.copy() if self.metric.norm == 1 else np.sqrt(sq_dists)

    def reset_sq_dists(self, assigned: bool) -> float:
        return reset_sq_dists(self.compiled, assigned)

    def candidate_costs(self, candidates: Floats) -> Floats:
        return candidate_costs(self.compiled, np.array(candidates, order="C"))

    def add_center(self, center: Floats) -> float:
        return add_center(self.compiled, np.array(center))

    def draw(self, fractions: Floats) -> Indices:
        return draw(self.compiled, np.array(fractions))

    def take(self, indices: Indices) -> Floats:
        return take(self.compiled, np.array(indices, np.int64))

    def sq_dists_at(self, indices: Indices) -> Floats:
        return np.take(self.compiled.per_row[SQ_DIST], indices)

    def farthest(self) -> tuple[int, float]:
        weights, _, sq_dists = self.compiled.per_row
        row = int(np.where(weights > 0, sq_dists, -1).argmax())
        return row, float(sq_dists[row])


def portable(algorithm: Function) -> Function:
    """For a function of `Rows` that keeps to what Numba compiles: it runs compiled on small rows, else as Python."""
    compiled = kernel(algorithm)

    @functools.wraps(algorithm)
    def run(rows: Rows, *arguments: Any) -> Any:
        return algorithm(rows, *arguments) if rows.compiled is None else compiled(rows.compiled, *arguments)

    bind_to_tiles(compiled, overload(run, strict=False))
    return cast(Function, run)
