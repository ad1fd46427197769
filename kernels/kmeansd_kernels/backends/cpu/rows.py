"""`Rows` on the tuned CPU kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, plain
from kmeansd_kernels.backends.cpu.gaps import (
    BLOCK,
    SqDists,
    draw_rows,
    look_up_sq_dists,
    lower_sq_dists,
    measure_parts,
)
from kmeansd_kernels.backends.cpu.labeller import Labeller, filter_bytes
from kmeansd_kernels.backends.cpu.trials import Trials
from kmeansd_kernels.backends.interface import Costs, Rows, Steps, Totals
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.parallel import part_count, run_parts
from kmeansd_kernels.native.reader import Reader, make_reader, padded
from kmeansd_kernels.native.sums import ledger_budget
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources

_NO_LABELS = np.empty(0, np.int32)
_MAX_KEPT_SQ_DISTS = 1 << 22
_SPACER = 8  # values between the totals of two parts, so that threads do not share a cache line


def cpu_memory(count: int, n_features: int, k: int, norm: int, resources: Resources = DEFAULT_RESOURCES) -> int:
    """Bytes of state: a label and a bound for each row, the sums and centres, and what the filter keeps."""
    state = 8 * count + 8 * min(count, _MAX_KEPT_SQ_DISTS)
    state += min(ledger_budget(count, n_features), 2 * min(count, 1024 * k) * (n_features + 16))
    return state + 96 * k * (n_features + 16) + filter_bytes(count, n_features, k, norm)


class CpuRows(Rows):
    def __init__(self, points: DenseMatrix, metric: Metric, control: Control) -> None:
        super().__init__(points, metric, control)
        self._reader = make_reader(points)
        self._parts = part_count(points.n_rows, points.n_features, 64)
        self._labellers: dict[str, Labeller] = {}
        self._costs: Costs | None = None
        self._trials: Trials | None = None
        self._tried: Trials | None = None  # the same, while the gaps are as its last candidates met them
        self._sq_dists = self._running_costs = np.empty(0)

    def assign(self, centers: Floats) -> Totals:
        self._costs, self._sq_dists, self._tried = None, np.empty(0), None
        return self._labeller("all", self._reader, centers).assign(self._reader, centers)

    def lloyd_steps(self, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
        affordable = max_seconds * 2e10 / (self.matrix.n_rows * (len(centers) + 4) * (centers.shape[1] + 2))
        max_steps = 0 if self.metric.spherical else int(min(max_steps, affordable))
        labeller = self._labeller("all", self._reader, centers)
        centers, n_steps = labeller.hurry(self._reader, centers, max_steps, float(min_shift))
        return Steps(centers, self.assign(centers), n_steps)

    def renumber(self, order: Indices) -> None:
        self._labellers["all"].renumber(order)

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        reader = self._reader._replace(rows=len(indices), picks=plain(indices, np.int64))
        labeller = self._labeller("sample", reader, centers)
        labeller.forget()
        return labeller.assign(reader, centers)

    def measure(self) -> Costs:
        if self._costs is None:
            centers = self._centers()
            costs = np.zeros((self._parts, len(centers) + _SPACER, 2))
            self._run(measure_parts, centers, self.labels(), self.metric.norm, costs)
            self._costs = Costs(*costs[:, : len(centers)].sum(0).T.copy())
        return self._costs

    def labels(self) -> Labels:
        return self._labellers["all"].labels

    def distances(self) -> Floats:
        sq_dists = self._assigned_sq_dists()
        return sq_dists if self.metric.norm == 1 else np.sqrt(sq_dists, out=sq_dists)

    def reset_sq_dists(self, assigned: bool) -> float:
        self._tried = None
        if not assigned:
            self._sq_dists = np.full(self.matrix.n_rows, math.inf)
            return math.inf
        # Many rows' gaps could rival the data in size, and a draw needs few of them.
        self._sq_dists = np.empty(0 if self.matrix.n_rows > _MAX_KEPT_SQ_DISTS else self.matrix.n_rows)
        self._running_costs = self._lower(self._centers(), self.labels(), self._sq_dists)
        return float(self._running_costs[-1])

    def candidate_costs(self, candidates: Floats) -> Floats:
        if self._trials is None or self._trials.count != len(candidates):
            self._trials = Trials(self.matrix, self._reader, candidates, self.metric.norm, self.control)
        self._tried = self._trials
        return self._trials.costs(plain(candidates), self._kept_sq_dists())

    def add_center(self, center: Floats) -> float:
        sq_dists, tried, self._tried = self._kept_sq_dists(), self._tried, None
        costs = tried.accept(plain(center), sq_dists) if tried else None
        self._running_costs = (
            self._lower(padded(center)[None], _NO_LABELS, sq_dists) if costs is None else costs.cumsum()
        )
        return float(self._running_costs[-1])

    def draw(self, fractions: Floats) -> Indices:
        return draw_rows(self._reader, self._any_sq_dists(), self._running_costs, np.array(fractions))

    def sq_dists_at(self, indices: Indices) -> Floats:
        return look_up_sq_dists(self._reader, self._any_sq_dists(), np.array(indices, np.int64))

    def farthest(self) -> tuple[int, float]:
        sq_dists, weights = self._kept_sq_dists(), self.matrix.weights
        row = int(sq_dists.argmax())
        if weights is not None and weights[row] == 0:
            row = int(np.where(weights > 0, sq_dists, -1).argmax())
        return row, float(sq_dists[row])

    def _centers(self) -> Floats:
        return self._labellers["all"].centers.exact

    def _assigned_sq_dists(self) -> Floats:
        sq_dists = np.empty(self.matrix.n_rows)
        self._lower(self._centers(), self.labels(), sq_dists)
        return sq_dists

    def _kept_sq_dists(self) -> Floats:
        if not len(self._sq_dists):
            self._sq_dists = self._assigned_sq_dists()
        return self._sq_dists

    def _any_sq_dists(self) -> SqDists:
        if len(self._sq_dists):
            return SqDists(self._sq_dists, np.empty((0, 0)), _NO_LABELS, self.metric.norm)
        return SqDists(self._sq_dists, self._centers(), self.labels(), self.metric.norm)

    def _labeller(self, role: str, reader: Reader, centers: Floats) -> Labeller:
        if role in self._labellers and not self._labellers[role].suits(reader, centers):
            del self._labellers[role]  # frees its memory before the next one's is taken
        if role not in self._labellers:
            self._labellers[role] = Labeller(self.matrix, reader, centers, self.metric.norm, self.control)
        return self._labellers[role]

    def _lower(self, centers: Floats, labels: Labels, sq_dists: Floats) -> Floats:
        block_costs = np.empty(-(-self.matrix.n_rows // BLOCK))
        self._run(lower_sq_dists, centers, labels, self.metric.norm, sq_dists, block_costs)
        return block_costs.cumsum()

    def _run(self, work: Callable[..., None], *arguments: Any) -> None:
        cycles = self.matrix.n_rows * (20 + self.matrix.n_features)
        run_parts(work, self.matrix.n_rows, self._parts, cycles, self.control, self._reader, *arguments)
