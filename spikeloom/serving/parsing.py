"""Parses events as a user gives them, from Python or from lines of text, into the numbers that histories hold."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import counted, examples
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.events.coding import MAX_BINS, ColumnCode
from spikeloom.graphs.events.outcomes import OutcomeTiming
from spikeloom.graphs.readers.columns import name_key
from spikeloom.graphs.readers.event_columns import plain_texts
from spikeloom.graphs.readers.frames import as_pandas, is_frame
from spikeloom.graphs.readers.later_columns import later_decimal_mark
from spikeloom.graphs.readers.numbers import misfit_cause, read_numbers
from spikeloom.graphs.readers.outcome_rows import OUTCOME_NOTE
from spikeloom.graphs.readers.table import DecimalMark
from spikeloom.graphs.readers.times import TimeFormat
from spikeloom.graphs.readers.vectors import read_vectors
from spikeloom.graphs.settings import DataSettings


class NamedEvents(NamedTuple):
    """Events under the user's ids. `marked` says which lines call themselves outcomes. The rest is as in `Events`."""

    sources: Sequence[Any]
    targets: Sequence[Any]
    times: Array
    values: Array
    known: Array
    marked: Array | None = None

    def take(self, places: Array) -> "NamedEvents":
        chosen = places.tolist()
        sources = [self.sources[place] for place in chosen]
        targets = [self.targets[place] for place in chosen]
        marked = None if self.marked is None else self.marked[places]
        return NamedEvents(sources, targets, self.times[places], self.values[places], self.known[places], marked)


