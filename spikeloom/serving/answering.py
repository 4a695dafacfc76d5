"""Scores parsed lines, and formats the answers as CSV rows."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.graphs.readers.outcome_rows import OUTCOME_NOTE
from spikeloom.reporting.tables import csv_cell
from spikeloom.serving.parsing import NamedEvents
from spikeloom.serving.splitting import Parsed
from spikeloom.serving.stream import Stream

_NOTES = np.array(["", "late", "ahead"], object)
_PLAIN_TIMES = re.compile(r"(?:[0-9][-+:./ TZ0-9]*\0)*")  # which need no quotes; one test serves a whole batch


class Answerer:
    """Scores parsed lines and writes their rows.

    The note `ahead` marks an event that is further beyond the one before it than the run's events span.

    Attributes:
        counts: How many events were `answered`, `late` and `ahead`, and how many lines were `outcomes`.
    """

    def __init__(self, stream: Stream, top: int, exclude_seen: bool = False) -> None:
        self._stream = stream
        self._top, self._exclude_seen = top, exclude_seen
        times = stream.graph.log.events.time
        self._span = times[-1] - times[0]
        self.counts = Counter(answered=0, late=0, ahead=0, outcomes=0)

    def header(self) -> list[str]:
        """Return the names of the output's columns."""
        answers = self._stream.task.answers(self._stream.graph, np.zeros((0, len(self._stream.graph.classes))))
        ranks = (f"{title}{rank}" for rank in range(1, self._top + 1) for title in ("top", "score"))
        return ["line", "source", "target", "time", *answers, "note", *ranks]

    def goes_back(self, parsed: Parsed) -> bool:
        """Return whether an event precedes an earlier arrival, other than one that was just noted as `ahead`."""
        if len(parsed.lines) == 1 and self._stream.resolver.is_outcome(parsed.events, 0):
            return False
        previous, latest = self._stream.order.last_times()
        return bool(
            (np.diff(np.r_[previous if self._is_ahead(latest, previous) else latest, parsed.events.times]) < 0).any()
        )

    def answer(self, parsed: Parsed) -> str:
        """Add the events and outcomes to the stream, and return their rows as CSV text."""
        rows = []
        for places, is_outcome in self._stream.resolver.parts(parsed.events, parsed.lines):
            some = parsed if len(places) == len(parsed.lines) else parsed.take(places)
            rows.append(self._outcome_row(some) if is_outcome else self._event_rows(some))
        return "".join(rows)

    def _outcome_row(self, line: Parsed) -> str:
        self.counts.update(outcomes=1)
        no_logits = np.zeros((0, len(self._stream.graph.classes)))
        return self._rows(line, line.lines[:0], no_logits, [OUTCOME_NOTE], "," * (2 * self._top))[0]

    def _event_rows(self, parsed: Parsed) -> str:
        if not self._top:
            return self._answer(parsed, "")
        singles = (parsed.take(np.array([place])) for place in range(len(parsed.lines)))
        return "".join(self._answer(one, self._top_cells(one.events)) for one in singles)

    def _is_ahead(self, times: Any, before: Any) -> Any:
        return np.isfinite(before) & (times > before + self._span)

    def _top_cells(self, event: NamedEvents) -> str:
        order = self._stream.order
        time = float(event.times[0])
        ranked = []
        if time >= order.settled_time:
            ranked = self._stream.top_parsed(event.sources[0], time, self._top, self._exclude_seen)
        elif order.late == "now":
            ranked = self._stream.top_parsed(event.sources[0], order.latest_time, self._top, self._exclude_seen)
        cells = [cell for name, score in ranked for cell in (csv_cell(name), repr(score))]
        return "".join(f",{cell}" for cell in cells) + "," * (2 * self._top - len(cells))

    def _answer(self, parsed: Parsed, ending: str) -> str:
        times = parsed.events.times
        if_in_order = np.r_[self._stream.order.latest_time, times][:-1]
        logits, before = self._stream.process_parsed(parsed.events, parsed.lines)
        before = if_in_order if before is None else before
        is_late, is_ahead = times < before, self._is_ahead(times, before)
        self.counts.update(answered=len(times), late=int(is_late.sum()), ahead=int(is_ahead.sum()))
        scored = np.flatnonzero(~is_late | (self._stream.order.late == "now"))
        return "".join(self._rows(parsed, scored, logits, _NOTES[is_late + 2 * is_ahead].tolist(), ending))

    def _rows(self, parsed: Parsed, scored: Array, logits: Array, notes: list[str], ending: str) -> list[str]:
        ends = (map(csv_cell, ids) for ids in (parsed.events.sources, parsed.events.targets))
        texts = parsed.time_texts.tolist()
        times = texts if _PLAIN_TIMES.fullmatch("\0".join([*texts, ""])) else map(csv_cell, texts)
        columns: list[Iterable[str]] = [map(str, parsed.lines.tolist()), *ends, times]
        for answers in self._stream.task.answers(self._stream.graph, logits).values():
            cells = np.full(len(notes), "", object)
            cells[scored] = list(map(csv_cell if answers.dtype == object else repr, answers.tolist()))
            columns.append(cells)
        return [f"{','.join(row)}{ending}\n" for row in zip(*columns, notes, strict=True)]
