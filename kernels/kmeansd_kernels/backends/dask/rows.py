"""Rows on a Dask cluster, as the calling process sees them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from operator import methodcaller
from typing import Any

import numpy as np
from distributed import Future

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.backends.dask import shard
from kmeansd_kernels.backends.dask.cluster import Cluster
from kmeansd_kernels.backends.dask.shard import Call, Recipe, ShardLostError
from kmeansd_kernels.backends.dask.span import FileSpan
from kmeansd_kernels.backends.interface import Costs, Rows, Totals
from kmeansd_kernels.backends.probe import log
from kmeansd_kernels.backends.sharded import ShardedRows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.errors import DeviceUnavailableError
from kmeansd_kernels.metric import Metric

_MAX_TRIES = 4  # for one call: a shard that kills its workers must not go through the whole cluster


class DaskRows(ShardedRows):
    """Owns the connection. `may_send` allows the values to travel to a worker that has no file of them."""

    def __init__(
        self,
        cluster: Cluster,
        points: DenseMatrix,
        span: FileSpan | None,
        may_send: bool,
        metric: Metric,
        control: Control,
    ) -> None:
        shares = np.cumsum([0] + [member.threads for member in cluster.members.values()])
        runs = [slice(*ends) for ends in pairwise(np.unique(shares * points.n_rows // shares[-1]).tolist())]
        shards = []
        for number, run in enumerate(runs):
            recipe = Recipe(points.subset(run, points.weights_of(run)), span and span.rows(run), metric)
            shards.append(RemoteRows(cluster, number, recipe, may_send, control))
        self._cluster, self._threads = cluster, ThreadPoolExecutor(len(shards), "kmeansd-shard")
        super().__init__(points, shards, self._threads.map, CpuBackend())

    def assign(self, centers: Floats) -> Totals:
        return super().assign(centers.copy())  # the shards keep it

    def add_center(self, center: Floats) -> float:
        return super().add_center(center.copy())

    def localize(self) -> Rows:
        return self._for_subsets.load(self.matrix, self.metric, self.control)

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        return self._sample_totals_by_shard(indices, centers)

    def close(self) -> None:
        self._cluster.close()
        self._threads.shutdown(wait=False)


class RemoteRows(Rows):
    """One shard. It remembers the calls that made the shard's state, and makes them again if the shard is lost."""

    def __init__(self, cluster: Cluster, number: int, recipe: Recipe, may_send: bool, control: Control) -> None:
        super().__init__(recipe.matrix, recipe.metric, control)
        self._cluster, self._number, self._span, self._may_send = cluster, number, recipe.span, may_send
        self._home = cluster.home_of(number, control)
        self._shard: Future[shard.Shard] | None = None
        self._calls_made = 0
        self._behind_labels: list[Call] = []
        self._behind_sq_dists: list[Call] = []  # since the last assignment

    def assign(self, centers: Floats) -> Totals:
        call = methodcaller("assign", centers)
        totals: Totals = self._ask(call)
        self._behind_labels, self._behind_sq_dists = [call], []
        return totals

    def reset_sq_dists(self, assigned: bool) -> float:
        call = methodcaller("reset_sq_dists", assigned)
        cost: float = self._ask(call)
        self._behind_sq_dists = [call]
        return cost

    def add_center(self, center: Floats) -> float:
        call = methodcaller("add_center", center)
        cost: float = self._ask(call)
        self._behind_sq_dists.append(call)
        return cost

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        totals: Totals = self._ask(methodcaller("sample_totals", indices, centers))
        return totals

    def measure(self) -> Costs:
        costs: Costs = self._ask(methodcaller("measure"))
        return costs

    def labels(self) -> Labels:
        return np.asarray(self._ask(methodcaller("labels")))

    def distances(self) -> Floats:
        return np.asarray(self._ask(methodcaller("distances")))

    def candidate_costs(self, candidates: Floats) -> Floats:
        return np.asarray(self._ask(methodcaller("candidate_costs", candidates)))

    def draw(self, fractions: Floats) -> Indices:
        return np.asarray(self._ask(methodcaller("draw", fractions)))

    def sq_dists_at(self, indices: Indices) -> Floats:
        return np.asarray(self._ask(methodcaller("sq_dists_at", indices)))

    def farthest(self) -> tuple[int, float]:
        row, sq_dist = self._ask(methodcaller("farthest"))
        return row, sq_dist

    def _ask(self, call: Call) -> Any:
        self.control.check()
        for _ in range(_MAX_TRIES):
            home, calls = self._cluster.home_of(self._number, self.control), [call]
            try:
                if self._shard is None or home != self._home:
                    self._shard, self._home, self._calls_made = self._load(home), home, 0
                    calls = [*self._behind_labels, *self._behind_sq_dists, call]
                answer = self._cluster.run(home, self.control, shard.answer, self._shard, self._calls_made, calls)
            except ShardLostError:
                log.warning("The Dask worker %s has lost its shard, which is being rebuilt.", home)
                self._shard = None
            else:
                self._calls_made += len(calls)
                return answer
        raise DeviceUnavailableError(f"One shard was lost {_MAX_TRIES} times running. Dask's workers may lack memory.")

    def _load(self, home: str) -> Future[shard.Shard]:
        if self._span and self._cluster.run(home, self.control, self._span.is_here):
            recipe = Recipe(replace(self.matrix, values=self.matrix.values[:0]), self._span, self.metric)
        elif self._may_send:
            recipe = Recipe(self.matrix, None, self.metric)
        else:
            raise DeviceUnavailableError(
                "A Dask worker cannot read the dataset's file. Every worker needs the same folder at the same path."
            )
        return self._cluster.submit(home, shard.load, recipe)
