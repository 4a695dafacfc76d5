"""Parses events as a user gives them, from Python or from lines of text, into the numbers that histories hold."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import DateOrder, TimeKind
from spikeloom.graphs.events.coding import ColumnCode
from spikeloom.graphs.readers.columns import name_key
from spikeloom.graphs.readers.event_columns import NO_VALUE
from spikeloom.graphs.readers.numbers import parse_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, as_text, texts
from spikeloom.graphs.readers.times import parse_times
from spikeloom.graphs.settings import DataSettings
from spikeloom.serving.date_screen import could_be_date

_NO_PLACE = ", : "  # what a table with no name puts before the cause of an error
_SAMPLE_STEP = 61


class NamedEvents(NamedTuple):
    """Events under the user's ids. `times` and `values` are as in `Events`."""

    sources: Sequence[Any]
    targets: Sequence[Any]
    times: Array
    values: Array

    def take(self, places: Array) -> "NamedEvents":
        chosen = places.tolist()
        sources = [self.sources[place] for place in chosen]
        targets = [self.targets[place] for place in chosen]
        return NamedEvents(sources, targets, self.times[places], self.values[places])


class _BadCellsError(InputError):
    """Several cells cannot be read. The message names the first, and `causes` has each one's cause by its place."""

    def __init__(self, causes: dict[int, str]) -> None:
        super().__init__(next(iter(causes.values())))
        self.causes = causes


class EventParser:
    """Parses times, attributes and outcomes by the same rules as the table readers.

    Args:
        codes: How each of the run's columns is binned: first so many `attributes`, and then the outcomes.
        needs_attributes: Whether the run's scores depend on an event's own attributes.

    Attributes:
        semicolons: Whether the cells come from a table in which 1.500 may be fifteen hundred.
    """

    def __init__(
        self,
        time_kind: TimeKind,
        date_order: DateOrder | None,
        codes: Sequence[ColumnCode] = (),
        attributes: int = 0,
        needs_attributes: bool = False,
    ) -> None:
        self.date_order = date_order
        self.codes = codes
        self.semicolons = False
        self._time_kind = time_kind
        self._codes_by_kind = {"attributes": codes[:attributes], "outcomes": codes[attributes:]}
        self._needs_attributes = needs_attributes
        self._warnings: set[str] = set()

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
        if self.codes or attributes is not None or outcomes is not None:
            self._fill(values, "attributes", attributes, is_scored and self._needs_attributes, is_stored)
            self._fill(values, "outcomes", outcomes, False, is_stored)
        return NamedEvents(sources, targets, times, values)

    def parse_rows(self, rows: Sequence[Sequence[str]]) -> tuple[NamedEvents, Array]:
        """Parse rows of text: a source, a target, a time and the run's columns. A bad cell spoils only its own row.

        Returns:
            An event for each row, and why each row is malformed, which is the empty text for a good one.
        """
        cells = np.array(rows, object).reshape(len(rows), 3 + len(self.codes))
        causes = np.full(len(rows), "", object)
        values = np.zeros((len(rows), len(self.codes)), np.uint8)
        for place, code in enumerate(self.codes):
            values[:, place] = _parse_distinct(partial(self._bins, code), cells[:, 3 + place], causes)
        times = _parse_distinct(self.screened_times, cells[:, 2], causes)
        return NamedEvents(cells[:, 0].tolist(), cells[:, 1].tolist(), times, values), causes

    def times(self, cells: Array) -> Array:
        """Return the times as a new float64 array, as in `Events.time`."""
        if self._time_kind == "date":
            return self._dates(cells)
        if cells.dtype.kind in "iu":  # always finite
            return cells.astype(np.float64)
        times = self._numbers(cells)
        if np.count_nonzero(np.isfinite(times)) < len(times):  # for one event, faster than all()
            _refuse_any(cells, ~np.isfinite(times), _time_cause("is not a number, as the run's are"))
        return times

    def screened_times(self, cells: Array) -> Array:
        """Parse times from texts among which many may be bad. Those that are plainly no dates are refused together."""
        if self._time_kind == "number":
            return self.times(cells)
        if self._could_be_dates(cells[::_SAMPLE_STEP]).all():  # clean input pays only for a sample
            with suppress(InputError):
                return self.times(cells)
        _refuse_any(cells, ~self._could_be_dates(cells), _time_cause("is not a date; write it as 2020-12-31 23:59:00"))
        return self.times(cells)

    def _fill(self, values: Array, kind: str, given: Any, is_needed: bool, is_stored: bool) -> None:
        """Write the bins of the attributes, or of the outcomes, into `values`."""
        codes = self._codes_by_kind[kind]
        columns = _by_name(given, codes, kind)
        for code in codes:
            if name_key(code.name) in columns:
                cells = as_cells(columns.pop(name_key(code.name)), code.name)
                if len(cells) not in (1, len(values)):
                    raise InputError(f"there are {len(values):,} events, but {len(cells):,} values of {code.name}")
                values[:, self.codes.index(code)] = self._bins(code, cells)
            elif is_needed:
                raise InputError(f"the run scores an event with its {code.name}; give it in attributes")
            elif is_stored:
                self._warn_once(f"events come without their {code.name}, which the run was trained with")
        for unused in columns:
            self._warn_once(f"unused among the {kind}: {unused}")

    def _bins(self, code: ColumnCode, cells: Array) -> Array:
        """Return each cell's uint8 bin, as in `Events.values`."""
        if code.holds_numbers and cells.dtype.kind in "biuf":
            return code.encode(np.where(np.isfinite(cells), cells, np.nan))
        words = np.array(["" if text.lower() in NO_VALUE else text for text in texts(cells)], object)
        if not code.holds_numbers:
            return code.encode(words)
        numbers = np.full(len(cells), np.nan)
        numbers[words != ""] = self._numbers(words[words != ""])
        wrong = ~np.isfinite(numbers) & (words != "")
        _refuse_any(words, wrong, lambda text: f"{code.name} is {text!r}, which is not a number")
        return code.encode(numbers)

    def _could_be_dates(self, cells: Array) -> Array:
        return np.array([could_be_date(cell, self.date_order) for cell in cells], bool)

    def _numbers(self, cells: Array) -> Array:
        if cells.dtype.kind in "iuf":
            return cells.astype(np.float64)
        if cells.dtype.kind == "m":
            seconds: Array = cells / np.timedelta64(1, "s")
            return seconds
        try:
            return parse_numbers(self._table(cells), [0])[0].astype(np.float64)
        except InputError as error:
            raise _without_place(error) from None

    def _dates(self, cells: Array) -> Array:
        if not len(cells):
            return np.zeros(0)
        if cells.dtype == object and not isinstance(cells[0], str | int | float):  # Timestamps and the like
            with suppress(ValueError, TypeError):
                cells = pd.to_datetime(cells, utc=True).tz_convert(None).to_numpy()
        if cells.dtype.kind == "M" and not np.isnat(cells).any():
            return cells.astype("datetime64[us]").astype(np.float64)
        try:
            times = parse_times(self._table(cells), 0, Reading(DataSettings.parse({"date_order": self.date_order})))
        except InputError as error:
            raise _without_place(error) from None
        if times.kind != "date":
            raise InputError(f"the time {as_text(cells[0])!r} is a number, but the run's times are dates")
        self.date_order = times.date_order or self.date_order
        return times.values.astype(np.float64)

    def _table(self, cells: Array) -> Table:
        column = cells.astype(object) if cells.dtype.kind in "US" else cells
        return Table("", ("date",), [column], lambda _: "", self.semicolons)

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


