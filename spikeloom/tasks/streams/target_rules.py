"""Rules that rank targets which a source may never have met: recent popularity, and co-occurrence."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.past import Occurrences

NEARBY, LATEST_TARGETS = 16, 5
_MAX_EVENTS = 300_000  # the latest, whose co-occurrences are counted
_NONE = -1


class Popularity:
    """Scores a target by its events among a share of the latest, and on a tie by all of its events."""

    def __init__(self, log: Events) -> None:
        self._times = log.time
        self._targets = Occurrences(log.target, log.time)

    def scores(self, asked: Events, share: float) -> Array:
        earlier = np.searchsorted(self._times, asked.time)
        since = self._times[np.minimum((1 - share) * earlier, earlier - 1).astype(np.int64).clip(0)]
        total = self._targets.count(asked.target, asked.time)
        scores: Array = total - self._targets.count(asked.target, since) + total / (len(self._times) + 1)
        return scores


class CoOccurrence:
    """Scores a target by how often one source chose it within `NEARBY` events of each of this source's latest targets.

    Each count is divided by the roots of both targets' numbers of events.
    """

    def __init__(self, log: Events) -> None:
        log = log.take(slice(-_MAX_EVENTS, None))
        order = np.argsort(log.source, kind="stable")
        self._by_source = own = log.take(order)
        self._sources, self._targets = Occurrences(log.source, log.time), Occurrences(log.target, log.time)
        pairs, times = [], []
        for lag in range(1, NEARBY + 1):
            is_near = own.source[lag:] == own.source[:-lag]
            pairs.append(_unordered(own.target[lag:][is_near], own.target[:-lag][is_near]))
            times.append(own.time[lag:][is_near])
        self._together = Occurrences(np.concatenate([[_NONE], *pairs]), np.concatenate([[np.inf], *times]))

    def scores(self, asked: Events) -> Array:
        own = self._by_source
        earlier = self._sources.count(asked.source, asked.time)
        latest = np.searchsorted(own.source, asked.source) + earlier - 1
        scores = np.zeros(asked.size)
        for lag in range(LATEST_TARGETS):
            rows = np.flatnonzero(earlier > lag)
            targets, times = own.target[latest[rows] - lag], asked.time[rows]
            together = self._together.count(_unordered(targets, asked.target[rows]), times)
            met = np.flatnonzero(together)
            scores[rows[met]] += together[met] / np.sqrt(self._targets.count(targets[met], times[met]))
        met = np.flatnonzero(scores)
        scores[met] /= np.sqrt(self._targets.count(asked.target[met], asked.time[met]))
        return scores


def _unordered(one: Array, other: Array) -> Array:
    keys: Array = np.minimum(one, other).astype(np.int64) << 32 | np.maximum(one, other)
    return keys
