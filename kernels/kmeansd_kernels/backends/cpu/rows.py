"""`Rows` on the tuned CPU kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, plain
from kmeansd_kernels.backends.cpu.gaps import (
    BLOCK,
    Gaps,
    draw_rows,
    look_up_gaps,
    lower_gaps,
    measure_parts,
)
from kmeansd_kernels.backends.cpu.labeller import Labeller, filter_bytes
from kmeansd_kernels.backends.cpu.trials import Trials
from kmeansd_kernels.backends.interface import Costs, Rows, Totals
from kmeansd_kernels.native.source import Source, padded, source_of
from kmeansd_kernels.native.sums import ledger_budget
from kmeansd_kernels.native.threads import part_count, run_parts
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

_NO_LABELS = np.empty(0, np.int32)
_MOST_KEPT_GAPS = 1 << 22
_SPACER = 8  # values between the totals of two parts, so that threads do not share a cache line


def cpu_memory(count: int, width: int, k: int, norm: int) -> int:
    """Bytes of state: a label and a bound for each row, the sums and centres, and what the filter keeps."""
    state = 8 * count + 8 * min(count, _MOST_KEPT_GAPS)
    state += min(ledger_budget(count, width), 2 * min(count, 1024 * k) * (width + 16))
    return state + 96 * k * (width + 16) + filter_bytes(count, width, k, norm)


class CpuRows(Rows):
    def __init__(self, points: Points, norm: int, watch: Watch) -> None:
        super().__init__(points, norm, watch)
        self._source = source_of(points)
        self._parts = part_count(points.count, points.width, 64)
        self._labellers: dict[str, Labeller] = {}
        self._costs: Costs | None = None
        self._trials: Trials | None = None
        self._tried: Trials | None = None  # the same, while the gaps are as its last candidates met them
        self._gaps = self._running_costs = np.empty(0)

    def assign(self, centers: Floats) -> Totals:
        self._costs, self._gaps, self._tried = None, np.empty(0), None
        return self._labeller("all", self._source, centers).assign(self._source, centers)

    def hurry(self, centers: Floats, most_steps: int, least_movement: float) -> tuple[Floats, int]:
        return self._labeller("all", self._source, centers).hurry(self._source, centers, most_steps, least_movement)

    def renumber(self, order: Indices) -> None:
        self._labellers["all"].renumber(order)

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        source = self._source._replace(rows=len(indices), picks=plain(indices, np.int64))
        labeller = self._labeller("sample", source, centers)
        labeller.forget()
        return labeller.assign(source, centers)

    def measure(self) -> Costs:
        if self._costs is None:
            centers = self._centers()
            costs = np.zeros((self._parts, len(centers) + _SPACER, 2))
            self._run(measure_parts, centers, self.labels(), self.norm, costs)
            self._costs = Costs(*costs[:, : len(centers)].sum(0).T.copy())
        return self._costs

    def labels(self) -> Labels:
        return self._labellers["all"].labels

    def distances(self) -> Floats:
        gaps = self._assigned_gaps()
        return gaps if self.norm == 1 else np.sqrt(gaps, out=gaps)

    def reset_gaps(self, assigned: bool) -> float:
        self._tried = None
        if not assigned:
            self._gaps = np.full(self.points.count, math.inf)
            return math.inf
        # Many rows' gaps could rival the data in size, and a draw needs few of them.
        self._gaps = np.empty(0 if self.points.count > _MOST_KEPT_GAPS else self.points.count)
        self._running_costs = self._lower(self._centers(), self.labels(), self._gaps)
        return float(self._running_costs[-1])

    def trial_costs(self, candidates: Floats) -> Floats:
        if self._trials is None or self._trials.count != len(candidates):
            self._trials = Trials(self.points, self._source, candidates, self.norm, self.watch)
        self._tried = self._trials
        return self._trials.costs(plain(candidates), self._kept_gaps())

    def add_center(self, center: Floats) -> float:
        gaps, tried, self._tried = self._kept_gaps(), self._tried, None
        costs = tried.accept(plain(center), gaps) if tried else None
        self._running_costs = self._lower(padded(center)[None], _NO_LABELS, gaps) if costs is None else costs.cumsum()
        return float(self._running_costs[-1])

    def draw(self, fractions: Floats) -> Indices:
        return draw_rows(self._source, self._any_gaps(), self._running_costs, np.array(fractions))

    def gaps_at(self, indices: Indices) -> Floats:
        return look_up_gaps(self._source, self._any_gaps(), np.array(indices, np.int64))

    def farthest(self) -> tuple[int, float]:
        gaps, weights = self._kept_gaps(), self.points.weights
        row = int(gaps.argmax())
        if weights is not None and weights[row] == 0:
            row = int(np.where(weights > 0, gaps, -1).argmax())
        return row, float(gaps[row])

    def _centers(self) -> Floats:
        return self._labellers["all"].centers.exact

    def _assigned_gaps(self) -> Floats:
        gaps = np.empty(self.points.count)
        self._lower(self._centers(), self.labels(), gaps)
        return gaps

    def _kept_gaps(self) -> Floats:
        if not len(self._gaps):
            self._gaps = self._assigned_gaps()
        return self._gaps

    def _any_gaps(self) -> Gaps:
        if len(self._gaps):
            return Gaps(self._gaps, np.empty((0, 0)), _NO_LABELS, self.norm)
        return Gaps(self._gaps, self._centers(), self.labels(), self.norm)

    def _labeller(self, role: str, source: Source, centers: Floats) -> Labeller:
        if role in self._labellers and not self._labellers[role].suits(source, centers):
            del self._labellers[role]  # frees its memory before the next one's is taken
        if role not in self._labellers:
            self._labellers[role] = Labeller(self.points, source, centers, self.norm, self.watch)
        return self._labellers[role]

    def _lower(self, centers: Floats, labels: Labels, gaps: Floats) -> Floats:
        block_costs = np.empty(-(-self.points.count // BLOCK))
        self._run(lower_gaps, centers, labels, self.norm, gaps, block_costs)
        return block_costs.cumsum()

    def _run(self, work: Callable[..., None], *arguments: Any) -> None:
        cycles = self.points.count * (20 + self.points.width)
        run_parts(work, self.points.count, self._parts, cycles, self.watch, self._source, *arguments)
