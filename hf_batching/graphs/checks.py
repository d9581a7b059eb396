"""These kernels find the first fault in a batch's edges or features, in one pass.

Each returns the fault's number, which is 0 if there is none, its graph, and two numbers for its message in `PROBLEMS`.
`outer` and `inner` are the two levels of a Ragged's offsets. All arrays are int64.
"""

from hf_batching.kernels.jit import Longs, OutLongs, kernel

_NOT_TWO_LISTS, _UNEVEN, _NO_NODE, WRONG_COUNT, _EMPTY_ROW, _WRONG_WIDTH, _OUT_OF_RANGE = range(1, 8)

PROBLEMS = {
    _NOT_TWO_LISTS: "expected 2 lists, sources and targets, not {0}. If its shape is [E][2], transpose it",
    _UNEVEN: "{0} sources but {1} targets",
    _NO_NODE: "{0} is not a node id: those run from 0 to num_nodes - 1, which is {1}",
    WRONG_COUNT: "{0} rows of features for {1} {what}",
    _EMPTY_ROW: "0 features in a row, where some are due",
    _WRONG_WIDTH: "{0} features in a row, where {1} are due",
    _OUT_OF_RANGE: "{0} is not from 0 to {1}",
}

Fault = tuple[int, int, int, int]


@kernel
def check_edges(outer: Longs, inner: Longs, ends: Longs, sizes: Longs, counts: OutLongs) -> Fault:
    """Check that each graph has no list, or two equally long ones of its nodes. Put its number of edges in `counts`."""
    for graph in range(len(sizes)):
        at, lists = outer[graph], outer[graph + 1] - outer[graph]
        if lists == 0:
            continue
        if lists != 2:
            return _NOT_TWO_LISTS, graph, lists, 0
        counts[graph], targets = inner[at + 1] - inner[at], inner[at + 2] - inner[at + 1]
        if counts[graph] != targets:
            return _UNEVEN, graph, counts[graph], targets
        for node in ends[inner[at] : inner[at + 2]]:
            if not 0 <= node < sizes[graph]:
                return _NO_NODE, graph, node, sizes[graph] - 1
    return 0, 0, 0, 0


@kernel
def check_features(outer: Longs, inner: Longs, values: Longs, counts: Longs, limit: int) -> Fault:
    """Check that each graph has its `counts` of rows, all as wide as the first, with values from 0 to under `limit`."""
    for graph in range(len(counts)):
        bounds = inner[outer[graph] : outer[graph + 1] + 1]
        if len(bounds) - 1 != counts[graph]:
            return WRONG_COUNT, graph, len(bounds) - 1, counts[graph]
        for row in range(len(bounds) - 1):
            width = bounds[row + 1] - bounds[row]
            if width == 0 or width != inner[1]:
                return _WRONG_WIDTH if width else _EMPTY_ROW, graph, width, inner[1]
        own, least, greatest = values[bounds[0] : bounds[-1]], 0, 0
        for at in range(len(own)):  # A loop with no early exit is vectorized.
            least, greatest = min(least, own[at]), max(greatest, own[at])
        if least < 0 or greatest >= limit:
            return _OUT_OF_RANGE, graph, least if least < 0 else greatest, limit - 1
    return 0, 0, 0, 0
