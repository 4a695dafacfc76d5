"""Deciding which events are in order, so that a mistyped time costs no other event.

No threshold can tell a mistyped time from a real pause; only later events can. So the latest events are provisional.
Each follows the longest chain of earlier arrivals whose times do not decrease and are not after its own, and is scored
from that chain. An event settles once `PROVISIONAL_EVENTS` others follow it. One that the settled chain passes by is a
stray.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.events.memory import UNDO_DEPTH

LateRule = Literal["skip", "now"]

PROVISIONAL_EVENTS = 16
_MAX_PENDING = UNDO_DEPTH - 1  # with the strays among them; all must be undoable, and one more
_FIELDS = "source", "target", "time", "values", "line", "is_named"


@dataclass(slots=True, eq=False)
class Provisional:
    """An event that has not settled. `line` is 0 if it came from Python, and `depth` counts along its chain."""

    source: int
    target: int
    time: float
    values: list[int]
    line: int = 0
    is_named: bool = False
    parent: "Provisional | None" = None
    depth: int = 0


_Timed = tuple[Provisional, float]


class Timeline:
    """Adds events to the histories, and takes back those that a query or a later event is not to see.

    Args:
        histories: With the settled events alone.
        late: With `now`, no event is lost: a stray counts at the time of the event that arrived before it.
        name: Is told of each stray once, and of what happens to it.
        provisional: From `stored`.
    """

    def __init__(
        self,
        histories: Histories,
        late: LateRule,
        name: Callable[[Provisional, str], None],
        provisional: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self.late = late
        self._histories = histories
        self._name = name
        self._root = Provisional(0, 0, histories.time, [])  # the last settled event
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
        self._resent = 0
        self._has_forked = len(self._pending) > self._lead.depth  # since strays were last named

    @property
    def settled_time(self) -> float:
        """An event before it is late."""
        return self._root.time

    @property
    def latest_time(self) -> float:
        """An event from this time on follows the longest chain."""
        return self._lead.time

    @property
    def repeats(self) -> int:
        """How many events had the ends and the time of an earlier one."""
        return self.histories().count("repeats") + self._resent

    def last_times(self) -> tuple[float, float]:
        """Those of the last two events that are in order."""
        tip = self._tip()
        return (tip.parent or tip).time, tip.time

    def histories(self, time: float | None = None) -> Histories:
        """As an event at this time finds them. By default, with all events that are in order."""
        self._view(self._tip() if time is None else self._parent(time))
        return self._histories

    def set_late_rule(self, late: LateRule) -> None:
        self.late = late
        self._viewed = None

    def stored(self) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        """The settled histories, which are valid until the next call, and the provisional events as plain data."""
        self._apply([])
        self._viewed = None
        places: dict[Any, int] = {event: place for place, event in enumerate(self._candidates())}
        order: dict[Any, int] = {event: place for place, event in enumerate([self._root, *self._pending])}
        records = [
            {field: getattr(event, field) for field in _FIELDS}
            | {"parent": order[event.parent] if event in places else None}
            for event in self._pending
        ]
        return self._histories.arrays(), records

    def name_strays(self) -> None:
        """Name those that are strays so far."""
        self._has_forked = False
        chain = self._chain(self._tip())
        for event in self._pending:
            if event not in chain:
                self._name_once(event, self.late == "now", ", unless later events confirm it")

    def encode(self, queries: Events) -> Array:
        """The spikes of queries in any order, none of which is before `settled_time`."""
        if earliest(queries.time) >= self._lead.time:
            return self._encode(self._lead, queries)
        starts = sorted({event.time for event in self._candidates()})
        groups = np.searchsorted(starts, queries.time, "right") - 1
        parts = [self._encode(self._parent(starts[n]), queries.take(groups == n)) for n in np.unique(groups)]
        spikes: Array = np.concatenate(parts)[np.argsort(np.argsort(groups, kind="stable"))]
        return spikes

    def add(self, events: Events, lines: Array | None, asks: bool) -> tuple[Array, Array | None]:
        """Take in events in the order of their arrival.

        Returns:
            spikes: If it `asks`, those of each event but the late ones that are skipped.
            before: The time of the event that each follows; a late one's own time is less. None if all were in order.
        """
        times = events.time
        count = len(times)
        if count and (times.item(0) < self._lead.time or (count > 1 and np.count_nonzero(times[1:] < times[:-1]))):
            return self._add_each(_provisional(events, lines), asks)
        if self._viewed is not self._lead:
            self._view(self._lead)
        spikes = self._histories.advance(events, events if asks else self._histories.nothing, PROVISIONAL_EVENTS)
        if count > PROVISIONAL_EVENTS + 1:  # all earlier ones settle with the first of these
            last = slice(-PROVISIONAL_EVENTS - 1, None)
            events, lines = events.take(last), None if lines is None else lines[last]
        self._extend(_provisional(events, lines))
        return spikes, None

    def _extend(self, events: list[Provisional]) -> None:
        """Put events that the histories have just taken in at the end of the longest chain."""
        lead = self._lead
        if len(self._pending) > lead.depth - self._root.depth:
            for event in events:
                self._attach(event, self._lead)
                if self._is_due():
                    self._settle()
            return
        for event in events:  # the same, but quicker, where there is no stray
            event.parent = lead
            event.depth = lead.depth + 1
            self._applied.append((event, event.time))
            lead = event
        self._lead = self._viewed = lead
        self._pending += events
        if len(self._pending) > PROVISIONAL_EVENTS:
            self._root = self._pending[-PROVISIONAL_EVENTS - 1]
            self._root.parent = None
            del self._pending[:-PROVISIONAL_EVENTS], self._applied[:-PROVISIONAL_EVENTS]

    def _add_each(self, events: list[Provisional], asks: bool) -> tuple[Array, Array]:
        nothing = self._histories.nothing
        spikes = [self._histories.advance(nothing, nothing)]
        queue: list[_Timed] = []  # each follows the one before it, so one call of the kernel adds them all
        before = []

        def view(tip: Provisional | None) -> None:
            if queue:
                queued = _as_events(queue)
                spikes.append(self._histories.advance(queued, queued if asks else nothing, UNDO_DEPTH))
                queue.clear()
            if tip:
                self._view(tip)

        for event in events:
            is_late = event.time < self._root.time
            parent = self._lead if is_late else self._parent(event.time)
            before.append(parent.time)
            if is_late and self.late == "skip":
                continue
            if is_late:
                event.time = parent.time
            if parent is not self._lead:
                view(parent)
                spikes.append(self._add_behind(event, parent, asks))
            else:
                if parent is not self._viewed:
                    view(parent)
                self._attach(event, parent)
                queue.append((event, event.time))
            if self._is_due():
                if self._viewed is not self._lead:
                    view(self._lead)
                self._settle()
        view(None)
        return np.concatenate(spikes), np.array(before)

    def _add_behind(self, event: Provisional, parent: Provisional, asks: bool) -> Array:
        """Add an event that is behind the longest chain, unless it was sent before: it must not count twice."""
        histories = self._histories
        single = _as_events([(event, event.time)])
        repeats = histories.count("repeats")
        spikes = histories.advance(single, single if asks else histories.nothing, UNDO_DEPTH)
        known = [(other.source, other.target, other.time) for other in self._chain(self._lead)]
        if histories.count("repeats") > repeats or (event.source, event.target, event.time) in known:
            histories.take_back(single)
            self._resent += 1
        else:
            self._attach(event, parent)
        return spikes

    def _encode(self, parent: Provisional, queries: Events) -> Array:
        self._view(parent)
        return self._histories.advance(self._histories.nothing, queries)

    def _candidates(self) -> list[Provisional]:
        """The root, and the events that follow from it, in the order of arrival."""
        found = dict.fromkeys([self._root])
        for event in self._pending:
            if event.parent in found:
                found[event] = None
        return list(found)

    def _parent(self, time: float) -> Provisional:
        """The event that one at this time follows. Of equally long chains, the first to arrive wins."""
        if time >= self._lead.time:
            return self._lead
        return max((event for event in self._candidates() if event.time <= time), key=_depth)

    def _tip(self) -> Provisional:
        """The end of the longest chain. Of equally long ones, the last to arrive has the earliest time, and wins."""
        if not self._pending or self._pending[-1] is self._lead:
            return self._lead
        return max(reversed(self._candidates()), key=_depth)

    def _chain(self, tip: Provisional) -> list[Provisional]:
        """From `tip` back to the root, which is left out."""
        chain = []
        while tip.parent:
            chain.append(tip)
            tip = tip.parent
        return chain

    def _attach(self, event: Provisional, parent: Provisional) -> None:
        """`parent` is in view, and the caller adds the event to the histories."""
        event.parent = parent
        event.depth = parent.depth + 1
        self._pending.append(event)
        self._applied.append((event, event.time))
        self._viewed = event
        if event.depth <= self._lead.depth:
            self._has_forked = True
            return
        self._lead = event
        if self._has_forked and self._pending[-2:-1] == [parent]:  # two in a row agree
            self.name_strays()

    def _is_due(self) -> bool:
        return self._lead.depth - self._root.depth > PROVISIONAL_EVENTS or len(self._pending) > _MAX_PENDING

    def _settle(self) -> None:
        """Settle the first event of the longest chain, which is in view, and the strays that arrived before it."""
        has_strays = len(self._pending) > self._lead.depth - self._root.depth
        first = self._chain(self._lead)[-1] if has_strays else self._pending[0]
        while (stray := self._pending.pop(0)) is not first:
            counts = self._applied[0][0] is stray
            self._name_once(stray, counts)
            if counts:
                del self._applied[0]
        del self._applied[0]
        first.parent = None
        self._root = first

    def _name_once(self, stray: Provisional, counts: bool, ending: str = "") -> None:
        if not stray.is_named:
            stray.is_named = True
            self._name(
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
            self._histories.advance(_as_events(wanted[shared:]), self._histories.nothing, UNDO_DEPTH)
        self._applied = wanted


def earliest(times: Array) -> float:
    """The least of the times. For a single one, it is several times faster than `min`."""
    least: float = times.item() if len(times) == 1 else times.min(initial=np.inf)
    return least


def _depth(event: Provisional) -> int:
    return event.depth


def _provisional(events: Events, lines: Array | None) -> list[Provisional]:
    source, target, time, values = events
    numbers = repeat(0) if lines is None else lines.tolist()
    return list(map(Provisional, source.tolist(), target.tolist(), time.tolist(), values.tolist(), numbers))


def _as_events(timed: list[_Timed]) -> Events:
    return Events(
        np.array([event.source for event, _ in timed], np.int32),
        np.array([event.target for event, _ in timed], np.int32),
        np.array([time for _, time in timed], np.float64),
        np.array([event.values for event, _ in timed], np.uint8),
    )
