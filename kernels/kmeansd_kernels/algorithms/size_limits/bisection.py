"""A start that nearly meets the limits already: the means of the parts that recursive bisection makes.

A free fit gives dense regions fewer centres than their share of the rows. From its centres, the flow would have to pass
rows outward through cluster after cluster, and Lloyd's iteration would bring the centres inward only slowly.
"""

import numpy as np

from kmeansd_kernels.algorithms.size_limits.limits import Limits
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.control import Control

_MIN_SIDE = 1 / 8  # of a part's centres. It keeps the depth logarithmic.
_POWER_ITERATIONS, _FACTOR_HALVINGS = 4, 40


def plan_sizes(free_sizes: Floats, limits: Limits) -> Floats:
    """Return the size that clusters should have in the place of each free one, so that they are as many in all.

    It is the free size times one factor, held within the limits.
    """
    least, most = -np.log(len(free_sizes)), np.log(limits.high / free_sizes[free_sizes > 0].min())
    for _ in range(_FACTOR_HALVINGS):
        middle = (least + most) / 2
        planned: Floats = (free_sizes * np.exp(middle)).clip(*limits)
        least, most = (middle, most) if (free_sizes / planned).sum() > len(free_sizes) else (least, middle)
    return planned


def bisect_rows(
    points: Floats, weights: Floats, shares: Floats, k: int, rng: np.random.Generator, control: Control
) -> Floats:
    """Return the means of k parts whose rows have equal sums of `shares`. The weights must be above 0.

    A part is cut across its principal axis, where that lowers its inertia most. The parts of a depth are cut together.
    """
    columns, shares = np.ascontiguousarray(points.T), shares * (k / shares.sum())
    # Each part is a run of rows, and is to have a run of centres. These are where the runs begin, and where all end.
    first_rows, first_centers = np.array([0, len(points)]), np.array([0, k])
    while len(first_centers) <= k:
        control.check()
        lengths = np.diff(np.unique(first_rows))
        positions = _project_on_axes(columns, weights, lengths, rng)
        order = np.lexsort((positions, np.arange(len(lengths)).repeat(lengths)))
        columns, weights, shares, positions = (each.take(order, -1) for each in (columns, weights, shares, positions))
        # There is a possible cut before each centre.
        parts = np.arange(len(first_centers) - 1).repeat(np.diff(first_centers))
        starts, stops = first_rows[parts], first_rows[parts + 1]
        cuts = np.searchsorted(np.cumsum(shares) - shares / 2, np.arange(k)).clip(starts, stops)
        masses, moments = (np.append(0, np.cumsum(each)) for each in (weights, weights * positions))
        products = (masses[cuts] - masses[starts]) * (masses[stops] - masses[cuts])
        gains = np.abs(moments[cuts] - moments[starts]) / np.sqrt(np.where(products > 0, products, np.inf))
        fractions = (np.arange(k) - first_centers[parts]) / np.diff(first_centers)[parts]
        gains[np.minimum(fractions, 1 - fractions) < _MIN_SIDE] = -1
        best = np.lexsort((-gains, parts))[first_centers[:-1]]
        best = best[gains[best] >= 0]
        first_rows, first_centers = np.sort(np.append(first_rows, cuts[best])), np.union1d(first_centers, best)
    means = _average_parts(columns, weights, np.diff(np.unique(first_rows)))
    return np.ascontiguousarray(means.take(first_rows[:-1], 1, mode="clip").T)  # An empty part repeats the next.


def _average_parts(columns: Floats, weights: Floats, lengths: Indices) -> Floats:
    """Return for each row the mean of its part."""
    starts = np.cumsum(lengths) - lengths
    means: Floats = np.add.reduceat(columns * weights, starts, axis=1) / np.add.reduceat(weights, starts)
    return means.repeat(lengths, axis=1)


def _project_on_axes(columns: Floats, weights: Floats, lengths: Indices, rng: np.random.Generator) -> Floats:
    """Return each row's position along its part's principal axis, by power iteration from a random direction."""
    columns = columns - _average_parts(columns, weights, lengths)
    positions: Floats = np.einsum("ij,i->j", columns, rng.normal(size=len(columns)))
    for _ in range(_POWER_ITERATIONS):
        axes = _average_parts(columns * positions, weights, lengths)
        positions = np.einsum("ij,ij->j", columns, axes) / np.abs(axes).max(axis=0).clip(np.finfo(float).tiny)
    return positions
