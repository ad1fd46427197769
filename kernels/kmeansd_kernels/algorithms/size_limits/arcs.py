"""The arcs of the assignment problem: each joins a row to one of the few clusters that it may go to.

A row has a *supply*, which is its weight, or the number of duplicates that it stands for. It sends all of that along
its arcs as *flow*, and is *split* if more than one arc has flow.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.shortlist import Shortlists
from kmeansd_kernels.metric import EUCLIDEAN
from kmeansd_kernels.native.distances import sq_dist_to_center
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.reader import Reader, locate, read
from kmeansd_kernels.native.simd import load, multiply_add, store

_TIE = 2.0**-47  # Priced distances count as equal within this share of their terms.


class Arcs(NamedTuple):
    starts: Indices  # (n_rows + 1,): where each row's arcs begin
    clusters: Labels
    sq_dists: Floats
    flows: Floats


@inline
def tie_margin(sq_dist: float, price: float) -> float:
    return (sq_dist + abs(price)) * _TIE


def new_arcs(n_rows: int, n_arcs: int) -> Arcs:
    """NumPy asks for huge pages, which makes its large arrays quicker to fill than Numba's."""
    return Arcs(np.zeros(n_rows + 1, np.int64), np.empty(n_arcs, np.int32), np.empty(n_arcs), np.empty(n_arcs))


def trim(arcs: Arcs) -> Arcs:
    end = arcs.starts[-1]
    return Arcs(arcs.starts, arcs.clusters[:end], arcs.sq_dists[:end], arcs.flows[:end])


def renew_arcs(old: Arcs, lists: Shortlists, reader: Reader, centers: Floats) -> Arcs:
    """Return the arcs of new shortlists, and the old ones that have flow, measured to these padded centres."""
    renewed = new_arcs(len(lists.labels), lists.labels.size + int(np.count_nonzero(old.flows)))
    _renew(old, lists, reader, centers, renewed)
    return trim(renewed)


@kernel
def _renew(old: Arcs, lists: Shortlists, reader: Reader, centers: Floats, new: Arcs) -> None:
    end = 0
    for row in range(len(lists.labels)):
        start = end
        for rank in range(lists.labels.shape[1]):
            end = _append(new, end, lists.labels[row, rank], lists.sq_dists[row, rank], 0.0)
        for arc in range(old.starts[row], old.starts[row + 1]):
            if old.flows[arc]:
                cluster = old.clusters[arc]
                found = _find(new, start, end, cluster)
                if found == end:
                    end = _append(new, end, cluster, sq_dist_to_center(reader, row, centers, cluster, EUCLIDEAN), 0.0)
                new.flows[found] += old.flows[arc]
        new.starts[row + 1] = end


@kernel
def follow_labels(lists: Shortlists, labels: Labels, supplies: Floats) -> Arcs:
    """Return one arc for each row, to the listed cluster that its label names."""
    sq_dists = np.empty(len(labels))
    for row in range(len(labels)):
        for rank in range(lists.labels.shape[1]):
            if lists.labels[row, rank] == labels[row]:
                sq_dists[row] = lists.sq_dists[row, rank]
    return Arcs(np.arange(len(labels) + 1), labels, sq_dists, supplies)


@kernel
def penalise_own_centers(lists: Shortlists, arcs: Arcs, penalty: float) -> None:
    """Lengthen by this share each listed distance along which the row has flow."""
    for row in range(len(lists.labels)):
        for arc in range(arcs.starts[row], arcs.starts[row + 1]):
            own = arcs.clusters[arc] if arcs.flows[arc] else -1
            for rank in range(lists.labels.shape[1]):
                lists.sq_dists[row, rank] *= 1 + penalty * (lists.labels[row, rank] == own)


def extend_arcs(old: Arcs, rows: Indices, lists: Shortlists) -> Arcs:
    """Return these arcs and those of the shortlists of some rows, which are in order."""
    extended = new_arcs(len(old.starts) - 1, len(old.flows) + lists.labels.size)
    _extend(old, rows, lists, extended)
    return trim(extended)


@kernel
def _extend(old: Arcs, rows: Indices, lists: Shortlists, new: Arcs) -> None:
    end = listed = 0
    for row in range(len(old.starts) - 1):
        start = end
        for arc in range(old.starts[row], old.starts[row + 1]):
            end = _append(new, end, old.clusters[arc], old.sq_dists[arc], old.flows[arc])
        if listed < len(rows) and rows[listed] == row:
            old_end = end
            for rank in range(lists.labels.shape[1]):
                if _find(new, start, old_end, lists.labels[listed, rank]) == old_end:
                    end = _append(new, end, lists.labels[listed, rank], lists.sq_dists[listed, rank], 0.0)
            listed += 1
        new.starts[row + 1] = end


