"""Whether a batch's edges and features are in order, in one pass each. Only if not does reading.py look for why."""

from hf_batching.kernels.jit import Longs, kernel


@kernel
def edges_are_sound(outer: Longs, inner: Longs, ends: Longs, sizes: Longs) -> bool:
    """Each graph has two lists of one length, of its own nodes."""
    for graph in range(len(sizes)):
        at = outer[graph]
        if outer[graph + 1] - at != 2 or inner[at + 1] - inner[at] != inner[at + 2] - inner[at + 1]:
            return False
        for node in ends[inner[at] : inner[at + 2]]:
            if not 0 <= node < sizes[graph]:
                return False
    return True


@kernel
def feature_width(outer: Longs, inner: Longs, values: Longs, counts: Longs, limit: int) -> int:
    """The one width of all rows of features, if each graph has its `counts` of them, all under `limit`. Else 0."""
    width = inner[1] - inner[0] if len(inner) > 1 else 1
    for graph in range(len(counts)):
        if outer[graph + 1] - outer[graph] != counts[graph]:
            return 0
    for row in range(len(inner)):
        if inner[row] != row * width:
            return 0
    least = greatest = 0
    for at in range(len(values)):
        least, greatest = min(least, values[at]), max(greatest, values[at])
    return width if least >= 0 and greatest < limit else 0
