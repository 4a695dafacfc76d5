"""The kernels behind `Histories`. None allocates, so those that may need more room say so."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events import backlog
from spikeloom.graphs.events.backlog import EVENT, OUTCOME, Backlog
from spikeloom.graphs.events.encoding import encode
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.memory import (
    MAX_REPEATS,
    RECEIVED,
    SENT,
    erase_hashes,
    find_event,
    has_outcome,
    prefetch_row,
    ring_place,
)
from spikeloom.graphs.events.recipe import MAX_COLUMNS, NODE_EVENTS, ChannelLayout
from spikeloom.kernels.compiling import as_int, kernel, subroutine
from spikeloom.kernels.lanes import prefetch


@kernel
def advance(
    log: Backlog,
    events: Events,
    queries: Events,
    layout: ChannelLayout,
    spikes: Array,
    horizon: float,
    done: tuple[int, int],
) -> tuple[int, int]:
    """Go on after the events and queries that are `done`. Return those if an array needs more room, or else -1."""
    clock, event = log.clock[0], done[0]
    for query in range(done[1], len(spikes) + 1):
        time = queries.time[query] if query < len(spikes) else np.inf
        while event < len(events.time) and events.time[event] < time:
            now = events.time[event]
            clock.horizon = max(clock.horizon, min(horizon, now))
            is_full = not backlog.seek(log, now, layout)
            if is_full or clock.entries + 2 > len(log.entries) or clock.waiting == len(log.waiting):
                return event, query
            if query == len(spikes):
                _prefetch_ends(log, events, event + 1)
            _add(log, events, event, layout)
            event += 1
        if query < len(spikes):
            _prefetch_ends(log, queries, query + 1)
            if event < len(events.time):
                clock.horizon = max(clock.horizon, min(horizon, time))
            if not backlog.seek(log, time, layout):
                return event, query
            encode(log, _ends(queries, query), time, queries.values[query], layout, spikes[query])
    return -1, -1


@subroutine
def _add(log: Backlog, events: Events, event: int, layout: ChannelLayout) -> None:
    ends, time, values = _ends(events, event), events.time[event], events.values[event]
    backlog.add(log, EVENT, ends, time, time, values[: _known_at_once(events, event, layout)], as_int(0))
    if _waits(events, event, layout):
        backlog.add(log, OUTCOME, ends, events.known[event], time, values, layout.first_outcome)


@subroutine
def _ends(events: Events, event: int) -> tuple[int, int]:
    return np.int64(events.source[event] + 1), np.int64(events.target[event] + 1)  # type: ignore[return-value]


@subroutine
def _prefetch_ends(log: Backlog, events: Events, event: int) -> None:
    if event < len(events.time):
        for row in _ends(events, event):
            prefetch_row(log.rows, row)
            prefetch(log.keys, (row,))


@subroutine
def _known_at_once(events: Events, event: int, layout: ChannelLayout) -> int:
    """Count the event's first columns that are known at its own time."""
    return layout.first_outcome if events.known[event] > events.time[event] else MAX_COLUMNS


@subroutine
def _waits(events: Events, event: int, layout: ChannelLayout) -> bool:
    """Return whether the event has an outcome that will be known later."""
    return has_outcome(events.values[event], layout) and events.time[event] < events.known[event] < np.inf


@kernel
def resolve(log: Backlog, outcomes: Events) -> None:
    for event in range(len(outcomes.time)):
        known, time = outcomes.known[event], outcomes.time[event]
        backlog.add(log, OUTCOME, _ends(outcomes, event), known, time, outcomes.values[event], as_int(0))


@kernel
def count_events(log: Backlog, asked: Events, layout: ChannelLayout, counts: Array) -> None:
    """Fill `counts` as `Histories.occurrences` returns them."""
    clock = log.clock[0]
    for query in range(len(counts)):
        ends, time = _ends(asked, query), asked.time[query]
        events = outcomes = 0
        may_be_forgotten = True
        for direction in SENT, RECEIVED:
            row = log.rows[ends[direction]]
            at = find_event(row, direction, ends[1 - direction], time)
            oldest = row.time[direction, ring_place(row, direction, as_int(NODE_EVENTS - 1))]
            may_be_forgotten &= row.events[direction] > NODE_EVENTS and time <= oldest
            if at < NODE_EVENTS:
                events = 1 + np.int64(row.repeats[direction, at])  # type: ignore[assignment]
                given = has_outcome(row.values[direction, at], layout)  # all that an upgraded state knows
                outcomes = max(np.int64(row.outcomes[direction, at]), np.int64(given))  # type: ignore[assignment]
        for entry in log.entries[clock.applied : clock.entries]:
            if (entry.source, entry.target) == ends and entry.event_time == time and entry.kind >= EVENT:
                events += entry.kind == EVENT
                outcomes += has_outcome(entry.values, layout)
        is_uncounted = events > MAX_REPEATS or (may_be_forgotten and not events)
        counts[query, 0], counts[query, 1] = -1 if is_uncounted else events, outcomes


@kernel
def take_back(log: Backlog, events: Events, layout: ChannelLayout) -> None:
    clock = log.clock[0]
    for event in range(len(events.time) - 1, -1, -1):
        ends, time, values = _ends(events, event), events.time[event], events.values[event]
        backlog.rewind(log, time)
        entries = log.entries[clock.applied : clock.entries]
        backlog.void(entries, EVENT, ends, (time, time), values[: _known_at_once(events, event, layout)], as_int(0))
        if _waits(events, event, layout):
            first, times = layout.first_outcome, (events.known[event], time)
            if not backlog.void(log.waiting[: clock.waiting], OUTCOME, ends, times, values, first):
                backlog.void(entries, OUTCOME, ends, times, values, first)
        clock.events -= 1
    clock.time = clock.horizon
    for entry in log.entries[: clock.entries]:
        if entry.kind == EVENT:
            clock.time = entry.time


@kernel
def erase(rows: Array, keys: Array, row: int) -> None:
    erase_hashes(rows, keys, row)


@kernel
def seek(log: Backlog, time: float, layout: ChannelLayout) -> bool:
    return backlog.seek(log, time, layout)


@kernel
def drop_settled(log: Backlog) -> None:
    backlog.drop_settled(log)
