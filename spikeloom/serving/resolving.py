"""Tells the lines that bring an earlier event's outcome from those that are events."""

from collections.abc import Iterator

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.events.log import UNKNOWN_NODE, Events
from spikeloom.graphs.events.outcomes import OutcomeTiming
from spikeloom.serving.numbering import Numbering
from spikeloom.serving.order import EventOrder
from spikeloom.serving.parsing import NamedEvents


class Resolver:
    """Attaches outcomes to events that a stream has taken in.

    A line is taken for an outcome if it has one, and has the ends and the time of an event that had none. Where
    outcomes come late, their event may be forgotten, so there a late line counts too.
    """

    def __init__(self, order: EventOrder, numbering: Numbering, timing: OutcomeTiming) -> None:
        self._order, self._numbering, self._timing = order, numbering, timing
        self._outcomes = slice(order.histories().recipe.first_outcome, None)
        self._lacking_times = np.array(order.last_times())  # at which an event may have had no outcome

    def resolve(self, events: Events) -> None:
        """Add the events' outcomes. They count from now on, or from when the run's rule says that they are known."""
        values = np.zeros_like(events.values)
        values[:, self._outcomes] = events.values[:, self._outcomes]
        known = np.maximum(np.where(np.isinf(events.known), events.time, events.known), self._order.settled_time)
        self._order.histories().resolve(events._replace(values=values, known=known))

    def parts(self, named: NamedEvents) -> Iterator[tuple[Array | None, bool]]:
        """Yield the places of some lines, or None for all, and whether they were an outcome, which is then attached.

        The caller adds the others as events, before it asks for the next part.
        """
        doubtful = self._doubtful(named) if named.values[:, self._outcomes].size else np.zeros(0, int)
        if not len(doubtful):
            yield None, False
            return
        first = 0
        for place in map(int, doubtful):
            if first < place:
                yield np.arange(first, place), False
            first = place
            if self.is_outcome(line := named.take(np.array([place]))):
                self.resolve(self._numbering.events(line, adds=False))
                yield np.array([place]), True
                first += 1
        if first < len(named.times):
            yield np.arange(first, len(named.times)), False

    def is_outcome(self, line: NamedEvents) -> bool:
        """Return whether a single line is an outcome."""
        event = self._numbering.events(line, adds=False)
        source, target, time = event.source.item(), event.target.item(), event.time.item()
        if UNKNOWN_NODE in (source, target) or not line.values[:, self._outcomes].any():
            return False
        is_remembered, has_outcome = self._order.histories().outcome_state(source, target, time)
        return not has_outcome and (is_remembered or (self._timing.is_late and time < self._order.settled_time))

    def _doubtful(self, named: NamedEvents) -> Array:
        """Return the places of the lines that may be outcomes."""
        times, has_outcome = named.times, named.values[:, self._outcomes].any(1)
        lacking = np.unique(np.r_[self._lacking_times, times[~has_outcome]])
        self._lacking_times = lacking[lacking >= self._order.settled_time]
        if not has_outcome.any():
            return np.flatnonzero(has_outcome)
        is_behind = times < np.maximum.accumulate(np.r_[self._order.latest_time, times])[:-1]
        return np.flatnonzero(has_outcome & (is_behind | np.isin(times, lacking)))
