"""The cheapest flow along given arcs that meets the size limits, by successive shortest paths.

The graph has a node for each cluster. Its edge from a to b is the cheapest move of a row from a to b, which a pairing
heap keeps at hand. One more node, the *sink*, takes from each cluster a *quota* within the limits. A cluster's *excess*
is its size less its quota. Prices are the nodes' potentials: every row stays where its priced distance is least.
Ahuja, Magnanti and Orlin, "Network Flows", 1993, section 9.7.
"""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.size_limits.arcs import Arcs, tie_margin
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.simd import pointer

_NONE = -1
_SOURCE, _TARGET, _CHILD, _SIBLING = range(4)  # A move takes flow from one arc of a row to another.
_START, _DEGREE, _CAPACITY = range(3)
_N_MOVES, _N_EDGES, _IS_FULL = range(3)
_PARENT, _MOVE, _PLACE = range(3)
_SPARE_MOVES = 2**16
_NEGLIGIBLE = 1e-9  # An excess under this share of the mean supply is the rounding of fractional weights.


class _Graph(NamedTuple):
    moves: Labels  # (any, 4): the heaps' entries. One whose source has no flow is dropped when it reaches the top.
    move_costs: Floats
    spans: Indices  # (k, 3): where each cluster's edges are
    heads: Labels  # the cluster that each edge leads to
    roots: Labels  # the top of each edge's heap
    edge_costs: Floats  # the cost of that move, or infinity
    edge_to: Indices  # (k,): scratch, which holds _NONE between uses
    counts: Indices  # (3,)


class _Nodes(NamedTuple):
    """Each array has the sink last."""

    low: float
    high: float
    negligible: float
    prices: Floats
    excesses: Floats
    quotas: Floats
    distances: Floats  # from the search's source; -infinity once a node is settled
    settled_distances: Floats
    links: Labels  # (k + 1, 3): the node before, the move from it, and the place in `queue`
    queue: Labels  # a binary heap of nodes, by distance
    reached: Labels


def route_flows(arcs: Arcs, low: float, high: float, prices: Floats, control: Control) -> Floats:
    """Change the flows in place, and return their prices. The nearer the given prices are, the less work it takes."""
    k, prices = len(prices), np.append(prices, 0.0)
    negligible = _NEGLIGIBLE * float(arcs.flows.sum()) / (len(arcs.starts) - 1)
    nodes = _Nodes(
        float(low),
        float(high),
        negligible,
        prices,
        np.zeros(k + 1),
        np.zeros(k + 1),
        np.full(k + 1, math.inf),
        np.empty(k + 1),
        np.full((k + 1, 3), _NONE, np.int32),
        np.empty(k + 1, np.int32),
        np.empty(k + 1, np.int32),
    )
    n_moves, is_done = _move_to_cheapest(arcs, nodes), False
    while not is_done:  # A graph that has filled up is built again, without its stale moves.
        n_moves += _SPARE_MOVES + len(arcs.flows) // 2
        n_edges = 4 * min(n_moves, k * k) + 8 * k
        graph = _Graph(
            np.empty((n_moves, 4), np.int32),
            np.empty(n_moves),
            np.zeros((k, 3), np.int64),
            np.empty(n_edges, np.int32),
            np.empty(n_edges, np.int32),
            np.empty(n_edges),
            np.full(k, _NONE),
            np.zeros(3, np.int64),
        )
        _build_graph(arcs, graph)
        is_done = _remove_excesses(arcs, graph, nodes, control.halt)
        control.check()
        n_moves = 0 if is_done else _count_moves(arcs)
    return prices[:k] - (prices[k] if low < high else np.median(prices[:k]))


def _count_moves(arcs: Arcs) -> int:
    return int(np.add.reduceat(arcs.flows > 0, arcs.starts[:-1], dtype=np.int64) @ (np.diff(arcs.starts) - 1))


