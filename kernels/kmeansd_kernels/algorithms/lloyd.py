"""Lloyd's algorithm (`algorithm=batch`). S. Lloyd, "Least squares quantization in PCM", 1982.

An iteration updates the centres and then assigns each row to its nearest. `online`, `medians` and `medoids` run the
same loop with update rules of their own.

A *step* is an iteration, and a *pass* is one sweep over all the rows. The *cost* is what the algorithm minimises, which
for k-means is the inertia. `rows` is the data as a back end holds it, with the labels of its last assignment.
"""

import math
import time
from collections.abc import Callable

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, History, Solution
from kmeansd_kernels.algorithms.members import drop_duplicates, find_nearest_members, load_with_sq_dists, pick_farthest
from kmeansd_kernels.algorithms.sklearn_rules import VarianceTolerance, find_ties, move_after_ties, move_and_relocate
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.host import load_subset
from kmeansd_kernels.backends.interface import UNIT_ROUNDING, Steps, Totals
from kmeansd_kernels.backends.means import cluster_means
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.result import Stop
from kmeansd_kernels.tuning import algorithms as tuning

# An update rule takes the centres and the totals of their assignment. It returns new centres and the centre shift.
# The shift is in the units of the cost: for means, it sums each cluster's weight times its centre's squared move.
# It is infinite if time ran out midway.
UpdateRule = Callable[[FitContext, Floats, Totals], tuple[Floats, float]]


