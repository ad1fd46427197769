"""`Rows` on the tuned CPU kernels."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, plain
from kmeansd_kernels.backends.cpu import boxes, nearby_int16, neighbours, seeding, shortlist
from kmeansd_kernels.backends.cpu.assigner import Assigner, choose_filter
from kmeansd_kernels.backends.interface import Costs, Rows, Steps, Totals
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals
from kmeansd_kernels.backends.shortlist import Shortlists
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import MANHATTAN, Metric
from kmeansd_kernels.native.distances import sum_costs
from kmeansd_kernels.native.parallel import part_count, run_parts
from kmeansd_kernels.native.reader import Reader, make_reader, padded
from kmeansd_kernels.native.sums import count_sum_parts
from kmeansd_kernels.resources import DEFAULT_RESOURCES, Resources
from kmeansd_kernels.tuning import cpu as tuning

_NO_LABELS = np.empty(0, np.int32)
_SPACER = 8  # Unused entries between the costs of two parts keep threads from sharing a cache line.


def cpu_memory(n_rows: int, n_features: int, k: int, metric: int, resources: Resources = DEFAULT_RESOURCES) -> int:
    """Estimate the bytes that `CpuRows` holds. `metric` is a `Metric.code`."""
    per_row = 8 * n_rows + 8 * min(n_rows, tuning.MAX_STORED_SQ_DISTS)  # a label, a bound and a squared distance
    sums = count_sum_parts(n_rows, n_features, k) * 8 * k * (n_features + 16)  # each part's changes
    centers = 96 * k * (n_features + 16)
    return (
        per_row + sums + centers + choose_filter(n_features, k, metric).estimate_bytes(n_rows, n_features, k, resources)
    )


class CpuRows(Rows):
    def __init__(self, points: DenseMatrix, metric: Metric, control: Control) -> None:
        super().__init__(points, metric, control)
        self._reader = make_reader(points)
        self._n_parts = part_count(points.n_rows, points.n_features, 64)
        self._assigners: dict[str, Assigner] = {}
        self._guesses: Labels | None = None
        self._costs: Costs | None = None
        self._evaluator: seeding.CandidateEvaluator | None = None
        self._evaluation_holds = False  # The squared distances are still those that the evaluator last saw.
        self._sq_dists = self._running_costs = np.empty(0)

    def assign(self, centers: Floats) -> Totals:
        return self._assign_all(centers, 0, 0.0).totals

    def lloyd_steps(self, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
        """Under cosine it takes no step, since only the caller looks for duplicate centres."""
        work = tuning.pass_work(self.matrix.n_rows, self.matrix.n_features, len(centers))
        max_steps = 0 if self.metric.spherical else tuning.limit_steps(max_steps, max_seconds, work)
        return self._assign_all(centers, max_steps, float(min_shift))

    def start_from_labels(self, labels: Labels) -> None:
        self._guesses = labels

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        if search.restart:
            self._nearby_labels = self.labels()
            self._assigners.clear()  # Their bounds and caches would add to the epochs' memory.
            self._sq_dists = np.empty(0)
        return nearby_int16.assign_nearby(self.matrix, self._reader, self._nearby_labels, search, self.control)

    def find_neighbours(self, centers: Floats, n_neighbours: int) -> Labels:
        return neighbours.find_neighbours(centers, n_neighbours, self.control)

    def shortlist(self, centers: Floats, prices: Floats, m: int) -> Shortlists:
        order = self._block_order if boxes.is_worth_boxing(self.matrix.n_rows, *centers.shape) else None
        return shortlist.shortlist(self.matrix, self._reader, order, centers, prices, m, self.control)

    @cached_property
    def _block_order(self) -> Indices:
        return boxes.order_in_blocks(self.matrix)

    def renumber(self, order: Indices) -> None:
        self._assigners["all"].renumber(order)

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        reader = self._reader._replace(rows=len(indices), picks=plain(indices, np.int64))
        assigner = self._get_assigner("sample", reader, centers)
        assigner.reset()
        return assigner.assign(reader, centers).totals

    def measure(self) -> Costs:
        if self._costs is None:
            k = len(self._centers)
            costs = np.zeros((self._n_parts, k + _SPACER, len(Costs._fields)))
            self._run(sum_costs, self._centers, self.labels(), self.metric.code, costs)
            self._costs = Costs(*costs[:, :k].sum(0).T.copy())
        return self._costs

    def labels(self) -> Labels:
        return self._assigners["all"].labels

    def distances(self) -> Floats:
        sq_dists = self._compute_assigned_sq_dists()
        return sq_dists if self.metric.code == MANHATTAN else np.sqrt(sq_dists, out=sq_dists)

    def reset_sq_dists(self, assigned: bool) -> float:
        self._evaluation_holds = False
        if not assigned:
            self._sq_dists = np.full(self.matrix.n_rows, math.inf)
            return math.inf
        self._sq_dists = np.empty(0 if self.matrix.n_rows > tuning.MAX_STORED_SQ_DISTS else self.matrix.n_rows)
        self._running_costs = self._update_sq_dists(self._centers, self.labels(), self._sq_dists).cumsum()
        return float(self._running_costs[-1])

    def candidate_costs(self, candidates: Floats) -> Floats:
        if self._evaluator is None or self._evaluator.n_candidates != len(candidates):
            self._evaluator = seeding.CandidateEvaluator(
                self.matrix, self._reader, candidates, self.metric.code, self.control
            )
        self._evaluation_holds = True
        return self._evaluator.evaluate(plain(candidates), self._store_sq_dists())

    def add_center(self, center: Floats) -> float:
        sq_dists = self._store_sq_dists()
        block_costs = (
            self._evaluator.accept(plain(center), sq_dists) if self._evaluator and self._evaluation_holds else None
        )
        if block_costs is None:
            block_costs = self._update_sq_dists(padded(center)[None], _NO_LABELS, sq_dists)
        self._running_costs, self._evaluation_holds = block_costs.cumsum(), False
        return float(self._running_costs[-1])

    def draw(self, fractions: Floats) -> Indices:
        return seeding.draw_rows(self._reader, self._view_sq_dists(), self._running_costs, np.array(fractions))

    def sq_dists_at(self, indices: Indices) -> Floats:
        return seeding.look_up_sq_dists(self._reader, self._view_sq_dists(), np.array(indices, np.int64))

    def farthest(self) -> tuple[int, float]:
        sq_dists, weights = self._store_sq_dists(), self.matrix.weights
        row = int(sq_dists.argmax())
        if weights is not None and weights[row] == 0:
            row = int(np.where(weights > 0, sq_dists, -1).argmax())
        return row, float(sq_dists[row])

    @property
    def _centers(self) -> Floats:
        return self._assigners["all"].centers.exact

    def _assign_all(self, centers: Floats, max_steps: int, min_shift: float) -> Steps:
        self._costs, self._sq_dists, self._evaluation_holds = None, np.empty(0), False
        assigner, guesses, self._guesses = self._get_assigner("all", self._reader, centers), self._guesses, None
        return assigner.assign(self._reader, centers, max_steps, min_shift, guesses)

    def _get_assigner(self, role: Literal["all", "sample"], reader: Reader, centers: Floats) -> Assigner:
        if role in self._assigners and not self._assigners[role].suits(reader, centers):
            del self._assigners[role]  # This frees its memory before the next one's is taken.
        if role not in self._assigners:
            self._assigners[role] = Assigner(self.matrix, reader, centers, self.metric.code, self.control)
        return self._assigners[role]

    def _compute_assigned_sq_dists(self) -> Floats:
        sq_dists = np.empty(self.matrix.n_rows)
        self._update_sq_dists(self._centers, self.labels(), sq_dists)
        return sq_dists

    def _store_sq_dists(self) -> Floats:
        if not len(self._sq_dists):
            self._sq_dists = self._compute_assigned_sq_dists()
        return self._sq_dists

    def _view_sq_dists(self) -> seeding.SqDists:
        if len(self._sq_dists):
            return seeding.SqDists(self._sq_dists, np.empty((0, 0)), _NO_LABELS, self.metric.code)
        return seeding.SqDists(self._sq_dists, self._centers, self.labels(), self.metric.code)

    def _update_sq_dists(self, centers: Floats, labels: Labels, sq_dists: Floats) -> Floats:
        """Return the cost of each block of rows."""
        block_costs = np.empty(-(-self.matrix.n_rows // seeding.BLOCK))
        self._run(seeding.update_sq_dists, centers, labels, self.metric.code, sq_dists, block_costs)
        return block_costs

    def _run(self, work: Callable[..., None], *arguments: Any) -> None:
        cycles = self.matrix.n_rows * (20 + self.matrix.n_features)
        run_parts(work, self.matrix.n_rows, self._n_parts, cycles, self.control, self._reader, *arguments)
