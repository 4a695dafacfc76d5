"""Snapshots for events that come after a timeline, by the rule that made it."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.settings import MAX_SNAPSHOTS
from spikeloom.graphs.snapshots import Timeline, calendar_starts, equal_events

_MAX_HISTORY_SNAPSHOTS = 32_000


def extend_timeline(timeline: Timeline, dataset: Dataset, events_by_snapshot: Array) -> Timeline:
    """Add the snapshots that the dataset's later times call for. Other times join the last snapshot."""
    if "none" in (timeline.kind, dataset.time_kind):
        return timeline
    times, counts = np.unique(dataset.time[dataset.time > timeline.last], return_counts=True)
    if not len(times):
        return timeline
    starts = [] if len(timeline) == 1 else _later_starts(timeline, dataset, times, counts, events_by_snapshot)
    _require_few(dataset, timeline, len(starts))
    return replace(timeline, starts=(*timeline.starts, *starts), last=times[-1].item())


def _later_starts(timeline: Timeline, dataset: Dataset, times: Array, counts: Array, so_far: Array) -> list[float]:
    latest = timeline.starts[-1]
    if timeline.spacing == "distinct":
        starts = times
    elif timeline.period:
        starts = calendar_starts(dataset, np.array([timeline.last, times[-1]]), timeline.period)[0]
    elif timeline.spacing == "time":
        length = np.sort(np.diff(timeline.starts))[(len(timeline) - 2) // 2]
        count = int((times[-1] - latest) // length)
        _require_few(dataset, timeline, count)
        starts = latest + length * np.arange(1, count + 1)
    else:
        count = round((so_far[-1] + counts.sum()) / max(np.median(so_far), 1)) - 1
        starts = times[equal_events(counts, count)] if count > 0 else times[:0]
    return [start for start in starts.tolist() if start > latest]


def _require_few(dataset: Dataset, timeline: Timeline, count: int) -> None:
    if count > MAX_SNAPSHOTS or len(timeline) + count > _MAX_HISTORY_SNAPSHOTS:
        raise InputError(
            f"{dataset.origin}: its later times make {count:,} more snapshots ({timeline.description}); the limits are "
            f"{MAX_SNAPSHOTS:,} at once and {_MAX_HISTORY_SNAPSHOTS:,} in all. Check its times, or train afresh"
        )
