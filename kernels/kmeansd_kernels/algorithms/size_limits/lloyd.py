"""One run under limits: a start, Lloyd's iterations with optimal assignments, and then a label for each whole row."""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, History, Solution, convert_distances
from kmeansd_kernels.algorithms.size_limits.arcs import round_flows
from kmeansd_kernels.algorithms.size_limits.assignment import Assignment, assign, make_optimal
from kmeansd_kernels.algorithms.size_limits.limits import Limits, Load
from kmeansd_kernels.algorithms.size_limits.packing import improve_packing, pack_rows
from kmeansd_kernels.algorithms.size_limits.problem import merge_duplicates, pose_problem
from kmeansd_kernels.algorithms.size_limits.search import Search, move_centers
from kmeansd_kernels.algorithms.size_limits.ties import break_ties
from kmeansd_kernels.algorithms.sklearn_rules import VarianceTolerance
from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.host import measure_by_label, sum_by_label
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.metric import METRICS
from kmeansd_kernels.result import Stop
from kmeansd_kernels.tuning import size_limits as tuning


class LimitedLloyd:
    def __init__(self, context: FitContext, load: Load, limits: Limits, k: int) -> None:
        self._context, self._load, self._k = context, load, k
        self._weights = np.ones(load.n_rows) if load.weights is None else load.weights
        self._exact, self._merged_into, self._firsts = merge_duplicates(context.rows, self._weights, limits, k)
        # Until the last assignment, no cluster is left empty.
        least_size = min(load.least_size, load.total / k)
        self._problem = self._exact.with_limits(Limits(max(limits.low, least_size), limits.high))

    def run(self, centers: Floats, free_labels: Labels, is_given: bool) -> Solution | None:
        """Return None if no way is found to meet limits on weight."""
        context, problem, shape = self._context, self._problem, (len(self._firsts), *centers.shape)
        search, max_iter = (
            Search(problem, free_labels[self._firsts], self._k, context.rng),
            context.config.iteration_limit,
        )
        with context.rows.control.reserving(tuning.estimate_exact_seconds(*shape)):
            if context.config.algorithm == "auto" and not is_given:
                start, max_iter = (
                    search.find_centers(centers),
                    context.config.max_iter or tuning.count_iterations(*shape),
                )
            else:
                centers = centers if is_given else search.choose_start(centers)
                start = make_optimal(
                    problem, assign(problem, centers, search.estimate_prices(centers, np.zeros(self._k)))
                )
            history = History(context, start.centers)
            self._record(history, start, n_steps=0)
            assignment, stopped = self._iterate(start, search, history, max_iter)
        if problem.limits != self._exact.limits:
            assignment = self._lift_least_size(assignment)
        return self._finish(assignment, history, stopped)

    def _iterate(
        self, assignment: Assignment, search: Search, history: History, max_iter: int
    ) -> tuple[Assignment, Stop]:
        """The first assignment may be rough. The one returned is optimal."""
        problem, config = self._problem, self._context.config
        stopped: Stop | None = None
        by_variance = None if config.shift_tol is None else VarianceTolerance(self._context, config.shift_tol)
        while not stopped:
            if not problem.rows.has_time():
                return make_optimal(problem, assignment), "time_limit"
            centers, prices, shift = move_centers(problem, assignment)
            cost = assignment.cost
            if shift <= tuning.NO_SHIFT * cost and assignment.is_feasible:
                stopped = "labels_unchanged"
            elif by_variance.is_met(assignment.centers, centers, shift) if by_variance else shift < config.tol * cost:
                stopped = "centroids_unchanged"
            elif history.n_iter + 1 >= max_iter:
                stopped = "max_iter"
            if shift > tuning.LARGE_SHIFT * cost:
                prices = search.estimate_prices(centers, prices)
            assignment = make_optimal(problem, assign(problem, centers, prices, assignment))
            self._record(history, assignment, n_steps=1)
        return assignment, stopped

    def _lift_least_size(self, assignment: Assignment) -> Assignment:
        """Only a cluster with a price below 0 was held up by it."""
        if assignment.prices.min() >= 0:
            return assignment
        prices = assignment.prices.clip(0) if not self._exact.limits.low else assignment.prices
        return make_optimal(self._exact, assign(self._exact, assignment.centers, prices, assignment))

    def _record(self, history: History, assignment: Assignment, n_steps: int) -> None:
        distances = None
        if self._context.config.history:
            sq_dists = round_flows(assignment.arcs, self._merged_into, self._weights)[1]
            distances = convert_distances(np.sqrt(sq_dists), self._context.rows.metric)
        if n_steps:
            history.record(assignment.centers, distances=distances)
        self._amend_last_entry(history, assignment.centers, assignment.prices, distances)

    def _amend_last_entry(self, history: History, centers: Floats, prices: Floats, distances: Floats | None) -> None:
        for entry in history.entries[-1:]:
            entry.centers, entry.prices = centers.copy(), prices
            if self._context.config.history:
                entry.summed_distance = self._context.sum_distances(distances)[0]

    def _finish(self, assignment: Assignment, history: History, stopped: Stop) -> Solution | None:
        rows, weights = self._context.rows, self._context.matrix.weights
        labels, sq_dists = round_flows(assignment.arcs, self._merged_into, self._weights)
        if self._load.weights is None:
            centers, prices, distances = assignment.centers, break_ties(self._exact, assignment), np.sqrt(sq_dists)
        elif packed := self._pack(assignment, labels):
            centers, prices, labels = packed
            distances = measure_by_label(rows, labels, centers, METRICS["euclidean"])
        else:
            return None
        distances = convert_distances(distances, rows.metric)
        self._amend_last_entry(history, centers, prices, distances)
        totals = Totals(np.zeros(centers.shape), np.asarray(np.bincount(labels, weights, self._k), np.float64), 0, 0)
        return Solution(centers, totals, labels, history, stopped, prices=prices, distances=distances)

    def _pack(self, assignment: Assignment, rounded: Labels) -> tuple[Floats, Floats, Labels] | None:
        """Where rows are heavy, whole ones have other means than split ones had, and the centres follow them."""
        rows, centers = self._context.rows, assignment.centers
        whole = pose_problem(rows, None, self._weights, self._problem.limits, self._k)
        split_sizes = np.asarray(np.bincount(assignment.arcs.clusters, assignment.arcs.flows, self._k), np.float64)
        if (labels := pack_rows(whole, centers, assignment.prices, rounded, split_sizes)) is None:
            return None
        for _ in range(tuning.MAX_PACKED_ITERATIONS):
            means, shift = cluster_means(
                centers, sum_by_label(rows, labels, centers, self._weights), rows.metric.spherical
            )
            if shift <= tuning.PACKED_TOL * assignment.cost or not rows.has_time():
                break
            centers = means
            improve_packing(whole, centers, assignment.prices, labels)
        if centers is not assignment.centers:
            assignment = make_optimal(self._exact, assign(self._exact, centers, assignment.prices, assignment))
        prices = break_ties(self._exact, assignment)
        if not self._weights.all():
            labels = np.where(self._weights > 0, labels, whole.rows.shortlist(centers, prices, 1).labels[:, 0])
        return centers, prices, labels
