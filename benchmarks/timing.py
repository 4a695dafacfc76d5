"""Timing jobs side by side."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

_LEAST_SECONDS = 0.1  # of a turn


class Race(NamedTuple):
    """The seconds that each of Spikeloom's interfaces and each peer takes for the same job."""

    job: str
    own: Mapping[str, float]
    peers: Mapping[str, float]


Jobs = Mapping[str, Callable[[], object]]


def race(job: str, own: Jobs, peers: Jobs, repeats: int) -> Race:
    """Time the jobs in turns, so that a slow spell of the machine hits them alike. Round one is a warm-up."""
    jobs = {**own, **peers}
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, work in jobs.items():
            started, calls = time.perf_counter(), 0
            while time.perf_counter() - started < _LEAST_SECONDS:
                work()
                calls += 1
            seconds[name].append((time.perf_counter() - started) / calls)
    return Race(job, *({name: statistics.median(seconds[name][1:]) for name in side} for side in (own, peers)))
