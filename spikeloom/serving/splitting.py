"""Splits streamed lines into cells for the event parser. A malformed line does not affect the others."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.readers.layout import SEPARATORS, SPACES, comment_pattern, split_line
from spikeloom.graphs.readers.table import as_text
from spikeloom.graphs.readers.times import is_clock
from spikeloom.serving.header import ColumnFinder, Positions
from spikeloom.serving.lines import MAX_LINE_CHARACTERS
from spikeloom.serving.parsing import EventParser, NamedEvents

_NOT_TEXT = re.compile("[\0\ufffd]")
_COMMENT = re.compile(comment_pattern(SPACES))
_OTHER_ENCODING = "not text in this encoding; name the right one with --encoding"
_UNKNOWN_SHAPE = (
    "neither a header that names the source, the target and the time, nor a row as in the run's table; "
    "--columns names the columns"
)


class Parsed(NamedTuple):
    """The events of some lines, each with its line's number and its time as it was written.

    `faults` has the cause for each malformed line.
    """

    lines: Array
    events: NamedEvents
    time_texts: Array
    faults: dict[int, str]

    def take(self, places: Array) -> "Parsed":
        return Parsed(self.lines[places], self.events.take(places), self.time_texts[places], {})


class _MalformedError(Exception):
    pass


class LineSplitter:
    """Splits delimited text and JSON objects. Blank lines, comments and repeated headers are skipped."""

    def __init__(self, parser: EventParser, finder: ColumnFinder) -> None:
        self._parser = parser
        self._finder = finder
        self._separator = ","
        self._header: list[str] = []
        self._positions: Positions | None = None
        self._key_positions = lru_cache(64)(self._find_key_positions)

    @property
    def knows_columns(self) -> bool:
        return self._positions is not None

    def forget_columns(self) -> None:
        self._positions = None

    def parse(self, lines: Sequence[str], first: int) -> Parsed:
        """Return the events on these lines, of which the first has the number `first`."""
        rows = []
        numbers = []
        faults: dict[int, str] = {}
        for number, line in enumerate(lines, first):
            try:
                if row := self._row(line.removeprefix("\ufeff")):
                    rows.append(row)
                    numbers.append(number)
            except _MalformedError as error:
                faults[number] = str(error)
        events, causes = self._parser.parse_rows(rows)
        parsed = Parsed(np.array(numbers, np.int64), events, np.array([row[2] for row in rows], object), faults)
        if causes.any():
            faults |= {numbers[place]: causes[place] for place in np.flatnonzero(causes)}
            parsed = parsed.take(np.flatnonzero(causes == ""))
        return parsed._replace(faults=dict(sorted(faults.items())))

    def _row(self, line: str) -> list[str] | None:
        """Return a line's source, target and time and the run's columns, or None if it holds no event."""
        if len(line) > MAX_LINE_CHARACTERS:
            raise _MalformedError(f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
        bare = line.strip(' \t,;|"')
        if not bare or (bare[0] in "#%/`" and _COMMENT.fullmatch(line)):
            return None
        if bare[0] == "{":
            return self._json_row(line)
        if self._positions is None:
            self._find_columns(line)
        assert self._positions
        if _NOT_TEXT.search(line):
            raise _MalformedError(_OTHER_ENCODING)
        is_plain = '"' not in line and self._separator != SPACES
        cells = line.split(self._separator) if is_plain else split_line(line, self._separator)
        if self._header and cells[0].strip() == self._header[0] and split_line(line, self._separator) == self._header:
            return None
        return _picked(cells, self._positions)

    def _find_columns(self, line: str) -> None:
        splits = {separator: split_line(line, separator) for separator in SEPARATORS}
        for separator, cells in splits.items():
            self._parser.semicolons = separator == ";"
            positions = self._finder.in_header(cells)
            self._header = cells if positions else []
            if positions := positions or self._headerless(cells):
                self._separator = separator
                self._positions = positions
                self._finder.announce(positions, self._header)
                return
        raise _MalformedError(_OTHER_ENCODING if _NOT_TEXT.search(line) else _UNKNOWN_SHAPE)

    def _headerless(self, cells: list[str]) -> Positions | None:
        positions = self._finder.without_header(len(cells))
        with suppress(InputError, _MalformedError):
            if positions:
                self._parser.screened_times(np.array(_picked(cells, positions)[2:3], object))
                return positions
        return None

    def _json_row(self, line: str) -> list[str]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            raise _MalformedError("not valid JSON") from None
        positions = self._key_positions(tuple(record)) if isinstance(record, dict) else None
        if positions is None:
            raise _MalformedError("not an object with the source, the target, the time and the run's attributes")
        used = [value for place, value in enumerate(record.values()) if place in (*positions.roles, *positions.values)]
        if any(isinstance(value, dict | list) for value in used):
            raise _MalformedError("a value is a list or an object")
        cells = ["" if value is None else as_text(value) for value in record.values()]
        row = _picked(cells, positions)
        if _NOT_TEXT.search("".join(row)) or any("\ud800" <= character <= "\udfff" for character in "".join(row)):
            raise _MalformedError("a value is not text")
        return row

    def _find_key_positions(self, keys: tuple[str, ...]) -> Positions | None:
        with suppress(InputError):  # the next object may have the attribute
            if positions := self._finder.in_header(keys):
                self._finder.announce(positions, keys)
                return positions
        return None


def _picked(cells: list[str], positions: Positions) -> list[str]:
    width, (source, target, time), values = positions
    if len(cells) != width and (len(cells) < width or any(cell.strip() for cell in cells[width:])):
        raise _MalformedError(f"{counted(len(cells), 'value')} where the other lines have {width}")
    row = [cells[source].strip(), cells[target].strip(), cells[time].strip()]
    if not row[0] or not row[1]:
        raise _MalformedError(f"the {'target' if row[0] else 'source'} is missing")
    if time + 1 < width and ":" in cells[time + 1] and ":" not in row[2] and is_clock(cells[time + 1]):
        row[2] += " " + cells[time + 1].strip()
    for position in values:
        row.append("" if position is None else cells[position])
    return row
