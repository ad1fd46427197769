"""FasterPAM. E. Schubert and P. J. Rousseeuw, "Fast and eager k-medoids clustering", 2021.

One sweep over the rows evaluates a candidate against all k medoids, and a swap that helps is made at once. Threads
evaluate a batch of candidates together; those that promise a gain are then tried one by one, so the answer does not
depend on the threads.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.pairwise import (
    BLOCK,
    GROUP,
    Block,
    Pairwise,
    block_count,
    distance,
    fill_block,
    measure_group,
    new_block,
    prepare_pairwise,
    tabulate,
)
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, rows_of_part, run_parts
from kmeansd_kernels.native.simd import Vector, load, maximum, minimum, multiply_add, splat, store

USUAL_PASSES = 4
_BATCH = 8 * BLOCK
_MAX_REFUSALS = 8  # in a row, after which a batch's costs count as out of date
_SHORTLIST_SHARE = 16
_MIN_GAIN = 1e-12  # A smaller share of the loss may be rounding.
_LANES = 8
_CYCLES_BETWEEN_CHECKS = 5e7  # about 20 ms


class _State(NamedTuple):
    pairwise: Pairwise
    weights: Floats
    medoids: Indices
    top_two: Indices  # (rows, 2): each row's nearest medoid and the next, as indices into `medoids`
    distances: Floats  # (rows, 2): to those two


class FasterPam:
    """An update rule for `run_lloyd`: one pass over the candidates. Its shift is the fall in the loss."""

    def __init__(self, context: FitContext, points: Floats, weights: Floats, medoids: Indices) -> None:
        n_rows, self._n_features = points.shape
        top_two, distances = np.empty((n_rows, 2), np.int64), np.empty((n_rows, 2))
        pairwise = tabulate(prepare_pairwise(points, context.config.metric), USUAL_PASSES, context.rows.control)
        self._state = _State(pairwise, weights, medoids, top_two, distances)
        self._order = context.rng.permutation(n_rows)  # In sorted data, early swaps would crowd one corner.
        self._swap_costs = np.zeros(n_rows)
        self._ranked_rows = 0

    def __call__(self, context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
        if not self._rank_all(context):
            return centers, math.inf
        gain = latest = self._try_all(context, self._order)
        # Most later swaps come from candidates that nearly paid, and trying those first saves whole passes.
        shortlist = self._swap_costs.argsort(kind="stable")[: len(self._order) // _SHORTLIST_SHARE]
        while 0 < latest < math.inf:
            latest = self._try_all(context, shortlist)
            gain += latest
        return self._state.pairwise.points[self._state.medoids, : self._n_features].copy(), gain

    def _rank_all(self, context: FitContext) -> bool:
        """Find each row's two nearest medoids, once. Return whether any time is left."""
        cycles_per_row = len(self._state.medoids) * (self._n_features + 16) / 2
        while context.rows.has_time():
            first = self._ranked_rows
            if not (n_rows := min(len(self._order) - first, BLOCK + int(_CYCLES_BETWEEN_CHECKS / cycles_per_row))):
                return True
            cycles = n_rows * cycles_per_row
            run_parts(_rank_rows, n_rows, block_count(n_rows), cycles, context.rows.control, self._state, first)
            self._ranked_rows += n_rows
        return False

    def _try_all(self, context: FitContext, candidates: Indices) -> float:
        """Make each swap that helps. Return the gain, or infinity if time ran out."""
        gain = 0.0
        for start in range(0, len(candidates), _BATCH):
            batch = candidates[start : start + _BATCH]
            self._swap_costs[batch] = swap_costs = self._evaluate_batch(context, batch)
            refusals = 0
            for candidate in batch[swap_costs.argsort(kind="stable")[: np.count_nonzero(swap_costs < 0)]]:
                saved = _swap_in(self._state, candidate)
                gain, refusals = gain + saved, 0 if saved else refusals + 1
                if refusals == _MAX_REFUSALS or not context.rows.has_time():
                    break
            if not context.rows.has_time():
                return math.inf
        return gain

    def _evaluate_batch(self, context: FitContext, batch: Indices) -> Floats:
        """Return how the loss would change if each candidate replaced the medoid that suits it best."""
        blocks, cycles = block_count(len(batch)), len(batch) * len(self._order) * (self._n_features + 16) / 6
        swap_costs = np.empty(blocks * BLOCK)
        run_parts(_evaluate_blocks, len(batch), blocks, cycles, context.rows.control, self._state, batch, swap_costs)
        return swap_costs[: len(batch)]


