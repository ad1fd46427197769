"""Good centres under limits, and prices to go with them, found on samples of growing size before all the rows.

Each *descent* is Lloyd's iteration with two aids: centres are over-relaxed, and a penalty on each row's own centre,
which is annealed to nothing, lets borders cross the gaps that would hold them.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.size_limits.arcs import sum_residuals
from kmeansd_kernels.algorithms.size_limits.assignment import Assignment, assign, make_optimal
from kmeansd_kernels.algorithms.size_limits.bisection import bisect_rows, plan_sizes
from kmeansd_kernels.algorithms.size_limits.estimate import probe_prices
from kmeansd_kernels.algorithms.size_limits.problem import Problem, sample_problem
from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.host import load_for_shortlists
from kmeansd_kernels.native.distances import zero_padded
from kmeansd_kernels.tuning import size_limits as tuning


class Move(NamedTuple):
    centers: Floats
    prices: Floats  # a guess that keeps the borders about where they were
    shift: float  # the sum of each cluster's size times its squared move to its mean


def move_centers(problem: Problem, assignment: Assignment, relaxation: float = 1.0) -> Move:
    """Move each centre this many times the way to its mean."""
    centers, prices, (low, high) = assignment.centers, assignment.prices, problem.limits
    residuals, sizes = sum_residuals(assignment.arcs, problem.reader, zero_padded(centers, columns=8))
    means = centers + residuals[:, : centers.shape[1]] / np.where(sizes > 0, sizes, 1)[:, None]
    means = _constrain(problem, means, centers)
    moved = means if relaxation == 1 else _constrain(problem, centers + relaxation * (means - centers), means)
    sq_moves = np.square(means - centers).sum(axis=1)
    raised = prices + sq_moves * relaxation * (
        2 - relaxation
    )  # A cluster's own rows come this much nearer, on average.
    if high > low + 1:  # A cluster that pays no price is given none.
        raised = np.where(prices > 0, raised, np.minimum(raised, 0))
    return Move(moved, raised, float((sizes * sq_moves).sum()))


def _constrain(problem: Problem, centers: Floats, fallback: Floats) -> Floats:
    """On the sphere, bring the centres to unit length. One that has no direction takes its fallback."""
    if not problem.rows.metric.spherical:
        return centers
    lengths = np.sqrt(np.square(centers).sum(axis=1, keepdims=True))
    return np.where(lengths > 1e-12, centers / lengths.clip(1e-12), fallback)


def descend(
    problem: Problem, centers: Floats, prices: Floats, n_steps: int, heat: float = 0.0, probe: Problem | None = None
) -> Assignment:
    """Take up to this many steps. `heat` is the first penalty, as a multiple of `_measure_margin`."""
    control, allowed = problem.rows.control, tuning.allow_excess(len(problem.supplies), *centers.shape)
    assignment = assign(problem, centers, probe_prices(probe, centers, prices) if probe else prices, None, 0.0, allowed)
    if not allowed:
        assignment = make_optimal(problem, assignment)
    penalty = heat and min(heat * _measure_margin(problem, centers), tuning.MAX_PENALTY)
    for step in range(n_steps):
        if not control.has_time():
            break
        control.report("searching", step, n_steps)
        move = move_centers(problem, assignment, tuning.relaxation(centers.shape[1]) if step else 1.0)
        cooled = penalty * max(1 - (step + 1) / (tuning.ANNEALED_SHARE * n_steps), 0)
        if not cooled and step and move.shift <= tuning.SEARCH_TOL * assignment.cost:
            break
        prices = probe_prices(probe, move.centers, move.prices) if probe else move.prices
        if not allowed and move.shift > tuning.LARGE_SHIFT * assignment.cost:  # The shortlists cannot keep up.
            assignment = make_optimal(problem, assign(problem, move.centers, prices, assignment))
        else:
            assignment = assign(problem, move.centers, prices, assignment, cooled, allowed)
        if not cooled:
            penalty = 0.0
    # A descent that was cut short has penalties in its distances.
    return assign(problem, assignment.centers, assignment.prices, assignment, 0.0, allowed) if penalty else assignment


def _measure_margin(problem: Problem, centers: Floats) -> float:
    """Return the typical gap from a row's nearest centre to its second, as a share of the second's squared distance."""
    sample = load_for_shortlists(
        problem.rows, np.arange(0, len(problem.supplies), 1 + len(problem.supplies) // 500), len(centers)
    )
    first, second = sample.shortlist(centers, np.zeros(len(centers)), 2).sq_dists.T
    return float(np.median((second - first) / np.where(second > 0, second, 1)))


class Search:
    """The samples are drawn evenly from the clusters of the free fit, whose labels are given for the problem's rows."""

    def __init__(self, problem: Problem, labels: Labels, k: int, rng: np.random.Generator) -> None:
        self._problem, self._labels, self._k, self._rng = problem, labels, k, rng
        self._n_rows, self._n_features = len(problem.supplies), problem.rows.matrix.n_features
        self._order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")

    @cached_property
    def _samples(self) -> list[Problem]:
        return [self._sample(size) for size in tuning.list_sample_sizes(self._n_rows, self._k, self._n_features)]

    @cached_property
    def _probe(self) -> Problem | None:
        size = tuning.PROBE_ROWS_PER_CLUSTER * self._k
        return self._sample(size) if tuning.is_worth_probing(self._n_rows, self._k, self._n_features) else None

    def _sample(self, size: int) -> Problem:
        return sample_problem(self._problem, self._order, size, self._k, self._rng)

    def estimate_prices(self, centers: Floats, prices: Floats) -> Floats:
        """Return prices for centres that have not been assigned to, or have moved far."""
        if self._probe:
            return probe_prices(self._probe, centers, prices)
        for sample in self._samples:
            prices = make_optimal(sample, assign(sample, centers, prices)).prices
        return prices

    def find_centers(self, free_centers: Floats) -> Assignment:
        """Return an assignment of all the rows, which may be rough, to the best centres found."""
        first, *later = *self._samples, self._problem
        n_steps, n_starts = tuning.plan_first_level(len(first.supplies), self._k, self._n_features, bool(later))
        n_starts = n_starts if self._free_excess > tuning.MIN_EXCESS_FOR_RESTARTS else 1
        n_finalists = tuning.count_finalists(self._n_rows, self._k, self._n_features) if later else 1
        finalists: list[Assignment] = []
        for centers in islice(self._list_starts(free_centers), n_starts):
            if finalists and not first.rows.has_time():
                break
            found = descend(first, centers, np.zeros(self._k), n_steps, tuning.HEAT, None if later else self._probe)
            finalists.append(make_optimal(first, found) if n_starts > 1 or later else found)
            finalists = sorted(finalists, key=lambda each: each.cost)[:n_finalists]
        best = self._descend_through(later, finalists[0])
        for rival in finalists[1:] if first.rows.control.seconds_left > 0 else ():
            compared = (
                make_optimal(self._problem, best),
                make_optimal(self._problem, self._descend_through(later, rival)),
            )
            best = min(compared, key=lambda each: each.cost)
        return best

    def _descend_through(self, levels: list[Problem], assignment: Assignment) -> Assignment:
        for problem in levels:
            n_steps = tuning.count_steps(len(problem.supplies), self._k, self._n_features)
            heat = tuning.HEAT if n_steps >= tuning.MIN_ANNEALED_STEPS else 0.0
            assignment = descend(problem, assignment.centers, assignment.prices, n_steps, heat)
            if problem is not self._problem:
                assignment = make_optimal(problem, assignment)
        return assignment

    @cached_property
    def _free_sizes(self) -> Floats:
        return np.asarray(np.bincount(self._labels, self._problem.supplies, self._k), np.float64)

    @cached_property
    def _free_excess(self) -> float:
        """The share of the supply that must leave or join the free fit's clusters."""
        surpluses = self._free_sizes - self._free_sizes.clip(*self._problem.limits)
        return float(max(surpluses.clip(min=0).sum(), -surpluses.clip(max=0).sum()) / self._problem.total_supply)

    def choose_start(self, free_centers: Floats) -> Floats:
        """Return the free fit's centres, or those of a bisection where the flow from them would take long."""
        if not tuning.is_worth_bisecting(self._n_rows, self._k, self._n_features, self._free_excess):
            return free_centers
        first = (*self._samples, self._problem)[0]
        points, supplies = first.rows.matrix.take(np.flatnonzero(first.supplies)), first.supplies[first.supplies > 0]
        labels = first.rows.shortlist(free_centers, np.zeros(self._k), 1).labels[first.supplies > 0, 0]
        shares = supplies / plan_sizes(self._free_sizes, self._problem.limits)[labels]
        centers = bisect_rows(points, supplies, shares, self._k, self._rng, first.rows.control)
        return _constrain(first, centers, free_centers)

    def _list_starts(self, free_centers: Floats) -> Iterator[Floats]:
        (low, high), mean = self._problem.limits, self._problem.total_supply / self._k
        if tuning.is_redrawing_better(
            self._k, self._n_features, self._free_excess, min(high - mean, mean - low) / mean
        ):
            yield self._redraw(free_centers)
            yield self._redraw(free_centers)
        yield self.choose_start(free_centers)
        while True:
            yield self._redraw(free_centers)

    def _redraw(self, free_centers: Floats) -> Floats:
        """Share the centres among the free clusters by their sizes.

        A small cluster that the limits allow keeps its own, since a sample could miss it, however far and costly it is.
        """
        problem, sizes = self._problem, self._free_sizes
        is_kept = (problem.limits.low <= sizes) & (sizes < tuning.SMALL_CLUSTER * problem.total_supply / self._k)
        is_kept &= np.cumsum(is_kept) <= self._k - problem.total_supply / problem.limits.high  # The rest must hold all.
        running = np.cumsum(np.where(is_kept[self._labels], 0, problem.supplies)[self._order])
        n_drawn = self._k - np.count_nonzero(is_kept)
        fractions = (np.arange(n_drawn) + self._rng.uniform(0.001, 0.999, n_drawn)) / n_drawn
        drawn = self._order[np.searchsorted(running, fractions * running[-1])]
        anchors = free_centers[self._labels[drawn]]
        seeds = anchors + tuning.seed_reach(self._n_features) * (problem.rows.matrix.take(drawn) - anchors)
        return np.vstack([free_centers[is_kept], _constrain(problem, seeds, anchors)])
