"""Tells the lines that bring an earlier event's outcome from those that are events."""

from collections.abc import Iterator

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.graphs.events.log import Events
from spikeloom.graphs.readers.outcome_rows import NOTE, OUTCOME_NOTE
from spikeloom.serving.numbering import Numbering
from spikeloom.serving.order import EventOrder
from spikeloom.serving.parsing import NamedEvents

MAX_WARNINGS = 100
_FORGOTTEN = "the stream no longer remembers its event"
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

    def __init__(self, order: EventOrder, numbering: Numbering) -> None:
        self._order, self._numbering = order, numbering
        self._outcomes = slice(order.histories().recipe.first_outcome, None)
        self._open_time = order.latest_time  # the latest at which an event may lack its outcome
        self._doubts: set[str] = set()
        self.unused = 0

    def resolve(self, events: Events) -> None:
        """Add the events' outcomes. They count from now on, or from when the run's rule says that they are known."""
        values = np.zeros_like(events.values)
        values[:, self._outcomes] = events.values[:, self._outcomes]
        now = self._order.last_times()[0]  # the very latest time may be mistyped
        known = np.maximum(np.where(np.isinf(events.known), events.time, events.known), now)
        self._order.histories().resolve(events._replace(values=values, known=known))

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
            if self._may_be_outcome(named, place, obstacle):
                if not obstacle:
                    self.resolve(self._line(named, place))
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
        event, histories = self._line(named, place), self._order.histories()
        ((events, outcomes),) = histories.occurrences(event).tolist()
        if events < 0:
            return "" if _is_marked(named, place) else _FORGOTTEN
        if not events:
            return "the stream has had no such event"
        outcomes += histories.waiting_outcomes(event.source.item(), event.target.item(), event.time.item())
        return "" if outcomes < events else "its event has one already"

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
