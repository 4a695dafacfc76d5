"""The loop of `spikeloom stream`: read, score, record, and only then answer."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.streams.answering import Answerer
from spikeloom.streams.lines import fold_lines, line_batches, opened
from spikeloom.streams.live import LiveNetwork
from spikeloom.streams.parsing import LineParser, Parsed
from spikeloom.streams.state import Journal, events_to_json

_MOST_WARNINGS = 100


@dataclass(frozen=True)
class StreamProgress:
    """What a state keeps beside the histories.

    Attributes:
        lines: How many of the last input have been taken in. `digest` is their checksum.
        held: The event that is ahead, if any.
        unanswered: Rows that may not have been written yet.
        out: The file that they were meant for, and its size before them.
    """

    lines: int = 0
    digest: int = 0
    held: list[Any] | None = None
    unanswered: str = ""
    out: tuple[str, int] | None = None


class Output:
    """A file that is added to, or a text stream."""

    def __init__(self, file: TextIO, path: Path | None) -> None:
        self._file = file
        self._path = path and str(path.resolve())

    def position(self) -> tuple[str, int] | None:
        return (self._path, os.fstat(self._file.fileno()).st_size) if self._path else None

    def begin(self, header: str, progress: StreamProgress) -> None:
        """A file gets the rows that a kill has cut off just once. Whoever reads a pipe may get them twice."""
        position = self.position()
        if position and progress.out and position[0] == progress.out[0]:
            start = progress.out[1]
            if start <= position[1] <= start + len(progress.unanswered.encode()):
                self._file.truncate(start)
        is_empty = position is None or not position[1]
        self.write((header if is_empty else "") + progress.unanswered)

    def write(self, text: str) -> None:
        try:
            self._file.write(text)
            self._file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(f"{self._path or 'the output'}: cannot be written: {error.strerror}") from error


@dataclass
class Service:
    """With `strict`, a malformed or late line ends the stream, after all lines before it have been answered."""

    live: LiveNetwork
    parser: LineParser
    answerer: Answerer
    output: Output
    journal: Journal | None
    progress: StreamProgress
    origin: str
    strict: bool
    malformed: int = 0
    _last_fault: str = ""

    def begin(self) -> None:
        self.output.begin(",".join(self.answerer.header()) + "\n", self.progress)
        self.progress = replace(self.progress, unanswered="", out=None)
        self._save()

    def end(self) -> None:
        self._require_an_event(most_malformed=0)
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
            self.journal.restart(self.live, asdict(self.progress))

    def follow_file(self, path: Path, encoding: str | None) -> None:
        """If it begins with the lines that the state has taken in, go on after them."""
        taken = self.progress.lines
        if taken and path.is_file():
            with opened(path) as file:
                batches = line_batches(file, encoding, self.origin)
                rest = self._after_the_taken_lines(batches)
                if rest is not None:
                    log.info("Going on after line %s of %s", f"{taken:,}", self.origin)
                    self._take(rest)
                    self._take_all(batches)
                    return
            self.parser.forget_the_columns()
        with opened(path) as file:
            self.follow(file, encoding)

    def follow(self, file: Any, encoding: str | None) -> None:
        self.progress = replace(self.progress, lines=0, digest=0)
        self._take_all(line_batches(file, encoding, self.origin))

    def _after_the_taken_lines(self, batches: Iterator[list[str]]) -> list[str] | None:
        """The rest of the batch in which they end, or None if the file has others."""
        left = self.progress.lines
        digest = 0
        for lines in batches:
            known = lines[:left]
            if not self.parser.knows_the_columns:
                self.parser.parse(known, 1)
            digest = fold_lines(digest, known)
            left -= len(known)
            if not left:
                return lines[len(known) :] if digest == self.progress.digest else None
        return None

    def _take_all(self, batches: Iterator[list[str]]) -> None:
        for lines in batches:
            self._take(lines)

    def _take(self, lines: list[str]) -> None:
        number = self.progress.lines + 1
        parsed = self.parser.parse(lines, number)
        if not self.strict or not (parsed.faults or self.answerer.goes_back(parsed)):
            self._warn(parsed.faults)
            if not len(parsed.lines):
                self._require_an_event(_MOST_WARNINGS)
            self._commit(lines, parsed)
        elif len(lines) > 1:  # all before the first fault are answered
            self._take(lines[: len(lines) // 2])
            self._take(lines[len(lines) // 2 :])
        else:
            cause = parsed.faults.get(number, "its time is before that of an earlier event")
            raise InputError(f"{self.origin}, line {number}: {cause}")

    def _commit(self, lines: list[str], parsed: Parsed) -> None:
        rows, stored = self.answerer.answer(parsed)
        held = self.answerer.held and events_to_json(self.answerer.held)
        self.progress = StreamProgress(self.progress.lines + len(lines), fold_lines(self.progress.digest, lines), held)
        if self.journal:
            self.journal.record(vars(replace(self.progress, unanswered=rows, out=self.output.position())), stored)
        self.output.write(rows)
        if self.journal:
            self.journal.record(vars(self.progress))
            if self.journal.is_long:
                self._save()

    def _warn(self, faults: dict[int, str]) -> None:
        for line, cause in faults.items():
            self.malformed += 1
            self._last_fault = f"line {line}: {cause}"
            if self.malformed <= _MOST_WARNINGS:
                more = "; later ones are only counted" if self.malformed == _MOST_WARNINGS else ""
                log.warning("Warning: %s, line %s is skipped: %s%s", self.origin, line, cause, more)
