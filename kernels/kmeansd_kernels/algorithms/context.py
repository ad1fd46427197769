"""What every algorithm is given (`FitContext`), and what it returns (`Solution`)."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.interface import Rows, Totals
from kmeansd_kernels.config import Config
from kmeansd_kernels.data import Matrix
from kmeansd_kernels.data.sphere import convert_chords_to_km
from kmeansd_kernels.metric import Metric
from kmeansd_kernels.result import Stop
from kmeansd_kernels.tuning import algorithms as tuning

COST_ROUNDING = 1e-11  # Costs within this share of each other count as equal, so that every back end chooses alike.


class _HashedSeed(ISeedSequence):
    """It holds the four words that PCG64 asks of a seed."""

    def __init__(self, seed: int) -> None:
        self._state = np.random.SeedSequence(seed).generate_state(4, np.uint64)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self._state


_hash_seed = lru_cache(maxsize=256)(_HashedSeed)  # Hashing takes a twentieth of a small fit, and most share a seed.


def make_rng(seed: int) -> np.random.Generator:
    """Return a generator that draws what `np.random.default_rng(seed)` would."""
    return np.random.Generator(np.random.PCG64(_hash_seed(seed)))  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class FitContext:
    """The fields never change, but `rows` holds the last assignment, which every `rows.assign` replaces."""

    rows: Rows
    config: Config
    rng: np.random.Generator

    @property
    def matrix(self) -> Matrix:
        return self.rows.matrix

    def with_rows(self, rows: Rows) -> "FitContext":
        return FitContext(rows, self.config, self.rng)

    def with_config(self, **changes: Any) -> "FitContext":
        return FitContext(self.rows, replace(self.config, **changes), self.rng)

    def measure_cost(self) -> float:
        """Return the cost of the last assignment: the inertia, or the summed distance for medians and medoids."""
        costs, metric = self.rows.measure(), self.rows.metric
        unsquared = metric.norm == 1 or (self.config.algorithm == "medoids" and metric.name != "cosine")
        return add_up(costs.distance if unsquared else costs.squared)

    def sum_distances(self, given: Floats | None = None) -> tuple[float, float]:
        """Return the weighted sums of distances in the fit's metric, and of their squares.

        They are those of the last assignment, unless each row's is given.
        """
        if given is None and not self.rows.metric.spherical:
            costs = self.rows.measure()
            return add_up(costs.distance), add_up(costs.squared)
        distances, weights = measure_distances(self.rows) if given is None else given.copy(), self.matrix.weights
        weighted = distances if weights is None else distances * weights
        summed = float(weighted.sum())
        return summed, float(np.multiply(weighted, distances, out=distances).sum())

    def draw_rows(self, n_draws: int) -> Indices:
        """Draw rows with replacement, in proportion to weight."""
        return self.find_rows_at(self.rng.random(n_draws))

    def find_rows_at(self, fractions: Floats) -> Indices:
        """For each fraction in [0, 1), return the row at which the cumulative weight passes that share of the total."""
        if self.matrix.weights is None:
            return (fractions * self.matrix.n_rows).astype(np.int64)
        running = np.cumsum(self.matrix.weights)
        found: Indices = np.searchsorted(running, fractions * running[-1], side="right")
        return found

    def list_positive_weight_rows(self) -> Indices:
        """Return the rows of positive weight."""
        return np.arange(self.matrix.n_rows) if self.matrix.weights is None else np.flatnonzero(self.matrix.weights)


@dataclass(slots=True)
class HistoryEntry:
    iteration: int  # 0 is the start
    centers: Floats
    summed_distance: float | None = None  # It is measured only under `Config.history`.
    prices: Floats | None = None


class History:
    """One run's iterations: it counts them, reports them as progress, and keeps their centres if asked to.

    `Config.history` keeps every iteration. Otherwise up to `Config.max_snapshots` are kept, evenly spread.
    """

    def __init__(self, context: FitContext, start: Floats) -> None:
        self.n_iter = 0
        self.entries: list[HistoryEntry] = []
        self.keeps_centers = context.config.history or context.config.max_snapshots > 0
        self._context = context
        self._stride = 1  # Every iteration that is a multiple of this is kept, and so is the latest.
        self.record(start, n_steps=0)

    def record(self, centers: Floats, n_steps: int = 1, assigned: bool = True, distances: Floats | None = None) -> None:
        """Note that `n_steps` more iterations led to these centres.

        `assigned` says that the rows' last assignment was to these centres, so measuring them needs no new one.
        Nor does it if each row's distance is given.
        """
        rows, config = self._context.rows, self._context.config
        self.n_iter += n_steps
        if self.keeps_centers:
            self._thin_entries()
            self.entries.append(HistoryEntry(self.n_iter, centers.copy()))
        if config.history and n_steps:
            if not assigned:
                rows.assign(centers)
            self.entries[-1].summed_distance = self._context.sum_distances(distances)[0]
            # The deadline also covers writing the history out.
            rows.control.spend(tuning.HISTORY_SECONDS_PER_STEP + tuning.HISTORY_SECONDS_PER_VALUE * centers.size)
        rows.control.report("iterating", self.n_iter, config.iteration_limit)

    def measure_start(self, assigned_centers: Floats) -> None:
        """Record the summed distance of iteration 0, if the rows are assigned to its centres. This saves a pass."""
        start = self._context.config.history and not self.n_iter and self.entries[0]
        if start and np.array_equal(start.centers, assigned_centers):
            start.summed_distance = self._context.sum_distances()[0]

    def _thin_entries(self) -> None:
        """At the limit, drop every other entry. The start always stays."""
        if self.entries and self.entries[-1].iteration % self._stride:
            self.entries.pop()
        if not self._context.config.history and len(self.entries) >= self._context.config.max_snapshots:
            self._stride *= 2
            del self.entries[1::2]


@dataclass(slots=True)
class Solution:
    """The result of one run, in scaled units. The algorithm leaves the rows assigned to these centres.

    `labels` may be the back end's own array, so copy it to keep it past another assignment.
    """

    centers: Floats
    totals: Totals
    labels: Labels
    history: History
    stopped: Stop
    medoids: Indices | None = None
    warnings: list[str] = field(default_factory=list)
    prices: Floats | None = None  # under size limits
    distances: Floats | None = None  # Where prices decide the labels, no back end holds the assignment or these.


def add_up(by_cluster: Floats) -> float:
    """For a few clusters, this takes a fifth of the time of NumPy's sum."""
    return math.fsum(by_cluster.tolist())


def measure_distances(rows: Rows) -> Floats:
    """Return each row's distance from its centre in the last assignment, in the rows' metric."""
    return convert_distances(rows.distances(), rows.metric)


def convert_distances(distances: Floats, metric: Metric) -> Floats:
    """Convert a back end's distances to the metric's, in place."""
    if metric.name == "haversine":
        return convert_chords_to_km(distances)
    if metric.spherical:  # Between unit vectors, 1 - cos is half the squared distance.
        distances *= distances
        distances /= 2
    return distances
