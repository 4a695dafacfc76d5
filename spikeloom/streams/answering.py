"""The rules for events that come line by line, and the rows that answer them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log
from spikeloom.reporting.tables import csv_cell
from spikeloom.streams.live import LateRule, LiveNetwork, NamedEvents
from spikeloom.streams.parsing import Parsed

_FIRST = np.zeros(1, np.int64)


class Answerer:
    """An event is *late* if its time is before the stream's, and *ahead* if it is further beyond that than the run's
    events span. One that is ahead is scored, but joins the histories only if the next event confirms the leap.
    A mistyped year would otherwise make all later events late.

    Attributes:
        held: The event that is ahead, if the last one was.
        counts: Of the events that were `answered`, `late` and `ahead`.
    """

    def __init__(self, live: LiveNetwork, late: LateRule, top: int, held: NamedEvents | None) -> None:
        self._live = live
        self._late = late
        self._top = top
        times = live.graph.log.events.time
        self._span = times[-1] - times[0]
        self._stored: list[NamedEvents] = []
        self.held = held
        self.counts = Counter(answered=0, late=0, ahead=0)

    def header(self) -> list[str]:
        answers = self._live.task.answers(self._live.graph, np.zeros((0, len(self._live.graph.classes))))
        ranks = (f"{title}{rank}" for rank in range(1, self._top + 1) for title in ("top", "score"))
        return ["line", "source", "target", "time", *answers, "note", *ranks]

    def goes_back(self, parsed: Parsed) -> bool:
        """Whether one of these events, which are still to be answered, is before an earlier one."""
        return bool((parsed.events.times < self._times_before(parsed.events.times)).any())

    def answer(self, parsed: Parsed) -> tuple[str, NamedEvents | None]:
        """The rows as CSV text, and the events that have joined the histories."""
        self._stored = []
        times = parsed.events.times
        if self._top or self.held or self._is_ahead(times, self._times_before(times)).any():
            rows = [row for place in range(len(times)) for row in self._one(parsed.take(np.array([place])))]
        else:
            rows = self._in_step(parsed)
        self.counts["answered"] += len(rows)
        return "".join(rows), _joined(self._stored)

    def _times_before(self, times: Array) -> Array:
        """The stream's time as each event comes."""
        return np.maximum.accumulate(np.r_[self._live.histories.time, times])[:-1]

    def _is_ahead(self, times: Any, before: Any) -> Any:
        return np.isfinite(before) & (times > before + self._span)

    def _one(self, parsed: Parsed) -> list[str]:
        time = float(parsed.events.times[0])
        if self.held:
            self._settle(self.held, time)
        now = self._live.histories.time
        ranked = []
        if self._top and (time >= now or self._late == "now"):
            ranked = self._live.top(parsed.events.sources[0], max(time, now), self._top)
        cells = [cell for name, score in ranked for cell in (csv_cell(name), repr(score))]
        ending = "".join(f",{cell}" for cell in cells) + "," * (2 * self._top - len(cells))
        if not self._is_ahead(time, now):
            return self._in_step(parsed, ending)
        self.held = parsed.events
        self.counts["ahead"] += 1
        return self._rows(parsed, _FIRST, self._live.score(parsed.events), ["ahead"], ending)

    def _settle(self, held: NamedEvents, next_time: float) -> None:
        self.held = None
        if next_time >= held.times[0] - self._span and self._is_ahead(next_time, self._live.histories.time):
            confirmed = held._replace(times=np.minimum(held.times, next_time))
            self._live.observe(confirmed)
            self._stored.append(confirmed)
        else:
            time = self._live.graph.log.time_text(held.times[0])
            log.warning(
                "Warning: the event at %s was far ahead of those around it, and does not join the history", time
            )

    def _in_step(self, parsed: Parsed, ending: str = "") -> list[str]:
        """For events of which none is ahead."""
        events = parsed.events
        before = self._times_before(events.times)
        is_late = events.times < before
        self.counts["late"] += int(is_late.sum())
        scored = np.arange(len(is_late))
        if self._late == "now":
            events = events._replace(times=np.maximum(events.times, before))
        elif is_late.any():
            scored = np.flatnonzero(~is_late)
            events = events.take(scored)
        self._stored.append(events)
        return self._rows(parsed, scored, self._live.process(events), np.where(is_late, "late", "").tolist(), ending)

    def _rows(self, parsed: Parsed, scored: Array, logits: Array, notes: list[str], ending: str) -> list[str]:
        texts = parsed.events.sources, parsed.events.targets, parsed.time_texts
        columns: list[Iterable[str]] = [map(str, parsed.lines.tolist()), *(map(csv_cell, text) for text in texts)]
        for answers in self._live.task.answers(self._live.graph, logits).values():
            cells = np.full(len(notes), "", object)
            cells[scored] = list(map(csv_cell if answers.dtype == object else repr, answers.tolist()))
            columns.append(cells)
        return [f"{','.join(row)}{ending}\n" for row in zip(*columns, notes, strict=True)]


def _joined(parts: list[NamedEvents]) -> NamedEvents | None:
    if len(parts) <= 1:
        return next(iter(parts), None)
    sources, targets, times, values = zip(*parts, strict=True)
    ends = [name for some in sources for name in some], [name for some in targets for name in some]
    return NamedEvents(*ends, np.concatenate(times), np.concatenate(values))