@kernel
def _move_to_cheapest(arcs: Arcs, nodes: _Nodes) -> int:
    """Move each flow to its row's cheapest arc, unless it ties, and set the quotas. Return how many moves there are."""
    prices, n_moves = nodes.prices, 0
    for row in range(len(arcs.starts) - 1):
        start, stop = arcs.starts[row], arcs.starts[row + 1]
        best, least = start, math.inf
        for arc in range(start, stop):
            priced = arcs.sq_dists[arc] + prices[arcs.clusters[arc]]
            if priced < least:
                best, least = arc, priced
        for arc in range(start, stop):
            if arcs.flows[arc] and arc != best:
                sq_dist, price = arcs.sq_dists[arc], prices[arcs.clusters[arc]]
                if sq_dist + price - tie_margin(sq_dist, price) > least:
                    arcs.flows[best] += arcs.flows[arc]
                    arcs.flows[arc] = 0
                else:
                    nodes.excesses[arcs.clusters[arc]] += arcs.flows[arc]
                    n_moves += stop - start - 1
        nodes.excesses[arcs.clusters[best]] += arcs.flows[best]
        n_moves += stop - start - 1
    sink = len(prices) - 1
    for cluster in range(sink):
        quota = min(max(nodes.excesses[cluster], nodes.low), nodes.high)
        if prices[cluster] != prices[sink]:
            quota = nodes.high if prices[cluster] > prices[sink] else nodes.low
        nodes.quotas[cluster] = quota
        nodes.excesses[cluster] -= quota
        nodes.excesses[sink] -= nodes.excesses[cluster]
    return n_moves


