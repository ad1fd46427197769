"""`auto` on sparse rows: Hartigan's method from too many clusters, of which the cheapest to lose are then removed.

A sparse row makes up much of its own centre in its own columns, which holds it there under Lloyd's rule. Hartigan's
rule leaves the row out of its mean (Slonim, Aharoni and Crammer, "Hartigan's k-means versus Lloyd's k-means", 2013).
k-means++ is a poor start here, since every row is about as far from a given one as any other is.
"""

import time

import numpy as np

from kmeansd_kernels.algorithms.context import COST_ROUNDING, FitContext, Solution
from kmeansd_kernels.algorithms.init import init_centers
from kmeansd_kernels.algorithms.init.coreset import build_coreset
from kmeansd_kernels.algorithms.init.kmeans_plus_plus import add_missing_centers
from kmeansd_kernels.algorithms.lloyd import run_lloyd
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.backends.host import Partition, PassOutcome, open_partition
from kmeansd_kernels.tuning import sparse as tuning


def run_sparse_auto(context: FitContext, k: int) -> Solution:
    if k in (1, context.matrix.n_rows) or not isinstance(context.config.init, str) or not context.rows.has_time():
        return run_lloyd(context, init_centers(context, k))
    control, began = context.rows.control, time.monotonic()
    control.report("searching", 0, 1)
    # With one rough centre the coreset still keeps far rows, and takes no seeding.
    rough_center = context.rows.take(context.draw_rows(1))
    coreset = build_coreset(context, tuning.search_rows(context.matrix.n_rows, k), k, rough_center)
    # A pass over all the rows must follow. Building the coreset took one with a single centre.
    with control.reserving((time.monotonic() - began) * (1 + k / tuning.CENTERS_TO_DOUBLE_A_PASS)):
        partition = _search(coreset, k)
        if coreset.matrix.n_rows < context.matrix.n_rows and control.has_time():
            partition = partition.extend_to(context.rows)
        _converge(context, partition)
    return run_lloyd(context, add_missing_centers(context, partition.expand_means(), k), after_search=True)


def refit_sample(context: FitContext, centers: Floats, starts_afresh: bool) -> Floats:
    """Return the better of the minima from these centres and, if asked for, from a fresh search."""
    context.rows.assign(centers)
    partitions = [open_partition(context.rows, context.rows.labels())]
    if starts_afresh:
        partitions.append(_search(context.with_config(init="k-means++"), len(centers)))
    for partition in partitions:
        _converge(context, partition)
    return min(partitions, key=lambda partition: partition.measure_rows().sum()).expand_means()


def _search(context: FitContext, k: int) -> Partition:
    n_rows = len(context.list_positive_weight_rows())
    n_grown = min(tuning.count_grown_clusters(k), n_rows)
    if context.config.init == "k-means++":
        labels = context.rng.permutation(context.matrix.n_rows) % max(n_grown // 2, 1)
        partition = open_partition(context.rows, labels)
    else:
        context.rows.assign(init_centers(context, k))
        partition = open_partition(context.rows, context.rows.labels())
    costs = partition.measure_rows()
    _add_clusters(context, partition, costs, n_grown)
    last_pass = _descend_and_remove(context, partition, k)
    n_rounds = tuning.count_rounds(context.matrix.pass_work(n_grown), k, last_pass.cost, float(costs.sum()))
    if n_rounds > 1 and not context.config.brief_search:
        _improve(context, partition, k, min(tuning.count_regrown_clusters(k), n_rows), n_rounds - 1)
    return partition


def _improve(context: FitContext, partition: Partition, k: int, n_grown: int, n_rounds: int) -> None:
    """Each round adds clusters and removes as many. It is kept if it lowers the cost."""
    costs, n_failed = partition.measure_rows(), 0
    for _ in range(n_rounds):
        if n_failed == tuning.PATIENCE or not costs.any() or not context.rows.has_time():
            break
        labels = partition.labels.copy()
        _add_clusters(context, partition, costs, n_grown)
        _descend_and_remove(context, partition, k)
        if (found := partition.measure_rows()).sum() < costs.sum() * (1 - COST_ROUNDING):
            costs, n_failed = found, 0
        else:
            n_failed += 1
            partition.relabel(labels)


def _add_clusters(context: FitContext, partition: Partition, costs: Floats, k: int) -> None:
    """Draw rows by cost, and give each a cluster of its own. Joining one costs a row only half its squared distance."""
    if k > partition.k and costs.any():
        running, labels = np.cumsum(costs), partition.labels.copy()
        drawn = running.searchsorted(context.rng.random(k - partition.k) * running[-1], side="right")
        labels[drawn.clip(max=len(labels) - 1)] = np.arange(partition.k, k)
        partition.relabel(labels)


def _descend_and_remove(context: FitContext, partition: Partition, k: int) -> PassOutcome:
    # Similar rows are often stored together, so in their own order the first few kinds would take every cluster.
    order = context.rng.permutation(len(partition.labels))
    for _ in range(tuning.PASSES_AFTER_ADDING):
        moves, order = partition.move_rows(order), np.arange(len(order))
    while partition.k > k:
        n_kept = max(k, int(tuning.KEPT_SHARE * partition.k))
        if not context.rows.has_time():  # The pass was cut short, so its costs say little.
            heaviest = np.argsort(-partition.cluster_weights, kind="stable")
            is_kept, heirs = heaviest.argsort() < k, np.full(partition.k, heaviest[0])
        else:
            heirs = _find_heirs(partition)
            is_kept = _choose_kept(moves.removal_costs, heirs, n_kept)
        moved = np.where(is_kept[partition.next_best], partition.next_best, heirs[partition.labels])
        partition.relabel(np.where(is_kept[partition.labels], partition.labels, moved))
        moves = partition.move_rows(order)
    return moves


def _find_heirs(partition: Partition) -> Indices:
    """Return, for each cluster, the other one that most of its rows would go to."""
    k, leaving = partition.k, partition.labels != partition.next_best
    pairs, counts = np.unique(
        partition.labels[leaving] * np.int64(k) + partition.next_best[leaving], return_counts=True
    )
    pairs, heirs = pairs[np.argsort(counts, kind="stable")], (np.arange(k) + 1) % k
    heirs[pairs // k] = pairs % k  # The last value for a cluster is the one that stays.
    return heirs


def _choose_kept(removal_costs: Floats, heirs: Indices, n_kept: int) -> Numbers:
    """Remove the cheapest clusters, but not their heirs: each half of a split group is cheap while the other stays."""
    is_kept, is_heir, n_left = np.ones(len(heirs), np.bool_), np.zeros(len(heirs), np.bool_), len(heirs)
    for cluster in np.argsort(removal_costs, kind="stable")[: 2 * (len(heirs) - n_kept) - 1]:
        if n_left > n_kept and not is_heir[cluster] and is_kept[heirs[cluster]]:
            is_kept[cluster], is_heir[heirs[cluster]], n_left = False, True, n_left - 1
    return is_kept


def _converge(context: FitContext, partition: Partition) -> None:
    order = np.arange(len(partition.labels))
    for _ in range(tuning.MAX_PASSES):
        moves = partition.move_rows(order)
        if moves.gain <= tuning.MIN_PASS_GAIN * moves.cost:
            break
