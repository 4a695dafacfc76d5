"""Finds the role of each column of a stream from one line, as a stream cannot look ahead."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import listed
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.layout import is_value

_USUAL_ROLES = columns.SOURCE, columns.TARGET, columns.TIME


class Positions(NamedTuple):
    """The positions of a line's source, target and time (`roles`) and of the run's columns, or None if absent."""

    width: int
    roles: tuple[int, ...]
    values: tuple[int | None, ...]


class ColumnFinder:
    """Matches a stream's columns to those of the run's table. `chosen` is the value of `--columns`."""

    def __init__(self, graph: EventData, chosen: Sequence[str] | None, origin: str) -> None:
        if chosen is not None and len(chosen) != 3:
            raise InputError("--columns takes SOURCE,TARGET,TIME")
        self._chosen = chosen
        self._origin = origin
        self._trained = graph.schema
        self._names = [code.name for code in graph.log.codes]
        self._trained_values = tuple(graph.schema.value_columns[name] for name in self._names)
        self._needed = graph.whole.recipe.known_columns

    def in_header(self, cells: Sequence[str]) -> Positions | None:
        """Find the columns by name. Returns None if the cells are not a header."""
        roles = self._named_roles(cells)
        if roles is None:
            return None
        values: list[int | None] = []
        for name, position in zip(self._names, self._trained_values, strict=True):
            found = _first(cells, self._trained.header[position] if name.isdecimal() else name)
            if found is None and len(values) < self._needed:
                raise InputError(
                    f"{self._origin}: the run scores an event with its {name}, but there is no such column"
                )
            values.append(found)
        return Positions(len(cells), roles, tuple(values))

    def without_header(self, width: int) -> Positions | None:
        """Find the columns by position: as in the run's table, or as source, target, time, attributes and outcomes."""
        roles: tuple[int, ...] = (0, 1, 2)
        values: tuple[int | None, ...] = tuple(n if n < width else None for n in range(3, 3 + len(self._names)))
        if width == len(self._trained.header) and len(self._trained.columns) == 3:
            roles = self._trained.columns
            values = self._trained_values
        elif width not in (3 + self._needed, 3 + len(self._names)) and not (self._chosen and not self._names):
            return None
        if self._chosen:
            if not all(name.isdecimal() and 1 <= int(name) <= width for name in self._chosen):
                return None
            roles = tuple(int(name) - 1 for name in self._chosen)
        return Positions(width, roles, values)

    def announce(self, positions: Positions, names: Sequence[str] = ()) -> None:
        """Log the columns that are absent or unused."""
        for name, position in zip(self._names, positions.values, strict=True):
            if position is None:
                log.warning("Warning: %s has no %s, which the run was trained with", self._origin, name)
        titles = list(map(repr, names)) or [f"column {number + 1}" for number in range(positions.width)]
        if unused := [title for n, title in enumerate(titles) if n not in (*positions.roles, *positions.values)]:
            log.info("Note: %s: unused: %s", self._origin, listed(unused))

    def _named_roles(self, cells: Sequence[str]) -> tuple[int, ...] | None:
        if any(map(is_value, cells)):
            return None
        if self._chosen:
            found = [int(name) - 1 if name.isdecimal() else _first(cells, name) for name in self._chosen]
            return _if_complete(found, len(cells))
        as_trained = [_first(cells, self._trained.header[position]) for position in self._trained.columns]
        usual = [next(iter(columns.matches(cells, role)), None) for role in _USUAL_ROLES]
        either = [own if own is not None else other for own, other in zip(as_trained, usual, strict=False)]
        return _if_complete(either, len(cells)) or _if_complete(usual, len(cells))


def _first(cells: Sequence[str], name: str) -> int | None:
    with suppress(ValueError):
        return [columns.name_key(cell) for cell in cells].index(columns.name_key(name))
    return None


def _if_complete(found: Sequence[int | None], width: int) -> tuple[int, ...] | None:
    roles = tuple(position for position in found if position is not None and 0 <= position < width)
    return roles if len(set(roles)) == 3 else None
