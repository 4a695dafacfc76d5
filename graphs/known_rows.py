"""Which rows of an edge table a run already has, so that a later table may repeat them."""

from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.randomness import mix


def row_keys(source_keys: Array, target_keys: Array, time: Array) -> Array:
    """Hash each row's two ends and its time into a uint64."""
    bits = (time + 0.0).view(np.uint64)  # as a float, so that 2018 and 2018.0 agree
    mix_arrays = mix.py_func  # type: ignore[attr-defined]
    keys: Array = mix_arrays(mix_arrays(source_keys, bits), target_keys)
    return keys


@dataclass(frozen=True, eq=False)
class KnownRows:
    """The rows that a graph was made from.

    Attributes:
        keys: The sorted `row_keys`, with one for each time that a row came.
        unknown_until: Rows up to this time may have no key.
    """

    keys: Array
    unknown_until: float | None = None

    def has(self, keys: Array) -> Array:
        """Mark the rows that are known. A row that is known twice is marked where it first comes twice."""
        order = np.argsort(keys, kind="stable")
        ordered = keys[order]
        earlier_copies = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
        is_known = np.empty(len(keys), bool)
        is_known[order] = np.searchsorted(self.keys, ordered) + earlier_copies < np.searchsorted(
            self.keys, ordered, "right"
        )
        return is_known

    def with_more(self, keys: Array) -> "KnownRows":
        keys = np.sort(keys)
        return KnownRows(np.insert(self.keys, np.searchsorted(self.keys, keys), keys), self.unknown_until)
