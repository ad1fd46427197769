"""Whole rows within limits on weight, from a flow that splits a few of them.

That is bin packing, which is NP-hard, so this is a guided local search. It moves or swaps rows between neighbouring
clusters to lower the cost plus a penalty on each breach of a limit, and raises the penalty wherever it is stuck.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.size_limits.limits import WEIGHT_ROUNDING, Limits
from kmeansd_kernels.algorithms.size_limits.problem import Problem
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.host import load_for_shortlists, load_points
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import sq_dist_to_center, zero_padded
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.reader import Reader
from kmeansd_kernels.tuning import size_limits as tuning

_NONE = -1
_FORBIDDING, _MAX_PENALTY = 1e300, 1e200


class _State(NamedTuple):
    reader: Reader
    centers: Floats
    prices: Floats
    neighbours: Labels  # (k, any): the clusters that each may exchange rows with
    limits: Limits
    weights: Floats
    labels: Labels
    sizes: Floats
    penalties: Floats  # for each cluster, on a unit of weight beyond its limits
    first_members: Indices  # The rows that may move are in a linked list for each cluster.
    next_members: Indices
    offers: Floats  # (2, any, 3): scratch for two clusters' rows, with their weights and the costs of moving them


def pack_rows(problem: Problem, centers: Floats, prices: Floats, labels: Labels) -> Labels | None:
    """Return labels near these that meet the limits, or None if none are found. The problem's rows are the data's."""
    for start in _list_starts(problem, labels, len(centers)):
        for n_rows, n_neighbours in tuning.PACKING_REACHES:
            state = _prepare(problem, centers, prices, start, n_rows, n_neighbours)
            _mend(
                state,
                tuning.count_packing_steps(len(centers)),
                tuning.allow_packing_work(len(centers)),
                problem.rows.control.halt,
            )
            problem.rows.control.check()
            if problem.limits.are_met(_sum_sizes(problem, start, len(centers))):
                return improve_packing(problem, centers, prices, start)
    return None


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
        Limits(low * (1 - WEIGHT_ROUNDING / 2), high * (1 + WEIGHT_ROUNDING / 2)),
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
def _measure_breach(limits: Limits, size: float) -> float:
    return max(size - limits.high, limits.low - size, 0.0)


@kernel
def _mend(state: _State, max_steps: int, max_work: float, halt: Numbers) -> None:
    n_steps, work, is_met = 0, 0.0, False
    while not is_met:
        is_met = True
        for cluster in range(len(state.sizes)):
            if not _measure_breach(state.limits, state.sizes[cluster]):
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
    limits, size, work = state.limits, state.sizes[cluster], 0.0
    best_gain, partner, leaving, joining = 0.0, cluster, _NONE, _NONE
    for other in state.neighbours[cluster]:
        if other == cluster:
            continue
        n_own, n_theirs = _list_offers(state, 0, cluster, other), _list_offers(state, 1, other, cluster)
        work += n_own * n_theirs + (n_own + n_theirs) * (20 + state.reader.padded / 4)
        other_size, own_penalty, other_penalty = state.sizes[other], state.penalties[cluster], state.penalties[other]
        own_breach, other_breach = _measure_breach(limits, size), _measure_breach(limits, other_size)
        for own in range(n_own):
            for theirs in range(n_theirs):
                sent = state.offers[0, own, 1] - state.offers[1, theirs, 1]
                gain = own_penalty * (own_breach - _measure_breach(limits, size - sent))
                gain += other_penalty * (other_breach - _measure_breach(limits, other_size + sent))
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
