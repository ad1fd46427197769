"""What algorithms ask of a back end.

Per-row state (labels, distances, bounds) stays wherever the rows live. Arguments and answers are small float64 NumPy
arrays that the receiver may keep, and answers from disjoint rows add up. Nothing here draws a random number.
"""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals, assign_nearby, find_neighbours
from kmeansd_kernels.backends.shortlist import Shortlists, list_chunks, shortlist_chunks
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric

UNIT_ROUNDING = 1e-14  # how far apart rounding can leave two points of one direction, at unit length


class Totals(NamedTuple):
    sums: Floats  # (k, n_features): each cluster's weighted sum of rows, about its origin
    weights: Floats  # (k,): exactly 0 where no row of positive weight belongs
    moved: int  # rows of positive weight whose label changed; all of them on the first call, or after k changed
    tied: int  # about how many rows have two centres at exactly their least distance; 0 only if none has
    origin_spacing: float = 0.0  # with the centres, it gives the origins (`native.origins`); 0 puts them all at zero


class Costs(NamedTuple):
    distance: Floats  # (k,): each cluster's weighted sum of distances to its centre
    squared: Floats  # (k,): the same, of squared distances


class Steps(NamedTuple):
    centers: Floats
    totals: Totals  # of the assignment to these centres
    n_steps: int  # how often the centres were moved to their means


class Rows(ABC):
    """A matrix that a back end has loaded, with the state of its last assignment.

    Distances are direct float64 differences. A row's `sq_dist` is its squared distance from the nearest of some
    centres, the D² of k-means++; under Manhattan it is not squared. Its *cost* is its weight times its `sq_dist`.
    Long calls stop soon after `control.cancel()`, through `control.check()`.
    """

    compiled: Any = None  # these same rows as compiled code can use them, if it can: see `small.portable`
    centers_xp: ModuleType = np  # `assign_nearby` and `find_neighbours` also take centres and axes as its arrays.

    def __init__(self, points: DenseMatrix, metric: Metric, control: Control) -> None:
        self.matrix = points
        self.metric = metric
        self.control = control

    @abstractmethod
    def assign(self, centers: Floats) -> Totals:
        """Label every row with its nearest centre; ties go to the lowest index. Any centres may follow any others."""

    @abstractmethod
    def measure(self) -> Costs:
        """Return the costs of the last assignment."""

    @abstractmethod
    def labels(self) -> Labels:
        """Return the labels of the last assignment. The array may be overwritten by the next one."""

    @abstractmethod
    def distances(self) -> Floats:
        """Return the distance from each row to its centre in the last assignment."""

    @abstractmethod
    def reset_sq_dists(self, assigned: bool) -> float:
        """Set each `sq_dist` from the last assignment, or else to infinity. They hold until the next assignment.

        Return the total cost, which is infinite if they are unset.
        """

    @abstractmethod
    def candidate_costs(self, candidates: Floats) -> Floats:
        """For each of up to 16 candidates, return the total cost if it alone were added. No state changes."""

    @abstractmethod
    def add_center(self, center: Floats) -> float:
        """Lower each `sq_dist` to take in one more centre, and return the total cost. Labels stay as they are."""

    @abstractmethod
    def draw(self, fractions: Floats) -> Indices:
        """For each fraction in [0, 1), return the first row at which the running cost passes that share of the total.

        The total must be finite and above 0. A row of no cost is never drawn.
        """

    @abstractmethod
    def sq_dists_at(self, indices: Indices) -> Floats: ...

    @abstractmethod
    def farthest(self) -> tuple[int, float]:
        """Return the first row of positive weight with the largest `sq_dist`, and that `sq_dist`."""

    def take(self, indices: Indices) -> Floats:
        return self.matrix.take(indices)

    def has_time(self) -> bool:
        return self.control.has_time()

    def subset(self, indices: Indices, weights: Floats | None) -> "Rows":
        """Return these rows (repeats allowed) with new weights and fresh state, on the same device."""
        return type(self)(self.matrix.subset(indices, weights), self.metric, self.control)

    def localize(self) -> "Rows":
        """Return these rows for a search of many short steps: a local copy, if each call would cross a network."""
        return self

    def sample_totals(self, indices: Indices, centers: Floats) -> Totals:
        """Return what `assign` would for just these rows. This object's labels stay as they are."""
        return self.subset(indices, self.matrix.weights_of(indices)).assign(centers)

    def lloyd_steps(self, centers: Floats, max_steps: int, min_shift: float, max_seconds: float) -> Steps:
        """Assign the rows to `centers`, and then run up to `max_steps` Lloyd iterations for about `max_seconds`.

        The rows are left assigned to the centres returned. It takes no step from an assignment that leaves a cluster
        empty, nor one that shifts the centres by `min_shift` or less, as `cluster_means` measures it. Under cosine it
        takes none that may duplicate a centre. It may stop sooner for any reason, and by default takes no step at all.
        """
        return Steps(centers, self.assign(centers), 0)

    def start_from_labels(self, labels: Labels) -> None:  # noqa: B027
        """Offer the next assignment a guess at each row's label, which the caller must then leave unchanged.

        Good guesses save time, and no guess changes an answer.
        """

    def assign_nearby(self, search: NearbySearch) -> NearbyTotals:
        """Move each row to the best of a few centres, which its label chooses. The metric must not be Manhattan.

        Scores may err by about a thousandth of the squared distances compared, and totals by float32's rounding.
        After an `assign`, a search must restart. That uses up the assignment: nothing more may be asked about it.
        Totals with a column for each feature come back in the same kind of array as the centres.
        """
        if search.restart:
            self._nearby_labels = self.labels().copy()
        return assign_nearby(self.matrix, self._nearby_labels, search, self.control)

    def find_neighbours(self, centers: Floats, n_neighbours: int) -> Labels:
        """List each centre itself, and then others, nearest first. A back end may miss a few of the nearest."""
        return find_neighbours(centers, n_neighbours, self.control)

    def nearby_labels(self) -> Labels:
        """Return the labels of the last `assign_nearby`. The array may be overwritten by the next one."""
        return self._nearby_labels

    def shortlist(self, centers: Floats, prices: Floats, m: int) -> Shortlists:
        """List each row's m centres of least squared distance plus price. No state changes.

        The metric must not be Manhattan.
        """
        runs = list_chunks(self.matrix.n_rows, centers, self.control)
        return shortlist_chunks(np, map(self.matrix.take, runs), centers, prices, m)

    def renumber(self, order: Indices) -> None:  # noqa: B027
        """Expect the last centres again, as `centers[order]`. Rows that keep bounds need then recheck only ties."""

    def close(self) -> None:  # noqa: B027
        """Give back whatever garbage collection would not."""


class Backend(ABC):
    device: str  # as the result names it

    @abstractmethod
    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows: ...
