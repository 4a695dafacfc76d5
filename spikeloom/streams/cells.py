"""Times, attributes and outcomes as a user gives them, in the numbers that a run's histories hold."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import DateOrder, TimeKind
from spikeloom.graphs.events.coding import ColumnCode
from spikeloom.graphs.readers.event_columns import NO_VALUE
from spikeloom.graphs.readers.numbers import parse_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, as_text, texts
from spikeloom.graphs.readers.times import parse_times
from spikeloom.graphs.settings import DataSettings
from spikeloom.streams.date_screen import could_be_date

_NO_PLACE = ", : "  # what a table with no name puts before the cause of an error
_SAMPLE_STEP = 61


class BadCellsError(InputError):
    """Names the first of several cells that cannot be read. `causes` has the cause for each one's place."""

    def __init__(self, causes: dict[int, str]) -> None:
        super().__init__(next(iter(causes.values())))
        self.causes = causes


class CellReader:
    """It follows the rules for tables. Any cell that cannot be read is an `InputError`.

    Attributes:
        semicolons: The cells come from a table that was saved as where 1.500 is fifteen hundred.
    """

    def __init__(self, time_kind: TimeKind, date_order: DateOrder | None) -> None:
        self.semicolons = False
        self._time_kind = time_kind
        self._date_order = date_order

    def times(self, cells: Array) -> Array:
        """A new float64 array, as in `Events.time`."""
        if self._time_kind == "date":
            return self._dates(cells)
        times = self._numbers(cells)
        if np.count_nonzero(np.isfinite(times)) < len(times):  # for one event, faster than all()
            _refuse_any(cells, ~np.isfinite(times), _time_cause("is not a number, as the run's are"))
        return times

    def screened_times(self, cells: Array) -> Array:
        """`times` for texts among which many may be bad. Those that are plainly no dates are all refused at once."""
        if self._time_kind == "number":
            return self.times(cells)
        if self._could_be_dates(cells[::_SAMPLE_STEP]).all():  # clean input pays only for a sample
            with suppress(InputError):
                return self.times(cells)
        _refuse_any(cells, ~self._could_be_dates(cells), _time_cause("is not a date; write it as 2020-12-31 23:59:00"))
        return self.times(cells)

    def bins(self, code: ColumnCode, cells: Array) -> Array:
        """uint8, as in `Events.values`."""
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
        return np.array([could_be_date(cell, self._date_order) for cell in cells], bool)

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
            times = parse_times(self._table(cells), 0, Reading(DataSettings.parse({"date_order": self._date_order})))
        except InputError as error:
            raise _without_place(error) from None
        if times.kind != "date":
            raise InputError(f"the time {as_text(cells[0])!r} is a number, but the run's times are dates")
        self._date_order = times.date_order or self._date_order
        return times.values.astype(np.float64)

    def _table(self, cells: Array) -> Table:
        column = cells.astype(object) if cells.dtype.kind in "US" else cells
        return Table("", ("date",), [column], lambda _: "", self.semicolons)


def as_cells(given: Any, name: str) -> Array:
    """A sequence, or one value, as a flat array."""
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


def _refuse_any(cells: Array, wrong: Array, cause: Callable[[str], str]) -> None:
    if wrong.any():
        raise BadCellsError({place: cause(as_text(cells[place])) for place in np.flatnonzero(wrong).tolist()})


def _time_cause(fault: str) -> Callable[[str], str]:
    return lambda text: f"the time {text!r} {fault}" if text else "the time is missing"


def _without_place(error: InputError) -> InputError:
    return InputError(str(error).removeprefix(_NO_PLACE))
