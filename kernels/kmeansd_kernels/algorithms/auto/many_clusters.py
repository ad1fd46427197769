"""`auto` with many clusters: a two-level start, epochs that search only nearby centres, and then exact labels.

In an epoch a row is compared with the centres nearest its own. Three things take the epochs lower than Lloyd goes:
- Centres are relocated, from where they are cheap to where they are needed.
- A penalty on the row's own centre makes rows near a border cross it. It is annealed to nothing.
- Centres are over-relaxed: they move past their means.

With a raised `max_iter`, the last epochs keep some penalty, and their means are averaged (Polyak-Ruppert averaging).
A row on a border then counts for both sides, so the centres fit new rows better.
Where single rows make up much of a cluster's cost, `refinement.py` follows the epochs. With small clusters of wide
rows, it also takes the place of half of them.
"""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.auto.refinement import Gains, refine
from kmeansd_kernels.algorithms.auto.relocation import NO_MOVES, Moves, choose_moves, follow_moves
from kmeansd_kernels.algorithms.auto.two_level import Start, seed_in_two_levels
from kmeansd_kernels.algorithms.context import FitContext, History, Solution
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import add_missing_centers
from kmeansd_kernels.algorithms.lloyd import assign_rows, run_lloyd
from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.backends.center_arrays import CenterArrays
from kmeansd_kernels.backends.host import is_on_device
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals
from kmeansd_kernels.backends.reference import DeviceArray
from kmeansd_kernels.backends.small import is_small
from kmeansd_kernels.config import Config
from kmeansd_kernels.tuning import many_clusters as tuning


class Clusters(NamedTuple):
    """What an epoch found. Its vectors stay where the back end wants them: see `CenterArrays`."""

    means: DeviceArray  # (k, n_features); under cosine, at unit length
    relaxed: DeviceArray  # (k, n_features): the means, over-relaxed
    axes: DeviceArray  # (k, n_features): each cluster's principal axis, one step of power iteration further on
    axis_costs: Floats  # (k,): the cost along that axis


class Plan(NamedTuple):
    n_epochs: int  # at least
    n_averaged: int  # of those
    n_neighbours: int
    gains: Gains | None  # None if no refinement is to follow


class Epoch(NamedTuple):
    means: DeviceArray
    pass_seconds: float  # how long an exact pass should take


def has_many_clusters(n_rows: int, n_features: int, k: int, config: Config) -> bool:
    """Small jobs can afford the longer search that fewer clusters get."""
    has_usual_start = config.algorithm == "auto" and isinstance(config.init, str) and config.init == "k-means++"
    min_k = tuning.count_min_clusters(n_features, n_rows / k)
    return has_usual_start and min_k <= k < n_rows and not is_small(n_rows, n_features, k)


def _get_effort(config: Config) -> int | None:
    """A `max_iter` asks for that many epochs, but in a brief search it is only a limit."""
    return None if config.brief_search else config.max_iter


def run_many_clusters(context: FitContext, k: int) -> Solution:
    rows, config, matrix, arrays = context.rows, context.config, context.matrix, CenterArrays(context.rows.centers_xp)
    if not rows.has_time():
        return run_lloyd(context, add_missing_centers(context, np.empty((0, matrix.n_features)), k))
    rows.control.report("seeding", 0, 1)
    start = seed_in_two_levels(context, k)
    plan = _make_plan(context, start)
    max_iter = config.max_iter or plan.n_epochs + int(tuning.LLOYD_WORK / matrix.pass_work(k))

    # Epochs count as iterations, but a low `max_iter` does not cut them short: earlier ones count as the start.
    keeps_path = config.history or config.max_snapshots
    path: deque[Floats] = deque(maxlen=max_iter + 1 if keeps_path else 1)
    for n_done, epoch in enumerate(_run_epochs(context, start, plan)):
        path.append(arrays.download(epoch.means) if keeps_path else epoch.means)
        n_iter = min(n_done, max_iter)
    guesses, centers = rows.nearby_labels(), arrays.download(path.pop())
    if plan.gains:
        refined = refine(context, centers, plan.gains, epoch.pass_seconds)
        centers = arrays.download(_constrain(context, arrays.upload(refined), arrays.upload(centers)))
    history = History(context, path.popleft() if path else centers)
    while path:
        history.record(path.popleft(), assigned=False)

    rows.start_from_labels(guesses)
    centers, totals, _ = assign_rows(context.with_config(empty="reseed"), centers)
    if n_iter:
        history.record(centers, n_iter - history.n_iter)
    if n_iter < max_iter and not rows.control.ran_out:
        return run_lloyd(context.with_config(max_iter=max_iter), centers, history=history, after_search=True)
    return Solution(centers, totals, rows.labels(), history, "max_iter")


