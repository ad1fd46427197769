"""FasterPAM. E. Schubert and P. J. Rousseeuw, "Fast and eager k-medoids clustering", 2021.

One sweep over the rows prices a candidate against all k medoids, and a swap that helps is made at once. Threads price a
batch of candidates together; those that promise a gain are then tried one by one, so the answer does not depend on the
threads.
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
    tabulated,
)
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, rows_of_part, run_parts
from kmeansd_kernels.native.simd import Vector, load, maximum, minimum, multiply_add, splat, store

USUAL_PASSES = 4
_BATCH = 8 * BLOCK
_MAX_REFUSALS = 8  # in a row, after which a batch's prices count as out of date
_SHORTLIST_SHARE = 16
_MIN_GAIN = 1e-12  # of the loss: less may be rounding
_LANES = 8
_CYCLES_BETWEEN_CHECKS = 5e7  # about 20 ms


class _State(NamedTuple):
    pairwise: Pairwise
    weights: Floats
    medoids: Indices
    ranked: Indices  # (rows, 2): each row's nearest medoid and the next, as places in `medoids`
    distances: Floats  # (rows, 2): to those two


class Swaps:
    """An update rule for `lloyd`: one pass over the candidates. Its movement is the fall in the loss."""

    def __init__(self, context: FitContext, points: Floats, weights: Floats, medoids: Indices) -> None:
        count, self._n_features = points.shape
        ranked, distances = np.empty((count, 2), np.int64), np.empty((count, 2))
        self._state = _State(
            tabulated(prepare_pairwise(points, context.config.metric), USUAL_PASSES, context.rows.control),
            weights,
            medoids,
            ranked,
            distances,
        )
        self._order = context.rng.permutation(count)  # in sorted data, early swaps would crowd one corner
        self._prices = np.zeros(count)
        self._ranked_rows = 0

    def __call__(self, context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
        if not self._rank_all(context):
            return centers, math.inf
        gain = latest = self._try_all(context, self._order)
        # Most later swaps come from candidates that nearly paid, and settling those first saves whole passes.
        shortlist = self._prices.argsort(kind="stable")[: len(self._order) // _SHORTLIST_SHARE]
        while 0 < latest < math.inf:
            latest = self._try_all(context, shortlist)
            gain += latest
        return self._state.pairwise.points[self._state.medoids, : self._n_features].copy(), gain

    def _rank_all(self, context: FitContext) -> bool:
        """Find each row's two nearest medoids, once. Return whether any time is left."""
        cycles_per_row = len(self._state.medoids) * (self._n_features + 16) / 2
        while context.rows.has_time():
            first = self._ranked_rows
            if not (count := min(len(self._order) - first, BLOCK + int(_CYCLES_BETWEEN_CHECKS / cycles_per_row))):
                return True
            run_parts(
                _rank_rows, count, block_count(count), count * cycles_per_row, context.rows.control, self._state, first
            )
            self._ranked_rows += count
        return False

    def _try_all(self, context: FitContext, candidates: Indices) -> float:
        """The gain, or infinity if time ran out."""
        gain = 0.0
        for start in range(0, len(candidates), _BATCH):
            batch = candidates[start : start + _BATCH]
            self._prices[batch] = prices = self._priced(context, batch)
            refusals = 0
            for candidate in batch[prices.argsort(kind="stable")[: np.count_nonzero(prices < 0)]]:
                saved = _swap_in(self._state, candidate)
                gain, refusals = gain + saved, 0 if saved else refusals + 1
                if refusals == _MAX_REFUSALS or not context.rows.has_time():
                    break
            if not context.rows.has_time():
                return math.inf
        return gain

    def _priced(self, context: FitContext, batch: Indices) -> Floats:
        """How the loss would change if each candidate replaced the medoid that suits it best."""
        blocks, cycles = block_count(len(batch)), len(batch) * len(self._order) * (self._n_features + 16) / 6
        prices = np.empty(blocks * BLOCK)
        run_parts(_price_blocks, len(batch), blocks, cycles, context.rows.control, self._state, batch, prices)
        return prices[: len(batch)]