def move_to_means(context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
    return cluster_means(centers, totals, context.rows.metric.spherical)


class _CostTolerance:
    """A run has converged once the shift is below `tol` times the cost, which takes a pass to measure.

    The cost only falls, so an old threshold is too high, and is measured again only when a shift is below it.
    """

    def __init__(self, context: FitContext) -> None:
        self._context = context
        self.min_shift = math.inf if context.config.tol else 0.0  # No larger shift can meet it.

    def is_met(self, centers: Floats, new_centers: Floats, shift: float) -> bool:
        if shift < self.min_shift:
            self.min_shift = self._context.config.tol * self._context.measure_cost()
        return shift < self.min_shift


def run_lloyd(
    context: FitContext,
    centers: Floats,
    update: UpdateRule = move_to_means,
    history: History | None = None,
    after_search: bool = False,
) -> Solution:
    """Iterate until the shift is within the tolerance, or iterations or time run out.

    Given a `history`, this continues that run.
    `after_search` says that `auto` may have left labels on the rows, so the first assignment counts every row as moved.
    """
    rows, config = context.rows, context.config
    history = history or History(context, centers)
    # Iterations can be delegated to the back end, with no Python between them, if they use means and are not recorded.
    may_delegate = update is move_to_means and not history.keeps_centers and not config.reports_cost
    tol = _CostTolerance(context) if config.shift_tol is None else VarianceTolerance(context, config.shift_tol)
    follows_sklearn = config.empty == "relocate"
    tied = find_ties(context, centers) if follows_sklearn else None
    began = time.monotonic()
    delegates_at_once = may_delegate and tol.min_shift < math.inf and tied is None
    max_delegated = config.iteration_limit - history.n_iter if delegates_at_once else 0
    centers, totals, n_delegated = assign_rows(context, centers, max_delegated, tol.min_shift)
    history.measure_start(centers)
    if n_delegated:
        history.record(centers, n_delegated)
    elif after_search or follows_sklearn:  # The stop reason must not depend on labels that a back end still held.
        totals = totals._replace(moved=context.matrix.n_rows)

    def finish(stopped: Stop) -> Solution:
        return Solution(centers, totals, rows.labels(), history, stopped)

    while history.n_iter < config.iteration_limit:
        if config.reports_cost:
            rows.control.report("iterating", history.n_iter, config.iteration_limit, context.measure_cost())
        if tied is not None and not history.n_iter:
            new_centers, shift = move_after_ties(context, centers, totals, tied)
        elif follows_sklearn and not totals.weights.all():
            new_centers, shift = move_and_relocate(context, centers, totals)
        else:
            new_centers, shift = update(context, centers, totals)
        if shift == 0:
            history.record(centers)
            return finish("centroids_unchanged" if totals.moved else "labels_unchanged")
        # The rows must end up assigned to the centres returned, so the centres move only if another pass fits in.
        pass_seconds = (time.monotonic() - began) / (1 + n_delegated)
        if not rows.control.has_time(tuning.PASS_TIME_MARGIN * pass_seconds):
            return finish("time_limit")
        began = time.monotonic()
        converged = tol.is_met(centers, new_centers, shift)
        max_delegated = config.iteration_limit - history.n_iter - 1 if may_delegate and not converged else 0
        centers, totals, n_delegated = assign_rows(context, new_centers, max_delegated, tol.min_shift)
        history.record(centers, 1 + n_delegated)
        if converged:
            return finish("centroids_unchanged")
    return finish("max_iter")


def assign_rows(context: FitContext, centers: Floats, max_steps: int = 0, min_shift: float = 0.0) -> Steps:
    """Assign the rows, delegate up to `max_steps` Lloyd iterations to the back end, and apply the `empty` policy.

    Fewer centres may be returned: under `drop`, or under `reseed` if there are too few distinct rows.
    """
    rows, policy = context.rows, context.config.empty
    if rows.metric.spherical:
        centers = _equate_duplicate_directions(centers)
    max_seconds = min(tuning.SECONDS_BETWEEN_CHECKS, max(rows.control.seconds_left / 4, 0.0))
    centers, totals, n_steps = rows.lloyd_steps(centers, max_steps, min_shift, max_seconds)
    while policy not in ("keep", "relocate") and np.count_nonzero(totals.weights) < len(centers):
        centers = _replace_empty(context, centers, totals)
        totals = rows.assign(centers)
    return Steps(centers, totals, n_steps)


def _replace_empty(context: FitContext, centers: Floats, totals: Totals) -> Floats:
    """Move the centres that have no rows onto far rows, or drop them."""
    empty, policy = np.flatnonzero(totals.weights == 0), context.config.empty
    if policy == "error":
        raise BadDataError(f"Cluster {empty[0]} has no rows, and empty=error. Try empty=reseed or another start.")
    seeds = _pick_far_rows(context, centers, len(empty)) if policy == "reseed" else centers[:0]
    if not len(seeds):
        return np.delete(centers, empty, axis=0)
    centers = centers.copy()
    centers[empty[: len(seeds)]] = seeds
    if not context.rows.has_time():  # There is no time for another round of reseeding.
        _prevent_new_empties(context, centers, np.flatnonzero(totals.weights))
    return centers


def _pick_far_rows(context: FitContext, centers: Floats, n_wanted: int) -> Floats:
    """Return up to `n_wanted` distinct rows that are far from the centres and from each other."""
    rows = context.rows
    if rows.reset_sq_dists(assigned=True) == 0:
        return centers[:0]
    # A pick among all the rows would take a pass, so the candidates are the farthest row and a few drawn by D².
    n_draws = n_wanted * tuning.RESEED_CANDIDATES_PER_CENTER
    drawn = np.append(rows.farthest()[0], rows.draw((np.arange(n_draws) + 0.5) / n_draws))
    epsilon = UNIT_ROUNDING**2 if rows.metric.spherical else 0.0  # A row within this squared distance is on a centre.
    picked = (
        pick_farthest(load_with_sq_dists(rows, drawn, centers), n_wanted, epsilon) if rows.has_time() else centers[:0]
    )
    if len(picked) == n_wanted or rows.has_time():
        return picked
    # With no time left, the rest are taken all at once, though they may lie close together.
    sq_dists = rows.sq_dists_at(drawn)
    farthest = np.argsort(-sq_dists, kind="stable")[: np.count_nonzero(sq_dists > epsilon)]
    return drop_duplicates(np.vstack([picked, rows.take(drawn[farthest])]))[:n_wanted]


def _prevent_new_empties(context: FitContext, centers: Floats, occupied: Indices) -> None:
    """Change `centers` in place, so that the reseeded ones empty none of the `occupied` clusters.

    A centre that would lose even its nearest row is moved onto that row.
    """
    rows = context.rows
    nearest = find_nearest_members(rows.labels(), rows.distances(), context.matrix.weights)
    nearest_rows, at_risk = load_subset(rows, nearest, None, len(centers)), np.ones(len(occupied), np.bool_)
    while True:
        nearest_rows.assign(centers)
        if not (lost := at_risk & (nearest_rows.labels() != occupied)).any():
            return
        centers[occupied[lost]], at_risk[lost] = rows.take(nearest[lost]), False


def _equate_duplicate_directions(centers: Floats) -> Floats:
    """Make unit centres that differ only by rounding equal, so that one takes all their rows and the rest are empty."""
    # Duplicates are neighbours when projected onto any line. The sines give a fixed line that favours no column.
    positions = np.einsum("ij,j", centers, np.sin(np.arange(1, centers.shape[1] + 1)))
    order, centers = positions.argsort(), centers.copy()
    close = np.flatnonzero(np.diff(positions[order]) <= UNIT_ROUNDING * centers.shape[1])
    for first, second in zip(order[close], order[close + 1], strict=True):
        if np.linalg.norm(centers[first] - centers[second]) <= UNIT_ROUNDING:
            centers[second] = centers[first]
    return centers
