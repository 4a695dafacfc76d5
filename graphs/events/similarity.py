"""Summaries that outlast a node's latest events in a fixed amount of memory: sets of hashes, and fading counts.

A set is a Bloom filter with one hash: its size, and then its bits. Two nodes are alike if their sets overlap.
"""

import math
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import subroutine
from spikeloom.kernels.lanes import LANES, add_up, convert, count_bits, load

PEER_WORDS, SESSION_WORDS = 32, 64
SESSION_EVENTS = 32  # of one source, whose targets then count as chosen together
_ONE = np.uint64(1)
_MOST_BITS_IN_A_WORD = 16


@subroutine
def add_member(members: Array, key: Any) -> None:
    """Add a hash to a set. Where that fills its word by over a quarter, another member of the word leaves."""
    word, bit = _place(members, key)
    bits = members[word]
    if bits & bit:
        return
    if count_bits(bits) < _MOST_BITS_IN_A_WORD:
        members[0] += _ONE
    else:
        above = bits & ~(bit - _ONE)
        candidates = above if above else bits
        bits ^= candidates & (~candidates + _ONE)
    members[word] = bits | bit


@subroutine
def has_member(members: Array, key: Any) -> bool:
    word, bit = _place(members, key)
    return bool(members[word] & bit)


@subroutine
def remove_member(members: Array, key: Any) -> None:
    word, bit = _place(members, key)
    if members[word] & bit:
        members[word] ^= bit
        members[0] -= _ONE


@subroutine
def cosine(one: Array, other: Array) -> float:
    """Return the overlap of two sets beyond chance, divided by the roots of their sizes."""
    sizes = float(one[0]) * float(other[0])
    if not sizes:
        return 0.0
    shared = convert(0, np.uint64)
    for word in range(1, len(one), LANES):
        shared = shared + count_bits(load(one, (word,)) & load(other, (word,)))
    return max(float(add_up(shared)) - sizes / (64 * (len(one) - 1)), 0.0) / math.sqrt(sizes)


@subroutine
def faded(count: float, half_lives: float) -> float:
    """Return about `count / 2^half_lives`. It needs no exponential, whose last bits differ between libraries."""
    root = 1 + half_lives * 0.09
    square = root * root
    return count / ((square * square) * (square * square))


@subroutine
def _place(members: Array, key: Any) -> tuple[int, Any]:
    return 1 + np.int64(key >> np.uint64(32)) % (len(members) - 1), _ONE << (key & np.uint64(63))  # type: ignore[return-value]
