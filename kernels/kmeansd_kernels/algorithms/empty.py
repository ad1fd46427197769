"""What becomes of a cluster with no rows."""

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext
from kmeansd_kernels.algorithms.members import distinct_points, nearest_members
from kmeansd_kernels.algorithms.sampling import farthest_rows, subset_for, with_sq_dists
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.interface import UNIT_ROUNDING, Totals
from kmeansd_kernels.errors import BadDataError

_CANDIDATES_PER_CENTER = 8


def assign_all(context: FitContext, centers: Floats) -> tuple[Floats, Totals]:
    """Assign the rows and apply the `empty` policy. Under `reseed`, centres are lost only if distinct rows run out."""
    if context.spherical:
        centers = _twins_made_equal(centers)
    while True:
        totals = context.rows.assign(centers)
        if context.config.empty == "keep" or np.count_nonzero(totals.weights) == len(centers):
            return centers, totals
        empty = np.flatnonzero(totals.weights == 0)
        if context.config.empty == "error":
            raise BadDataError(f"Cluster {empty[0]} has no rows, and empty=error. Try empty=reseed or another start.")
        found = _far_points(context, centers, len(empty)) if context.config.empty == "reseed" else centers[:0]
        centers = centers.copy()
        centers[empty[: len(found)]] = found
        if context.config.empty == "drop" or not len(found):
            centers = np.delete(centers, empty, axis=0)
        elif not context.rows.has_time():
            _keep_occupied(context, centers, np.flatnonzero(totals.weights))


def _keep_occupied(context: FitContext, centers: Floats, occupied: Indices) -> None:
    """Make sure that the new centres leave no other empty, which would take yet another pass to mend.

    A centre that would lose even its nearest row is moved onto that row.
    """
    rows = context.rows
    nearest = nearest_members(rows.labels(), rows.distances(), rows.matrix.weights)
    anchors, at_risk = subset_for(rows, nearest, None, len(centers)), np.ones(len(occupied), np.bool_)
    while True:
        anchors.assign(centers)
        if not (lost := at_risk & (anchors.labels() != occupied)).any():
            return
        centers[occupied[lost]], at_risk[lost] = rows.take(nearest[lost]), False


def _far_points(context: FitContext, centers: Floats, count: int) -> Floats:
    rows = context.rows
    if rows.reset_sq_dists(assigned=True) == 0:
        return centers[:0]
    # Each pick costs a pass, so all but the first are made among a few rows drawn by cost.
    draws = count * _CANDIDATES_PER_CENTER
    drawn = np.append(rows.farthest()[0], rows.draw((np.arange(draws) + 0.5) / draws))
    beyond = UNIT_ROUNDING**2 if context.spherical else 0.0
    found = farthest_rows(with_sq_dists(rows, drawn, centers), count, beyond) if rows.has_time() else centers[:0]
    if len(found) == count or rows.has_time():
        return found
    sq_dists = rows.sq_dists_at(drawn)  # The rest are taken all at once, though they may lie close together.
    widest = np.argsort(-sq_dists, kind="stable")[: np.count_nonzero(sq_dists > beyond)]
    return distinct_points(np.vstack([found, rows.take(drawn[widest])]))[:count]


def _twins_made_equal(centers: Floats) -> Floats:
    """Rows of one direction differ by rounding at unit length. Two centres must not share them out between them."""
    shadows = np.einsum("ij,j", centers, np.sin(np.arange(1, centers.shape[1] + 1)))  # on a line that favours no column
    order = shadows.argsort()
    close, centers = np.flatnonzero(np.diff(shadows[order]) <= UNIT_ROUNDING * centers.shape[1]), centers.copy()
    for first, second in zip(order[close], order[close + 1], strict=True):
        if np.linalg.norm(centers[first] - centers[second]) <= UNIT_ROUNDING:
            centers[second] = centers[first]
    return centers
