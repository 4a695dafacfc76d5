"""Finds a stream's layout and columns from one line, as a stream cannot look ahead."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import listed
from spikeloom.graphs.kinds import kind_prefix
from spikeloom.graphs.readers.columns import name_key
from spikeloom.graphs.readers.later_columns import match_columns
from spikeloom.graphs.readers.layout import ends_in_list, header_names
from spikeloom.graphs.readers.outcome_rows import NOTE
from spikeloom.graphs.readers.rows import SEPARATORS, SPACES, Layout, is_value, split_line
from spikeloom.graphs.readers.table import Table
from spikeloom.graphs.readers.times import later_clock_digits
from spikeloom.graphs.settings import DataSettings
from spikeloom.serving.parsing import EventParser


class Positions(NamedTuple):
    """The positions of `Schema.columns` in a row, and of the run's columns and a note, with None for any absent."""

    roles: tuple[int, ...]
    values: tuple[int | None, ...]


class ColumnFinder:
    """Matches a stream's columns to the run's schema, unless the user's `options` overrule it. `ids` are the run's."""

    def __init__(self, parser: EventParser, options: DataSettings, origin: str, ids: Sequence[str] = ()) -> None:
        if options.columns is not None and len(options.columns) not in (3, 4):
            raise InputError("--columns takes SOURCE,TARGET,TIME or SOURCE,TARGET,DATE,TIME")
        self.options = options
        self._parser = parser
        self.clock_digits = later_clock_digits(parser.schema, options.columns)
        self._origin = origin
        self._ids = ids
        names = [*(parser.schema.header[n] for n in parser.schema.columns[2:3]), *(options.columns or ())[2:3]]
        self._time_names = {name.casefold() for name in names if name and not name.isdecimal()} | {"time", "date"}
        usual = dict.fromkeys([parser.schema.separator or ",", *SEPARATORS])
        self._separators = [options.separator] if options.separator else list(usual)
        parser.expect(None, options)
        self._unmatched: dict[tuple[str, int], InputError] = {}

    def find(self, line: str) -> tuple[Layout, Positions] | None:
        """Read a line as a header, or else as a first row. Returns None if it is neither."""
        for separator in self._separators:
            cells = tuple(split_line(line, separator))
            if is_comment := Layout(separator, len(cells)).is_comment(line):
                cells = header_names(line, separator)
            self._parser.expect(separator, self.options)
            if len(cells) < 3:
                continue
            if self._could_be_header(cells):
                found = self._as_header(cells, separator, is_comment)
            else:
                found = None if is_comment else self._as_row(cells, separator)
            if found:
                self.require_columns(found[1], found[0].names or [""] * found[0].width)
                return found
        self._parser.expect(None, self.options)
        return None

    def later_header(self, line: str) -> tuple[Layout, Positions] | None:
        """Read a line as a header that comes after rows with none. It must name the source, the target and the time."""
        folded = line.casefold()
        is_by_position = any(name.isdecimal() for name in self.options.columns or ())
        if is_by_position or not any(name in folded for name in self._time_names):
            return None
        for separator in self._separators:
            cells = tuple(split_line(line, separator))
            if len(cells) > 2 and self._could_be_header(cells) and (found := self._as_header(cells, separator, False)):
                self._parser.expect(separator, self.options)
                self.require_columns(found[1], cells)
                return found
        return None

    def match(self, names: Sequence[str], width: int) -> Positions:
        """Return the positions under these names, or in a row of this width if there are none."""
        schema, values = self._parser.schema, self._parser.names
        header = Table(self._origin, tuple(names), [np.empty(0)] * width)
        roles, places = match_columns(header, schema, self.options.columns, values)
        if len(roles) < 3:
            raise InputError(f"{self._origin}: no column holds the time; name it with --columns")
        found = [places.get(position) for name in values for position in schema.positions(name)]
        notes = [place for place, name in enumerate(names) if name_key(name) == NOTE and place not in (*roles, *found)]
        return Positions(roles, (*found, notes[0] if notes and self._parser.has_outcomes else None))

    def require_columns(self, positions: Positions, names: Sequence[str], may_omit: bool = False) -> None:
        """Refuse a stream that lacks what a score needs, and log the other columns that are absent or unused.

        A JSON object `may_omit` any value, which is then missing.
        """
        schema, found = self._parser.schema, iter(positions.values)
        for whole in self._parser.names:
            lacking = [schema.header[place] for place in schema.positions(whole) if next(found) is None]
            if not lacking:
                continue
            name = whole if len(lacking) == len(schema.positions(whole)) else listed(lacking)
            if any(code.name == whole for code in self._parser.needed) and not may_omit:
                raise InputError(f"{self._origin}: the run scores an event with its {name}, but no column has it")
            what = f"an object in {self._origin}" if may_omit else self._origin
            log.warning("Warning: %s has no %s, which the run was trained with", what, name)
        titles = [repr(name) if name else f"column {number}" for number, name in enumerate(names, 1)]
        if unused := [title for n, title in enumerate(titles) if n not in (*positions.roles, *positions.values)]:
            log.info("Note: %s: unused: %s", self._origin, listed(unused))

    def _could_be_header(self, cells: Sequence[str]) -> bool:
        if self.options.header is not None:
            return self.options.header
        return not any(is_value(cell) and cell not in self._parser.schema.header for cell in cells)

    def _as_header(self, names: tuple[str, ...], separator: str, is_comment: bool) -> tuple[Layout, Positions] | None:
        if is_comment and all(name.isdecimal() for name in self.options.columns or ["none"]):
            return None  # positions would fit any remark
        try:
            positions = self.match(names, len(names))
        except InputError as error:
            if not is_comment:
                self._unmatched[separator, len(names)] = error
            return None
        return Layout(separator, len(names), names, ends_in_list=ends_in_list(names)).keeping(
            self._parser.names
        ), positions

    def _as_row(self, cells: tuple[str, ...], separator: str) -> tuple[Layout, Positions] | None:
        if error := self._unmatched.get((separator, len(cells))):  # reading on by position could swap the ends
            raise InputError(f"{error}, or --no-header if that line is no header")
        trained = len(self._parser.schema.header)
        width = len(cells) if any(cells[trained:]) else min(len(cells), trained)
        try:
            positions = self.match((), width)
            self._parser.times(np.array([cells[positions.roles[2]]], object))
        except InputError:
            return None
        is_doubtful = separator == SPACES and separator != self._separators[0]  # a title has spaces too
        if is_doubtful and not all(self._could_be_id(cells[end]) for end in positions.roles[:2]):
            return None
        return Layout(separator, width), positions

    def _could_be_id(self, cell: str) -> bool:
        prefixes = [kind_prefix(kind) for kind in self._parser.schema.kinds or ()] or [""]
        return bool(re.search(r"\d", cell)) or any(prefix + cell in self._ids for prefix in prefixes)