@kernel
def _build_graph(arcs: Arcs, graph: _Graph) -> None:
    """Add the moves a cluster at a time, so that each cluster's heaps lie together in memory."""
    k = len(graph.spans)
    ends = np.zeros(k + 1, np.int64)
    for arc in range(len(arcs.flows)):
        ends[arcs.clusters[arc] + 1] += arcs.flows[arc] > 0
    for cluster in range(k):
        ends[cluster + 1] += ends[cluster]
    members = np.empty((ends[k], 3), np.int32)
    for row in range(len(arcs.starts) - 1):
        for arc in range(arcs.starts[row], arcs.starts[row + 1]):
            if arcs.flows[arc] > 0:
                at = ends[arcs.clusters[arc]]
                members[at, 0], members[at, 1], members[at, 2] = arc, arcs.starts[row], arcs.starts[row + 1]
                ends[arcs.clusters[arc]] += 1
    for cluster in range(k):
        graph.spans[cluster, _START], graph.spans[cluster, _CAPACITY] = graph.counts[_N_EDGES], k
        for at in range(ends[cluster - 1] if cluster else 0, ends[cluster]):
            _add_moves(arcs, graph, members[at, 0], members[at, 1], members[at, 2])
        _index_edges(graph, cluster, False)
        graph.spans[cluster, _CAPACITY] = min(k, graph.spans[cluster, _DEGREE] * 3 // 2 + 4)
        graph.counts[_N_EDGES] += graph.spans[cluster, _CAPACITY]


@inline
def _index_edges(graph: _Graph, cluster: int, is_wanted: bool) -> None:
    """Fill `edge_to` with the positions among this cluster's edges, or clear it again."""
    heads, edge_to = pointer(graph.heads, graph.spans[cluster, _START]), pointer(graph.edge_to, 0)
    for position in range(graph.spans[cluster, _DEGREE]):
        edge_to[heads[position]] = position if is_wanted else _NONE


@inline
def _add_moves(arcs: Arcs, graph: _Graph, source: int, start: int, stop: int) -> None:
    """Add a move from this arc to each other arc of its row. The edges of its cluster must be indexed."""
    span = graph.spans[arcs.clusters[source]]
    for target in range(start, stop):
        head, move = arcs.clusters[target], graph.counts[_N_MOVES]
        if target == source:
            continue
        is_new = graph.edge_to[head] == _NONE
        if move == len(graph.moves) or (is_new and span[_DEGREE] == span[_CAPACITY] and not _make_room(graph, span)):
            graph.counts[_IS_FULL] = 1
            return
        if is_new:
            graph.edge_to[head] = span[_DEGREE]
            graph.heads[span[_START] + span[_DEGREE]], graph.roots[span[_START] + span[_DEGREE]] = head, _NONE
            span[_DEGREE] += 1
        edge, entry = span[_START] + graph.edge_to[head], pointer(graph.moves, 4 * move)
        entry[_SOURCE], entry[_TARGET], entry[_CHILD], entry[_SIBLING] = source, target, _NONE, _NONE
        graph.move_costs[move] = arcs.sq_dists[target] - arcs.sq_dists[source]
        graph.counts[_N_MOVES] += 1
        graph.roots[edge] = root = _meld(graph, graph.roots[edge], move)
        graph.edge_costs[edge] = graph.move_costs[root]


@routine
def _make_room(graph: _Graph, span: Indices) -> bool:
    """Move a cluster's edges to a block of twice the size, if there is space for one."""
    old, new = span[_START], graph.counts[_N_EDGES]
    if new + 2 * span[_CAPACITY] > len(graph.heads):
        return False
    for at in range(span[_DEGREE]):
        graph.heads[new + at], graph.roots[new + at] = graph.heads[old + at], graph.roots[old + at]
        graph.edge_costs[new + at] = graph.edge_costs[old + at]
    span[_START], span[_CAPACITY] = new, 2 * span[_CAPACITY]
    graph.counts[_N_EDGES] += span[_CAPACITY]
    return True


@inline
def _widen(index: int) -> int:
    """Give a stored index the type of a computed one, so that Numba compiles each function once."""
    return np.int64(index)  # type: ignore[return-value]


@inline
def _meld(graph: _Graph, first: int, second: int) -> int:
    """Join two pairing heaps, of which the first may be empty, and return the top."""
    if first == _NONE:
        return second
    moves, costs = pointer(graph.moves, 0), pointer(graph.move_costs, 0)
    top, other = (second, first) if costs[second] < costs[first] else (first, second)
    moves[4 * other + _SIBLING], moves[4 * top + _CHILD] = moves[4 * top + _CHILD], other
    return top


@inline
def _drop_stale_moves(arcs: Arcs, graph: _Graph, edge: int) -> None:
    moves, root = pointer(graph.moves, 0), _widen(graph.roots[edge])
    while root != _NONE and not pointer(arcs.flows, 0)[moves[4 * root + _SOURCE]]:
        child, pairs = _widen(moves[4 * root + _CHILD]), _widen(_NONE)
        while child != _NONE:  # The children are melded in pairs, and then the pairs from last to first.
            second = _widen(moves[4 * child + _SIBLING])
            following = _NONE if second == _NONE else moves[4 * second + _SIBLING]
            pair = _meld(graph, second, child)
            moves[4 * pair + _SIBLING] = pairs
            child, pairs = following, pair
        root = _widen(_NONE)
        while pairs != _NONE:
            following = moves[4 * pairs + _SIBLING]
            root, pairs = _meld(graph, root, pairs), following
        graph.roots[edge] = root
        graph.edge_costs[edge] = math.inf if root == _NONE else graph.move_costs[root]


@kernel
def _remove_excesses(arcs: Arcs, graph: _Graph, nodes: _Nodes, halt: Numbers) -> bool:
    """Return False if the graph fills up first. Nodes take turns, which keeps the paths short for longer."""
    sources = np.flatnonzero(nodes.excesses > nodes.negligible)
    n_sources = len(sources)
    while n_sources:
        n_left = 0
        for source in sources[:n_sources]:
            if halt[0] or graph.counts[_IS_FULL]:
                return False
            target = _find_shortest_path(arcs, graph, nodes, source)
            if target != _NONE:
                _send_along_path(arcs, graph, nodes, source, target)
                if nodes.excesses[source] > nodes.negligible:
                    sources[n_left] = source
                    n_left += 1
        n_sources = n_left
    return True


@routine
def _find_shortest_path(arcs: Arcs, graph: _Graph, nodes: _Nodes, source: int) -> int:
    """Return the nearest node that is short of flow, by Dijkstra's algorithm. Raise prices to make the path free."""
    sink, prices, distances = len(nodes.prices) - 1, pointer(nodes.prices, 0), pointer(nodes.distances, 0)
    heads, edge_costs = pointer(graph.heads, 0), pointer(graph.edge_costs, 0)
    # The search's state is the nearest such node yet, its distance, and the numbers of nodes queued and reached.
    search = _reach(nodes, (_NONE, math.inf, 0, 0), source, 0.0, _NONE, _NONE)
    while search[2] and distances[nodes.queue[0]] < search[1]:
        node = nodes.queue[0]
        search = search[0], search[1], search[2] - 1, search[3]
        _sift_down(nodes, search[2])
        distance, price = distances[node], prices[node]
        nodes.settled_distances[node], distances[node] = distance, -math.inf
        if node == sink:
            for head in range(sink):
                further = distance + (prices[head] - price)
                if (further < min(distances[head], search[1])) & (nodes.quotas[head] > nodes.low):
                    search = _reach(nodes, search, head, further, node, _NONE)
            continue
        further = distance + (prices[sink] - price)
        if nodes.quotas[node] < nodes.high and further < min(distances[sink], search[1]):
            search = _reach(nodes, search, sink, further, node, _NONE)
        first = graph.spans[node, _START]
        for edge in range(first, first + graph.spans[node, _DEGREE]):
            head = heads[edge]
            limit = min(distances[head], search[1])
            if distance + (edge_costs[edge] + (prices[head] - price)) < limit:
                _drop_stale_moves(arcs, graph, edge)
                further = distance + (edge_costs[edge] + (prices[head] - price))
                if further < limit:
                    search = _reach(nodes, search, head, further, node, graph.roots[edge])
    for node in nodes.reached[: search[3]]:
        if distances[node] == -math.inf and search[0] != _NONE:
            prices[node] += search[1] - nodes.settled_distances[node]
        distances[node] = math.inf
    return search[0]


@inline
def _reach(
    nodes: _Nodes, search: tuple[int, float, int, int], node: int, distance: float, parent: int, move: int
) -> tuple[int, float, int, int]:
    """Record a shorter path to a node, and return the search's new state."""
    target, target_distance, n_queued, n_reached = search
    links, queue, distances = pointer(nodes.links, 0), pointer(nodes.queue, 0), pointer(nodes.distances, 0)
    links[3 * node + _PARENT], links[3 * node + _MOVE] = parent, move
    if nodes.excesses[node] < -nodes.negligible:
        return _widen(node), distance, n_queued, n_reached
    place = _widen(links[3 * node + _PLACE])
    if distances[node] == math.inf:
        nodes.reached[n_reached] = node
        place, n_queued, n_reached = n_queued, n_queued + 1, n_reached + 1
    distances[node] = distance
    while place and distance < distances[queue[(place - 1) >> 1]]:
        above = queue[(place - 1) >> 1]
        queue[place], links[3 * above + _PLACE] = above, place
        place = (place - 1) >> 1
    queue[place], links[3 * node + _PLACE] = node, place
    return target, target_distance, n_queued, n_reached


@inline
def _sift_down(nodes: _Nodes, n_queued: int) -> None:
    """Replace the queue's first node by the one just past its end."""
    links, queue, distances = pointer(nodes.links, 0), pointer(nodes.queue, 0), pointer(nodes.distances, 0)
    node, place = queue[n_queued], 0
    while 2 * place + 1 < n_queued:
        child = 2 * place + 1
        child += distances[queue[child + 1]] < distances[queue[child]]
        if distances[queue[child]] >= distances[node]:
            break
        queue[place], links[3 * queue[child] + _PLACE] = queue[child], place
        place = child
    queue[place], links[3 * node + _PLACE] = node, place


@routine
def _send_along_path(arcs: Arcs, graph: _Graph, nodes: _Nodes, source: int, target: int) -> None:
    sink, node = len(nodes.prices) - 1, target
    amount = min(nodes.excesses[source], -nodes.excesses[target])
    while node != source:
        parent, from_arc = _step_back(graph, nodes, node)
        if node == sink:
            amount = min(amount, nodes.high - nodes.quotas[parent])
        elif parent == sink:
            amount = min(amount, nodes.quotas[node] - nodes.low)
        else:
            amount = min(amount, arcs.flows[from_arc])
        node = parent
    nodes.excesses[source] -= amount
    nodes.excesses[target] += amount
    is_rounding = amount <= nodes.negligible  # Such a flow is dropped, so that it blocks no further path.
    node = target
    while node != source:
        parent, from_arc = _step_back(graph, nodes, node)
        if node == sink:
            nodes.quotas[parent] += amount
        elif parent == sink:
            nodes.quotas[node] -= amount
        else:
            arcs.flows[from_arc] -= amount
            arc = graph.moves[nodes.links[node, _MOVE], _TARGET]
            if not (arcs.flows[arc] or is_rounding):
                row = _find_row(arcs, arc)
                _index_edges(graph, node, True)
                _add_moves(arcs, graph, arc, arcs.starts[row], arcs.starts[row + 1])
                _index_edges(graph, node, False)
            arcs.flows[arc] += 0.0 if is_rounding else amount
        node = parent


@inline
def _step_back(graph: _Graph, nodes: _Nodes, node: int) -> tuple[int, int]:
    """Return the node before this one on the path, and the arc that gives up flow, if any.

    Two moves of one row in succession count as one. Its flow in between would otherwise limit the path for no reason.
    """
    parent, move = _widen(nodes.links[node, _PARENT]), nodes.links[node, _MOVE]
    if move == _NONE:
        return parent, _widen(_NONE)
    while True:
        earlier = nodes.links[parent, _MOVE]
        if earlier == _NONE or graph.moves[earlier, _TARGET] != graph.moves[move, _SOURCE]:
            return parent, _widen(graph.moves[move, _SOURCE])
        parent, move = _widen(nodes.links[parent, _PARENT]), earlier


@inline
def _find_row(arcs: Arcs, arc: int) -> int:
    row, end = 0, len(arcs.starts) - 1
    while end - row > 1:
        middle = (row + end) >> 1
        row, end = (middle, end) if arcs.starts[middle] <= arc else (row, middle)
    return row