def _as_list(ids: Any) -> list[Any]:
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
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


def _by_name(given: Any, codes: Sequence[ColumnCode], kind: str) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping | pd.DataFrame):
        return {name_key(str(name)): column for name, column in given.items()}
    if len(codes) != 1:
        wanted = f"give a mapping with {', '.join(code.name for code in codes)}" if codes else "leave them out"
        raise InputError(f"the run has {counted(len(codes), kind.removesuffix('s'))}; {wanted}")
    return {name_key(codes[0].name): given}


def _parse_distinct(parse: Callable[[Array], Array], cells: Array, causes: Array) -> Array:
    """Parse each distinct cell once. A cell that is refused gives 0, and its cause is written into `causes`."""
    places, distinct = pd.factorize(cells)
    results = np.zeros(len(distinct))
    reasons = np.full(len(distinct), "", object)
    groups = [np.arange(len(distinct))]
    while groups:
        group = groups.pop()
        if not len(group):
            continue
        try:
            results[group] = parse(distinct[group])
        except _BadCellsError as error:
            reasons[group[list(error.causes)]] = list(error.causes.values())
            groups.append(np.delete(group, list(error.causes)))
        except InputError as error:
            if len(group) == 1:
                reasons[group] = str(error)
            else:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    if reasons.any():
        causes[:] = np.where(reasons[places] == "", causes, reasons[places])
    found: Array = results[places]
    return found


def _refuse_any(cells: Array, wrong: Array, cause: Callable[[str], str]) -> None:
    if wrong.any():
        raise _BadCellsError({place: cause(as_text(cells[place])) for place in np.flatnonzero(wrong).tolist()})


def _time_cause(fault: str) -> Callable[[str], str]:
    return lambda text: f"the time {text!r} {fault}" if text else "the time is missing"


def _without_place(error: InputError) -> InputError:
    return InputError(str(error).removeprefix(_NO_PLACE))
