"""This module finds by breadth-first search the same shortest paths that Floyd-Warshall picks.

Among equal shortest paths it takes the one whose largest inner node is smallest, splits it there, and repeats. That is
the path with the least sum of 2**node over its inner nodes. Such sums never tie, so each part of a chosen path is a
chosen path, and a pair's edges are those of the node before its end, plus one.

Square tables lie one after another in flat arrays, graph g's from `squares[g]`. The table of *routes* packs four
numbers for each pair, so that one `min` picks the better of two routes with no branch to mispredict. From the top they
are the distance, the largest inner node plus one, the node before the end, and a bit that is set if that node is sure.
It is not where two routes had the same largest inner node.
"""

import numpy as np

from hf_batching.graphs.inputs import FEATURE_VALUES
from hf_batching.kernels.jit import Ints, Longs, Longs2, OutFloats, OutLongs, OutLongs2, helper, kernel
from hf_batching.kernels.memory import address_of, copy

UNREACHABLE = 510

_DISTANCE, _MIDDLE, _BEFORE, _SURE = 49, 25, 1, 1  # The first three are shifts, and the last is the bit.
_NODE = 2**24 - 1
_NO_ROUTE = UNREACHABLE << _DISTANCE
_ONE = np.uint64(1)  # Unsigned indices spare Numba its test for negative ones.


@kernel
def search(
    nodes: Longs, edges: Longs, squares: Longs, ends: Longs, in_degree: OutLongs2, out_degree: OutLongs2
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Search from every node, and fill in the degrees plus one, of shape [graphs, width].

    It returns three flat square tables and the greatest distance. The int32 links hold each pair's edge or -1, the
    int64 routes each pair's route, and the int32 orders each source's nodes in the order reached, ended by -1.
    """
    links, routes = np.full(squares[-1], -1, np.int32), np.full(squares[-1], _NO_ROUTE, np.int64)
    orders = np.empty(squares[-1] + 1, np.int32)
    firsts, neighbours = np.empty(in_degree.shape[1] + 1, np.uint32), np.empty(edges[-1] + 1, np.uint32)
    greatest = 0
    for graph in range(len(nodes) - 1):
        size, count, square = nodes[graph + 1] - nodes[graph], edges[graph + 1] - edges[graph], squares[graph]
        in_degree[graph, :size] = 1
        for edge in range(count):  # Of a repeated edge, the last stays.
            at = 2 * edges[graph] + edge
            pair = square + ends[at] * size + ends[at + count]
            in_degree[graph, ends[at + count]] += 1 if links[pair] < 0 else 0
            links[pair] = edges[graph] + edge
        firsts[0] = used = 0
        for source in range(size):
            for target in range(size):
                neighbours[np.uint64(used)] = target
                used += 1 if links[np.uint64(square + source * size + target)] >= 0 else 0
            firsts[source + 1] = used
            out_degree[graph, source] = used - firsts[source] + 1
        for source in range(size):
            row = np.uint64(square + source * size)
            routes[row + np.uint64(source)], orders[row] = 0, source
            done, reached = np.uint64(0), np.uint64(1)
            while done < reached:
                node = np.uint32(orders[row + done])
                route = routes[row + node]
                distance = route >> _DISTANCE
                if distance + 1 >= UNREACHABLE:
                    break
                if reached == size and distance == routes[row + np.uint32(orders[row + reached - _ONE])] >> _DISTANCE:
                    break  # The farthest nodes lead nowhere new, and in a dense graph they are most.
                middle = max(route >> _MIDDLE & _NODE, np.int64(node) + 1) if done else 0
                onward = (distance + 1) << _DISTANCE | middle << _MIDDLE | np.int64(node) << _BEFORE | _SURE
                for at in range(firsts[node], firsts[node + 1]):
                    target = neighbours[at]
                    known = routes[row + target]
                    routes[row + target] = known & ~_SURE if (known ^ onward) >> _MIDDLE == 0 else min(known, onward)
                    orders[row + reached] = target  # It stays only if it is new.
                    reached += np.uint64(1 if known == _NO_ROUTE else 0)
                done += _ONE
            orders[row + reached] = -1
            farthest = routes[row + np.uint32(orders[row + reached - _ONE])] >> _DISTANCE
            greatest = max(greatest, farthest if reached == size else UNREACHABLE)
    return links, routes, orders, greatest


@helper
def _node_before(routes: np.ndarray, square: int, size: int, source: int, target: int) -> int:
    """Return the node before the end of a path. Its last part, from its largest inner node on, has the same one."""
    route = routes[np.uint64(square + source * size + target)]
    while not route & _SURE:
        route = routes[square + ((route >> _MIDDLE & _NODE) - 1) * size + target]
    return route >> _BEFORE & _NODE


@helper
def _put_edge(output: np.ndarray, at: int, features: np.ndarray, edge: int, shift: int) -> None:
    for column in range(features.shape[1]):
        output[np.uint64(at + column)] = features[np.uint64(edge), np.uint64(column)] + FEATURE_VALUES * column + shift


@kernel
def fill_edges(
    nodes: Longs,
    squares: Longs,
    features: Longs2,
    links: Ints,
    routes: Longs,
    orders: Ints,
    width: int,
    hops: int,
    edge_types: OutLongs,
    edge_input: OutLongs,
) -> None:
    """Fill the real pairs of the flat, zeroed `attn_edge_type` and `edge_input`."""
    columns = features.shape[1]
    stride, paths = hops * columns, address_of(edge_input)
    for graph in range(len(nodes) - 1):
        size, square = nodes[graph + 1] - nodes[graph], squares[graph]
        for source in range(size):
            row, first = square + source * size, (graph * width + source) * width
            if links[row + source] >= 0:  # A loop is an edge, but no path.
                _put_edge(edge_types, (first + source) * columns, features, links[row + source], 2)
            for place in range(1, size):
                target = orders[np.uint64(row + place)]
                if target < 0:
                    break
                step = (routes[np.uint64(row + target)] >> _DISTANCE) - 1
                before, to = _node_before(routes, square, size, source, target), (first + target) * stride
                if step == 0:
                    _put_edge(edge_types, (first + target) * columns, features, links[np.uint64(row + target)], 2)
                else:
                    origin = (first + before) * stride
                    copy(paths + 8 * to, paths + 8 * origin, 8 * min(step, hops) * columns)
                if step < hops:
                    edge = links[np.uint64(square + before * size + target)]
                    _put_edge(edge_input, to + step * columns, features, edge, 3)


@kernel
def fill_distances(
    nodes: Longs, squares: Longs, routes: Longs, width: int, far: int, fill: float, spatial: OutLongs, bias: OutFloats
) -> None:
    """Fill the flat, zeroed `spatial_pos` and `attn_bias`: -inf from distance `far`, and `fill` in padded columns."""
    for graph in range(len(nodes) - 1):
        size = nodes[graph + 1] - nodes[graph]
        for source in range(width + 1):
            biases = bias[(graph * (width + 1) + source) * (width + 1) + 1 :]
            if fill != 0:
                biases[size:width] = fill
            if 0 < source <= size:
                row = routes[squares[graph] + (source - 1) * size :]
                positions = spatial[(graph * width + source - 1) * width :]
                for target in range(size):
                    distance = row[target] >> _DISTANCE
                    positions[target] = distance + 1
                    biases[target] = -np.inf if distance >= far else 0
