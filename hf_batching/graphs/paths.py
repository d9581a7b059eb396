"""Shortest paths by breadth-first search, the same ones that Floyd-Warshall picks.

Among equal shortest paths it takes the one whose largest inner node is smallest, splits it there, and repeats.
That is the path with the least sum of 2**node over its inner nodes. Such sums never tie, so each part of a
chosen path is a chosen path, and a pair's edges are those of the node before its end, plus one.

Square tables lie one after another in flat arrays, graph g's from `squares[g]`.
"""

import numpy as np

from hf_batching.core.jit import Ints, Longs, Longs2, OutFloats, OutLongs, OutLongs2, kernel
from hf_batching.graphs.reading import FEATURE_VALUES

UNREACHABLE = 510


@kernel
def search(
    nodes: Longs, edges: Longs, squares: Longs, ends: Longs, in_degree: OutLongs2, out_degree: OutLongs2
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """For each pair: its edge or -1, its distance and its largest inner node or -1. For each source: the
    nodes in the order reached, ended by -1. Last, the greatest distance. It fills in the degrees plus one."""
    links, distances = np.full(squares[-1], -1, np.int32), np.full(squares[-1], UNREACHABLE, np.int32)
    middles, orders = np.empty(squares[-1], np.int32), np.empty(squares[-1], np.int32)
    firsts, neighbours = np.empty(in_degree.shape[1] + 1, np.uint32), np.empty(edges[-1], np.uint32)
    greatest = 0
    for graph in range(len(nodes) - 1):
        size, count, square = nodes[graph + 1] - nodes[graph], edges[graph + 1] - edges[graph], squares[graph]
        for edge in range(count):  # Of a repeated edge, the last stays.
            at = 2 * edges[graph] + edge
            links[square + ends[at] * size + ends[at + count]] = edges[graph] + edge
        in_degree[graph, :size] = 1
        firsts[0] = used = 0
        for source in range(size):
            for target in range(size):
                if links[square + source * size + target] >= 0:
                    neighbours[used] = target
                    in_degree[graph, target] += 1
                    used += 1
            firsts[source + 1] = used
            out_degree[graph, source] = used - firsts[source] + 1
        for source in range(size):
            row = square + source * size
            distance, middle, order = distances[row:], middles[row:], orders[row:]
            distance[source], middle[source], order[0] = 0, -1, source
            done, reached = 0, 1
            while done < reached and distance[order[done]] + 1 < UNREACHABLE:
                node = np.uint32(order[done])
                if reached == size and distance[node] == distance[order[size - 1]]:
                    break  # The farthest nodes lead nowhere new, and in a dense graph they are most.
                step, inner = distance[node] + 1, max(middle[node], order[done]) if done else -1
                for at in range(firsts[node], firsts[node + 1]):
                    target = neighbours[at]
                    if distance[target] == UNREACHABLE:
                        distance[target], middle[target], order[reached] = step, inner, target
                        reached += 1
                    elif distance[target] == step and inner < middle[target]:
                        middle[target] = inner
                done += 1
            if reached < size:
                order[reached] = -1
            greatest = max(greatest, distance[order[reached - 1]] if reached == size else UNREACHABLE)
    return links, distances, middles, orders, greatest


@kernel
def fill_edges(
    nodes: Longs,
    squares: Longs,
    features: Longs2,
    links: Ints,
    distances: Ints,
    middles: Ints,
    orders: Ints,
    width: int,
    hops: int,
    edge_types: OutLongs,
    edge_input: OutLongs,
) -> None:
    """Fill the real pairs of the flat, zeroed `attn_edge_type` and `edge_input`."""
    columns = features.shape[1]
    span = hops * columns
    for graph in range(len(nodes) - 1):
        size, square = nodes[graph + 1] - nodes[graph], squares[graph]
        for source in range(size):
            row, first = square + source * size, (graph * width + source) * width
            for target in range(size):
                if links[row + target] >= 0:
                    for column in range(columns):
                        value = features[links[row + target], column] + FEATURE_VALUES * column + 2
                        edge_types[(first + target) * columns + column] = value
            for place in range(1, size):
                target = orders[row + place]
                if target < 0:
                    break
                step, before = distances[row + target] - 1, source
                # Walk along the path to the node before its end, or to one whose first edges are all that fit.
                while distances[row + before] < hops and middles[square + before * size + target] >= 0:
                    before = middles[square + before * size + target]
                to, origin = np.uint64((first + target) * span), np.uint64((first + before) * span)
                for at in range(np.uint64(min(step, hops) * columns)):
                    edge_input[to + at] = edge_input[origin + at]
                if step < hops:
                    edge = links[square + before * size + target]
                    for column in range(columns):
                        value = features[edge, column] + FEATURE_VALUES * column + 3
                        edge_input[(first + target) * span + step * columns + column] = value


@kernel
def fill_distances(
    nodes: Longs, squares: Longs, distances: Ints, width: int, far: int, fill: float, spatial: OutLongs, bias: OutFloats
) -> None:
    """Fill the flat, zeroed `spatial_pos` and `attn_bias`: -inf from distance `far`, and `fill` in padded columns."""
    for graph in range(len(nodes) - 1):
        size = nodes[graph + 1] - nodes[graph]
        for source in range(width + 1):
            biases = bias[(graph * (width + 1) + source) * (width + 1) + 1 :]
            biases[size:width] = fill
            if 0 < source <= size:
                row = distances[squares[graph] + (source - 1) * size :]
                positions = spatial[(graph * width + source - 1) * width :]
                for target in range(size):
                    positions[target] = row[target] + 1
                    biases[target] = -np.inf if row[target] >= far else 0
