"""The loop of `spikeloom stream`: read, score, record, and only then answer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import counted
from spikeloom.graphs.events.building import count_gaps
from spikeloom.serving.answering import Answerer
from spikeloom.serving.journal import Journal, StreamProgress
from spikeloom.serving.lines import LineReader, fold_lines, opened
from spikeloom.serving.output import Output
from spikeloom.serving.parsing import NamedEvents
from spikeloom.serving.resolving import MAX_WARNINGS
from spikeloom.serving.splitting import LineSplitter, Parsed
from spikeloom.serving.state import save_snapshot
from spikeloom.serving.stream import Stream


@dataclass
class Service:
    """Feeds lines of text to a stream, and writes its answers.

    Attributes:
        strict: A malformed or late line ends the stream, after all lines before it have been answered.
        is_waiting: The file ended in an unfinished line, which is left for the next call.
    """

    stream: Stream
    splitter: LineSplitter
    answerer: Answerer
    output: Output
    journal: Journal | None
    progress: StreamProgress
    origin: str
    strict: bool
    malformed: int = 0
    incomplete: int = 0
    is_waiting: bool = False
    _last_fault: str = ""
    _earlier_repeats: int = 0
    _may_send_again: bool | None = None  # until a new input's first event: whether the last input was cut off
    _has_taken: bool = False
    _gaps: Any = 0  # the sum of `count_gaps`

    def begin(self) -> None:
        """Write the header, and any answers that the last call may not have written."""
        self.stream.order.expected_lines = 0  # those of the journal were an earlier call's
        self._earlier_repeats = self.stream.order.repeats
        self.output.begin(",".join(self.answerer.header()) + "\n", self.progress.out)
        self.progress = replace(self.progress, out=self.output.position)
        self._save()
        self._write()
        if self.journal:
            self.journal.record(self.progress)

    def end(self) -> None:
        """Report the last strays, and save the state."""
        self._require_an_event(max_malformed=0)
        self.stream.order.report_strays()
        if self._has_taken:
            self.progress = replace(self.progress, is_cut_off=False)
            self.stream.order.expected.clear()
            self.stream.resolver.given.expect_none()
        self._save()

    def summarise(self) -> dict[str, Any]:
        """Warn of what got no answer, and return the counts."""
        stream = self.stream
        counts = self.answerer.counts
        if counts["late"] and stream.order.late == "skip":
            log.warning(
                "Warning: %s got no score, as the stream had seen later ones. If they are new, `spikeloom predict` "
                "scores events in any order, --late now takes them as they come, and --history none starts without the "
                "run's events",
                counted(counts["late"], "late event"),
            )
        if counts["late"] == counts["answered"] > 1:
            log.warning("Warning: all events are late; check the unit of their times, and the column with --columns")
        if counts["ahead"]:
            log.warning(
                "Warning: %s came after a gap longer than the run's events span. Unless that was a pause, a time is "
                "mistyped or in another unit, as milliseconds are for seconds",
                counted(counts["ahead"], "event"),
            )
        for warning in stream.graph.gap_warnings(self._gaps, counts["answered"]) if counts["answered"] else ():
            log.warning("Warning: %s", warning)
        if stream.order.expected_lines:
            log.info(
                "Note: taken as sent again, as the stream had them at its latest time: %s",
                counted(stream.order.expected_lines, "line"),
            )
        if self.is_waiting:
            log.warning("Warning: the last line of %s is unfinished, so it waits for its line end", self.origin)
        return {
            **counts,
            "outcomes": counts["outcomes"] - stream.resolver.unused,
            "out_of_order": stream.out_of_order,
            "repeated": max(stream.order.repeats - self._earlier_repeats, 0),
            "malformed": self.malformed,
            "incomplete": self.incomplete,
            "waiting": int(self.is_waiting),
            "range_violations": stream.engine.violations,
            "events": stream.events,
            "nodes": sum(map(bool, stream.numbering.ids)),  # a forgotten one has no id
            "time": stream.graph.log.time_text(stream.order.histories().time) if stream.events else None,
        }

    def _require_an_event(self, max_malformed: int) -> None:
        """Refuse input of a wholly wrong kind, rather than skip it line by line."""
        if self.malformed > max_malformed and not (
            self.answerer.counts["answered"] or self.answerer.counts["outcomes"]
        ):
            raise InputError(
                f"{self.origin}: no line could be read as an event ({self._last_fault}). A stream reads delimited "
                "text or JSON lines, and `spikeloom predict` any table"
            )

    def _save(self) -> None:
        if self.journal:
            stream = self.stream
            saved = save_snapshot(self.journal.state, stream.run, stream.memory, self.progress)
            self.journal.restart(saved, stream.order.late)

    def follow_file(self, path: Path, encoding: str | None) -> None:
        """Answer a file. If it begins with the lines that the state has taken in, go on after them."""
        may_grow = self.journal is not None and path.is_file()
        taken = self.progress.lines
        if taken and may_grow:
            with opened(path) as file:
                reader = LineReader(file, encoding, self.origin, may_grow)
                rest = self._after_the_taken_lines(reader)
                if rest is not None:
                    log.info("Going on after line %s of %s", f"{taken:,}", self.origin)
                    self._take_all(chain([rest], reader.batches), reader)
                    return
            log.info("Note: %s does not begin with the lines that the state has, so all of it is read", self.origin)
            self.splitter.columns = None
        with opened(path) as file:
            self.follow(file, encoding, may_grow)

    def follow(self, file: Any, encoding: str | None, may_grow: bool = False) -> None:
        """Answer an input from its first line. Until there is one, the state keeps its place in the last input."""
        reader = LineReader(file, encoding, self.origin, may_grow)
        first = list(islice(reader.batches, 1))
        if first:
            self.progress = replace(self.progress, lines=0, digest=0)
            self._may_send_again = self.progress.is_cut_off
        self._take_all(chain(first, reader.batches), reader)

    def _after_the_taken_lines(self, reader: LineReader) -> list[str] | None:
        """Skip the lines that the state has, and return the rest of their last batch; or None if the lines differ."""
        left = self.progress.lines
        digest = 0
        for lines in reader.batches:
            known = lines[:left]
            self.splitter.skip(known)
            digest = fold_lines(digest, known)
            left -= len(known)
            if not left:
                return lines[len(known) :] if digest == self.progress.digest else None
        if left == 1 and fold_lines(digest, [reader.unfinished]) == self.progress.digest:
            reader.unfinished = ""  # it was taken with no line end, as a pipe's last line is
            return []
        return None

    def _take_all(self, batches: Iterator[list[str]], reader: LineReader) -> None:
        held: list[str] = []
        for lines in batches:
            held = self._take(held + lines)
        if held and not reader.may_grow:
            held = self._take(held, is_last=True)
        self.is_waiting = reader.is_cut_short or bool(held or reader.unfinished.strip())

    def _take(self, lines: list[str], is_last: bool = False) -> list[str]:
        """Answer the lines, and return the last ones if a quote in them may yet close."""
        number = self.progress.lines + 1
        columns = self.splitter.columns
        parsed = self.splitter.parse(lines, number, is_last)
        if not self.strict or not (parsed.faults or self.answerer.goes_back(parsed)):
            self._warn(parsed.faults)
            self.incomplete += parsed.incomplete
            if not len(parsed.lines):
                self._require_an_event(MAX_WARNINGS)
            if whole := lines[: len(lines) - len(parsed.held)]:
                self._commit(whole, parsed)
            return list(parsed.held)
        starts = sorted([*parsed.lines.tolist(), *parsed.faults])
        if len(starts) == 1:
            cause = parsed.faults.get(starts[0], "its time is before that of an earlier event")
            raise InputError(f"{self.origin}, line {starts[0]}: {cause}")
        middle = starts[len(starts) // 2] - number  # all before the first fault are answered
        self.splitter.columns = columns
        self._take(lines[:middle], is_last=True)
        return self._take(lines[middle:], is_last)

    def _commit(self, lines: list[str], parsed: Parsed) -> None:
        if self._may_send_again is not None:
            self._expect_again(parsed.events)
        rows = self.answerer.answer(parsed)
        self._gaps += count_gaps(self.stream.parser.codes, parsed.events.values)
        count, digest = self.progress.lines + len(lines), fold_lines(self.progress.digest, lines)
        self.progress = StreamProgress(count, digest, rows, self.output.position, is_cut_off=True)
        self._has_taken = True
        if self.journal:
            self.journal.record(self.progress, parsed.events, parsed.lines)
        self._write()
        if self.journal:
            self.journal.record(self.progress)
            if self.journal.is_long:
                self._save()

    def _expect_again(self, lines: NamedEvents) -> None:
        """Let a new input repeat outcomes and the latest time's events, if it follows a kill or begins earlier."""
        order, resolver = self.stream.order, self.stream.resolver
        times = (time for place, time in enumerate(lines.times) if not resolver.is_outcome(lines, place))
        if (first := -math.inf if self._may_send_again else next(times, None)) is None:
            return
        if first < order.latest_time:
            order.expect_again()
            resolver.given.expect_again(order.latest_time)
            self._save()  # a replay of the journal must expect the same
        self._may_send_again = None

    def _write(self) -> None:
        self.output.write(self.progress.unanswered)
        if self.journal:
            self.output.sync()  # before the state calls these rows answered
        self.progress = replace(self.progress, unanswered="", out=self.output.position)

    def _warn(self, faults: dict[int, str]) -> None:
        for line, cause in faults.items():
            self.malformed += 1
            self._last_fault = f"line {line}: {cause}"
            if self.malformed <= MAX_WARNINGS:
                more = "; later ones are only counted" if self.malformed == MAX_WARNINGS else ""
                log.warning("Warning: %s, line %s is skipped: %s%s", self.origin, line, cause, more)