def _make_plan(context: FitContext, start: Start) -> Plan:
    """A GPU keeps all its epochs, since Hartigan's method would run on the CPU."""
    shape = n_rows, n_features, k = context.matrix.n_rows, context.matrix.n_features, len(start.centers)
    max_iter = _get_effort(context.config)
    unevenness, expected_gain = start.granularity * n_rows / k, tuning.GAIN_PER_GRANULARITY * start.granularity
    if context.rows.centers_xp is np and tuning.has_small_wide_clusters(*shape, max_iter):
        gains = Gains(expected_gain, tuning.MIN_GAIN_FOR_SMALL_CLUSTERS)
        return Plan(tuning.EPOCHS_FOR_SMALL_CLUSTERS, 0, tuning.NEIGHBOURS_FOR_SMALL_CLUSTERS, gains)
    is_refined = tuning.is_worth_refining(*shape, start.granularity, is_on_device(context.rows))
    return Plan(
        tuning.count_epochs(*shape, max_iter),
        tuning.count_averaged_epochs(*shape, max_iter),
        tuning.count_neighbours(n_features, k, max_iter, unevenness),
        Gains(expected_gain, tuning.require_gain(max_iter)) if is_refined else None,
    )


def _run_epochs(context: FitContext, start: Start, plan: Plan) -> Iterator[Epoch]:
    """Yield the means after the start, and after each epoch that there is time for."""
    rows, matrix, arrays = context.rows, context.matrix, CenterArrays(context.rows.centers_xp)
    k, (n_epochs, n_averaged, n_neighbours, _) = len(start.centers), plan
    n_final, averaged_weights = max(n_averaged, tuning.FINAL_EPOCHS), np.zeros(k)
    min_penalty = tuning.averaged_penalty(matrix.n_rows, k) if n_averaged else 0.0
    centers = _constrain(context, arrays.upload(start.centers), arrays.upload(matrix.take(context.draw_rows(1))))
    search = NearbySearch(centers, start.candidates, 1.0, _draw_axes(context, k), restart=True)
    neighbours = np.empty((k, 0), np.int32)

    last_epoch = n_epochs
    for epoch in itertools.count():
        rows.control.report("searching", min(epoch, n_epochs), n_epochs)
        began = time.monotonic()
        totals = rows.assign_nearby(search)
        epoch_seconds = time.monotonic() - began
        # About half of an epoch goes into distances, and the exact pass that must follow computes them all.
        pass_seconds = epoch_seconds * k / (2 * n_neighbours)
        clusters = _summarize(context, search, totals)
        if epoch <= last_epoch - n_averaged:
            means = clusters.means
        else:
            averaged_weights += totals.weights
            shares = totals.weights / np.where(averaged_weights > 0, averaged_weights, 1)
            means = _constrain(context, means + arrays.scale(clusters.means - means, shares), means)
        yield Epoch(means, pass_seconds)
        if epoch == last_epoch or not rows.control.has_time(epoch_seconds + pass_seconds):
            return

        moves = NO_MOVES
        if 0 < epoch < last_epoch - n_final:
            gains = tuning.SPLIT_GAIN * clusters.axis_costs
            to_nearest = _measure_to(context, clusters.means, neighbours[:, 1])
            moves = choose_moves(to_nearest, totals.weights, totals.removal_costs, gains, neighbours)
            if (gains[moves.split] > tuning.LARGE_GAIN * totals.costs.mean()).any():  # More such splits may remain.
                last_epoch = min(max(last_epoch, epoch + tuning.EPOCHS_AFTER_LARGE_GAIN + n_final), tuning.MAX_EPOCHS)
        centers = _relocate(context, clusters, totals.weights, moves)
        near_old_places = follow_moves(neighbours, moves) if epoch else neighbours
        if tuning.renews_neighbours(epoch):
            neighbours = rows.find_neighbours(centers, n_neighbours)
        else:
            neighbours = _list_near_new_places(near_old_places, moves)
        candidates = neighbours.copy()
        if epoch:  # The rows of a removed centre are still where it was.
            candidates[moves.removed] = near_old_places[moves.removed]
        annealing = max(1 - epoch / (n_epochs - 1), 0)
        penalty = tuning.own_center_penalty(_measure_margin(totals), n_averaged > 0) * annealing
        search = NearbySearch(centers, candidates, 1 + max(penalty, min_penalty), clusters.axes, restart=False)


