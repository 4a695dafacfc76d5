"""One node's history, and how an event or a late outcome changes it. The size is fixed, and all zeros is a new node.

A node's row is its number plus one, so row 0 stays blank, and stands for any unknown node.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from spikeloom.base.arrays import CACHE_LINE, Array
from spikeloom.graphs.events.recipe import MAX_COLUMNS, NODE_EVENTS, PAIR_EVENTS, PARTNERS, RATES, ChannelLayout
from spikeloom.graphs.events.similarity import (
    PEER_WORDS,
    SESSION_EVENTS,
    SESSION_WORDS,
    add_member,
    faded,
    has_member,
    remove_member,
)
from spikeloom.graphs.randomness import mix
from spikeloom.kernels.compiling import routine, subroutine
from spikeloom.kernels.lanes import LANES, as_bits, load, prefetch

SENT, RECEIVED = 0, 1
MEAN_BITS = 8  # a mean's fraction bits
MAX_REPEATS = 255
_SLOWEST_MEAN = 5  # in the long run, a value moves its mean by a 32nd

NODE_ROW = np.dtype(
    [
        ("met", "<i8"),  # the partners that it has taken into `partners`
        ("events", "<i8", 2),  # a pair's repeats at one time count as one
        # By direction, a ring of its latest events:
        ("time", "<f8", (2, NODE_EVENTS)),
        ("partner", "<i4", (2, NODE_EVENTS)),
        ("was_new", "u1", (2, NODE_EVENTS)),
        ("repeats", "u1", (2, NODE_EVENTS)),
        ("outcomes", "u1", (2, NODE_EVENTS)),  # how many of an event and its repeats have one
        ("values", "u1", (2, NODE_EVENTS, MAX_COLUMNS)),
        ("means", "<i2", (2, MAX_COLUMNS)),
        # Its latest partners, in no order, each with a ring by direction:
        ("partners", "<i4", PARTNERS),
        ("last_met", "<i8", PARTNERS),  # counted in its own events
        ("pair_events", "<i8", (PARTNERS, 2)),
        ("pair_time", "<f8", (PARTNERS, 2, PAIR_EVENTS)),
        ("pair_repeats", "u1", (PARTNERS, 2)),  # of the latest event only
        ("pair_values", "u1", (PARTNERS, 2, MAX_COLUMNS)),  # the same
        # What outlasts the rings. A set is its size, and then its bits:
        ("first_time", "<f8"),
        ("rates", "<f8", (2, RATES)),  # fading counts, as of its latest event in that direction
        ("peers", "<u8", (2, 1 + PEER_WORDS)),
        ("sessions", "<u8", 1 + SESSION_WORDS),  # stretches of the sources' events in which it was a target
    ]
)

_PAIR_RINGS = NODE_ROW.fields["pair_time"][1], NODE_ROW.fields["first_time"][1]  # type: ignore[index]

Row = Any


@subroutine
def prefetch_row(rows: Array, row: int) -> None:
    """Fetch a row into the cache, but for its pairs' rings, of which an event needs only one."""
    memory = rows[row : row + 1].view(np.uint8)
    for start, end in (0, _PAIR_RINGS[0]), (_PAIR_RINGS[1], len(memory)):
        for at in range(start, end + CACHE_LINE - 1, CACHE_LINE):
            prefetch(memory, (at,))


@subroutine
def find_partner(row: Row, partner: int) -> int:
    """Return the partner's index in `row.partners`, or `PARTNERS` if it is not there."""
    differs = 0
    for at in range(0, PARTNERS, LANES):
        differs |= np.int64(as_bits(load(row.partners, (at,)) != partner)) << at  # type: ignore[assignment]
    place: int = trailing_zeros(~differs)
    return place if partner else PARTNERS


@subroutine
def ring_place(row: Row, direction: int, lag: int) -> int:
    """Return where the event is that came `lag` before the node's latest."""
    return int((row.events[direction] - 1 - lag) % NODE_EVENTS)


@subroutine
def has_seen(row: Row, direction: int, partner: int, time: float) -> bool:
    """Return whether the node remembers that its latest event with the partner was at this time."""
    place = find_partner(row, partner)
    if place == PARTNERS:
        return False
    count = row.pair_events[place, direction]
    return bool(count > 0 and row.pair_time[place, direction, (count - 1) % PAIR_EVENTS] == time)


@subroutine
def has_sent(rows: Array, keys: Array, source: int, target: int) -> bool:
    """Return whether either end remembers an event from the one to the other, or both have the other in their sets."""
    for direction, (own, other) in enumerate(((source, target), (target, source))):
        place = find_partner(rows[own], other)
        if place < PARTNERS and rows[own].pair_events[place, direction]:
            return True
    return has_member(rows[source].peers[SENT], keys[target]) and has_member(rows[target].peers[RECEIVED], keys[source])