class EventParser:
    """Parses times, attributes and outcomes by the run's schema, with the table readers' own functions.

    Args:
        codes: How each of the run's columns is binned: first so many `attributes`, and then the outcomes.
        needs_attributes: Whether the run's scores depend on an event's own attributes.
        timing: When outcomes are known.

    Attributes:
        names: Those of the run's columns: the `codes`', and then any outcome time's.
        cell_names: The same, with a range of columns named once for each.
        needed: The columns that an event cannot be scored without.
    """

    def __init__(
        self,
        schema: Schema,
        codes: Sequence[ColumnCode] = (),
        attributes: int = 0,
        needs_attributes: bool = False,
        timing: OutcomeTiming | None = None,
    ) -> None:
        self._timing = timing or OutcomeTiming()
        self.names = [*dict.fromkeys(code.name for code in codes), *filter(None, [self._timing.column])]
        self.cell_names = [name for name in self.names for _ in range(schema.vectors.get(name, [1])[0])]
        self.schema = schema
        self.codes = codes
        self.has_outcomes = len(codes) > attributes
        self.needed = codes[:attributes] if needs_attributes else ()
        name = "".join(schema.header[column] for column in schema.columns[2:3])
        self._format = TimeFormat(
            schema.time_kind, schema.date_order, later_decimal_mark(schema, schema.separator), name
        )
        kinds = {"attributes": codes[:attributes], "outcomes": codes[attributes:]}
        self._names_by_kind = {kind: list(dict.fromkeys(code.name for code in own)) for kind, own in kinds.items()}
        self._places = {name: [n for n, code in enumerate(codes) if code.name == name] for name in self.names}
        self._warnings: set[str] = set()

    def expect(self, separator: str | None, options: DataSettings) -> None:
        """Parse the cells of a table with this separator from now on."""
        decimal = DecimalMark(options.decimal, True) if options.decimal else later_decimal_mark(self.schema, separator)
        self._format = self._format._replace(date_order=options.date_order or self.schema.date_order, decimal=decimal)

    def parse(
        self,
        sources: Any,
        targets: Any,
        times: Any,
        attributes: Any,
        outcomes: Any,
        is_scored: bool = True,
        is_stored: bool = True,
    ) -> NamedEvents:
        """Parse the arguments of a `Stream` method. Any bad cell is an `InputError`."""
        sources = _as_list(sources)
        targets = _as_list(targets)
        times = self.times(as_cells(times, "times"))
        if not len(sources) == len(targets) == len(times):
            sources, targets, times = _broadcast(sources, targets, times)
        values = np.zeros((len(times), len(self.codes)), np.uint8)
        known = times
        if self.codes or attributes is not None or outcomes is not None:
            given = self._columns("attributes", attributes)
            self._fill(values, "attributes", given, is_scored and bool(self.needed), is_stored)
            given = self._columns("outcomes", outcomes)
            cells = self._outcome_times(given, len(times), is_stored)
            self._fill(values, "outcomes", given, False, is_stored and not self._timing.is_late)
            known = _unless_bad(*self._timing.known(times, cells, self._format))
        return NamedEvents(sources, targets, times, values, known)

    def parse_rows(self, rows: Sequence[Sequence[Any]]) -> tuple[NamedEvents, dict[int, str]]:
        """Parse rows of a source, a target, a time, the run's columns and a note. Also returns the bad rows' causes."""
        cells = np.array(rows, object).reshape(len(rows), 4 + len(self.cell_names))
        values = np.zeros((len(rows), len(self.codes)), np.uint8)
        causes: dict[int, str] = {}
        for name in dict.fromkeys(code.name for code in self.codes):
            first, count = 3 + self.cell_names.index(name), self.cell_names.count(name)
            own_causes = self._encode(name, cells[:, first : first + count] if count > 1 else cells[:, first], values)
            causes |= own_causes
        times, own_causes = self._times(cells[:, 2])
        known, late_causes = self._timing.known(times, cells[:, -2] if self._timing.column else None, self._format)
        named = NamedEvents(cells[:, 0].tolist(), cells[:, 1].tolist(), times, values, known)
        if cells[:, -1].any():
            named = named._replace(marked=np.array([name_key(str(note)) == OUTCOME_NOTE for note in cells[:, -1]]))
        return named, causes | late_causes | own_causes

    def times(self, cells: Array) -> Array:
        """Return the times as a new float64 array, as in `Events.time`."""
        if self._format.kind == "number" and cells.dtype.kind in "iuf":  # one event takes microseconds this way
            times = cells.astype(np.float64)
            if cells.dtype.kind != "f" or np.count_nonzero(np.isfinite(times)) == len(times):
                return times
        return _unless_bad(*self._times(cells))

    def _times(self, cells: Array) -> tuple[Array, dict[int, str]]:
        times, faults = self._format.read(cells)
        rows = np.flatnonzero(faults).tolist()
        return times.astype(np.float64), {row: self._format.cause(cells[row], faults[row]) for row in rows}

    def _columns(self, kind: str, given: Any) -> dict[str, Any]:
        return _by_name(given, self._names_by_kind[kind], kind)

    def _outcome_times(self, columns: dict[str, Any], events: int, is_stored: bool) -> Array | None:
        """Take the column of the times at which they are known out of the outcomes."""
        name = self._timing.column
        if name and name_key(name) in columns:
            return cells_for(events, columns.pop(name_key(name)), name)
        if name and columns and is_stored and np.isinf(self._timing.delay):
            raise InputError(f"the run counts an outcome from its {name}; give that in outcomes too, or call resolve")
        return None

    def _fill(self, values: Array, kind: str, columns: dict[str, Any], is_needed: bool, is_stored: bool) -> None:
        """Write the bins of the attributes, or of the outcomes, into `values`."""
        for name in self._names_by_kind[kind]:
            if (cells := self._taken(name, columns, len(values))) is not None:
                _unless_bad(values, self._encode(name, cells, values))
            elif is_needed:
                raise InputError(f"the run scores an event with its {name}; give it in attributes")
            elif is_stored:
                self._warn_once(f"events come without their {name}, which the run was trained with")
        for unused in columns:
            self._warn_once(f"unused among the {kind}: {unused}")

    def _taken(self, name: str, columns: dict[str, Any], events: int) -> Array | None:
        """Take a column's cells out of the given ones. A range of columns may come as one array, or one by one."""
        is_vector = name in self.schema.vectors
        keys = [name_key(self.schema.header[place]) for place in self.schema.positions(name)] if is_vector else []
        if name_key(name) in columns:
            given = as_pandas(columns.pop(name_key(name)))
            if len(keys) < 2 or not isinstance(given, pd.DataFrame) or isinstance(given.columns, pd.RangeIndex):
                return cells_for(events, given, name, is_vector)
            columns |= _by_name(given, (), name)
        if len(keys) < 2 or columns.keys().isdisjoint(keys):
            return None
        if lacking := [key for key in keys if key not in columns]:
            raise InputError(f"{name} lacks {examples(lacking)}")
        parts = (cells_for(events, columns.pop(key), name) for key in keys)
        return np.stack([np.broadcast_to(part, events) for part in parts], 1)

    def _encode(self, name: str, cells: Array, values: Array) -> dict[int, str]:
        """Write a column's bins into `values`, and return each bad cell's cause."""
        places = self._places[name]
        if name not in self.schema.vectors:
            values[:, places[0]], causes = self._bins(self.codes[places[0]], cells)
            return causes
        vectors, causes = read_vectors(cells, self.schema.vectors[name][1], self._format.decimal)
        for warning in self.codes[places[0]].vector_warnings(vectors):
            self._warn_once(warning)
        for place in places:
            values[:, place] = self.codes[place].encode(vectors)
        return {row: f"{name} {cause}" for row, cause in causes.items()}

    def _bins(self, code: ColumnCode, cells: Array) -> tuple[Array, dict[int, str]]:
        """Return each cell's uint8 bin, as in `Events.values`, and each bad cell's cause."""
        if code.holds_numbers and cells.dtype.kind in "biuf":
            return code.encode(np.where(np.isfinite(cells), cells, np.nan)), {}
        if not code.holds_numbers:
            bins = code.encode(plain_texts(cells))
            if code.name in self._names_by_kind["outcomes"] and code.bins < MAX_BINS and (bins == code.bins).any():
                self._warn_once(f"{code.name} has a word that training never met; it knows {examples(code.words)}")
            return bins, {}
        numbers, misfits = read_numbers(cells, self._format.decimal)
        rows = np.flatnonzero(~np.isfinite(numbers))
        causes = {}
        for row, text in zip(rows.tolist(), plain_texts(cells[rows]), strict=True):
            if misfits[row]:
                causes[row] = f"{code.name} is {text!r}, which {misfit_cause(self._format.decimal)}"
            elif text and code.name in self.schema.mixed_columns:
                self._warn_once(f"{code.name} holds numbers, so any text in it is read as missing, as in training")
            elif text:
                causes[row] = f"{code.name} is {text!r}, which is not a number"
        return code.encode(np.where(np.isfinite(numbers), numbers, np.nan)), causes

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            log.warning("Warning: %s", warning)