def _summarize(context: FitContext, search: NearbySearch, totals: NearbyTotals) -> Clusters:
    arrays = CenterArrays(context.rows.centers_xp)
    steps = arrays.divide(totals.residuals, totals.weights)
    means = _constrain(context, search.centers + steps, search.centers)
    relaxed = means - search.centers
    is_trend = arrays.dot(relaxed, relaxed) * totals.weights < tuning.MAX_RELAXED_SHIFT * totals.costs
    relaxed = arrays.scale(relaxed, is_trend * (0.0 if search.restart else tuning.OVER_RELAXATION))
    relaxed += means
    # The moments are taken about the means, and as shares of the cost, so that their squares stay in range.
    moments = totals.moments - arrays.scale(totals.residuals, arrays.dot(steps, search.axes))
    axes, axis_shares = arrays.normalize(arrays.divide(moments, totals.costs), search.axes, 0)
    return Clusters(means, relaxed, axes, axis_shares * totals.costs)


def _measure_to(context: FitContext, means: DeviceArray, others: Labels) -> Floats:
    """Return each mean's squared distance from one other."""
    arrays = CenterArrays(context.rows.centers_xp)
    steps = means - means[arrays.upload(others)]
    return arrays.dot(steps, steps)


def _relocate(context: FitContext, clusters: Clusters, weights: Floats, moves: Moves) -> DeviceArray:
    """Return the next centres. The two halves of a split cluster also get a new axis."""
    arrays, centers = CenterArrays(context.rows.centers_xp), clusters.relaxed
    if len(moves.split):
        removed, split = map(arrays.upload, moves)
        reach = tuning.SPLIT_REACH * np.sqrt(clusters.axis_costs[moves.split] / weights[moves.split])
        offsets = arrays.scale(clusters.axes[split], reach)
        centers[removed], centers[split] = clusters.means[split] + offsets, clusters.means[split] - offsets
        clusters.axes[removed] = clusters.axes[split] = _draw_axes(context, len(split))
    return _constrain(context, centers, clusters.means)


def _list_near_new_places(near_old_places: Labels, moves: Moves) -> Labels:
    """A split cluster's list begins with its two halves. The new half takes the same list, with itself first."""
    neighbours = near_old_places.copy()
    neighbours[moves.removed] = neighbours[moves.split]
    neighbours[moves.removed, 0], neighbours[moves.removed, 1] = moves.removed, moves.split
    return neighbours


def _measure_margin(totals: NearbyTotals) -> float:
    """Return what the typical cluster would cost to remove, as a share of its own cost, up to 1."""
    margins = np.minimum(totals.removal_costs, totals.costs) / np.where(totals.costs > 0, totals.costs, 1)
    return float(np.median(margins))


def _constrain(context: FitContext, centers: DeviceArray, fallback: DeviceArray) -> DeviceArray:
    """Under cosine, bring the centres to unit length. One that has no direction takes its fallback."""
    if not context.rows.metric.spherical:
        return centers
    return CenterArrays(context.rows.centers_xp).normalize(centers, fallback, 1e-6)[0]


def _draw_axes(context: FitContext, n_axes: int) -> DeviceArray:
    arrays = CenterArrays(context.rows.centers_xp)
    axes = arrays.upload(context.rng.random((n_axes, context.matrix.n_features)) - 0.5)
    return arrays.normalize(axes, axes, 0)[0]
