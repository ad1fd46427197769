"""`Rows` for a sparse matrix."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.interface import UNIT_ROUNDING, Costs, Steps, Totals
from kmeansd_kernels.backends.reference import ArrayRowsBase
from kmeansd_kernels.backends.sparse import exact, labelling
from kmeansd_kernels.backends.sparse.means import Clusters, average_clusters, list_moves, project_centers
from kmeansd_kernels.backends.sparse.table import Table, fill_table, new_table
from kmeansd_kernels.backends.sparse.vectors import Centers, compress, expand, make_points, view_as_centers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseMatrix
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.native.parallel import part_count, run_parts

# Between two calls of `lloyd_steps` the centres are dense, at about 10 ns a value. A call runs 20 times as long, but
# not so long that progress seems stalled.
_SECONDS_PER_CENTER_VALUE, _MAX_SECONDS = 2e-7, 2.0


def convert_sq_dists(sq_dists: Floats, metric: Metric) -> Floats:
    """Convert squared distances to the metric's distances, in place."""
    return np.divide(sq_dists, 2, out=sq_dists) if metric.spherical else np.sqrt(sq_dists, out=sq_dists)


class SparseRows(ArrayRowsBase):
    matrix: SparseMatrix  # type: ignore[assignment]
    table: Table  # of the centres last held

    def __init__(self, points: SparseMatrix, metric: Metric, control: Control) -> None:
        super().__init__(points, metric, control)  # type: ignore[arg-type]
        self.points = make_points(points, metric.spherical)
        self._bind_arrays(np, points.n_rows, self.points.weights)
        self._labels = np.full(points.n_rows, -1, np.int32)
        self._centers: Centers | None = None
        self._clusters: Clusters | None = None
        self._assigned_sq_dists: Floats | None = None

    def assign(self, centers: Floats) -> Totals:
        return self.lloyd_steps(centers, 0, 0.0, 0.0).totals

    def lloyd_steps(self, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
        seconds = min(
            max(max_seconds, _SECONDS_PER_CENTER_VALUE * centers.size), _MAX_SECONDS, self.control.seconds_left / 4
        )
        deadline, current, n_steps = time.monotonic() + seconds, compress(centers, self.control), 0
        while True:
            n_moved, n_tied = self.label(current)
            clusters = self.average(self._labels, current)
            if n_steps == max_steps or time.monotonic() > deadline or not self._may_step(clusters, min_shift):
                break
            current, n_steps = clusters.means, n_steps + 1
        totals = Totals(self._expand(clusters.view_sums()), clusters.weights, n_moved, n_tied)
        return Steps(self._expand(current) if n_steps else centers, totals, n_steps)

    def average(self, labels: Labels, centers: Centers) -> Clusters:
        """Find the means that these labels give, and their shifts from `centers`, by updating the last sums."""
        self._clusters = average_clusters(self.points, labels, centers, self.control, self._clusters)
        return self._clusters

    def label(self, centers: Centers) -> tuple[int, int]:
        """Assign the rows without summing them. Return how many moved, and how many are tied."""
        self.hold(centers)
        counts = np.zeros((self._count_parts(self.table.k), 2), np.int64)
        self._run(labelling.label_rows, self.table.k, self.table, centers, self._labels, counts)
        n_moved, n_tied = counts.sum(axis=0).tolist()
        return n_moved, n_tied

    def hold(self, centers: Centers) -> None:
        """Put these centres in the table. That uses up the last assignment."""
        if centers is self._centers:
            return
        if self._centers is None or len(centers.starts) != self.table.k:
            self._centers, self.table = None, new_table(self.points, len(centers.starts))
            self._labels.fill(-1)
        fill_table(self.points, self.table, self._centers, centers, self.control)
        self._centers, self._assigned_sq_dists = centers, None

    def find_nearest(self, centers: Floats, m: int) -> tuple[Labels, Floats]:
        """Return each row's m nearest centres, nearest first, and their distances in the metric."""
        self.hold(held := compress(centers, self.control))
        labels, sq_dists = np.empty((self.matrix.n_rows, m), np.int32), np.empty((self.matrix.n_rows, m))
        self._run(labelling.rank_centers, len(centers) + 256 * m, self.table, held, labels, sq_dists)
        return labels, convert_sq_dists(sq_dists, self.metric)

    def measure(self) -> Costs:
        return self._measure_on_host(self.table.k)

    def labels(self) -> Labels:
        return self._labels

    def measure_assigned(self) -> Floats:
        if self._assigned_sq_dists is None:
            assert self._centers
            self._assigned_sq_dists = self.measure_by_label(self._labels, self._centers)
        return self._assigned_sq_dists.copy()

    def measure_by_label(self, labels: Labels, centers: Centers) -> Floats:
        """Return the squared distance from each row to the centre that its label names."""
        k, sq_dists = len(centers.starts), np.empty(len(labels))
        members = list_moves(self.points, np.full_like(labels, -1), labels, k)
        arguments = self.points, centers, members.rows, members.bounds, sq_dists
        run_parts(exact.measure_members, k, k, 10 * len(self.points.values), self.control, *arguments)
        return sq_dists

    def measure_to(self, center: Floats) -> Floats:
        return self.measure_block(compress(center[None], self.control))[:, 0]

    def candidate_costs(self, candidates: Floats) -> Floats:
        blocks = np.split(candidates, range(exact.BLOCK, len(candidates), exact.BLOCK))
        sq_dists = np.hstack([self.measure_block(compress(block, self.control)) for block in blocks])
        costs: Floats = np.einsum("ij,i->j", np.minimum(sq_dists, self.sq_dists[:, None]), self.points.weights)
        return costs

    def measure_all(self, centers: Floats, dtype: type[np.floating]) -> Numbers:
        """Return the distance, in the metric, from every row to every centre."""
        distances = np.empty((self.matrix.n_rows, len(centers)), dtype)
        for first in range(0, len(centers), exact.BLOCK):
            block = slice(first, first + exact.BLOCK)
            sq_dists = self.measure_block(compress(centers[block], self.control))
            distances[:, block] = convert_sq_dists(sq_dists, self.metric)
        return distances

    def measure_between(self, indices: Indices) -> Floats:
        """Return the distance, in the metric, from every row to each of these."""
        blocks = np.split(indices, range(exact.BLOCK, len(indices), exact.BLOCK))
        sq_dists = np.hstack([self.measure_block(view_as_centers(self.points, each)) for each in blocks])
        return convert_sq_dists(sq_dists, self.metric)

    def measure_block(self, centers: Centers) -> Floats:
        """Return the squared distance from every row to each of up to `exact.BLOCK` centres."""
        sq_dists = np.empty((self.matrix.n_rows, exact.BLOCK))
        exact.scatter_block(self.points, centers, 1.0, self._block)
        self._run(exact.measure_block, 4 * exact.BLOCK, centers, self._block, sq_dists)
        exact.scatter_block(self.points, centers, 0.0, self._block)
        return sq_dists[:, : len(centers.starts)]

    @cached_property
    def _block(self) -> Floats:
        return np.zeros((len(self.points.column_of), exact.BLOCK))

    def _may_step(self, clusters: Clusters, min_shift: float) -> bool:
        if not min_shift < clusters.shifts.sum() < math.inf:
            return False
        if not self.metric.spherical:
            return True
        gaps = np.diff(np.sort(project_centers(clusters.means)))
        return bool((gaps > UNIT_ROUNDING * self.matrix.n_features).all())

    def _expand(self, centers: Centers) -> Floats:
        return expand(centers, self.matrix.n_features, self.control)

    def count_row_cycles(self, k: int) -> int:
        return (len(self.points.values) // self.matrix.n_rows + 8) * (4 + k // 16)

    def _count_parts(self, k: int) -> int:
        return part_count(self.matrix.n_rows, self.count_row_cycles(k) // 8)

    def _run(self, work: Callable[..., None], k: int, *arguments: Any) -> None:
        n_rows, cycles = self.matrix.n_rows, self.matrix.n_rows * self.count_row_cycles(k)
        run_parts(work, n_rows, self._count_parts(k), cycles, self.control, self.points, *arguments)
