"""Times in later data that lie far from all others, as a mistyped year does."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.snapshots import Timeline

_LONG_GAP = 3  # times the longest recent distance between two snapshots with events
_FEW_SHARE = 0.1  # of a usual snapshot's events


def check_gaps(timeline: Timeline, dataset: Dataset, events_by_snapshot: Array) -> list[str]:
    """Refuse a few rows beyond a long gap, before or after the timeline. Return a warning if there are many.

    The network's steps would move on to stray later rows, and leave the real events behind.
    """
    has_events = events_by_snapshot > 0
    distances = np.diff(np.array(timeline.starts, np.float64)[has_events])
    if "none" in (timeline.kind, dataset.time_kind) or not len(distances):
        return []
    long_gap = _LONG_GAP * distances[len(distances) // 2 :].max()
    few = max(_FEW_SHARE * np.median(events_by_snapshot[has_events]), 2)
    warnings = []
    for end, direction, word in (timeline.last, 1, "after"), (timeline.starts[0], -1, "before"):
        rows = np.flatnonzero(dataset.time > end if direction > 0 else dataset.time < end)
        rows = rows[np.argsort(dataset.time[rows], kind="stable")][::direction]
        times = np.concatenate([[end], dataset.time[rows]])
        for place in np.flatnonzero(np.abs(np.diff(times.astype(np.float64))) > long_gap)[::-1]:
            nearest, stray = replace(timeline, starts=tuple(times[place : place + 2].tolist())).names()
            finding = (
                f"{dataset.origin}, {dataset.locate(int(rows[place]))}: the time {stray} is far {word} the nearest "
                f"one, {nearest}, with {counted(len(rows) - place, 'row')} beyond that gap"
            )
            if len(rows) - place < few:
                raise InputError(f"{finding}. Correct it; or, if it is right, leave those rows for a larger update")
            warnings.append(f"{finding}; if that is a mistake, correct it and update the old run again")
    return warnings
