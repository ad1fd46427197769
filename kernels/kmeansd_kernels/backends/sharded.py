"""Several shards of rows that act as one, by adding up their results in a fixed order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.interface import Backend, Costs, Rows, Totals
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals, new_totals
from kmeansd_kernels.backends.shortlist import Shortlists, join_shortlists
from kmeansd_kernels.data.dense import DenseMatrix

Reply = TypeVar("Reply")
BELOW_ONE = np.nextafter(1.0, 0.0)


class ShardMap(Protocol):
    """Works like `map`, but may call `task` on several shards at once."""

    def __call__(self, task: Callable[[Rows], Reply], shards: Sequence[Rows], /) -> Iterable[Reply]: ...


class ShardedRows(Rows):
    """`shards` hold consecutive runs of `points`. Subsets are small, so `for_subsets` loads each as one piece."""

    def __init__(self, points: DenseMatrix, shards: Sequence[Rows], shard_map: ShardMap, for_subsets: Backend) -> None:
        super().__init__(points, shards[0].metric, shards[0].control)
        self._shards, self._shard_map, self._for_subsets = shards, shard_map, for_subsets
        self._starts = np.cumsum([0] + [shard.matrix.n_rows for shard in shards[:-1]])
        self._costs = np.full(len(shards), np.inf)

    def assign(self, centers: Floats) -> Totals:
        return _add_totals(self._map(lambda shard: shard.assign(centers)), centers)

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        totals = new_totals(*search.centers.shape)
        for reply in self._map(lambda shard: shard.assign_nearby(search)):
            for total, term in zip(totals, reply, strict=True):
                total += term
        return totals

    def find_neighbours(self, centers: Floats, n_neighbours: int) -> Labels:
        return self._shards[0].find_neighbours(centers, n_neighbours)

    def nearby_labels(self) -> Labels:
        return np.concatenate(list(self._map(lambda shard: shard.nearby_labels())))

    def shortlist(self, centers: Floats, prices: Floats, m: int) -> Shortlists:
        return join_shortlists(self._map(lambda shard: shard.shortlist(centers, prices, m)))

    def measure(self) -> Costs:
        return Costs(*np.sum(list(self._map(lambda shard: shard.measure())), axis=0))

    def labels(self) -> Labels:
        return np.concatenate(list(self._map(lambda shard: shard.labels())))

    def distances(self) -> Floats:
        return np.concatenate(list(self._map(lambda shard: shard.distances())))

    def reset_sq_dists(self, assigned: bool) -> float:
        return self._update_costs(lambda shard: shard.reset_sq_dists(assigned))

    def candidate_costs(self, candidates: Floats) -> Floats:
        return sum(self._map(lambda shard: shard.candidate_costs(candidates)), np.zeros(len(candidates)))

    def add_center(self, center: Floats) -> float:
        return self._update_costs(lambda shard: shard.add_center(center))

    def draw(self, fractions: Floats) -> Indices:
        costly = np.flatnonzero(self._costs)
        ends = np.cumsum(self._costs[costly])
        targets = fractions * ends[-1]
        positions = np.minimum(np.searchsorted(ends, targets, side="right"), len(costly) - 1)
        owners = costly[positions]
        within = np.clip((targets - np.append(0, ends)[positions]) / self._costs[owners], 0, BELOW_ONE)
        drawn: Indices = self._starts[owners] + self._route(owners, lambda shard, own: shard.draw(within[own]))
        return drawn

    def sq_dists_at(self, indices: Indices) -> Floats:
        owners, within = self._locate(indices)
        sq_dists: Floats = self._route(owners, lambda shard, own: shard.sq_dists_at(within[own]))
        return sq_dists

    def farthest(self) -> tuple[int, float]:
        weights = self.matrix.weights
        replies = zip(self._starts, self._map(lambda shard: shard.farthest()), strict=True)
        found = [(int(start) + row, sq_dist) for start, (row, sq_dist) in replies]
        return max(found, key=lambda each: each[1] if weights is None or weights[each[0]] > 0 else -1)

    def subset(self, indices: Indices, weights: Floats | None) -> Rows:
        return self._for_subsets.load(self.matrix.subset(indices, weights), self.metric, self.control)

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def _map(self, task: Callable[[Rows], Reply]) -> Iterable[Reply]:
        return self._shard_map(task, self._shards)

    def _locate(self, indices: Indices) -> tuple[Indices, Indices]:
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        return owners, indices - self._starts[owners]

    def _sample_totals_by_shard(self, indices: Indices, centers: Floats) -> Totals:
        """Do `sample_totals` with no copy of the sample, for shards that can take their own part of it."""
        owners, within = self._locate(indices)
        own = self._group_by_shard(owners)
        replies = self._shard_map(lambda shard: shard.sample_totals(within[own[shard]], centers), list(own))
        return _add_totals(replies, centers)

    def _group_by_shard(self, owners: Indices) -> dict[Rows, Indices]:
        return {self._shards[owner]: np.flatnonzero(owners == owner) for owner in np.unique(owners)}

    def _update_costs(self, task: Callable[[Rows], float]) -> float:
        self._costs = np.array(list(self._map(task)))
        return float(self._costs.sum())

    def _route(self, owners: Indices, task: Callable[[Rows, Indices], Numbers]) -> Numbers:
        """Call `task` on each shard with the positions in `owners` that name it, and put the results back in order."""
        if not len(owners):
            return np.empty(0, np.int64)
        own = self._group_by_shard(owners)
        replies = np.concatenate(list(self._shard_map(lambda shard: task(shard, own[shard]), list(own))))
        return replies[np.argsort(np.concatenate(list(own.values())))]


def _add_totals(replies: Iterable[Totals], centers: Floats) -> Totals:
    sums, weights, moved, tied = np.zeros(centers.shape), np.zeros(len(centers)), 0, 0
    for totals in replies:
        sums += totals.sums
        weights += totals.weights
        moved, tied = moved + totals.moved, tied + totals.tied
    return Totals(sums, weights, moved, tied, totals.origin_spacing)