@inline
def _update_top_two(state: _State, row: int, medoid: int, dist: float) -> None:
    if dist < state.distances[row, 0]:
        state.top_two[row, 1], state.distances[row, 1] = state.top_two[row, 0], state.distances[row, 0]
        state.top_two[row, 0], state.distances[row, 0] = medoid, dist
    elif dist < state.distances[row, 1]:
        state.top_two[row, 1], state.distances[row, 1] = medoid, dist


@routine
def _rank(state: _State, row: int) -> None:
    state.distances[row, 0] = state.distances[row, 1] = math.inf
    for medoid in range(len(state.medoids)):
        _update_top_two(state, row, medoid, distance(state.pairwise, state.medoids[medoid], row))


@kernel
def _rank_rows(parts: Parts, state: _State, first: int) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for row in range(first + start, first + stop):
            _rank(state, row)
        part = next_part(parts)


@kernel
def _swap_in(state: _State, candidate: int) -> float:
    """Swap the candidate for the medoid that is missed least, if that lowers the loss. Return the gain."""
    return _try_swap(state, candidate, np.empty(len(state.weights)), np.zeros(len(state.medoids)))


@routine
def _try_swap(state: _State, candidate: int, distances: Floats, losses: Floats) -> float:
    gain = loss = 0.0
    for row in range(len(distances)):
        distances[row] = dist = distance(state.pairwise, candidate, row)
        weight, nearest, second = state.weights[row], state.distances[row, 0], state.distances[row, 1]
        loss += weight * nearest
        gain += weight * max(nearest - dist, 0.0)
        losses[state.top_two[row, 0]] += weight * max(min(dist, second) - nearest, 0.0)
    medoid = 0
    for other in range(len(losses)):
        if losses[other] < losses[medoid]:
            medoid = other
    if gain - losses[medoid] <= loss * _MIN_GAIN:
        return 0.0
    state.medoids[medoid] = candidate
    for row in range(len(distances)):
        if state.top_two[row, 0] == medoid or state.top_two[row, 1] == medoid:
            _rank(state, row)
        else:
            _update_top_two(state, row, medoid, distances[row])
    return float(gain - losses[medoid])


@kernel
def _evaluate_blocks(parts: Parts, state: _State, batch: Indices, swap_costs: Floats) -> None:
    block, changes = new_block(state.pairwise), np.empty((len(state.medoids) + 1, BLOCK))
    part = first_part(parts)
    while part >= 0:
        fill_block(state.pairwise, block, batch[part * BLOCK :])
        _evaluate_block(state, block, changes, swap_costs[part * BLOCK :])
        part = next_part(parts)


@routine
def _evaluate_block(state: _State, block: Block, changes: Floats, swap_costs: Floats) -> None:
    """Do `_try_swap`'s sums with a candidate in each lane. `changes` has each medoid's loss, and then the gains."""
    gains = len(state.medoids) * BLOCK
    for offset in range(0, gains + BLOCK, _LANES):
        store(changes, offset, splat(0.0, _LANES))
    for first in range(0, len(state.weights), GROUP):
        measure_group(state.pairwise, block, first)
        for row in range(first, min(first + GROUP, len(state.weights))):
            weight, nearest, second = state.weights[row], state.distances[row, 0], state.distances[row, 1]
            losses = state.top_two[row, 0] * BLOCK
            for lane in range(0, BLOCK, _LANES):
                change = minimum(load(block.distances, (row - first) * BLOCK + lane, _LANES), second) - nearest
                _add(changes, losses + lane, maximum(change, 0.0), weight)
                _add(changes, gains + lane, minimum(change, 0.0), weight)
    for lane in range(0, BLOCK, _LANES):
        loss = splat(math.inf, _LANES)
        for offset in range(lane, gains, BLOCK):
            loss = minimum(loss, load(changes, offset, _LANES))
        store(swap_costs, lane, loss + load(changes, gains + lane, _LANES))


@inline
def _add(sums: Floats, offset: int, values: Vector, weight: float) -> None:
    store(sums, offset, multiply_add(values, weight, load(sums, offset, _LANES)))
