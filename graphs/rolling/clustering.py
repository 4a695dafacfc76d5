"""The local clustering coefficient: the share of a node's pairs of neighbours that are neighbours too."""

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.graphs.features import ROWS_AT_ONCE
from spikeloom.graphs.randomness import below, mix
from spikeloom.kernels.compiling import kernel, subroutine

MAX_PAIRS = 256


def clustering(links: scipy.sparse.csr_matrix) -> Array:
    """Return each node's clustering coefficient.

    At most `MAX_PAIRS` pairs are sampled, so that a hub costs no more.
    """
    links.sort_indices()
    start = links.indptr.astype(np.int64)
    neighbours = links.indices.astype(np.int32, copy=False)
    shares = np.zeros(links.shape[0])
    in_ranges(lambda first, last: _closed_shares(start, neighbours, first, last, shares), len(shares), ROWS_AT_ONCE)
    return shares


@kernel
def _closed_shares(start: Array, neighbours: Array, first: int, last: int, shares: Array) -> None:
    for node in range(first, last):
        degree = start[node + 1] - start[node]
        pairs = degree * (degree - 1) // 2
        for pair in range(min(pairs, MAX_PAIRS)):
            drawn = pair
            if pairs > MAX_PAIRS:
                drawn = below(mix(np.uint64(degree), pair), min(pairs, 2**31))
            # Going round the partners with ever longer strides meets each pair once.
            one = drawn % degree
            other = (one + 1 + drawn // degree) % degree
            shares[node] += _is_linked(
                start, neighbours, neighbours[start[node] + one], neighbours[start[node] + other]
            )
        shares[node] /= max(min(pairs, MAX_PAIRS), 1)


@subroutine
def _is_linked(start: Array, neighbours: Array, node: int, other: int) -> bool:
    low = start[node]
    high = start[node + 1]
    while low < high:
        middle = (low + high) // 2
        if neighbours[middle] < other:
            low = middle + 1
        else:
            high = middle
    return bool(low < start[node + 1] and neighbours[low] == other)
