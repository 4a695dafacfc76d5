"""Decides which events are in order, so that a mistyped time affects no other event.

No threshold can tell a mistyped time from a real pause; only later events can. So the latest events are provisional.
Each follows the longest chain of earlier arrivals whose times do not decrease and are not after its own, and is scored
from that chain. An event settles once `PROVISIONAL_EVENTS` others follow it. One that the settled chain passes by is
out of order, and is called a stray.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import Events

LateRule = Literal["skip", "now"]

PROVISIONAL_EVENTS = 16
_MAX_PENDING = 47  # with the strays among them
_FIELDS = "source", "target", "time", "values", "known", "line", "is_named"


@dataclass(slots=True, eq=False)
class Provisional:
    """An event that has not settled. `line` is 0 if it came from Python, and `depth` counts along its chain."""

    source: int
    target: int
    time: float
    values: list[int]
    known: float
    line: int = 0
    is_named: bool = False
    parent: "Provisional | None" = None
    depth: int = 0


_Timed = tuple[Provisional, float]


class EventOrder:
    """Adds events to the histories, and takes back those that a query or a later event is not to see.

    Args:
        histories: Holds only the settled events.
        late: With `now`, no event is lost: a stray counts at the time of the event that arrived before it.
        report: Is called once for each stray, with what happens to it.
        provisional: The records that `stored` returned.

    Attributes:
        expected: By source, target and time, the events that may be sent again, and then must not count twice.
        expected_lines: How many of those came.
    """

    def __init__(
        self,
        histories: Histories,
        late: LateRule,
        report: Callable[[Provisional, str], None],
        provisional: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.late = late
        self._histories = histories
        self._report = report
        self._root = Provisional(0, 0, histories.time, [], 0)  # the last settled event
        self._pending: list[Provisional] = []  # in the order of arrival
        for record in provisional:
            event = Provisional(*(record[field] for field in _FIELDS))
            if record["parent"] is not None:
                event.parent = [self._root, *self._pending][record["parent"]]
                event.depth = event.parent.depth + 1
            self._pending.append(event)
        self._lead = max(self._candidates(), key=_depth)  # the end of the longest chain; of several, the first
        self._viewed: Provisional | None = None  # the end of the chain that the histories hold
        self._applied: list[_Timed] = []  # what they hold beyond the root
        self._resent = self.expected_lines = 0
        self.expected: Counter[tuple[int, int, float]] = Counter()
        self._has_forked = len(self._pending) > self._lead.depth  # since strays were last reported

    @property
    def settled_time(self) -> float:
        """The time of the last settled event. An event before it is late."""
        return self._root.time

    @property
    def latest_time(self) -> float:
        """The time at which the longest chain ends."""
        return self._lead.time

    @property
    def repeats(self) -> int:
        """How many events had the ends and the time of an earlier one."""
        return self.histories().repeats() + self._resent

    def last_times(self) -> tuple[float, float]:
        """Return the times of the last two events that are in order."""
        tip = self._tip()
        return (tip.parent or tip).time, tip.time

    def histories(self, time: float | None = None) -> Histories:
        """Return the histories as an event at this time sees them; by default, with all events that are in order."""
        self._view(self._tip() if time is None else self._parent(time))
        return self._histories

    def expect_again(self) -> None:
        """Let the events of the latest time be sent again, as a new input may begin with them."""
        time = self._lead.time
        self.expected = Counter((*ends, time) for ends in self.histories(time).ends_at(time))

    def set_late_rule(self, late: LateRule) -> None:
        self.late = late
        self._viewed = None

    def stored(self) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        """Return the settled histories, valid until the next call, and the provisional events as plain data."""
        self._apply([])
        self._viewed = None
        candidates = self._candidates()
        order: dict[Any, int] = {event: place for place, event in enumerate([self._root, *self._pending])}
        records = [
            {field: getattr(event, field) for field in _FIELDS}
            | {"parent": order[event.parent] if event in candidates else None}
            for event in self._pending
        ]
        return self._histories.arrays(), records

    def report_strays(self) -> None:
        """Report the events that are strays so far."""
        self._has_forked = False
        chain = self._chain(self._tip())
        for event in self._pending:
            if event not in chain:
                self._report_once(event, self.late == "now", ", unless later events confirm it")

    def encode(self, queries: Events) -> Array:
        """Return the spikes of queries in any order, none of which is before `settled_time`."""
        if earliest(queries.time) >= self._lead.time:
            return self._encode(self._lead, queries)
        starts = sorted({event.time for event in self._candidates()})
        groups = np.searchsorted(starts, queries.time, "right") - 1
        parts = [self._encode(self._parent(starts[n]), queries.take(groups == n)) for n in np.unique(groups)]
        spikes: Array = np.concatenate(parts)[np.argsort(np.argsort(groups, kind="stable"))]
        return spikes

    def add(self, events: Events, lines: Array | None, encodes: bool) -> tuple[Array, Array | None]:
        """Take in events in the order of their arrival.

        Returns:
            spikes: If it `encodes`, the input spikes of each event but the late ones that are skipped.
            before: The time of the event that each follows, or infinity for a late one. None if all were in order.
        """
        times = events.time
        if not len(times) or (times.item(0) >= self._lead.time and is_sorted(times) and not self._may_be_resent(times)):
            return self._add_in_order(events, lines, encodes), None
        numbers = np.zeros(len(times), np.int64) if lines is None else lines
        spikes = [self._histories.advance(self._histories.nothing, self._histories.nothing)]
        before = np.full(len(times), np.inf)
        places = np.flatnonzero((times >= self._root.time) | (self.late == "now"))
        for run in np.split(places, 1 + np.flatnonzero(np.diff(times[places]) < 0)):
            rest = run
            while len(rest):
                time = times.item(rest[0])
                if time >= self._lead.time and self._is_resent(events, rest[0]):
                    part = rest[:1]
                    before[part] = time
                    spikes.append(self._encode(self._lead, events.take(part if encodes else part[:0])))
                elif time >= self._lead.time:
                    part = rest[:1] if self._may_be_resent(times[rest[:1]]) else rest
                    before[part[0]], before[part[1:]] = self._lead.time, times[part[:-1]]
                    spikes.append(self._add_in_order(events.take(part), numbers[part], encodes))
                elif time >= self._root.time:
                    part, parent = rest[:1], self._parent(time)
                    before[part] = parent.time
                    spikes.append(self._add_behind(events.take(part), numbers[part], parent, encodes))
                else:
                    part = rest[times[rest] < self._root.time]
                    if self.late == "now":
                        moved = events.take(part).moved_to(np.full(len(part), self._lead.time))
                        spikes.append(self._add_in_order(moved, numbers[part], encodes))
                rest = rest[len(part) :]
        return np.concatenate(spikes), before

    def _may_be_resent(self, times: Array) -> bool:
        return bool(self.expected) and next(iter(self.expected))[2] == times.item(0)

    def _is_resent(self, events: Events, place: int) -> bool:
        """Return whether the event was expected again, and then expect it once less."""
        key = events.source.item(place), events.target.item(place), events.time.item(place)
        if not self.expected[key]:
            return False
        self.expected[key] -= 1
        self.expected_lines += 1
        self._resent += 1
        return True

    def _add_in_order(self, events: Events, lines: Array | None, encodes: bool) -> Array:
        """Add sorted events at the end of the longest chain."""
        if self._viewed is not self._lead:
            self._view(self._lead)
        times = events.time
        horizon = times.item(-PROVISIONAL_EVENTS - 1) if len(times) > PROVISIONAL_EVENTS else self._root.time
        spikes = self._histories.advance(events, events if encodes else self._histories.nothing, horizon)
        lead = self._lead
        if len(self._pending) > lead.depth - self._root.depth:
            for event in _provisional(events, lines):
                self._attach(event, self._lead)
            return spikes
        for event in _provisional(events, lines):  # the same, but quicker, where there is no stray
            event.parent = lead
            event.depth = lead.depth + 1
            self._pending.append(event)
            self._applied.append((event, event.time))
            lead = event
        self._lead = self._viewed = lead
        if len(self._pending) > PROVISIONAL_EVENTS:
            self._root = self._pending[-PROVISIONAL_EVENTS - 1]
            self._root.parent = None
            del self._pending[:-PROVISIONAL_EVENTS], self._applied[:-PROVISIONAL_EVENTS]
        return spikes

    def _add_behind(self, single: Events, line: Array, parent: Provisional, encodes: bool) -> Array:
        """Add an event that is behind the longest chain, unless it was sent before: it must not count twice."""
        self._view(parent)
        histories = self._histories
        (event,) = _provisional(single, line)
        known = [(other.source, other.target, other.time) for other in self._chain(self._lead)]
        known += [(*ends, event.time) for ends in histories.ends_at(event.time)]
        is_resent = (event.source, event.target, event.time) in known
        added, asked = (single if wanted else histories.nothing for wanted in (not is_resent, encodes))
        spikes = histories.advance(added, asked, self._root.time)
        if is_resent:
            self._resent += 1
        else:
            self._attach(event, parent)
        return spikes

    def _encode(self, parent: Provisional, queries: Events) -> Array:
        self._view(parent)
        return self._histories.advance(self._histories.nothing, queries)

    def _candidates(self) -> list[Provisional]:
        """Return the root, and the events that follow from it, in the order of arrival."""
        found = dict.fromkeys([self._root])
        for event in self._pending:
            if event.parent in found:
                found[event] = None
        return list(found)

    def _parent(self, time: float) -> Provisional:
        """Return the event that one at this time follows. Of equally long chains, the first to arrive wins."""
        if time >= self._lead.time:
            return self._lead
        return max((event for event in self._candidates() if event.time <= time), key=_depth)

    def _tip(self) -> Provisional:
        """Return the end of the longest chain. Of equally long ones, the last to arrive is the earliest, and wins."""
        if not self._pending or self._pending[-1] is self._lead:
            return self._lead
        return max(reversed(self._candidates()), key=_depth)

    def _chain(self, tip: Provisional) -> list[Provisional]:
        """Return the events from `tip` back to the root, which is left out."""
        chain = []
        while tip.parent:
            chain.append(tip)
            tip = tip.parent
        return chain

    def _attach(self, event: Provisional, parent: Provisional) -> None:
        """Note an event that the histories took in while `parent` was in view."""
        event.parent = parent
        event.depth = parent.depth + 1
        self._pending.append(event)
        self._applied.append((event, event.time))
        self._viewed = event
        if event.depth <= self._lead.depth:
            self._has_forked = True
        else:
            self._lead = event
            if self._has_forked and self._pending[-2:-1] == [parent]:  # two in a row agree
                self.report_strays()
        if self._lead.depth - self._root.depth > PROVISIONAL_EVENTS or len(self._pending) > _MAX_PENDING:
            self._settle()

    def _settle(self) -> None:
        """Settle the first event of the longest chain, and the strays that arrived before it."""
        self._view(self._lead)
        first = self._chain(self._lead)[-1]
        while (stray := self._pending.pop(0)) is not first:
            counts = self._applied[0][0] is stray
            self._report_once(stray, counts)
            if counts:
                del self._applied[0]
        del self._applied[0]
        first.parent = None
        self._root = first

    def _report_once(self, stray: Provisional, counts: bool, ending: str = "") -> None:
        if not stray.is_named:
            stray.is_named = True
            self._report(
                stray, ("counts as of the event before it" if counts else "does not join the histories") + ending
            )

    def _view(self, tip: Provisional) -> None:
        """Make the histories hold what an event that follows `tip` is to see."""
        if tip is self._viewed:
            return
        chain = set(self._chain(tip))
        time = self._root.time
        wanted = []
        for event in self._pending:
            if event in chain:
                time = event.time
            if event in chain or (self.late == "now" and time > -np.inf):
                wanted.append((event, time))
        self._apply(wanted)
        self._viewed = tip

    def _apply(self, wanted: list[_Timed]) -> None:
        shared = min(len(wanted), len(self._applied))
        shared = next((place for place in range(shared) if wanted[place] != self._applied[place]), shared)
        if self._applied[shared:]:
            self._histories.take_back(_as_events(self._applied[shared:]))
        if wanted[shared:]:
            self._histories.advance(_as_events(wanted[shared:]), self._histories.nothing, self._root.time)
        self._applied = wanted


def is_sorted(times: Array) -> bool:
    return len(times) <= 1 or not np.count_nonzero(times[1:] < times[:-1])  # faster than any()


def earliest(times: Array) -> float:
    """Return the least of the times. For a single one, this is several times faster than `min`."""
    least: float = times.item() if len(times) == 1 else times.min(initial=np.inf)
    return least


def _depth(event: Provisional) -> int:
    return event.depth


def _provisional(events: Events, lines: Array | None) -> list[Provisional]:
    """Return the last events that can stay provisional, and the one before, with which all earlier ones settle."""
    source, target, time, values, known = events
    if len(time) > PROVISIONAL_EVENTS + 1:
        last = slice(-PROVISIONAL_EVENTS - 1, None)
        source, target, time, values, known = events.take(last)
        lines = None if lines is None else lines[last]
    numbers = repeat(0) if lines is None else lines.tolist()
    return list(
        map(Provisional, source.tolist(), target.tolist(), time.tolist(), values.tolist(), known.tolist(), numbers)
    )


def _as_events(timed: list[_Timed]) -> Events:
    events = Events(
        np.array([event.source for event, _ in timed], np.int32),
        np.array([event.target for event, _ in timed], np.int32),
        np.array([event.time for event, _ in timed], np.float64),
        np.array([event.values for event, _ in timed], np.uint8),
        np.array([event.known for event, _ in timed], np.float64),
    )
    return events.moved_to(np.array([time for _, time in timed], np.float64))
