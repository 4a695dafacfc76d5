"""One node's history, and how an event changes it. The size is fixed, and all zeros is a new node.

A node's row is its number plus one, so row 0 stays blank, and stands for any unknown node.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.recipe import MAX_COLUMNS, NODE_EVENTS, PAIR_EVENTS, PARTNERS
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.lanes import LANES, as_bits, load

SENT, RECEIVED = 0, 1
MEAN_BITS = 8  # a mean's fraction bits
_SLOWEST_MEAN = 5  # in the long run, a value moves its mean by a 32nd
UNDO_DEPTH = 48  # how many of the latest events can be taken back
UNDO_ROWS = 4  # what one event can overwrite: the rows of its ends, and two backups

NODE_ROW = np.dtype(
    [
        ("moment", "<i8"),  # the last at which it changed
        ("backup", "<i8"),  # where it was copied then
        ("met", "<i8"),  # the partners that it has taken into `partners`
        ("events", "<i8", 2),
        # By direction, a ring of its latest events:
        ("time", "<f8", (2, NODE_EVENTS)),
        ("partner", "<i4", (2, NODE_EVENTS)),
        ("was_new", "u1", (2, NODE_EVENTS)),
        ("values", "u1", (2, NODE_EVENTS, MAX_COLUMNS)),
        ("means", "<i2", (2, MAX_COLUMNS)),
        # Its latest partners, in no order, each with a ring by direction:
        ("partners", "<i4", PARTNERS),
        ("last_met", "<i8", PARTNERS),  # counted in its own events
        ("pair_events", "<i8", (PARTNERS, 2)),
        ("pair_time", "<f8", (PARTNERS, 2, PAIR_EVENTS)),
        ("pair_values", "u1", (PARTNERS, 2, MAX_COLUMNS)),  # of the latest event only
    ]
)
CLOCK = np.dtype([("time", "<f8"), ("moment", "<i8"), ("backups", "<i8"), ("events", "<i8"), ("repeats", "<i8")])
"""The latest time, the number of distinct times so far, the rows copied at this one, and the events so far."""

Row = Any


class NodeMemory(NamedTuple):
    """The arrays that hold all nodes' histories.

    A row that changes at the clock's time is first copied to `backups`, which queries at that very time read.

    `undo` is a ring of what the latest events overwrote. `clock` has the present one first, and then their clocks.
    """

    rows: Array
    backups: Array
    clock: Array
    undo: Array


@subroutine
def find_partner(row: Row, partner: int) -> int:
    """Return the partner's index in `row.partners`, or `PARTNERS` if it is not there."""
    differs = 0
    for at in range(0, PARTNERS, LANES):
        differs |= np.int64(as_bits(load(row.partners, (at,)) != partner)) << at  # type: ignore[assignment]
    place: int = trailing_zeros(~differs)
    return place if partner else PARTNERS


@subroutine
def row_before(memory: NodeMemory, row: int, time: float) -> Row:
    """Return a node's history with the events strictly before `time`, which is not before the clock's."""
    clock = memory.clock[0]
    present = memory.rows[row]
    if time == clock.time and present.moment == clock.moment:
        return memory.backups[present.backup]
    return present


@routine
def remember(memory: NodeMemory, source: int, target: int, time: float, values: Array) -> None:
    """Add an event to the histories of its two ends.

    `source` and `target` are rows. An event with the ends and the time of an earlier one changes nothing.
    """
    clock = memory.clock[0]
    if time > clock.time:
        clock.time = time
        clock.moment += 1
        clock.backups = 0
    clock.events += 1
    if _has_seen(memory.rows[source], SENT, target, time) or _has_seen(memory.rows[target], RECEIVED, source, time):
        clock.repeats += 1
        return
    for direction in SENT, RECEIVED:
        own, partner = (source, target) if direction == SENT else (target, source)
        row = memory.rows[own]
        if row.moment != clock.moment:
            memory.backups[clock.backups] = row
            row.moment = clock.moment
            row.backup = clock.backups
            clock.backups += 1
        is_new = _add_to_pair(row, direction, partner, time, values)
        _add_to_node(row, direction, partner, time, values, is_new)


@routine
def save_undo(memory: NodeMemory, source: int, target: int, time: float) -> None:
    """Copy all that `remember` is about to overwrite for this event."""
    slot = memory.clock[0].events % UNDO_DEPTH
    memory.clock[1 + slot] = memory.clock[0]
    for end, row in enumerate((source, target)):
        memory.undo[UNDO_ROWS * slot + end] = memory.rows[row]
        memory.undo[UNDO_ROWS * slot + 2 + end] = memory.backups[_next_backup(memory, time, end)]


@routine
def undo(memory: NodeMemory, source: int, target: int, time: float) -> None:
    """Take back the latest event, for which `save_undo` was called."""
    slot = (memory.clock[0].events - 1) % UNDO_DEPTH
    memory.clock[0] = memory.clock[1 + slot]
    for end, row in enumerate((source, target)):
        memory.rows[row] = memory.undo[UNDO_ROWS * slot + end]
        memory.backups[_next_backup(memory, time, end)] = memory.undo[UNDO_ROWS * slot + 2 + end]


@subroutine
def _next_backup(memory: NodeMemory, time: float, offset: int) -> int:
    """Return the place of the first or second backup that an event at this time may write."""
    return offset if time > memory.clock[0].time else int(memory.clock[0].backups) + offset


@subroutine
def _has_seen(row: Row, direction: int, partner: int, time: float) -> bool:
    place = find_partner(row, partner)
    if place == PARTNERS:
        return False
    count = row.pair_events[place, direction]
    return bool(count > 0 and row.pair_time[place, direction, (count - 1) % PAIR_EVENTS] == time)


@subroutine
def _add_to_pair(row: Row, direction: int, partner: int, time: float, values: Array) -> bool:
    """Add an event to a pair's history, and return whether the partner is new.

    A new partner takes the place of the one that was met longest ago.
    """
    place = find_partner(row, partner)
    is_new = place == PARTNERS
    if is_new:
        place = 0
        for other in range(PARTNERS):
            if row.last_met[other] < row.last_met[place]:
                place = other
        row.partners[place] = partner
        row.pair_events[place, SENT] = 0
        row.pair_events[place, RECEIVED] = 0
        row.met += 1
    row.last_met[place] = row.events[SENT] + row.events[RECEIVED] + 1
    row.pair_time[place, direction, row.pair_events[place, direction] % PAIR_EVENTS] = time
    row.pair_events[place, direction] += 1
    for column in range(len(values)):
        row.pair_values[place, direction, column] = values[column]
    return is_new


@subroutine
def _add_to_node(row: Row, direction: int, partner: int, time: float, values: Array, is_new: bool) -> None:
    at = row.events[direction] % NODE_EVENTS
    row.events[direction] += 1
    row.time[direction, at] = time
    row.partner[direction, at] = partner
    row.was_new[direction, at] = is_new
    slowness = 0
    while slowness < _SLOWEST_MEAN and row.events[direction] >> slowness > 1:
        slowness += 1
    for column in range(len(values)):
        row.values[direction, at, column] = values[column]
        if values[column]:
            mean = row.means[direction, column]
            change = (np.int64(values[column]) << MEAN_BITS) - mean
            row.means[direction, column] = mean + (change >> slowness if mean else change)