@inline
def _append(arcs: Arcs, end: int, cluster: int, sq_dist: float, flow: float) -> int:
    arcs.clusters[end], arcs.sq_dists[end], arcs.flows[end] = cluster, sq_dist, flow
    return end + 1


@inline
def _find(arcs: Arcs, start: int, end: int, cluster: int) -> int:
    """Return the arc in this range that leads to the cluster, or else the range's end."""
    while start < end and arcs.clusters[start] != cluster:
        start += 1
    return start


@kernel
def fill_greedily(
    labels: Labels, supplies: Floats, rooms: Floats, reader: Reader, centers: Floats, prices: Floats, arcs: Arcs
) -> None:
    """Write a flow that gives each cluster the size in `rooms`, so that arcs which include it are sure to allow one.

    A row keeps its label while there is room. The rest go on to the cheapest cluster that has room to spare.
    """
    spare = rooms.copy()
    for row in range(len(labels)):
        spare[labels[row]] -= supplies[row]
    outlets, end = np.arange(len(rooms)), 0
    for row in range(len(labels)):
        label = labels[row]
        kept = min(supplies[row], rooms[label])
        rooms[label] -= kept
        left = supplies[row] - kept
        end = _append(arcs, end, label, 0.0, kept)
        kept_arc = end - 1
        while left > 0:
            if spare[outlets[label]] <= 0:
                least = math.inf
                for cluster in range(len(rooms)):
                    if spare[cluster] > 0:
                        priced = sq_dist_to_center(reader, row, centers, cluster, EUCLIDEAN) + prices[cluster]
                        if priced < least:
                            least, outlets[label] = priced, cluster
                if least == math.inf:  # What is left is the rounding of fractional weights.
                    arcs.flows[kept_arc] += left
                    break
            sent = min(left, spare[outlets[label]])
            spare[outlets[label]] -= sent
            left -= sent
            end = _append(arcs, end, outlets[label], 0.0, sent)
        arcs.starts[row + 1] = end


@kernel
def price_rows(arcs: Arcs, prices: Floats) -> Floats:
    """Return each row's least priced distance along its arcs, less what rounding could have added."""
    priced = np.full(len(arcs.starts) - 1, math.inf)
    for row in range(len(priced)):
        for arc in range(arcs.starts[row], arcs.starts[row + 1]):
            sq_dist, price = arcs.sq_dists[arc], prices[arcs.clusters[arc]]
            priced[row] = min(priced[row], sq_dist + price - tie_margin(sq_dist, price))
    return priced


@kernel
def sum_residuals(arcs: Arcs, reader: Reader, centers: Floats) -> tuple[Floats, Floats]:
    """Return each cluster's sum of flow times (row - centre), and its size. The centres must be padded."""
    residuals, sizes = np.zeros(centers.shape), np.zeros(len(centers))
    for row in range(len(arcs.starts) - 1):
        for arc in range(arcs.starts[row], arcs.starts[row + 1]):
            flow = arcs.flows[arc]
            if flow:
                cluster, located = arcs.clusters[arc], locate(reader, row)
                sizes[cluster] += flow
                for column in range(0, reader.padded, 8):
                    at = cluster * reader.padded + column
                    residual = read(reader, located, column) - load(centers, at, 8)
                    store(residuals, at, multiply_add(residual, flow, load(residuals, at, 8)))
    return residuals, sizes


@kernel
def round_flows(arcs: Arcs, merged_into: Numbers, weights: Floats) -> tuple[Labels, Floats]:
    """Give each of the data's rows the arc with most flow left, among those of the row that stands for it.

    Return the labels and squared distances. Where the flows are whole numbers of rows, the sizes stay as they are.
    """
    labels, sq_dists, flows = np.empty(len(weights), np.int32), np.empty(len(weights)), arcs.flows.copy()
    for row in range(len(weights)):
        best = arcs.starts[merged_into[row]]
        for arc in range(best + 1, arcs.starts[merged_into[row] + 1]):
            if flows[arc] > flows[best]:
                best = arc
        flows[best] -= weights[row]
        labels[row], sq_dists[row] = arcs.clusters[best], arcs.sq_dists[best]
    return labels, sq_dists