@inline
def _offer(state: _State, row: int, place: int, away: float) -> None:
    if away < state.distances[row, 0]:
        state.ranked[row, 1], state.distances[row, 1] = state.ranked[row, 0], state.distances[row, 0]
        state.ranked[row, 0], state.distances[row, 0] = place, away
    elif away < state.distances[row, 1]:
        state.ranked[row, 1], state.distances[row, 1] = place, away


@routine
def _rank(state: _State, row: int) -> None:
    state.distances[row, 0] = state.distances[row, 1] = math.inf
    for place in range(len(state.medoids)):
        _offer(state, row, place, distance(state.pairwise, state.medoids[place], row))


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
    """Swap it for the medoid that is missed least, if that lowers the loss. Returns the gain."""
    return _try_swap(state, candidate, np.empty(len(state.weights)), np.zeros(len(state.medoids)))


@routine
def _try_swap(state: _State, candidate: int, distances: Floats, losses: Floats) -> float:
    gain = loss = 0.0
    for row in range(len(distances)):
        distances[row] = away = distance(state.pairwise, candidate, row)
        weight, nearest, second = state.weights[row], state.distances[row, 0], state.distances[row, 1]
        loss += weight * nearest
        gain += weight * max(nearest - away, 0.0)
        losses[state.ranked[row, 0]] += weight * max(min(away, second) - nearest, 0.0)
    place = 0
    for other in range(len(losses)):
        if losses[other] < losses[place]:
            place = other
    if gain - losses[place] <= loss * _MIN_GAIN:
        return 0.0
    state.medoids[place] = candidate
    for row in range(len(distances)):
        if state.ranked[row, 0] == place or state.ranked[row, 1] == place:
            _rank(state, row)
        else:
            _offer(state, row, place, distances[row])
    return float(gain - losses[place])


@kernel
def _price_blocks(parts: Parts, state: _State, batch: Indices, prices: Floats) -> None:
    block, changes = new_block(state.pairwise), np.empty((len(state.medoids) + 1, BLOCK))
    part = first_part(parts)
    while part >= 0:
        fill_block(state.pairwise, block, batch[part * BLOCK :])
        _price_block(state, block, changes, prices[part * BLOCK :])
        part = next_part(parts)


@routine
def _price_block(state: _State, block: Block, changes: Floats, prices: Floats) -> None:
    """`_try_swap`'s sums with a candidate in each lane: a row of `changes` for each medoid's loss, then the gains."""
    gains = len(state.medoids) * BLOCK
    for at in range(0, gains + BLOCK, _LANES):
        store(changes, at, splat(0.0, _LANES))
    for first in range(0, len(state.weights), GROUP):
        measure_group(state.pairwise, block, first)
        for row in range(first, min(first + GROUP, len(state.weights))):
            weight, nearest, second = state.weights[row], state.distances[row, 0], state.distances[row, 1]
            losses = state.ranked[row, 0] * BLOCK
            for lane in range(0, BLOCK, _LANES):
                change = minimum(load(block.distances, (row - first) * BLOCK + lane, _LANES), second) - nearest
                _add(changes, losses + lane, maximum(change, 0.0), weight)
                _add(changes, gains + lane, minimum(change, 0.0), weight)
    for lane in range(0, BLOCK, _LANES):
        loss = splat(math.inf, _LANES)
        for at in range(lane, gains, BLOCK):
            loss = minimum(loss, load(changes, at, _LANES))
        store(prices, lane, loss + load(changes, gains + lane, _LANES))


@inline
def _add(sums: Floats, at: int, values: Vector, weight: float) -> None:
    store(sums, at, multiply_add(values, weight, load(sums, at, _LANES)))
