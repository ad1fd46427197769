"""Rough prices, and the shortlists that go with them. The nearer the prices are, the less the exact flow has to do.

In a Jacobi sweep, each cluster takes the price that would mend its size if the others kept theirs. With many columns a
cluster borders most others, so a few sweeps remove nearly all the excess, far sooner than shortest paths do.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.size_limits.limits import Limits
from kmeansd_kernels.algorithms.size_limits.problem import Problem
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.shortlist import CHUNK_VALUES, Shortlists
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.all_distances import measure_all
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.simd import pointer, reinterpret, splat, total
from kmeansd_kernels.tuning import size_limits as tuning

# Margins are counted in two bins to each power of two, so that dense and sparse regions fare alike.
_SHIFT, _N_BINS = 51, 64
_LEAVING, _JOINING = 0, 1
_DAMPING = 0.7  # Neighbours move their prices at once, so whole steps would overshoot.


class Estimate(NamedTuple):
    prices: Floats
    labels: Labels  # at those prices
    excess: float  # the share of the supply that would still have to move
    first_excess: float  # the same, at the prices that were given


def list_candidates(problem: Problem, centers: Floats, prices: Floats) -> tuple[Shortlists, Floats]:
    """Return shortlists, and their prices. A cluster that is on too few lists to be filled has its price lowered.

    With many columns, a few centres whose prices are a little too low can crowd all the others off the lists.
    """
    (low, high), k, total_supply = problem.limits, len(centers), problem.total_supply
    m = tuning.count_arcs(*centers.shape)
    for _ in range(tuning.MAX_RELISTINGS if centers.shape[1] > tuning.FEW_FEATURES else 0):
        lists = problem.rows.shortlist(centers, prices, m)
        offered = _sum_offers(lists.labels, problem.supplies, k)
        lacks_room = np.minimum(offered, high).sum() < total_supply * (1 - 1e-9)
        wanted = total_supply / k if lacks_room else low
        if not len(needy := np.flatnonzero(offered < wanted * (1 - 1e-9))):
            return lists, prices
        prices = _lower_prices(problem, lists, centers, prices, needy, wanted / total_supply)
        if lacks_room:  # It is the full clusters that should pay.
            prices -= np.median(prices[needy])
    return problem.rows.shortlist(centers, prices, m), prices


@kernel
def _sum_offers(labels: Labels, supplies: Floats, k: int) -> Floats:
    offered = np.zeros(k)
    for row in range(len(labels)):
        for rank in range(labels.shape[1]):
            offered[labels[row, rank]] += supplies[row]
    return offered


def _lower_prices(
    problem: Problem, lists: Shortlists, centers: Floats, prices: Floats, needy: Indices, share: float
) -> Floats:
    """Give each needy cluster the price at which it would win most of this share of a sample."""
    size = min(len(problem.supplies), tuning.PROBE_ROWS_PER_CLUSTER * len(centers))
    picked = np.searchsorted(np.cumsum(problem.supplies), (np.arange(size) + 0.5) / size * problem.total_supply)
    sample, least = (
        problem.rows.matrix.subset(picked, None),
        lists.sq_dists[picked, 0] + prices[lists.labels[picked, 0]],
    )
    prices, rank = prices.copy(), int(tuning.WON_SHARE * share * size)
    for some in np.array_split(needy, min(len(needy), 1 + len(needy) * size // CHUNK_VALUES)):
        margins = measure_all(sample, centers[some], EUCLIDEAN, False, problem.rows.control).T ** 2 - least
        prices[some] = np.minimum(prices[some], -np.partition(margins, rank, axis=1)[:, rank])
    return prices


def refine_prices(problem: Problem, lists: Shortlists, prices: Floats, enough: float) -> Estimate:
    """Sweep until the excess is down to `enough`, or stops falling quickly."""
    top = tuning.MAX_STEP_OVER_SQ_DIST * float(lists.sq_dists[:: 1 + len(lists.labels) // 256].mean())
    estimates: list[Estimate] = []
    for _ in range(tuning.MAX_SWEEPS):
        problem.rows.control.check()
        labels = np.empty(len(problem.supplies), np.int32)
        new_prices, excess = _sweep(lists, problem.supplies, problem.limits, prices, top, labels)
        excess /= problem.total_supply
        estimates = [
            *estimates[-1:],
            Estimate(prices, labels, excess, estimates[0].first_excess if estimates else excess),
        ]
        if excess <= enough or (len(estimates) > 1 and excess > tuning.SLOW_SWEEP * estimates[0].excess):
            break
        prices = new_prices
    return min(estimates, key=lambda each: each.excess)


def probe_prices(probe: Problem, centers: Floats, prices: Floats) -> Floats:
    """Mend prices that are far out, on a small sample. Its noise would spoil those that are not."""
    for _ in range(tuning.MAX_RELISTINGS):
        lists, prices = list_candidates(probe, centers, prices)
        estimate = refine_prices(probe, lists, prices, tuning.PROBE_NOISE / 2)
        if estimate.first_excess < tuning.PROBE_NOISE:
            break
        prices = estimate.prices
    return prices


@kernel
def _sweep(
    lists: Shortlists, supplies: Floats, limits: Limits, prices: Floats, top: float, labels: Labels
) -> tuple[Floats, float]:
    """Label the rows at these prices. Return better prices, and the excess at these. No step passes `top`."""
    (low, high), k, m = limits, len(prices), lists.labels.shape[1]
    histograms, sizes = np.zeros((k, 2, _N_BINS), np.float32), np.zeros(k)
    first_bin, counts, price_of = _to_bin(top) - _N_BINS + 1, pointer(histograms, 0), pointer(prices, 0)
    for row in range(len(supplies)):
        clusters, sq_dists = pointer(lists.labels, row * m), pointer(lists.sq_dists, row * m)
        best, least, second = 0, math.inf, math.inf
        for rank in range(m):
            priced = sq_dists[rank] + price_of[clusters[rank]]
            best = rank if priced < least else best
            least, second = min(least, priced), min(second, max(least, priced))
        labels[row], supply = clusters[best], np.float32(supplies[row])
        pointer(sizes, 0)[clusters[best]] += supplies[row]
        for rank in range(m):
            margin = (second if rank == best else sq_dists[rank] + price_of[clusters[rank]]) - least
            place = min(max(_to_bin(margin) - first_bin, 0), _N_BINS - 1)
            counts[(2 * clusters[rank] + (rank != best)) * _N_BINS + place] += supply
    new_prices, excess = prices.copy(), 0.0
    for cluster in range(k):
        price, size = prices[cluster], sizes[cluster]
        surplus = size - (high if price > 0 else low if price < 0 else min(max(size, low), high))
        excess += abs(surplus) / 2
        step = _find_quantile(histograms[cluster, _JOINING if surplus < 0 else _LEAVING], abs(surplus), first_bin)
        new_price = price + math.copysign(_DAMPING * step, surplus)
        crosses = new_price * price < 0 and low <= size <= high  # A cluster within its limits needs no price.
        new_prices[cluster] = 0 if crosses else new_price
    return new_prices, excess


@inline
def _to_bin(margin: float) -> int:
    return total(reinterpret(splat(margin, 1), np.int64)) >> _SHIFT  # type: ignore[no-any-return]


@inline
def _from_bin(place: int) -> float:
    return total(reinterpret(splat(place << _SHIFT, 1), np.float64))  # type: ignore[no-any-return]


@inline
def _find_quantile(counts: Floats, wanted: float, first_bin: int) -> float:
    """Return the margin within which this much supply lies, or the greatest if there is not that much."""
    margin = 0.0
    for place in range(_N_BINS):
        if counts[place] and wanted > 0:
            start, stop = _from_bin(first_bin + place), _from_bin(first_bin + place + 1)
            margin = start + (stop - start) * min(wanted / counts[place], 1)
            wanted -= counts[place]
    return margin
