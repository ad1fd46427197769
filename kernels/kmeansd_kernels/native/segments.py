"""Divides sorted values into segments, for the least inertia plus a penalty on each segment.

This is the least-weight subsequence problem. Its costs are Monge, so where a prefix's last segment starts never falls
as the prefix grows (X. Wu, "Optimal quantization by matrix searching", 1991).

The usual prefix sums give a segment's inertia as a difference, which loses every digit beside an outlier or a large
offset. Here each round sums outward from one value, the anchor, and weighs only segments that hold it. All the terms
are then positive, and nothing cancels.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.native.jit import inline, kernel, routine


class _Runs(NamedTuple):
    """Entry i describes the values between the anchor and position i, on either side."""

    inertias: Floats
    offsets: Floats  # from their mean to the anchor
    inverse_weights: Floats


class _Prefixes(NamedTuple):
    """Entry i describes the best division of the first i values."""

    costs: Floats
    starts: Labels  # of its last segment


@kernel
def divide_with_penalty(values: Floats, weights: Floats, penalty: float, halt: Numbers) -> tuple[Indices, Floats]:
    """Return where each segment starts, and then the end; and the least cost of every prefix.

    `values` ascend, and `weights` are positive.
    """
    n_values = len(values)
    costs, starts = np.empty(n_values + 1), np.empty(n_values + 1, np.int32)
    runs = _Runs(np.empty(n_values + 1), np.empty(n_values + 1), np.empty(n_values + 1))
    costs[0], starts[0], n_solved = 0.0, 0, 0
    while n_solved < n_values:
        if halt[0]:
            return np.array([0, n_values]), costs
        first = starts[n_solved]  # No later segment starts before this.
        prefixes = _Prefixes(costs[first:], starts[first:])
        n_solved = first + _solve_round(values[first:], weights[first:], penalty, n_solved - first, prefixes, runs)
    n_segments, end = 0, n_values
    while end:
        n_segments, end = n_segments + 1, starts[end]
    bounds = np.empty(n_segments + 1, np.int64)
    bounds[-1] = n_values
    for segment in range(n_segments, 0, -1):
        bounds[segment - 1] = starts[bounds[segment]]
    return bounds, costs


@routine
def _solve_round(values: Floats, weights: Floats, penalty: float, anchor: int, prefixes: _Prefixes, runs: _Runs) -> int:
    """Solve the next prefixes, given those up to `anchor`, and return the longest.

    A prefix whose last segment starts after the anchor costs at least `limit`, so any cost within that is final.
    """
    costs, starts = prefixes
    first = starts[anchor]  # Position 0 here is this among all the values.
    runs.inertias[anchor], runs.offsets[anchor], runs.inverse_weights[anchor] = 0.0, 0.0, np.inf
    _sum_outward(values, weights, anchor, -1, np.inf, runs)
    cost, start = _find_best_start(costs, runs, 0, anchor, 0.0, 1 / weights[anchor])
    base = anchor + 1
    costs[base], starts[base] = cost + penalty, first + start
    limit = costs[base] + penalty
    last = _sum_outward(values, weights, anchor, 1, limit - costs[anchor], runs)
    step = 1
    while 2 * step <= last - base:
        step *= 2
    while step:  # Each prefix is searched between the starts of its neighbours from the coarser steps.
        end = base + step
        while end <= last:
            low, high = starts[end - step] - first, starts[end + step] - first if end + step <= last else anchor
            cost, start = _find_best_start(costs, runs, low, high, runs.offsets[end], runs.inverse_weights[end])
            costs[end], starts[end] = cost + runs.inertias[end] + penalty, first + start
            if costs[end] > limit:
                last = end - 1
            end += 2 * step
        step //= 2
    return max(last, base)


@inline
def _sum_outward(values: Floats, weights: Floats, anchor: int, direction: int, max_inertia: float, runs: _Runs) -> int:
    """Fill one side of `runs`, until the values end or the inertia passes its maximum. Return the last position."""
    is_forward = direction > 0
    at, previous = anchor - (not is_forward), values[anchor]
    total = inertia = offset = lag = 0.0  # `lag` is the distance from the mean to the latest value.
    while 0 <= at < len(values) and inertia <= max_inertia:
        weight, distance = weights[at], lag + abs(values[at] - previous)
        inverse = 1 / (total + weight)
        lag = distance * (total * inverse)
        offset += distance * (weight * inverse)
        inertia += distance * lag * weight
        total, previous, position = total + weight, values[at], at + is_forward
        runs.inertias[position], runs.offsets[position], runs.inverse_weights[position] = inertia, offset, inverse
        at += direction
    return at


@inline
def _find_best_start(
    costs: Floats, runs: _Runs, low: int, high: int, offset: float, inverse_weight: float
) -> tuple[float, int]:
    """Join a run after the anchor to each run before it. Return the least cost, less its own inertia, and the start."""
    least, best = np.inf, np.uint64(high)
    for start in range(np.uint64(low), np.uint64(high + 1)):  # Unsigned indices are not checked for wrapping.
        apart = runs.offsets[start] + offset
        cost = costs[start] + runs.inertias[start] + apart * apart / (runs.inverse_weights[start] + inverse_weight)
        if cost <= least:
            least, best = cost, np.uint64(start)
    return least, int(np.int64(best))


@kernel
def choose_bins(values: Floats, weights: Floats, n_bins: int) -> Indices:
    """Return the bounds of at least `n_bins` bins. None has many values, or a large product of weight and width."""
    roots = 0.0
    for at in range(1, len(values)):
        roots += math.sqrt((values[at] - values[at - 1]) * weights[at])
    max_product, max_values = (roots / n_bins) ** 2, len(values) // n_bins
    bounds, n_found, start, weight = np.empty(len(values) + 1, np.int64), 0, 0, 0.0
    for at in range(len(values)):
        weight += weights[at]
        if at - start == max_values or weight * (values[at] - values[start]) > max_product:
            bounds[n_found], n_found, start, weight = start, n_found + 1, at, weights[at]
    bounds[n_found], bounds[n_found + 1] = start, len(values)
    return bounds[: n_found + 2].copy()


@kernel
def merge_segments(values: Floats, weights: Floats, bounds: Indices) -> tuple[Floats, Floats, float]:
    """Return each segment's mean and weight, and the inertia of them all."""
    means, totals, inertia = np.empty(len(bounds) - 1), np.empty(len(bounds) - 1), 0.0
    for segment in range(len(means)):
        members = range(bounds[segment], bounds[segment + 1])
        origin, heaviest = 0.0, 0.0  # The mean's rounding then adds nothing to the inertia that could be noticed.
        for at in members:
            if weights[at] > heaviest:
                origin, heaviest = values[at], weights[at]
        total = moment = 0.0
        for at in members:
            total, moment = total + weights[at], moment + weights[at] * (values[at] - origin)
        shift = moment / total
        for at in members:
            inertia += weights[at] * (values[at] - origin - shift) ** 2
        means[segment], totals[segment] = origin + shift, total
    return means, totals, inertia