def as_cells(given: Any, name: str) -> Array:
    """Convert a sequence, or one value, to a flat array."""
    if type(given) is np.ndarray and given.ndim == 1:
        return given
    if isinstance(getattr(given, "dtype", None), pd.DatetimeTZDtype):
        given = pd.DatetimeIndex(given).tz_convert(None)
    try:
        cells = np.array(given, ndmin=1)
    except ValueError as error:
        raise InputError(f"{name} must be a flat sequence: {error}") from None
    if cells.ndim != 1:
        raise InputError(f"{name} must be a flat sequence, not of the shape {list(cells.shape)}")
    return cells


def cells_for(events: int, given: Any, name: str, is_vector: bool = False) -> Array:
    cells = _as_vectors(given, name) if is_vector else as_cells(given, name)
    if len(cells) not in (1, events):
        raise InputError(f"there are {events:,} events, but {len(cells):,} values of {name}")
    return cells


def _as_vectors(given: Any, name: str) -> Array:
    """Convert one vector, an array of them or a column of lists to what `read_vectors` takes."""
    given = np.asarray(given) if hasattr(given, "__array__") else given
    cells = np.array(given, None if isinstance(given, np.ndarray) else object, ndmin=1)
    if cells.ndim > 2:
        raise InputError(f"{name} must be one vector for each event, not of the shape {list(cells.shape)}")
    return (
        cells[None] if cells.ndim == 1 and len(cells) > 1 and all(isinstance(cell, Real) for cell in cells) else cells
    )


def _as_list(ids: Any) -> list[Any]:
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    elif hasattr(ids, "__array__"):  # a column of Polars or Arrow
        ids = np.asarray(ids).tolist()
    if isinstance(ids, list):
        return ids
    return list(ids) if isinstance(ids, tuple | range) else [ids]


def _broadcast(sources: list[Any], targets: list[Any], times: Array) -> tuple[list[Any], list[Any], Array]:
    sizes = {len(sources), len(targets), len(times)} - {1}
    if len(sizes) > 1:
        raise InputError(f"there are {len(sources):,} sources, {len(targets):,} targets and {len(times):,} times")
    (size,) = sizes
    sources, targets = (ids * size if len(ids) == 1 else ids for ids in (sources, targets))
    return sources, targets, np.broadcast_to(times, size).copy()


def _by_name(given: Any, names: Sequence[str], kind: str) -> dict[str, Any]:
    if given is None:
        return {}
    if is_frame(given):
        given = as_pandas(given)
    if isinstance(given, Mapping | pd.DataFrame):
        return {name_key(str(name)): column for name, column in given.items()}
    if len(names) != 1:
        wanted = f"give a mapping with {', '.join(names)}" if names else "leave them out"
        raise InputError(f"the run has {counted(len(names), kind.removesuffix('s'))}; {wanted}")
    return {name_key(names[0]): given}


def _unless_bad(values: Array, causes: dict[int, str]) -> Array:
    if causes:
        raise InputError(next(iter(causes.values())))
    return values
