"""Averaging vectors over neighbours, in integers. The sums are exact, so no processor or thread count changes them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.graphs.features import ROWS_AT_ONCE
from spikeloom.graphs.randomness import mix
from spikeloom.kernels.compiling import kernel

VECTOR_UNIT = 4_096
"""The int16 that stands for 1.0."""

_SHARE_BITS = 15
_ROWS_FOR_A_THREAD = 4_096


class Shares(NamedTuple):
    """A row-normalised adjacency matrix in fixed point. A row's absolute shares and its `own` share add up to 2^15."""

    start: Array
    neighbours: Array
    shares: Array
    own: Array

    @classmethod
    def of_links(cls, links: scipy.sparse.csr_matrix, counts_itself: bool = True) -> "Shares":
        """Normalise a weighted adjacency matrix. A node counts itself as one neighbour of average weight."""
        degrees = np.diff(links.indptr)
        own = 1 / (1.0 + degrees) if counts_itself else (degrees == 0).astype(np.float64)
        sizes = np.abs(links.data, dtype=np.float64)
        totals = abs(links) @ np.ones(links.shape[1])
        sizes *= np.repeat(2**_SHARE_BITS * (1 - own) / np.maximum(totals, 1e-300), degrees)
        # Rounding the running sum keeps each row's total, even where a hub's shares are all below one half.
        running = np.cumsum(sizes, out=sizes)
        before = np.concatenate([[0], running])[links.indptr[:-1]]
        running -= np.repeat(before, degrees)
        reached = np.rint(running).astype(np.int32)
        shares = np.diff(reached, prepend=np.int32(0))
        firsts = links.indptr[:-1][degrees > 0]
        shares[firsts] = reached[firsts]
        shares[links.data < 0] *= -1
        whole_own = np.rint(own * 2**_SHARE_BITS).astype(np.int32)
        return cls(links.indptr.astype(np.int64), links.indices.astype(np.int32, copy=False), shares, whole_own)


def averaged(shares: Shares, vectors: Array, rounds: int) -> Array:
    """Average the vectors over neighbours, `rounds` times.

    The result is int16 `[nodes, dimensions]`, and may be `vectors` itself. Rows beyond those of `shares` stay fixed.
    """
    spare = vectors.copy()
    for _ in range(rounds):
        _average_into(shares, vectors, spare)
        vectors, spare = spare, vectors
    return vectors


def add_signs(keys: Array, vectors: Array, size: int, stream: int) -> None:
    """Add or subtract `size`, at random by the node's id and the dimension. Each `stream` has other signs."""
    in_ranges(lambda a, b: _add_signs(keys[a:b], vectors[a:b], size, stream), len(keys), ROWS_AT_ONCE)


def _average_into(shares: Shares, vectors: Array, out: Array) -> None:
    def average(first: int, last: int) -> None:
        _average_rows(*shares, vectors, first, last, np.empty(vectors.shape[1], np.int32), out)

    in_ranges(average, len(shares.own), _ROWS_FOR_A_THREAD)


@kernel
def _average_rows(
    start: Array,
    neighbours: Array,
    shares: Array,
    own: Array,
    vectors: Array,
    first: int,
    last: int,
    sums: Array,
    out: Array,
) -> None:
    for row in range(first, last):
        for at in range(len(sums)):
            sums[at] = (1 << (_SHARE_BITS - 1)) + own[row] * vectors[row, at]
        for link in range(start[row], start[row + 1]):
            share = shares[link]
            vector = vectors[neighbours[link]]
            for at in range(len(sums)):
                sums[at] += share * vector[at]
        for at in range(len(sums)):
            out[row, at] = sums[at] >> _SHARE_BITS


@kernel
def _add_signs(keys: Array, vectors: Array, size: int, stream: int) -> None:
    for node in range(len(keys)):
        seed = mix(keys[node], stream)
        for first in range(0, vectors.shape[1], 64):
            bits = mix(seed, first)
            for at in range(first, min(first + 64, vectors.shape[1])):
                vectors[node, at] += size if (bits >> np.uint64(at - first)) & np.uint64(1) else -size
