"""The latest outcomes that came after their events, so that one that is sent again counts once."""

from collections import Counter, OrderedDict
from collections.abc import Container

import numpy as np

from spikeloom.base.arrays import Array

MAX_OUTCOMES = 100_000

Key = tuple[int, int, float]
"""An event's source, target and time."""


class GivenOutcomes:
    """How many outcomes each event has been given, and the stream's time at the last of them.

    Args:
        stored: What `array` returned.
    """

    def __init__(self, stored: Array | None = None) -> None:
        self._given: OrderedDict[Key, tuple[int, float]] = OrderedDict()
        self._expected: Counter[Key] = Counter()
        self._expected_at = np.nan
        for source, target, time, count, given_at, expected, expected_at in [] if stored is None else stored.tolist():
            key = int(source), int(target), time
            self._given[key], self._expected[key] = (int(count), given_at), int(expected)
            self._expected_at = expected_at

    def array(self) -> Array:
        rows = [(*key, *given, self._expected[key], self._expected_at) for key, given in self._given.items()]
        return np.array(rows, np.float64).reshape(-1, 7)

    def add(self, key: Key, now: float) -> None:
        self._given[key] = self._given.pop(key, (0, now))[0] + 1, now
        if len(self._given) > MAX_OUTCOMES:
            del self._expected[self._given.popitem(last=False)[0]]

    def came_before(self, key: Key, now: float) -> bool:
        return key in self._given and self._given[key][1] != now

    def expect_again(self, now: float) -> None:
        """Let each outcome be sent again until the stream's time moves on, as a new input may repeat the last one."""
        self._expected, self._expected_at = Counter({key: count for key, (count, _) in self._given.items()}), now

    def expect_none(self) -> None:
        self._expected.clear()

    def is_expected(self, key: Key, now: float) -> bool:
        return now == self._expected_at and self._expected[key] > 0

    def expect_less(self, key: Key) -> None:
        self._expected[key] -= 1

    def forget(self, nodes: Container[int]) -> None:
        for key in [key for key in self._given if key[0] in nodes or key[1] in nodes]:
            del self._given[key], self._expected[key]
