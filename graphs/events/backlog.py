"""The latest events, which wait until a query needs them, and can be taken back.

A time's events enter the nodes' rows together, once a later query comes, and in an order that follows from their ids
and values. So the order of their arrival changes nothing. From the *horizon* on, a row is copied before it changes.
Copies go back when an earlier query or event comes. Outcomes that are not yet known wait in a heap.
"""

from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.memory import RECEIVED, SENT, add_outcome, has_seen, remember
from spikeloom.graphs.events.recipe import MAX_COLUMNS, ChannelLayout
from spikeloom.graphs.randomness import mix
from spikeloom.kernels.compiling import as_bool, routine, subroutine

VOID, IMAGE, EVENT, OUTCOME = range(4)
"""The kinds of entry. A void one was taken back. An image replaces the row `source` by `images[target]`."""

ENTRY = np.dtype(
    [
        ("time", "<f8"),  # from which on it is known
        ("event_time", "<f8"),
        ("order", "<u8"),  # a hash of its ends
        ("copies", "<i8"),  # if a rewind can stop here: one more than the number of copies before it
        ("source", "<i4"),  # rows, not numbers
        ("target", "<i4"),
        ("values", "u1", MAX_COLUMNS),
        ("kind", "u1"),
        ("is_repeat", "u1"),
    ],
    align=True,
)
_COUNTS = "events", "repeats", "applied", "entries", "waiting", "copies", "serial"
CLOCK = np.dtype([("time", "<f8"), ("horizon", "<f8"), *((name, "<i8") for name in _COUNTS)])
"""The latest event's time, the horizon, the events and repeats so far, and how much of each array is in use."""


class Backlog(NamedTuple):
    """The arrays that hold all nodes' histories.

    Attributes:
        keys: A hash of each row's id.
        attributes: The bins of each row's own attributes.
        entries: In the order of time. The first `applied` are in the rows. The very last is working memory.
        waiting: A heap of outcomes.
        copies: Rows as they were, and `owners` has the place of each.
        serials: For each row, the `serial` of the clock when it was last copied.
        images: Rows that a migrated state had changed at its latest time.
    """

    rows: Array
    keys: Array
    attributes: Array
    clock: Array
    entries: Array
    waiting: Array
    copies: Array
    owners: Array
    serials: Array
    images: Array


