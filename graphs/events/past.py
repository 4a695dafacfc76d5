"""Exact questions about all earlier events, which the bounded histories cannot answer. No network reads them."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.log import Events


class Occurrences:
    """The times at which each key, such as a pair or a target, occurs."""

    def __init__(self, keys: Array, times: Array) -> None:
        self._keys, key_ranks = np.unique(keys, return_inverse=True)
        self._times, time_ranks = np.unique(times, return_inverse=True)
        self._span = len(self._times) + 1
        self._sorted = np.r_[-1, np.sort(key_ranks * self._span + time_ranks)]

    def count(self, keys: Array, times: Array) -> Array:
        """Count how often each key occurs before the given time."""
        key_ranks = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        rows = np.flatnonzero(self._keys[key_ranks] == keys)
        first = key_ranks[rows] * self._span
        counts = np.zeros(len(keys), np.int64)
        before = np.searchsorted(self._sorted, first + np.searchsorted(self._times, times[rows]))
        counts[rows] = before - np.searchsorted(self._sorted, first)
        return counts

    def latest(self, keys: Array, times: Array, inclusive: bool = False) -> Array:
        """Return each key's last time before the given one, or also at it. With none, minus infinity."""
        key_ranks = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        time_ranks = np.searchsorted(self._times, times, "right" if inclusive else "left")
        found = self._sorted[np.searchsorted(self._sorted, key_ranks * self._span + time_ranks) - 1]
        exists = (self._keys[key_ranks] == keys) & (found // self._span == key_ranks)
        return np.where(exists, self._times[np.where(exists, found % self._span, 0)], -np.inf)


def do_happen(pairs: Occurrences, asked: Events) -> Array:
    """Return whether each query is a real event. `pairs` are those of the real ones."""
    happens: Array = pairs.latest(asked.pairs(), asked.time, inclusive=True) == asked.time
    return happens
