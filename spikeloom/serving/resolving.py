"""Tells the lines that bring an earlier event's outcome from those that are events."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.base.text import counted
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.readers.outcome_rows import NOTE, OUTCOME_NOTE
from spikeloom.serving.given import GivenOutcomes, Key
from spikeloom.serving.numbering import Numbering
from spikeloom.serving.order import EventOrder
from spikeloom.serving.parsing import NamedEvents

MAX_WARNINGS = 100
_FORGOTTEN = "the stream no longer remembers its event"
_HAS_ONE, _SENT_AGAIN = "its event has one already", "it was sent before"
_DOUBTS = {
    "": "counts as a new event, as it is at the stream's time",
    _FORGOTTEN: f"attaches no outcome, as {_FORGOTTEN}",
}


class Resolver:
    """Attaches outcomes to events that a stream has taken in.

    A line is an outcome if it is marked as one, or if it lies behind the stream's time and gives an event the outcome
    that it lacked. Any other line is an event, so a table in the order of time is read as `predict` reads it.

    Attributes:
        unused: How many marked lines attached nothing.
    """

    def __init__(self, order: EventOrder, numbering: Numbering, given: GivenOutcomes) -> None:
        self._order, self._numbering, self.given = order, numbering, given
        self._outcomes = slice(order.histories().recipe.first_outcome, None)
        self._open_time = order.latest_time  # the latest at which an event may lack its outcome
        self._doubts: set[str] = set()
        self.unused = 0

    def resolve(self, events: Events, counts: Array) -> None:
        """Attach the outcomes of those events that lack one. `counts` are their `Histories.occurrences`."""
        added: Counter[Key] = Counter()
        is_open: Any = events.values[:, self._outcomes].any(1)
        spare = 0
        for place, (key, (repeats, outcomes)) in enumerate(zip(events.triples(), counts.tolist(), strict=True)):
            if is_open[place] and self._has_outcome(key, repeats, outcomes + added[key]):
                is_open[place], spare = False, spare + 1
            added[key] += bool(is_open[place])
        if spare:
            log.warning("Warning: unused, as the event has one already: %s", counted(spare, "outcome"))
        self._attach(events.take(is_open))

    def _attach(self, events: Events) -> None:
        """Add the events' outcomes. They count from now on, or from when the run's rule says that they are known."""
        values = np.zeros_like(events.values)
        values[:, self._outcomes] = events.values[:, self._outcomes]
        now = self._order.last_times()[0]  # the very latest time may be mistyped
        known = np.maximum(np.where(np.isinf(events.known), events.time, events.known), now)
        self._order.histories().resolve(events._replace(values=values, known=known))
        for key in events.triples():
            self.given.add(key, self._order.latest_time)

    def parts(self, named: NamedEvents, lines: Array | None = None) -> Iterator[tuple[Array, bool]]:
        """Yield the places of some lines, and whether they were an outcome, which is then attached.

        The caller adds the others as events, before it asks for the next part. Warnings need the `lines`' numbers.
        """
        first = 0
        for place in self._doubtful(named).tolist() if named.values[:, self._outcomes].size else ():
            if first < place:
                yield np.arange(first, place), False
            first = place
            obstacle = self._obstacle(named, place)
            if obstacle == _SENT_AGAIN:
                self.given.expect_less(*self._line(named, place).triples())
            if self._may_be_outcome(named, place, obstacle):
                if not obstacle:
                    self._attach(self._line(named, place))
                elif lines is not None:
                    self._warn_of_unused(lines[place], obstacle)
                yield np.array([place]), True
                first += 1
            elif obstacle in _DOUBTS and lines is not None:
                self._warn_of_doubt(lines[place], obstacle)
        if first < len(named.times):
            yield np.arange(first, len(named.times)), False

    def is_outcome(self, named: NamedEvents, place: int) -> bool:
        """Return whether a line would be an outcome if it came next."""
        return self._may_be_outcome(named, place, self._obstacle(named, place))

    def _may_be_outcome(self, named: NamedEvents, place: int, obstacle: str) -> bool:
        return bool(_is_marked(named, place) or (not obstacle and named.times[place] < self._order.latest_time))

    def _line(self, named: NamedEvents, place: int) -> Events:
        return self._numbering.events(named.take(np.array([place])), adds=False)

    def _obstacle(self, named: NamedEvents, place: int) -> str:
        """Say why a line cannot give an event its outcome, or return the empty text."""
        if not named.values[place, self._outcomes].any():
            return "it has none"
        event = self._line(named, place)
        (key,), ((repeats, outcomes),) = event.triples(), self._order.histories().occurrences(event).tolist()
        if self.given.is_expected(key, self._order.latest_time):
            return _SENT_AGAIN
        if not repeats:
            return "the stream has had no such event"
        if self._has_outcome(key, repeats, outcomes):
            return _HAS_ONE
        return _FORGOTTEN if repeats < 0 and not _is_marked(named, place) else ""

    def _has_outcome(self, key: Key, repeats: int, outcomes: int) -> bool:
        """Return whether no outcome is lacking. Those of a forgotten event's repeats must come together."""
        return self.given.came_before(key, self._order.latest_time) if repeats < 0 else outcomes >= repeats

    def _doubtful(self, named: NamedEvents) -> Array:
        """Return the places of the lines that may be outcomes, or may be meant as one."""
        times, has_outcome = named.times, named.values[:, self._outcomes].any(1)
        is_doubtful = times < np.maximum.accumulate(np.r_[self._order.latest_time, times])[:-1]
        if "" not in self._doubts:
            is_doubtful |= np.isin(times, np.r_[self._open_time, times[~has_outcome]])
            self._open_time = np.r_[self._open_time, times[~has_outcome]][-1]
        return np.flatnonzero(has_outcome & is_doubtful | (False if named.marked is None else named.marked))

    def _warn_of_unused(self, line: int, obstacle: str) -> None:
        self.unused += 1
        if self.unused <= MAX_WARNINGS:
            log.warning("Warning: line %s attaches no outcome, as %s", line, obstacle)

    def _warn_of_doubt(self, line: int, obstacle: str) -> None:
        if obstacle not in self._doubts:
            self._doubts.add(obstacle)
            advice = (
                f"If such a line is to give an earlier one its outcome, write {OUTCOME_NOTE!r} in a column {NOTE!r}"
            )
            log.warning("Warning: line %s %s. %s", line, _DOUBTS[obstacle], advice)


def _is_marked(named: NamedEvents, place: int) -> bool:
    return named.marked is not None and bool(named.marked[place])
