"""The assignment of least cost that meets the limits, for given centres.

A row has arcs only to the clusters on its shortlist, which keeps memory linear. A flow that is cheapest along those
arcs is cheapest of all if, at its prices, no row would rather go to another centre.
Rows that would are given more arcs.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.size_limits.arcs import (
    Arcs,
    extend_arcs,
    fill_greedily,
    follow_labels,
    new_arcs,
    penalise_own_centers,
    price_rows,
    renew_arcs,
    trim,
)
from kmeansd_kernels.algorithms.size_limits.estimate import Estimate, list_candidates, refine_prices
from kmeansd_kernels.algorithms.size_limits.flow import route_flows
from kmeansd_kernels.algorithms.size_limits.problem import Problem
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import load_for_shortlists
from kmeansd_kernels.backends.shortlist import Shortlists
from kmeansd_kernels.native.distances import zero_padded
from kmeansd_kernels.tuning import size_limits as tuning

_MAX_PRICE_OVER_COST = 1e6  # Prices that are larger than this, against the mean cost, round the costs away.


class Assignment(NamedTuple):
    centers: Floats
    prices: Floats
    arcs: Arcs
    listed_at: Floats  # the prices at which the rows were shortlisted
    floors: Floats  # for each row: at those prices, no centre that it has no arc to is cheaper than this
    is_feasible: bool = True  # The flow meets the limits, and is the cheapest along its arcs.

    @property
    def cost(self) -> float:
        return float(np.einsum("i,i", self.arcs.flows, self.arcs.sq_dists))  # BLAS would vary with its threads.

    def bound_unlisted(self) -> Floats:
        """Return for each row a bound below its priced distances to the centres that it has no arc to."""
        bounds: Floats = self.floors + (self.prices - self.listed_at).min()
        return bounds


def assign(
    problem: Problem,
    centers: Floats,
    prices: Floats,
    previous: Assignment | None = None,
    penalty: float = 0.0,
    allowed_excess: float = 0.0,
) -> Assignment:
    """Assign the rows along their shortlists, starting from these prices. `make_optimal` then considers all centres.

    `previous` is of the same problem, and `penalty` lengthens the distances along which it had flow.
    If rough prices alone leave less than `allowed_excess`, the rows just follow them.
    """
    lists, listed_at = list_candidates(problem, centers, prices)
    floors = _find_floors(lists, listed_at)
    if previous and penalty:
        penalise_own_centers(lists, previous.arcs, penalty)
    enough = max(min(allowed_excess, tuning.ROUGH_EXCESS), len(centers) / len(problem.supplies) / 2)
    estimate = refine_prices(problem, lists, listed_at, enough)
    if estimate.excess < allowed_excess:
        arcs = follow_labels(lists, estimate.labels, problem.supplies)
        return Assignment(centers, estimate.prices, arcs, listed_at, floors, is_feasible=False)
    padded = zero_padded(centers, columns=8)
    if previous and previous.is_feasible:
        arcs = renew_arcs(previous.arcs, lists, problem.reader, padded)
    else:
        arcs = renew_arcs(_find_feasible_flow(problem, estimate, padded), lists, problem.reader, padded)
    del lists
    prices = route_flows(arcs, *problem.limits, estimate.prices, problem.rows.control)
    return Assignment(centers, prices, arcs, listed_at, floors)


def _find_floors(lists: Shortlists, prices: Floats) -> Floats:
    if lists.labels.shape[1] == len(prices):
        return np.full(len(lists.labels), np.inf)
    floors: Floats = lists.sq_dists[:, -1] + prices[lists.labels[:, -1]]
    return floors


def _find_feasible_flow(problem: Problem, estimate: Estimate, centers: Floats) -> Arcs:
    """Shortlists alone may leave a far group of clusters with no way in or out."""
    (low, high), k, labels = problem.limits, len(centers), estimate.labels
    sizes = np.bincount(labels, problem.supplies, k)
    quotas = sizes.clip(low, high)
    missing = sizes.sum() - quotas.sum()
    rooms = high - quotas if missing > 0 else quotas - low
    quotas += np.sign(missing) * (abs(missing) - (np.cumsum(rooms) - rooms)).clip(0, rooms)
    arcs = new_arcs(len(labels), 2 * len(labels) + k)
    fill_greedily(labels, problem.supplies, quotas, problem.reader, centers, estimate.prices, arcs)
    return trim(arcs)


def make_optimal(problem: Problem, assignment: Assignment) -> Assignment:
    """Add arcs until the flow is the cheapest of all."""
    if not assignment.is_feasible:
        assignment = assign(problem, assignment.centers, assignment.prices)
    assignment = _add_missing_arcs(problem, assignment, assignment.listed_at)
    if np.abs(assignment.prices).max() * problem.total_supply > _MAX_PRICE_OVER_COST * assignment.cost:
        # Far groups can keep a gap in price from an earlier flow between them. Starting from zero finds the least gap.
        zeros = np.zeros(len(assignment.prices))
        prices = route_flows(assignment.arcs, *problem.limits, zeros, problem.rows.control)
        assignment = _add_missing_arcs(problem, assignment._replace(prices=prices), zeros, always_restarts=True)
    return assignment


def _add_missing_arcs(
    problem: Problem, assignment: Assignment, first_prices: Floats, always_restarts: bool = False
) -> Assignment:
    """Too few arcs can drive prices far past their true values. The flow then starts again from `first_prices`."""
    centers, k, n_rows = assignment.centers, len(assignment.centers), len(problem.supplies)
    m = usual_m = tuning.count_arcs(*centers.shape)
    cost_when_pruned = np.inf
    while True:
        prices, arcs = assignment.prices, assignment.arcs
        priced, floors = price_rows(arcs, prices), assignment.bound_unlisted()
        doubtful = np.flatnonzero((floors < priced) & (problem.supplies > 0))
        if not len(doubtful):
            return assignment
        lists = _shortlist_some(problem, doubtful, centers, prices, 1)
        floors[doubtful] = _find_floors(lists, prices)
        misplaced = doubtful[floors[doubtful] < priced[doubtful]]
        if not len(misplaced):
            return Assignment(centers, prices, arcs, prices, floors)
        if len(arcs.flows) > tuning.allow_arcs(usual_m * n_rows) and assignment.cost < cost_when_pruned:
            cost_when_pruned = assignment.cost * (1 - 1e-12)  # The cost must fall first, so that no arcs recur forever.
            assignment = assign(problem, centers, prices, assignment)
            continue
        m = min(2 * m, k, max(usual_m, tuning.count_spare_arcs(n_rows) // len(misplaced)))
        lists = _shortlist_some(problem, misplaced, centers, prices, m)
        floors[misplaced] = _find_floors(lists, prices)
        assignment = Assignment(centers, prices, extend_arcs(arcs, misplaced, lists), prices, floors)
        if len(assignment.arcs.flows) == len(arcs.flows):  # Two ways of measuring differed by rounding.
            return assignment
        del arcs, lists
        restarts = always_restarts or len(misplaced) > tuning.MAX_MISPLACED_SHARE * n_rows
        start = first_prices if restarts else prices
        assignment = assignment._replace(
            prices=route_flows(assignment.arcs, *problem.limits, start, problem.rows.control)
        )


def _shortlist_some(problem: Problem, picked: Indices, centers: Floats, prices: Floats, m: int) -> Shortlists:
    if 2 * len(picked) <= len(problem.supplies):
        return load_for_shortlists(problem.rows, picked, len(centers)).shortlist(centers, prices, m)
    lists = problem.rows.shortlist(centers, prices, m)
    return Shortlists(lists.labels[picked], lists.sq_dists[picked])
