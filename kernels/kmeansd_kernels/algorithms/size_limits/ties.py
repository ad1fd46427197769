"""Prices at which each row is strictly cheapest where it is, so that prediction repeats the labels.

Shortest paths leave about k rows exactly on a border. Such a row is a *tight* edge from its cluster to the next.
Raising prices a little along those edges frees every one that is not on a cycle. A cycle is a true tie.
"""

import math

import numpy as np

from kmeansd_kernels.algorithms.size_limits.arcs import Arcs, price_rows
from kmeansd_kernels.algorithms.size_limits.assignment import Assignment
from kmeansd_kernels.algorithms.size_limits.problem import Problem
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.native.jit import kernel

_ROUNDING = 2.0**-46  # A gap that is this share of its terms, or less, is tight.
_MAX_CHANGE = 1e-9  # as a share of the prices and costs, since a row may tie with more centres than it has arcs


def break_ties(problem: Problem, assignment: Assignment) -> Floats:
    """Return the prices of an optimal assignment, moved off the borders."""
    arcs, (low, high), k = assignment.arcs, problem.limits, len(assignment.prices)
    scale = float(np.abs(assignment.prices).max())
    prices = np.where(np.abs(assignment.prices) > _ROUNDING * scale, assignment.prices, 0.0)
    codes, least_gap = _find_tight_edges(arcs, prices, scale)
    edges = [divmod(code, k) for code in np.unique(codes).tolist()]
    # Node k is the sink, so that a cluster within its limits keeps a price of 0.
    sizes, is_free = np.bincount(arcs.clusters, arcs.flows, k), prices == 0
    edges += [(cluster, k) for cluster in np.flatnonzero(is_free & (sizes < high)).tolist()]
    edges += [(k, cluster) for cluster in np.flatnonzero(is_free & (sizes > low)).tolist()]
    depths = _measure_depths(edges, k + 1)

    priced = price_rows(arcs, prices)
    unlisted_gaps = assignment.bound_unlisted() - priced
    room = min(
        least_gap,
        unlisted_gaps.min(where=unlisted_gaps > 2 * _ROUNDING * (np.abs(priced) + scale), initial=math.inf),
        np.abs(prices).min(where=~is_free & (low < high), initial=math.inf),
        _MAX_CHANGE * (scale + assignment.cost / problem.total_supply),
    )
    moved: Floats = prices + (depths[:k] - depths[k]) * (room / 2 / max(depths.max(), 1))
    return moved


@kernel
def _find_tight_edges(arcs: Arcs, prices: Floats, scale: float) -> tuple[Indices, float]:
    """Return each tight edge as tail × k + head, and the least gap of any other."""
    codes, least_gap = [0][:0], math.inf
    for row in range(len(arcs.starts) - 1):
        for arc in range(arcs.starts[row], arcs.starts[row + 1]):
            for other in range(arcs.starts[row], arcs.starts[row + 1] if arcs.flows[arc] else 0):
                tail, head = arcs.clusters[arc], arcs.clusters[other]
                gap = (arcs.sq_dists[other] - arcs.sq_dists[arc]) + (prices[head] - prices[tail])
                if gap > _ROUNDING * (arcs.sq_dists[arc] + scale):
                    least_gap = min(least_gap, gap)
                elif other != arc:
                    codes.append(tail * len(prices) + head)
    return np.array(codes), least_gap


def _measure_depths(edges: list[tuple[int, int]], n_nodes: int) -> Indices:
    """Return the most edges on any path to each node, where a strongly connected component counts as one node.

    Kosaraju's algorithm finds the components in topological order.
    """
    heads: list[list[int]] = [[] for _ in range(n_nodes)]
    tails: list[list[int]] = [[] for _ in range(n_nodes)]
    for tail, head in edges:
        heads[tail].append(head)
        tails[head].append(tail)
    finished, seen, path = [], set(), [(n_nodes, iter(range(n_nodes)))]
    while path:
        if (node := next((each for each in path[-1][1] if each not in seen), None)) is None:
            finished.append(path.pop()[0])
        else:
            seen.add(node)
            path.append((node, iter(heads[node])))
    depths: dict[int, int] = {}
    for root in reversed(finished[:-1]):
        members, depth = [root] * (root not in depths), 0
        seen.discard(root)
        for member in members:
            for tail in tails[member]:
                if tail in seen:
                    seen.remove(tail)
                    members.append(tail)
                depth = max(depth, depths.get(tail, -1) + 1)
        depths |= dict.fromkeys(members, depth)
    return np.array([depths[node] for node in range(n_nodes)])
