"""Random numbers as a pure function of a seed and the user's node ids, so order and batching never matter."""

import hashlib
from collections.abc import Iterable

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.kernels.compiling import subroutine


def node_keys(ids: Iterable[str]) -> Array:
    """Return a stable uint64 for each id."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in ids)
    return np.frombuffer(digests, "<u8").copy()


@subroutine
def mix(state: np.uint64, value: int) -> np.uint64:
    """Fold `value` into `state` with the SplitMix64 finaliser."""
    bits = state + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@subroutine
def below(bits: np.uint64, bound: int) -> int:
    """Return an integer in [0, bound)."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))  # type: ignore[return-value]
