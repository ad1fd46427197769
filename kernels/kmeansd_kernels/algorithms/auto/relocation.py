"""Relocation: take centres from where they are missed least, and use them to split the clusters that gain most."""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.tuning import many_clusters as tuning


class Moves(NamedTuple):
    """Centre `removed[i]` leaves its rows, and takes half of those of `split[i]`."""

    removed: Indices
    split: Indices


NO_MOVES = Moves(np.empty(0, np.int64), np.empty(0, np.int64))


def choose_moves(sq_dists: Floats, weights: Floats, removal_costs: Floats, gains: Floats, neighbours: Labels) -> Moves:
    """Pair the cheapest removals with the best splits, for as long as a split gains more than its removal costs.

    `sq_dists` are those of each mean from the mean of its nearest neighbour.
    """
    # `removal_costs` suppose that no other centre moves. Ward's merge with the nearest one may be cheaper.
    nearest = neighbours[:, 1]
    both = weights + weights[nearest]
    merge_costs = sq_dists * weights * (weights[nearest] / np.where(both > 0, both, 1))
    costs = np.minimum(removal_costs, merge_costs)
    # A merge counts on its partner's moving, which it can do only once. In many columns, one is often nearest to many.
    needs_partner = removal_costs > tuning.MAX_MERGE_DISCOUNT * merge_costs
    n_tried = int(tuning.MAX_RELOCATED_SHARE * len(weights)) + np.count_nonzero(weights == 0)

    moves: dict[int, int] = {}
    frozen: set[int] = set()
    splittable = iter(np.argsort(-gains, kind="stable").tolist())
    for removed in np.argsort(costs, kind="stable")[:n_tried].tolist():
        has_rows = weights[removed] > 0
        if removed in frozen or (has_rows and nearest[removed] in moves):
            continue
        if needs_partner[removed] and nearest[removed] in frozen:
            continue
        split = next((other for other in splittable if other not in frozen and other != removed), None)
        if split is None or gains[split] <= costs[removed]:
            break
        moves[removed] = split
        frozen.update([removed, split], neighbours[removed, 1 : 1 + has_rows * tuning.FROZEN_NEIGHBOURS].tolist())
    return Moves(np.array(list(moves), np.int64), np.array(list(moves.values()), np.int64))


@kernel
def follow_moves(neighbours: Labels, moves: Moves) -> Labels:
    """Return the centres that are now near each old place: both halves of a split, and none that was removed.

    A list that grows short is padded with -1.
    """
    k, length = neighbours.shape
    followed, other_half, removed = np.full((k, length), -1, np.int32), np.full(k, -1), np.zeros(k, np.bool_)
    for move in range(len(moves.split)):
        other_half[moves.split[move]], removed[moves.removed[move]] = moves.removed[move], True
    for place in range(k):
        followed[place, 0], n_listed = place, 0  # No list may be empty.
        for center in neighbours[place]:
            if center >= 0 and not removed[center]:
                for half in (np.int64(center), other_half[center]):
                    if half >= 0 and n_listed < length:
                        followed[place, n_listed] = half
                        n_listed += 1
    return followed
