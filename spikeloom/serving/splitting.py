"""Splits streamed lines into cells for the event parser. A malformed line does not affect the others."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.rows import JSON_OBJECT, OPEN_QUOTE, SPACES, Layout
from spikeloom.graphs.readers.table import as_text
from spikeloom.graphs.readers.times import clock_cause, with_clock
from spikeloom.serving.header import ColumnFinder, Positions
from spikeloom.serving.lines import MAX_LINE_CHARACTERS
from spikeloom.serving.parsing import EventParser, NamedEvents

_NOT_TEXT = re.compile("[\0\ufffd\ud800-\udfff]")
_OTHER_ENCODING = "not text in this encoding; name the right one with --encoding"
_UNKNOWN_SHAPE = (
    "neither a header that names the source, the target and the time, nor a row as in the run's table; "
    "--columns and --separator overrule that"
)


class _OpenQuoteError(Exception):
    """A quote is open at the end of the lines so far, and may yet close."""


class Parsed(NamedTuple):
    """The events of some lines, each with its first line's number and its time as it was written.

    Attributes:
        faults: The cause for each malformed line.
        incomplete: How many rows were left out, at the user's wish, for want of a source or a target.
        held: The last lines, if a quote in them may yet close.
    """

    lines: Array
    events: NamedEvents
    time_texts: Array
    faults: dict[int, str]
    incomplete: int = 0
    held: Sequence[str] = ()

    def take(self, places: Array) -> "Parsed":
        return self._replace(
            lines=self.lines[places], events=self.events.take(places), time_texts=self.time_texts[places]
        )


class LineSplitter:
    """Splits delimited text and JSON objects. Blank lines, comments and repeated headers are skipped.

    Attributes:
        columns: The layout of delimited text, once a line has shown it.
    """

    def __init__(self, parser: EventParser, finder: ColumnFinder) -> None:
        self._parser = parser
        self._finder = finder
        self.columns: tuple[Layout, Positions] | None = None
        self._has_row = False
        self._key_positions = lru_cache(64)(self._find_key_positions)

    def skip(self, lines: Sequence[str]) -> None:
        """Pass over lines that were answered before, and heed only their headers."""
        for place, line in enumerate(lines):
            if self.columns and not self.columns[0].names:
                self.columns = self._finder.later_header(line) or self.columns
            elif not (self.columns and self._has_row) or max(self.columns[0].names, key=len) in line:
                self._row(lines, place, is_last=True)

    def parse(self, lines: Sequence[str], first: int, is_last: bool = False) -> Parsed:
        """Return the events on these lines, of which the first has the number `first`."""
        rows, numbers = [], []
        faults: dict[int, str] = {}
        incomplete = place = 0
        while place < len(lines):
            try:
                row, count = self._row(lines, place, is_last)
            except _OpenQuoteError:
                break
            if isinstance(row, str):
                faults[first + place] = row
                count = 1
            elif row and row[0] and row[1]:
                rows.append(row)
                numbers.append(first + place)
            elif row and self._finder.options.skip_incomplete:
                incomplete += 1
            elif row:
                faults[first + place] = f"the {'target' if row[0] else 'source'} is missing"
            place += count
        events, causes = self._parser.parse_rows(rows)
        faults |= {numbers[row]: cause for row, cause in causes.items()}
        times = np.array([str(row[2]) for row in rows], object)
        parsed = Parsed(
            np.array(numbers, np.int64), events, times, dict(sorted(faults.items())), incomplete, lines[place:]
        )
        return parsed.take(np.delete(np.arange(len(rows)), list(causes))) if causes else parsed

    def _row(self, lines: Sequence[str], place: int, is_last: bool) -> tuple[list[Any] | str, int]:
        """Return a row's source, target, time and values, no cells if it is no event, or a fault; and its lines."""
        line = lines[place].removeprefix("\ufeff")
        if len(line) > MAX_LINE_CHARACTERS:
            return f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters", 1
        if not (bare := line.lstrip(' \t,;|"')):
            return [], 1
        if bare[0] == "{" and JSON_OBJECT.match(line):
            return self._json_row(line), 1
        if self.columns is None:
            self.columns = self._finder.find(line)
        elif not self.columns[0].names:
            self.columns = self._finder.later_header(line) or self.columns
        if self.columns is None:
            fault = _OTHER_ENCODING if _NOT_TEXT.search(line) else _UNKNOWN_SHAPE
            return [] if Layout(SPACES, 0).is_comment(line) else fault, 1
        layout, positions = self.columns
        if bare[0] in "#%/`" and layout.is_comment(line):
            return [], 1
        cells, count = layout.read(line, _following(lines, place, is_last) if '"' in line else ())
        if cells is None:
            return OPEN_QUOTE, count
        if _NOT_TEXT.search(line if count == 1 else "".join(cells)):
            return _OTHER_ENCODING, count
        if layout.is_header(cells):
            names = tuple(cell.strip() for cell in cells)
            self.columns = replace(layout, width=len(names), names=names), self._finder.match(names, len(names))
            self._has_row = False
            return [], count
        if len(cells) != layout.width:
            if layout.names and not self._has_row and (whole := layout.with_unnamed([line])) != layout:
                self.columns = layout, positions = whole, self._finder.match(whole.names, whole.width)
            if fault := layout.width_fault(cells):
                return fault, count
            cells += [""] * (layout.width - len(cells))
        self._has_row = True
        return self._picked(cells, positions), count

    def _json_row(self, line: str) -> list[Any] | str:
        try:
            record = json.loads(line)
            positions = self._key_positions(tuple(record))
        except InputError:
            return "not an object with the source, the target and the time"
        except (ValueError, RecursionError):
            return "not valid JSON"
        values = list(record.values())
        names = zip(positions.values, self._parser.cell_names, strict=False)
        lists = {place for place, name in names if name in self._parser.schema.vectors}
        if any(
            isinstance(values[n], dict | list) for n in {*positions.roles, *positions.values} - lists if n is not None
        ):
            return "a value is a list or an object"
        # A float keeps its type, as its point is no matter of the table's decimal mark.
        kept = {positions.roles[2], *positions.values} if len(positions.roles) == 3 else set(positions.values)
        cells = [
            value if isinstance(value, float) and n in kept else _json_text(value) for n, value in enumerate(values)
        ]
        row = self._picked(cells, positions)
        return "a value is not text" if _NOT_TEXT.search("".join(map(str, row))) else row

    def _find_key_positions(self, keys: tuple[str, ...]) -> Positions:
        positions = self._finder.match(keys, len(keys))
        self._finder.require_columns(positions, keys, may_omit=True)
        return positions

    def _picked(self, cells: list[Any], positions: Positions) -> list[Any] | str:
        source, target, time, *clock = positions.roles
        when = cells[time].strip() if isinstance(cells[time], str) else cells[time]
        if clock and (when := with_clock(when, cells[clock[0]].strip(), self._finder.clock_digits)) is None:
            return clock_cause(cells[clock[0]].strip())
        row = [cells[source].strip(), cells[target].strip(), when]
        for position in positions.values:
            row.append("" if position is None else cells[position])
        return row


def _json_text(value: Any) -> str:
    return "" if value is None else json.dumps(value) if isinstance(value, list) else as_text(value)


def _following(lines: Sequence[str], place: int, is_last: bool) -> Iterator[str]:
    """Yield the lines that an open quote may take in."""
    size = len(lines[place])
    for later in range(place + 1, len(lines)):
        size += len(lines[later])
        if size > MAX_LINE_CHARACTERS:
            return
        yield lines[later]
    if not is_last:
        raise _OpenQuoteError
