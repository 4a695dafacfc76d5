"""The loop of `spikeloom stream`: read, score, record, and only then answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.streams.answering import Answerer
from spikeloom.streams.journal import Journal, StreamProgress
from spikeloom.streams.lines import LineReader, fold_lines, opened
from spikeloom.streams.live import MAX_WARNINGS, LiveNetwork
from spikeloom.streams.output import Output
from spikeloom.streams.parsing import LineParser, Parsed
from spikeloom.streams.state import save_snapshot


@dataclass
class Service:
    """With `strict`, a malformed or late line ends the stream, after all lines before it have been answered.

    Attributes:
        is_waiting: The file ended in an unfinished line, which is left for the next call.
    """

    live: LiveNetwork
    parser: LineParser
    answerer: Answerer
    output: Output
    journal: Journal | None
    progress: StreamProgress
    origin: str
    strict: bool
    malformed: int = 0
    is_waiting: bool = False
    _last_fault: str = ""

    def begin(self) -> None:
        self.output.begin(",".join(self.answerer.header()) + "\n", self.progress.out)
        self.progress = replace(self.progress, out=self.output.position)
        self._save()
        self._write()
        if self.journal:
            self.journal.record(self.progress)

    def end(self) -> None:
        self._require_an_event(most_malformed=0)
        self.live.timeline.name_strays()
        self._save()

    def _require_an_event(self, most_malformed: int) -> None:
        """Input of a wholly wrong kind is refused, and not skipped line by line."""
        if self.malformed > most_malformed and not self.answerer.counts["answered"]:
            raise InputError(
                f"{self.origin}: no line could be read as an event ({self._last_fault}). A stream reads delimited "
                "text or JSON lines, and `spikeloom predict` any table"
            )

    def _save(self) -> None:
        if self.journal:
            self.journal.restart(save_snapshot(self.journal.state, self.live, self.progress), self.live.timeline.late)

    def follow_file(self, path: Path, encoding: str | None) -> None:
        """If it begins with the lines that the state has taken in, go on after them."""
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
            self.parser.forget_the_columns()
        with opened(path) as file:
            self.follow(file, encoding, may_grow)

    def follow(self, file: Any, encoding: str | None, may_grow: bool = False) -> None:
        """From its first line. Until there is one, the state keeps its place in the last input."""
        reader = LineReader(file, encoding, self.origin, may_grow)
        first = list(islice(reader.batches, 1))
        if first:
            self.progress = replace(self.progress, lines=0, digest=0)
        self._take_all(chain(first, reader.batches), reader)

    def _after_the_taken_lines(self, reader: LineReader) -> list[str] | None:
        """The rest of the batch in which they end, or None if the file has others."""
        left = self.progress.lines
        digest = 0
        for lines in reader.batches:
            known = lines[:left]
            if not self.parser.knows_the_columns:
                self.parser.parse(known, 1)
            digest = fold_lines(digest, known)
            left -= len(known)
            if not left:
                return lines[len(known) :] if digest == self.progress.digest else None
        if left == 1 and fold_lines(digest, [reader.unfinished]) == self.progress.digest:
            reader.unfinished = ""  # it was taken with no line end, as a pipe's last line is
            return []
        return None

    def _take_all(self, batches: Iterator[list[str]], reader: LineReader) -> None:
        for lines in batches:
            self._take(lines)
        self.is_waiting = reader.is_cut_short or bool(reader.unfinished.strip())

    def _take(self, lines: list[str]) -> None:
        number = self.progress.lines + 1
        parsed = self.parser.parse(lines, number)
        if not self.strict or not (parsed.faults or self.answerer.goes_back(parsed)):
            self._warn(parsed.faults)
            if not len(parsed.lines):
                self._require_an_event(MAX_WARNINGS)
            self._commit(lines, parsed)
        elif len(lines) > 1:  # all before the first fault are answered
            self._take(lines[: len(lines) // 2])
            self._take(lines[len(lines) // 2 :])
        else:
            cause = parsed.faults.get(number, "its time is before that of an earlier event")
            raise InputError(f"{self.origin}, line {number}: {cause}")

    def _commit(self, lines: list[str], parsed: Parsed) -> None:
        rows = self.answerer.answer(parsed)
        count, digest = self.progress.lines + len(lines), fold_lines(self.progress.digest, lines)
        self.progress = StreamProgress(count, digest, rows, self.output.position)
        if self.journal:
            self.journal.record(self.progress, parsed.events, parsed.lines)
        self._write()
        if self.journal:
            self.journal.record(self.progress)
            if self.journal.is_long:
                self._save()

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
