"""Tells the lines that bring an earlier event's outcome from those that are events."""

from collections.abc import Iterator

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.graphs.events.log import UNKNOWN_NODE, Events
from spikeloom.graphs.events.outcomes import OutcomeTiming
from spikeloom.serving.numbering import Numbering
from spikeloom.serving.order import EventOrder
from spikeloom.serving.parsing import NOTE, OUTCOME_NOTE, NamedEvents

MAX_WARNINGS = 100


class Resolver:
    """Attaches outcomes to events that a stream has taken in.

    A line is an outcome if it is marked as one, or if it lies behind the stream's time and gives an event the outcome
    that it lacked. Any other line is an event, so a table in the order of time is read as `predict` reads it.
    """

    def __init__(self, order: EventOrder, numbering: Numbering, timing: OutcomeTiming) -> None:
        self._order, self._numbering, self._timing = order, numbering, timing
        self._outcomes = slice(order.histories().recipe.first_outcome, None)
        self._open_time = order.latest_time  # the latest at which an event may lack its outcome
        self._has_warned_of_repeat = False
        self._unused = 0

    def resolve(self, events: Events) -> None:
        """Add the events' outcomes. They count from now on, or from when the run's rule says that they are known."""
        values = np.zeros_like(events.values)
        values[:, self._outcomes] = events.values[:, self._outcomes]
        known = np.maximum(np.where(np.isinf(events.known), events.time, events.known), self._order.settled_time)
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
            elif not obstacle and lines is not None:
                self._warn_of_repeat(lines[place])
        if first < len(named.times):
            yield np.arange(first, len(named.times)), False

    def is_outcome(self, named: NamedEvents, place: int) -> bool:
        """Return whether a line would be an outcome if it came next."""
        return self._may_be_outcome(named, place, self._obstacle(named, place))

    def _may_be_outcome(self, named: NamedEvents, place: int, obstacle: str) -> bool:
        is_marked = named.marked is not None and named.marked[place]
        return bool(is_marked or (not obstacle and named.times[place] < self._order.latest_time))

    def _line(self, named: NamedEvents, place: int) -> Events:
        return self._numbering.events(named.take(np.array([place])), adds=False)

    def _obstacle(self, named: NamedEvents, place: int) -> str:
        """Say why a line cannot give an event its outcome, or return the empty text."""
        if not named.values[place, self._outcomes].any():
            return "it has none"
        event = self._line(named, place)
        source, target, time = event.source.item(), event.target.item(), event.time.item()
        if UNKNOWN_NODE not in (source, target):
            is_remembered, has_outcome = self._order.histories().outcome_state(source, target, time)
            if has_outcome:
                return "its event has one already"
            if is_remembered or (self._timing.is_late and time < self._order.settled_time):  # or it is long forgotten
                return ""
        return "the stream remembers no such event"

    def _doubtful(self, named: NamedEvents) -> Array:
        """Return the places of the lines that may be outcomes, or may be meant as one."""
        times, has_outcome = named.times, named.values[:, self._outcomes].any(1)
        is_doubtful = times < np.maximum.accumulate(np.r_[self._order.latest_time, times])[:-1]
        if not self._has_warned_of_repeat:
            is_doubtful |= np.isin(times, np.r_[self._open_time, times[~has_outcome]])
            self._open_time = np.r_[self._open_time, times[~has_outcome]][-1]
        return np.flatnonzero(has_outcome & is_doubtful | (False if named.marked is None else named.marked))

    def _warn_of_unused(self, line: int, obstacle: str) -> None:
        self._unused += 1
        if self._unused <= MAX_WARNINGS:
            log.warning("Warning: line %s attaches no outcome, as %s", line, obstacle)

    def _warn_of_repeat(self, line: int) -> None:
        if not self._has_warned_of_repeat:
            self._has_warned_of_repeat = True
            log.warning(
                "Warning: line %s counts as a new event, as it is at the stream's time. If it was to give an earlier "
                "line its outcome, write %r in a column named %r",
                line,
                OUTCOME_NOTE,
                NOTE,
            )
