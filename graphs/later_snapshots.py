"""Snapshots for events that come after a timeline, by the rule that made it."""

from dataclasses import replace

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.readers.table import counted
from spikeloom.graphs.settings import MAX_SNAPSHOTS
from spikeloom.graphs.snapshots import Timeline, calendar_starts, equal_events

_MOST_IN_A_HISTORY = 32_000
_STRAY_GAP = 3  # times the longest recent distance between two snapshots with events
_STRAY_SHARE = 0.1  # of a usual snapshot's events


def extend_timeline(timeline: Timeline, dataset: Dataset, events_by_snapshot: Array) -> Timeline:
    """With the snapshots that the dataset's later times call for. Others join the last snapshot."""
    if "none" in (timeline.kind, dataset.time_kind):
        return timeline
    times, counts = np.unique(dataset.time[dataset.time > timeline.last], return_counts=True)
    if not len(times):
        return timeline
    _require_no_stray_time(timeline, dataset, times, counts, events_by_snapshot)
    starts = [] if len(timeline) == 1 else _later_starts(timeline, dataset, times, counts, events_by_snapshot)
    _require_few(dataset, timeline, len(starts))
    return replace(timeline, starts=(*timeline.starts, *starts), last=times[-1].item())


def _require_no_stray_time(timeline: Timeline, dataset: Dataset, times: Array, counts: Array, so_far: Array) -> None:
    """Refuse a few rows far beyond all others: the steps would move on to them, and leave the real events behind."""
    pauses = np.diff(np.array(timeline.starts, np.float64)[so_far > 0])
    if not len(pauses):
        return
    gaps = np.diff(times.astype(np.float64), prepend=timeline.last)
    beyond = counts[::-1].cumsum()[::-1]
    is_few = beyond < max(_STRAY_SHARE * np.median(so_far[so_far > 0]), 2)
    strays = np.flatnonzero(is_few & (gaps > _STRAY_GAP * pauses[len(pauses) // 2 :].max()))
    if len(strays):
        place = strays[0]
        row = int(np.argmax(dataset.time == times[place]))
        before = times[place - 1].item() if place else timeline.last
        earlier, later = replace(timeline, starts=(before, times[place].item())).names()
        raise InputError(
            f"{dataset.origin}, {dataset.locate(row)}: the time {later} is far beyond the one before it, {earlier}, "
            f"and has only {counted(int(beyond[place]), 'row')} from then on. Correct it; or, if it is right, leave "
            "those rows for an update that has more"
        )


def _later_starts(timeline: Timeline, dataset: Dataset, times: Array, counts: Array, so_far: Array) -> list[float]:
    latest = timeline.starts[-1]
    if timeline.is_by_distinct_time:
        starts = times
    elif timeline.period:
        starts = calendar_starts(dataset, np.array([timeline.last, times[-1]]), timeline.period)[0]
    elif timeline.is_by_equal_time:
        length = np.sort(np.diff(timeline.starts))[(len(timeline) - 2) // 2]
        count = int((times[-1] - latest) // length)
        _require_few(dataset, timeline, count)
        starts = latest + length * np.arange(1, count + 1)
    else:
        count = round((so_far[-1] + counts.sum()) / max(np.median(so_far), 1)) - 1
        starts = times[equal_events(counts, count)] if count > 0 else times[:0]
    return [start for start in starts.tolist() if start > latest]


def _require_few(dataset: Dataset, timeline: Timeline, count: int) -> None:
    if count > MAX_SNAPSHOTS or len(timeline) + count > _MOST_IN_A_HISTORY:
        raise InputError(
            f"{dataset.origin}: its later times make {count:,} more snapshots ({timeline.rule}); the limits are "
            f"{MAX_SNAPSHOTS:,} at once and {_MOST_IN_A_HISTORY:,} in all. Check its times, or train afresh"
        )
