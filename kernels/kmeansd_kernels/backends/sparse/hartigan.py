"""A pass of Hartigan's method: a row moves if that lowers the cost, counting what it does to both clusters' means.

Threads propose moves for a batch of rows. One thread then makes those that still gain, so the cost only falls.
A pass that is too short for threads is a single call. The data's shape decides that, so threads change no answer.
All of it is in float32, since exact Lloyd iterations follow.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers, Singles
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.sparse.means import Clusters
from kmeansd_kernels.backends.sparse.rows import SparseRows
from kmeansd_kernels.backends.sparse.table import Table, fill_table, find_least_two, multiply_row, new_table
from kmeansd_kernels.backends.sparse.vectors import Points, expand, new_centers
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.simd import Single, pointer
from kmeansd_kernels.tuning.cpu import MIN_CYCLES_PER_THREAD
from kmeansd_kernels.tuning.sparse import BATCHES

_MIN_GAIN = 1e-6  # of the row's cost. Less may be rounding.
_BLOCK = 32  # One thread alone proposes moves for this many rows at a time.


class _State(NamedTuple):
    """A cluster's mean is its column of the table times its factor, so a move changes only the row's own slots.

    Under cosine, its weight stands for the length of its sum, and its mean has unit length.
    """

    weights: Floats  # (k,), in units of the mean weight of a row
    sq_lengths: Floats  # (k,): of the means
    factors: Floats  # (k,)
    singles: Singles  # (3, stride): the same three
    unit: float  # of weight
    sizes: Indices  # (k,): the rows of positive weight


class _Proposals(NamedTuple):
    rows: Indices  # of a batch
    labels: Labels  # of all the rows
    targets: Labels  # of all the rows: the best other cluster
    costs: Floats  # for each row of the batch: what it costs where it is
    losses: Floats  # what its move would add to that


class PassOutcome(NamedTuple):
    """What a pass did, in the units of the inertia."""

    gain: float
    cost: float  # about what is left
    removal_costs: Floats  # (k,): about what it would cost to send each cluster's rows to their next best


class Partition:
    """Labels, and the means that they give. It uses up the rows' last assignment.

    Passes update the means in float32. They are found again in float64 only when they are asked for, or labels are set.
    """

    def __init__(self, rows: SparseRows, labels: Numbers) -> None:
        self._rows, self._points = rows, rows.points
        self._unit = float(self._points.weights.mean())
        self._weighted = slice(None) if rows.matrix.weights is None else np.flatnonzero(self._points.weights)
        self._gain_since_table = 0.0
        self.relabel(labels)

    @property
    def cluster_weights(self) -> Floats:
        return self._average().weights

    def relabel(self, labels: Numbers) -> None:
        """Take these labels, renumbered so that every cluster has weight."""
        has_weight = np.bincount(labels[self._weighted], minlength=labels.max() + 1) > 0
        self.labels: Labels = np.maximum(has_weight.cumsum(dtype=np.int32) - 1, 0).take(labels)
        self.next_best = self.labels.copy()  # each row's best other cluster, when it was last looked at
        self.k = int(np.count_nonzero(has_weight))
        self._clusters: Clusters | None = None
        self._moving: tuple[Table, _State] | None = None

    def extend_to(self, rows: Rows) -> "Partition":
        """Divide other rows by these means."""
        assert isinstance(rows, SparseRows)
        rows.label(self._average().means)
        return Partition(rows, rows.labels())

    def expand_means(self) -> Floats:
        """Under cosine, a cluster whose directions cancel is left out."""
        means, has_mean = self._average().means, np.isfinite(self._average().shifts)
        if has_mean.any():
            means = means._replace(starts=means.starts[has_mean], stops=means.stops[has_mean])
            return expand(means, self._rows.matrix.n_features, self._rows.control)
        return self._rows.take(np.flatnonzero(self._points.weights)[:1])

    def measure_rows(self) -> Floats:
        """Return each row's cost."""
        return self._rows.measure_by_label(self.labels, self._average().means) * self._points.weights

    def move_rows(self, order: Indices) -> PassOutcome:
        """Make a pass over the rows in this order, for as long as there is time. No move empties a cluster."""
        if self._moving is None:
            self._moving, self._gain_since_table = self._tabulate_means(), 0.0
        points, (table, state), control = self._points, self._moving, self._rows.control
        row_cycles, gain, cost, removal_costs = self._rows.count_row_cycles(table.k), 0.0, 0.0, np.zeros(table.k)
        is_shared = len(order) * row_cycles >= 2 * MIN_CYCLES_PER_THREAD * BATCHES
        for batch in np.array_split(order, min(BATCHES, len(order))) if is_shared else [order]:
            if not control.has_time():
                break
            n_rows = len(batch)
            proposals = _Proposals(batch, self.labels, self.next_best, np.empty(n_rows), np.empty(n_rows))
            if is_shared:
                n_parts = part_count(n_rows, row_cycles // 8)
                run_parts(_propose, n_rows, n_parts, n_rows * row_cycles, control, points, table, state, proposals)
            gain += _move(points, table, state, proposals, is_shared, removal_costs)
            cost += proposals.costs.sum()
        self._gain_since_table += gain
        if gain:
            self._clusters = None
        if self._gain_since_table > cost / 2:  # The rounding errors that far rows left behind may now matter.
            self._moving = None
        scale = self._unit / points.gain**2
        return PassOutcome(gain * scale, cost * scale, removal_costs * scale)

    def _average(self) -> Clusters:
        if self._clusters is None:
            self._clusters = self._rows.average(self.labels, new_centers(np.zeros(self.k, np.int64)))
        return self._clusters

    def _tabulate_means(self) -> tuple[Table, _State]:
        clusters, table = self._average(), new_table(self._points, self.k)
        fill_table(self._points, table, None, clusters.means, self._rows.control)
        weights = (_measure_sums(clusters) if self._points.spherical else clusters.weights) / self._unit
        singles = np.ones((3, table.stride), np.float32)
        singles[0, : table.k], singles[1] = weights, table.sq_lengths
        singles[1, : table.k][weights == 0] = np.inf  # No row joins a cluster that has no mean.
        sq_lengths = table.sq_lengths[: table.k].astype(np.float64)
        return table, _State(weights, sq_lengths, np.ones(table.k), singles, self._unit, clusters.sizes)


@kernel
def _measure_sums(clusters: Clusters) -> Floats:
    lengths = np.zeros(len(clusters.shifts))
    for cluster in range(len(lengths)):
        for at in range(clusters.means.starts[cluster], clusters.means.stops[cluster]):
            lengths[cluster] += clusters.sums[at] * clusters.means.values[at]
    return lengths


@inline
def _measure_joining(sq_dist: float, own: Single, weight: Single, curvature: Single) -> float:
    """Return what a unit of a row's weight adds to the cost by joining a cluster. With `own` negated, by being in it.

    `curvature` is 0 in flat space, and on a sphere the inverse of its squared radius.
    """
    joined = weight + own
    length = math.sqrt(max(joined * joined - own * weight * sq_dist * curvature, weight - weight))
    return (weight + weight) * sq_dist / (joined + length)  # type: ignore[no-any-return]


@inline
def _find_curvature(points: Points) -> float:
    return 1 / points.gain**2 if points.spherical else 0.0


@kernel
def _propose(parts: Parts, points: Points, table: Table, state: _State, proposals: _Proposals) -> None:
    costs = np.empty(table.stride, np.float32)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        _propose_rows(points, table, state, proposals, start, stop, costs)
        part = next_part(parts)


@routine
def _propose_rows(
    points: Points, table: Table, state: _State, proposals: _Proposals, start: int, stop: int, costs: Singles
) -> None:
    for at in range(start, stop):
        row = proposals.rows[at]
        target, cost, loss = _find_target(points, table, state, row, proposals.labels[row], costs)
        proposals.targets[row], proposals.costs[at], proposals.losses[at] = target, cost, loss


@inline
def _find_target(
    points: Points, table: Table, state: _State, row: int, label: int, costs: Singles
) -> tuple[int, float, float]:
    """Return a row's best other cluster, its cost where it is, and what a move would add to that."""
    multiply_row(points, table, row, costs)
    own = points.weights[row] / state.unit
    staying = _measure_staying(points, state, row, label, costs[label])
    weights, sq_lengths = pointer(state.singles, 0), pointer(state.singles, table.stride)
    factors, cost = pointer(state.singles, 2 * table.stride), pointer(costs, 0)
    sq_length, single, curvature = np.float32(points.sq_lengths[row]), np.float32(own), _find_curvature(points)
    if points.spherical:
        for other in range(table.k):
            sq_dist = sq_length + sq_lengths[other] - np.float32(2) * factors[other] * cost[other]
            cost[other] = _measure_joining(sq_dist, single, weights[other], np.float32(curvature))
        for other in range(table.k, table.stride):
            cost[other] = np.inf
    else:
        for other in range(table.stride):
            sq_dist = sq_length + sq_lengths[other] - np.float32(2) * factors[other] * cost[other]
            cost[other] = sq_dist * (weights[other] / (weights[other] + single))
    cost[label] = np.inf
    target, joining, _ = find_least_two(costs, table.stride)
    return (target, own * staying, own * (joining - staying)) if joining < np.inf else (label, own * staying, 0.0)


@inline
def _measure_sq_dist(points: Points, state: _State, row: int, cluster: int, product: float) -> float:
    return float(max(points.sq_lengths[row] + state.sq_lengths[cluster] - 2 * state.factors[cluster] * product, 0.0))


@inline
def _measure_staying(points: Points, state: _State, row: int, cluster: int, product: float) -> float:
    """A row that is all of its cluster, or nearly, costs nothing there."""
    own, weight = points.weights[row] / state.unit, state.weights[cluster]
    if state.sizes[cluster] < 2 or weight - own < weight / 1024:
        return 0.0
    sq_dist = _measure_sq_dist(points, state, row, cluster, product)
    return _measure_joining(sq_dist, -own, weight, _find_curvature(points))


@kernel
def _move(
    points: Points, table: Table, state: _State, proposals: _Proposals, are_proposed: bool, removal_costs: Floats
) -> float:
    """Make the moves that gain, and return the fall in the cost. Unless threads have proposed them, do that too."""
    costs, gain = np.empty(table.stride, np.float32), 0.0
    for start in range(0, len(proposals.rows), _BLOCK):
        stop = min(start + _BLOCK, len(proposals.rows))
        if not are_proposed:
            _propose_rows(points, table, state, proposals, start, stop, costs)
        gain += _move_rows(points, table, state, proposals, start, stop, removal_costs)
    return gain


@routine
def _move_rows(
    points: Points, table: Table, state: _State, proposals: _Proposals, start: int, stop: int, removal_costs: Floats
) -> float:
    labels, targets, gain = proposals.labels, proposals.targets, 0.0
    for at in range(start, stop):
        row = proposals.rows[at]
        if proposals.losses[at] >= 0:
            removal_costs[labels[row]] += proposals.losses[at]
            continue
        gained = _try_move(points, table, state, row, labels[row], targets[row])
        if gained:
            labels[row], targets[row] = targets[row], labels[row]
            gain += gained
    return gain


@routine
def _try_move(points: Points, table: Table, state: _State, row: int, old: int, new: int) -> float:
    slots, singles, with_old, with_new = pointer(points.slots, 0), pointer(points.singles, 0), 0.0, 0.0
    for at in range(points.indptr[row], points.indptr[row + 1]):
        entries = pointer(table.entries, slots[at] * table.stride)
        with_old += singles[at] * entries[old]
        with_new += singles[at] * entries[new]
    own, staying = points.weights[row] / state.unit, _measure_staying(points, state, row, old, with_old)
    sq_dist = _measure_sq_dist(points, state, row, new, with_new)
    joining = _measure_joining(sq_dist, own, state.weights[new], _find_curvature(points))
    if not (joining < staying * (1 - _MIN_GAIN) and state.weights[new] > 0):
        return 0.0
    taken, given = _add_row(points, state, row, old, -own, with_old), _add_row(points, state, row, new, own, with_new)
    for at in range(points.indptr[row], points.indptr[row + 1]):
        entries = pointer(table.entries, slots[at] * table.stride)
        entries[old] += taken * singles[at]
        entries[new] += given * singles[at]
    return float(own * (staying - joining))


@inline
def _add_row(points: Points, state: _State, row: int, cluster: int, own: float, product: float) -> float:
    """Add this much of a row to a cluster's state. Return the multiple of the row that the table must gain."""
    weight, factor = state.weights[cluster], state.factors[cluster]
    sq_sum = weight**2 * state.sq_lengths[cluster] + own * (
        2 * weight * factor * product + own * points.sq_lengths[row]
    )
    grown = math.sqrt(max(sq_sum, 0.0)) / points.gain if points.spherical else weight + own
    state.singles[0, cluster] = state.weights[cluster] = grown
    state.singles[1, cluster] = state.sq_lengths[cluster] = sq_sum / grown**2
    state.singles[2, cluster] = state.factors[cluster] = factor * weight / grown
    state.sizes[cluster] += 1 if own > 0 else -1
    return float(own / (factor * weight))