@routine
def remember(rows: Array, keys: Array, alike: Array, layout: ChannelLayout) -> None:
    """Add a pair's events at one time to the histories of its two ends. `alike` are their entries in the backlog.

    They take one place in a ring, with their number and the highest bin of each column. The means take in all.
    """
    source, target, time = alike[0].source, alike[0].target, alike[0].time
    if len(layout.half_lives):
        session = mix(keys[source], rows[source].events[SENT] // SESSION_EVENTS)
        add_member(rows[target].sessions, session)
    for direction in SENT, RECEIVED:
        row, partner = (rows[source], target) if direction == SENT else (rows[target], source)
        if len(layout.half_lives):
            _add_to_rates(row, direction, time, len(alike), layout.half_lives)
            add_member(row.peers[direction], keys[partner])
        met = row.met
        place = _add_to_pair(row, direction, partner, time)
        at = row.events[direction] % NODE_EVENTS
        row.events[direction] += 1
        row.time[direction, at] = time
        row.partner[direction, at] = partner
        row.was_new[direction, at] = row.met > met
        row.repeats[direction, at] = row.pair_repeats[place, direction] = min(len(alike) - 1, MAX_REPEATS)
        outcomes = 0
        for entry in alike:
            outcomes += has_outcome(entry.values, layout)
        row.outcomes[direction, at] = min(outcomes, MAX_REPEATS)
        for column in range(len(layout.columns)):
            highest = total = count = 0
            for entry in alike:
                highest = max(highest, np.int64(entry.values[column]))  # type: ignore[assignment]
                total += entry.values[column]
                count += entry.values[column] > 0
            row.values[direction, at, column] = highest
            keeps_outcome = layout.counts_repeats and column >= layout.first_outcome  # until the next is known
            if highest or not keeps_outcome:
                row.pair_values[place, direction, column] = highest
            for _ in range(count):
                _add_to_mean(row, direction, column, (total << MEAN_BITS) // count)


@subroutine
def has_outcome(values: Array, layout: ChannelLayout) -> bool:
    found = False
    for value in values[layout.first_outcome :]:
        found |= value > 0
    return found


@routine
def add_outcome(rows: Array, entry: Any) -> None:
    """Give an earlier event its outcomes, wherever its ends remember it. Their means take them in either way."""
    for direction in SENT, RECEIVED:
        row, partner = (rows[entry.source], entry.target) if direction == SENT else (rows[entry.target], entry.source)
        at, place = find_event(row, direction, partner, entry.event_time), find_partner(row, partner)
        if at < NODE_EVENTS and row.outcomes[direction, at] < MAX_REPEATS:
            row.outcomes[direction, at] += 1
        for column in range(MAX_COLUMNS):
            value = entry.values[column]
            if not value:
                continue
            if at < NODE_EVENTS:
                row.values[direction, at, column] = max(row.values[direction, at, column], value)
            if place < PARTNERS:
                row.pair_values[place, direction, column] = value
            _add_to_mean(row, direction, column, np.int64(value) << MEAN_BITS)


@routine
def erase_hashes(rows: Array, keys: Array, node: int) -> None:
    """Take a node's hashes out of all sets. A member that shares a bit with one leaves too."""
    sessions = 1 + rows[node].events[SENT] // SESSION_EVENTS
    for row in rows:
        for session in range(sessions if has_member(row.peers[RECEIVED], keys[node]) else 0):
            remove_member(row.sessions, mix(keys[node], session))
        for direction in SENT, RECEIVED:
            remove_member(row.peers[direction], keys[node])


@subroutine
def find_event(row: Row, direction: int, partner: int, time: float) -> int:
    """Return the event's place in the node's ring, or `NODE_EVENTS` if it is not there."""
    for at in range(NODE_EVENTS):
        if row.partner[direction, at] == partner and row.time[direction, at] == time:
            return at
    return NODE_EVENTS


@subroutine
def rate(row: Row, direction: int, scale: int, time: float, half_lives: Array) -> float:
    """Return the node's number of events in one direction, each of which fades with its age at this time."""
    age = time - row.time[direction, ring_place(row, direction, 0)]
    return faded(row.rates[direction, scale], age / half_lives[scale]) if row.events[direction] else 0.0


@subroutine
def _add_to_rates(row: Row, direction: int, time: float, count: int, half_lives: Array) -> None:
    if not row.met:
        row.first_time = time
    for scale in range(RATES):
        row.rates[direction, scale] = rate(row, direction, scale, time, half_lives) + count


@subroutine
def _add_to_pair(row: Row, direction: int, partner: int, time: float) -> int:
    """Add an event to a pair's history, and return the partner's place.

    A new partner takes the place of the one that was met longest ago.
    """
    place = find_partner(row, partner)
    if place == PARTNERS:
        place = 0
        for other in range(PARTNERS):
            if row.last_met[other] < row.last_met[place]:
                place = other
        row.partners[place] = partner
        for either in SENT, RECEIVED:
            row.pair_events[place, either] = 0
            for column in range(MAX_COLUMNS):
                row.pair_values[place, either, column] = 0
        row.met += 1
    row.last_met[place] = row.events[SENT] + row.events[RECEIVED] + 1
    row.pair_time[place, direction, row.pair_events[place, direction] % PAIR_EVENTS] = time
    row.pair_events[place, direction] += 1
    return place


@subroutine
def _add_to_mean(row: Row, direction: int, column: int, value: Any) -> None:
    slowness = 0
    while slowness < _SLOWEST_MEAN and row.events[direction] >> slowness > 1:
        slowness += 1
    mean = row.means[direction, column]
    row.means[direction, column] = mean + ((value - mean) >> slowness if mean else value)