@routine
def add(
    log: Backlog, kind: int, ends: tuple[int, int], time: float, event_time: float, values: Array, first: int
) -> None:
    """Add an entry, for which there is room. It gets the `values` from the column `first` on."""
    clock = log.clock[0]
    entry = log.entries[len(log.entries) - 1]
    entry.time, entry.event_time, entry.kind = time, event_time, kind
    entry.copies = entry.is_repeat = 0
    entry.source, entry.target = ends
    entry.order = mix(log.keys[ends[0]], np.int64(log.keys[ends[1]]))  # type: ignore[arg-type]
    for column in range(MAX_COLUMNS):
        entry.values[column] = values[column] if first <= column < len(values) else 0
    if kind == EVENT:
        _insert(log, entry)
        clock.time = time
        clock.events += 1
        return
    place = clock.waiting
    clock.waiting += 1
    while place and log.waiting[(place - 1) // 2].time > time:
        log.waiting[place] = log.waiting[(place - 1) // 2]
        place = (place - 1) // 2
    log.waiting[place] = entry


@routine
def seek(log: Backlog, time: float, layout: ChannelLayout) -> bool:
    """Make the rows hold all that was known strictly before `time`. Returns false if an array needs more room."""
    clock, entries = log.clock[0], log.entries
    while clock.waiting and log.waiting[0].time < time:
        if clock.entries + 2 > len(entries):
            return False
        _insert(log, log.waiting[0])
        clock.waiting -= 1
        _sink(log.waiting[: clock.waiting], np.int64(0), log.waiting[clock.waiting])
    rewind(log, time)
    end = clock.applied
    while end < clock.entries and entries[end].time < time:
        end += 1
    while clock.applied < end and entries[clock.applied].time < clock.horizon:
        _apply_moment(log, layout, as_bool(False))
    if clock.applied < end:
        if clock.copies + min(2 * (end - clock.applied), len(log.rows)) > len(log.copies):
            return False
        first, copies = clock.applied, clock.copies
        clock.serial += 1
        while clock.applied < end:
            _apply_moment(log, layout, as_bool(True))
        entries[first].copies = 1 + copies
    return True


@routine
def rewind(log: Backlog, time: float) -> None:
    """Take out of the rows all that came at `time` or later, and what entered together with that."""
    clock = log.clock[0]
    while clock.applied and log.entries[clock.applied - 1].time >= time:
        while True:
            clock.applied -= 1
            entry = log.entries[clock.applied]
            clock.repeats -= entry.is_repeat
            entry.is_repeat = False
            if entry.copies:
                break
        while clock.copies >= entry.copies:
            clock.copies -= 1
            log.rows[log.owners[clock.copies]] = log.copies[clock.copies]
        entry.copies = 0


@routine
def drop_settled(log: Backlog) -> None:
    """Drop the entries and copies that no rewind to the horizon needs."""
    clock, entries = log.clock[0], log.entries
    first = clock.applied
    while first and entries[first - 1].time >= clock.horizon:
        first -= 1
    while first < clock.applied and not entries[first].copies:
        first -= 1
    copies = entries[first].copies - 1 if first < clock.applied else clock.copies
    for place in range(first, clock.entries):
        entries[place - first] = entries[place]
        if entries[place - first].copies:
            entries[place - first].copies -= copies
    for place in range(copies, clock.copies if copies else 0):
        log.copies[place - copies] = log.copies[place]
        log.owners[place - copies] = log.owners[place]
    clock.entries -= first
    clock.applied -= first
    clock.copies -= copies


@routine
def void(
    entries: Array, kind: int, ends: tuple[int, int], times: tuple[float, float], values: Array, first: int
) -> bool:
    """Take back the last of the entries that has this kind, ends, times and values. Returns whether there is one."""
    for place in range(len(entries) - 1, -1, -1):
        entry = entries[place]
        is_it = entry.kind == kind and (entry.source, entry.target) == ends
        is_it &= (entry.time, entry.event_time) == times
        for column in range(MAX_COLUMNS if is_it else 0):
            is_it &= entry.values[column] == (values[column] if first <= column < len(values) else 0)
        if is_it:
            entry.kind = VOID
            return True
    return False


@subroutine
def _insert(log: Backlog, entry: Any) -> None:
    clock = log.clock[0]
    rewind(log, entry.time)
    place = clock.entries
    clock.entries += 1
    while place and log.entries[place - 1].time > entry.time:
        log.entries[place] = log.entries[place - 1]
        place -= 1
    log.entries[place] = entry


@routine
def _apply_moment(log: Backlog, layout: ChannelLayout, copies: bool) -> None:
    """Put the entries of the next time into the rows."""
    clock, entries = log.clock[0], log.entries
    end = clock.applied + 1
    while end < clock.entries and entries[end].time == entries[clock.applied].time:
        end += 1
    if layout.counts_repeats:
        _sort(entries[clock.applied : end], entries[len(entries) - 1 :])
    while clock.applied < end:
        first = clock.applied
        entry = entries[first]
        clock.applied += 1
        if copies and entry.kind != VOID:
            _copy(log, entry.source)
            _copy(log, entry.source if entry.kind == IMAGE else entry.target)
        if entry.kind == IMAGE:
            log.rows[entry.source] = log.images[entry.target]
        elif entry.kind == OUTCOME:
            add_outcome(log.rows, entry)
        elif entry.kind == EVENT:
            while layout.counts_repeats and clock.applied < end and _are_repeats(entry, entries[clock.applied]):
                entries[clock.applied].is_repeat = True
                clock.applied += 1
                clock.repeats += 1
            if not layout.counts_repeats and _was_remembered(log.rows, entry):
                entry.is_repeat = True
                clock.repeats += 1
            else:
                remember(log.rows, log.keys, entries[first : clock.applied], layout)


@subroutine
def _copy(log: Backlog, row: int) -> None:
    clock = log.clock[0]
    if log.serials[row] != clock.serial:
        log.serials[row] = clock.serial
        log.copies[clock.copies] = log.rows[row]
        log.owners[clock.copies] = row
        clock.copies += 1


@subroutine
def _are_repeats(one: Any, other: Any) -> bool:
    return bool(other.kind == EVENT and one.source == other.source and one.target == other.target)


@subroutine
def _was_remembered(rows: Array, entry: Any) -> bool:
    source, target = entry.source, entry.target
    return has_seen(rows[source], SENT, target, entry.time) or has_seen(rows[target], RECEIVED, source, entry.time)


@routine
def _sort(entries: Array, spare: Array) -> None:
    """Heapsort, as a kernel allocates nothing."""
    entries = entries[::-1]
    for place in range(len(entries) // 2 - 1, -1, -1):
        spare[0] = entries[place]
        _sink(entries, place, spare[0])
    for size in range(len(entries) - 1, 0, -1):
        spare[0] = entries[size]
        entries[size] = entries[0]
        _sink(entries[:size], np.int64(0), spare[0])


@routine
def _sink(heap: Array, place: Any, entry: Any) -> None:
    """Put the entry at this place of a heap or below it, so that none follows its children."""
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and _precedes(heap[child + 1], heap[child]):
            child += 1
        if not _precedes(heap[child], entry):
            break
        heap[place] = heap[child]
        place = child
    if len(heap):
        heap[place] = entry


@subroutine
def _precedes(one: Any, other: Any) -> bool:
    mine, theirs = (
        (one.time, one.kind, one.order, one.event_time),
        (other.time, other.kind, other.order, other.event_time),
    )
    if mine != theirs:
        return bool(mine < theirs)
    for column in range(MAX_COLUMNS):
        if one.values[column] != other.values[column]:
            return bool(one.values[column] < other.values[column])
    return False
