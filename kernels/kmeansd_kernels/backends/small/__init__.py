"""The back end for small jobs and samples, where Python's overhead would outweigh the arithmetic.

It compares every row with every centre in float64, on one thread. Its methods exist in compiled form too, so an
algorithm marked `portable` runs on it with no Python between the steps.
"""

import functools
from typing import Any, cast

import numpy as np
from numba.extending import overload

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Totals
from kmeansd_kernels.backends.small.assignment import assign, hurry, measure
from kmeansd_kernels.backends.small.gaps import add_center, draw, reset_gaps, trial_costs
from kmeansd_kernels.backends.small.tiles import ASSIGNED, GAP, Tiles, bind_to_tiles, lay_out, take
from kmeansd_kernels.native.jit import Function, kernel
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

MOST_WORK = 2_000_000  # rows × centres × (columns + 2): a pass then takes about a tenth of a millisecond
_NONE = np.empty(0)


def is_small(count: int, width: int, k: int, seeding: bool = True) -> bool:
    """Without `seeding`, which runs compiled only here, the tuned back end's bounds pay off sooner."""
    return count * (k + 4) * (width + 2) * (1 if seeding else 6) <= MOST_WORK


class SmallBackend(Backend):
    device = "cpu"

    def load(self, points: Points, norm: int, watch: Watch) -> Rows:
        return SmallRows(points, norm, watch)


class SmallRows(Rows):
    def __init__(self, points: Points, norm: int, watch: Watch) -> None:
        super().__init__(points, norm, watch)
        weights = _NONE if points.weights is None else np.array(points.weights)
        row_gain = _NONE if points.row_gain is None else np.array(points.row_gain)
        values, factors = points.values.astype(np.float64), (np.array(points.offset), np.array(points.gain), row_gain)
        self.compiled: Tiles = Tiles(points.count, norm, points.origin_spacing, *lay_out(values, *factors, weights))
        self._moved_in_hurry = 0  # by its last pass, which the next assignment repeats

    def assign(self, centers: Floats) -> Totals:
        self.watch.check()
        totals = assign(self.compiled, np.array(centers, order="C"))
        moved_before, self._moved_in_hurry = self._moved_in_hurry, 0
        return totals._replace(moved=totals.moved + moved_before) if moved_before else totals

    def hurry(self, centers: Floats, most_steps: int, least_movement: float) -> tuple[Floats, int]:
        centers = np.array(centers, order="C")
        centers, steps, self._moved_in_hurry = hurry(self.compiled, centers, most_steps, least_movement)
        return centers, steps

    def measure(self) -> Costs:
        return measure(self.compiled)

    def labels(self) -> Labels:
        return self.compiled.label_of[: self.points.count]

    def distances(self) -> Floats:
        gaps = self.compiled.per_row[ASSIGNED, : self.points.count]
        return gaps.copy() if self.norm == 1 else np.sqrt(gaps)

    def reset_gaps(self, assigned: bool) -> float:
        return reset_gaps(self.compiled, assigned)

    def trial_costs(self, candidates: Floats) -> Floats:
        return trial_costs(self.compiled, np.array(candidates, order="C"))

    def add_center(self, center: Floats) -> float:
        return add_center(self.compiled, np.array(center))

    def draw(self, fractions: Floats) -> Indices:
        return draw(self.compiled, np.array(fractions))

    def take(self, indices: Indices) -> Floats:
        return take(self.compiled, np.array(indices, np.int64))

    def gaps_at(self, indices: Indices) -> Floats:
        return np.take(self.compiled.per_row[GAP], indices)

    def farthest(self) -> tuple[int, float]:
        weights, _, gaps = self.compiled.per_row
        row = int(np.where(weights > 0, gaps, -1).argmax())
        return row, float(gaps[row])


def portable(algorithm: Function) -> Function:
    """For a function of `Rows` that keeps to what Numba compiles: it runs compiled on small rows, else as Python."""
    compiled = kernel(algorithm)

    @functools.wraps(algorithm)
    def run(rows: Rows, *arguments: Any) -> Any:
        return algorithm(rows, *arguments) if rows.compiled is None else compiled(rows.compiled, *arguments)

    bind_to_tiles(compiled, overload(run, strict=False))
    return cast(Function, run)
