"""Whole rows within limits on weight, from a flow that splits a few of them.

That is bin packing, which is NP-hard, so this is a guided local search. It moves or swaps rows between neighbouring
clusters to lower the cost plus a penalty on each breach of a limit, and raises the penalty wherever it is stuck.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.size_limits.limits import WEIGHT_ROUNDING
from kmeansd_kernels.algorithms.size_limits.problem import Problem
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.host import load_for_shortlists, load_points
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import sq_dist_between, sq_dist_to_center, zero_padded
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.reader import Reader
from kmeansd_kernels.native.simd import pointer
from kmeansd_kernels.tuning import size_limits as tuning

_NONE = -1
_FORBIDDING, _MAX_PENALTY = 1e300, 1e200
_MAX_SETTLING_STEPS = 100


class _State(NamedTuple):
    reader: Reader
    centers: Floats
    prices: Floats
    neighbours: Labels  # (k, any): the clusters that each may exchange rows with
    bounds: Floats  # (k, 2): the least and most weight of each
    weights: Floats
    labels: Labels
    sizes: Floats
    penalties: Floats  # for each cluster, on a unit of weight beyond its limits
    first_members: Indices  # The rows that may move are in a linked list for each cluster.
    next_members: Indices
    offers: Floats  # (2, any, 3): scratch for two clusters' rows, with their weights and the costs of moving them


def pack_rows(problem: Problem, centers: Floats, prices: Floats, labels: Labels, split_sizes: Floats) -> Labels | None:
    """Return labels near these that meet the limits, or None if none are found.

    The problem's rows are the data's. `split_sizes` are the clusters' in the flow.
    """
    k, control = len(centers), problem.rows.control
    for start in _list_starts(problem, labels, k):
        for attempt, reach in enumerate(tuning.PACKING_REACHES):
            state = _prepare(problem, centers, prices, start, *reach)
            if attempt and start is labels:
                _settle_along_tree(state, problem, split_sizes)
            _mend(state, tuning.count_packing_steps(k, attempt), tuning.allow_packing_work(k), control.halt)
            control.check()
            if problem.limits.are_met(_sum_sizes(problem, start, k)):
                return improve_packing(problem, centers, prices, start)
    return None


def _settle_along_tree(state: _State, problem: Problem, split_sizes: Floats) -> None:
    """Give each cluster in turn nearly its size in the flow, at the expense of those that are nearer a tree's root.

    Where the limits leave almost no room, this takes the excess straight to it, which the search finds only by chance.
    """
    (low, high), k = problem.limits, len(split_sizes)
    root = int(np.minimum(high - split_sizes, split_sizes - low).argmax())
    bands = split_sizes[:, None] + (split_sizes[root] - np.array([high, low])) / k
    bands = (bands * [1 - WEIGHT_ROUNDING / 2, 1 + WEIGHT_ROUNDING / 2]).clip(*state.bounds[0])
    order, parents = _span_centers(state.centers, root, problem.rows.control.halt)
    neighbours = np.column_stack([state.neighbours[:, : tuning.PACKING_REACHES[0][1] + 1], parents])
    settling = state._replace(neighbours=neighbours, bounds=bands, penalties=np.zeros(k))
    _settle(settling, order[:0:-1].copy(), state.penalties, problem.rows.control.halt)


@kernel
def _span_centers(centers: Floats, root: int, halt: Numbers) -> tuple[Indices, Labels]:
    """Return the order in which Prim's algorithm adds the centres to a minimum spanning tree, and their parents."""
    k, width = centers.shape
    order, parents, gaps = np.full(k, root), np.full(k, root, np.int32), np.full(k, np.inf)
    for n_added in range(1, 0 if halt[0] else k):
        added, least = order[n_added - 1], np.inf
        gaps[added] = -1
        for other in range(0 if halt[0] else k):
            if gaps[other] >= 0:
                gap = sq_dist_between(centers, added * width, centers, other * width, width, 8, EUCLIDEAN)
                if gap < gaps[other]:
                    gaps[other], parents[other] = gap, added
                if gaps[other] < least:
                    least, order[n_added] = gaps[other], other
    return order, parents


@kernel
def _settle(state: _State, order: Indices, first_penalties: Floats, halt: Numbers) -> None:
    for cluster in order:
        state.penalties[cluster] = first_penalties[cluster]
        for _ in range(_MAX_SETTLING_STEPS):
            if halt[0] or not _measure_breach(state, cluster, 0.0):
                break
            if not _exchange(state, cluster)[0]:
                state.penalties[cluster] *= 4
        state.penalties[cluster] = _FORBIDDING


def improve_packing(problem: Problem, centers: Floats, prices: Floats, labels: Labels) -> Labels:
    """Make, in place, the exchanges that lower the cost and keep to the limits."""
    state = _prepare(problem, centers, prices, labels, *tuning.PACKING_REACHES[0])
    state = state._replace(prices=np.zeros(len(centers)), penalties=np.full(len(centers), _FORBIDDING))
    _improve(state, tuning.allow_packing_work(len(centers)), problem.rows.control.halt)
    problem.rows.control.check()
    return labels


def _list_starts(problem: Problem, labels: Labels, k: int) -> Iterator[Labels]:
    """After the given labels come two packings by weight alone, heaviest row first, as a person might make."""
    yield labels
    order = np.argsort(-problem.supplies, kind="stable")
    for fills_first in (False, True):
        high = problem.limits.high * (1 + WEIGHT_ROUNDING / 2)
        yield _pack_by_weight(order, problem.supplies, k, high, fills_first, problem.rows.control.halt)


@kernel
def _pack_by_weight(order: Indices, weights: Floats, k: int, high: float, fills_first: bool, halt: Numbers) -> Labels:
    """Give each row to the lightest cluster or, if it `fills_first`, to the first that has room."""
    labels, sizes = np.zeros(len(weights), np.int32), np.zeros(k)
    for row in order:
        chosen = 0
        for cluster in range(0 if halt[0] else k):
            if fills_first and sizes[cluster] + weights[row] <= high:
                chosen = cluster
                break
            chosen = cluster if sizes[cluster] < sizes[chosen] else chosen
        labels[row] = chosen
        sizes[chosen] += weights[row]
    return labels


def _sum_sizes(problem: Problem, labels: Labels, k: int) -> Floats:
    return np.asarray(np.bincount(labels, problem.supplies, k), np.float64)


def _prepare(
    problem: Problem, centers: Floats, prices: Floats, labels: Labels, n_rows: int, n_neighbours: int
) -> _State:
    """Of each cluster, the `n_rows` rows that are nearest a border may move."""
    k, weights, (low, high) = len(centers), problem.supplies, problem.limits
    lists = problem.rows.shortlist(centers, prices, 2)
    margins = np.diff(lists.sq_dists + prices[lists.labels])[:, 0] * (lists.labels[:, 0] == labels)
    order = np.flatnonzero(weights)
    order = order[margins[order].argsort(kind="stable")]
    order = order[labels[order].astype(np.min_scalar_type(k)).argsort(kind="stable")]
    starts = np.searchsorted(labels[order], np.arange(k))
    movable = order[np.arange(len(order)) - starts[labels[order]] < n_rows]
    points = load_for_shortlists(load_points(centers, None, problem.rows.control), None, k)
    costs = np.bincount(labels, lists.sq_dists[:, 0], k) / np.bincount(labels, minlength=k).clip(1)
    state = _State(
        problem.reader,
        zero_padded(centers, columns=8),
        prices,
        points.shortlist(centers, np.zeros(k), min(n_neighbours + 1, k)).labels,
        np.tile([low * (1 - WEIGHT_ROUNDING / 2), high * (1 + WEIGHT_ROUNDING / 2)], (k, 1)),
        weights,
        labels,
        _sum_sizes(problem, labels, k),
        tuning.FIRST_PENALTY * np.where(costs > 0, costs, costs.mean() or 1.0),
        np.full(k, _NONE),
        np.full(len(labels), _NONE),
        np.empty((2, len(movable) + 1, 3)),
    )
    _link_members(state, movable)
    return state


@kernel
def _link_members(state: _State, rows: Indices) -> None:
    for row in rows:
        _link(state, row, state.labels[row])


@inline
def _link(state: _State, row: int, cluster: int) -> None:
    state.next_members[row], state.first_members[cluster] = state.first_members[cluster], row


@inline
def _measure_breach(state: _State, cluster: int, added: float) -> float:
    """Return how far the cluster would be outside its bounds, with this much more weight."""
    size, bounds = pointer(state.sizes, 0)[cluster] + added, pointer(state.bounds, 2 * cluster)
    return float(max(size - bounds[1], bounds[0] - size, 0.0))


@kernel
def _mend(state: _State, max_steps: int, max_work: float, halt: Numbers) -> None:
    n_steps, work, is_met = 0, 0.0, False
    while not is_met:
        is_met = True
        for cluster in range(len(state.sizes)):
            if not _measure_breach(state, cluster, 0.0):
                continue
            if n_steps == max_steps or work > max_work or halt[0]:
                return
            is_exchanged, step_work = _exchange(state, cluster)
            n_steps, work, is_met = n_steps + 1, work + step_work, False
            if not is_exchanged:
                state.penalties[cluster] *= 2
            if state.penalties[cluster] > _MAX_PENALTY:
                for other in range(len(state.sizes)):
                    state.penalties[other] = max(state.penalties[other] / _MAX_PENALTY**0.25, 1 / _MAX_PENALTY)


@kernel
def _improve(state: _State, max_work: float, halt: Numbers) -> None:
    work, is_improved = 0.0, True
    while is_improved:
        is_improved = False
        for cluster in range(len(state.sizes)):
            if work > max_work or halt[0]:
                return
            is_exchanged, step_work = _exchange(state, cluster)
            work, is_improved = work + step_work, is_improved | is_exchanged


@routine
def _exchange(state: _State, cluster: int) -> tuple[bool, float]:
    """Make the best move or swap between this cluster and a neighbour, if any gains. Also return the work done."""
    work = 0.0
    best_gain, partner, leaving, joining = 0.0, cluster, _NONE, _NONE
    for other in state.neighbours[cluster]:
        if other == cluster:
            continue
        n_own, n_theirs = _list_offers(state, 0, cluster, other), _list_offers(state, 1, other, cluster)
        work += n_own * n_theirs + (n_own + n_theirs) * (20 + state.reader.padded / 4)
        own_penalty, other_penalty = state.penalties[cluster], state.penalties[other]
        own_breach, other_breach = _measure_breach(state, cluster, 0.0), _measure_breach(state, other, 0.0)
        for own in range(n_own):
            for theirs in range(n_theirs):
                sent = state.offers[0, own, 1] - state.offers[1, theirs, 1]
                gain = own_penalty * (own_breach - _measure_breach(state, cluster, -sent))
                gain += other_penalty * (other_breach - _measure_breach(state, other, sent))
                gain -= state.offers[0, own, 2] + state.offers[1, theirs, 2]
                if gain > best_gain:
                    best_gain, partner = gain, other
                    leaving, joining = int(state.offers[0, own, 0]), int(state.offers[1, theirs, 0])
    _move(state, leaving, partner)
    _move(state, joining, cluster)
    return best_gain > 0, work


@routine
def _list_offers(state: _State, side: int, cluster: int, other: int) -> int:
    """List the choice of sending no row to the other cluster, and then each row. Return how many choices there are."""
    offers, row, n_offers = state.offers[side], state.first_members[cluster], 1
    offers[0, 0], offers[0, 1], offers[0, 2] = _NONE, 0.0, 0.0
    while row != _NONE:
        here = sq_dist_to_center(state.reader, row, state.centers, cluster, EUCLIDEAN)
        there = sq_dist_to_center(state.reader, row, state.centers, other, EUCLIDEAN)
        # The last term stops rounding from passing for a gain.
        cost = (there - here) + (state.prices[other] - state.prices[cluster]) + WEIGHT_ROUNDING * here
        offers[n_offers, 0], offers[n_offers, 1], offers[n_offers, 2] = (
            row,
            state.weights[row],
            state.weights[row] * cost,
        )
        row, n_offers = state.next_members[row], n_offers + 1
    return n_offers


@routine
def _move(state: _State, row: int, cluster: int) -> None:
    if row == _NONE:
        return
    old = state.labels[row]
    before = state.first_members[old]
    if before == row:
        state.first_members[old] = state.next_members[row]
    else:
        while state.next_members[before] != row:
            before = state.next_members[before]
        state.next_members[before] = state.next_members[row]
    _link(state, row, cluster)
    state.labels[row] = cluster
    state.sizes[old] -= state.weights[row]
    state.sizes[cluster] += state.weights[row]
