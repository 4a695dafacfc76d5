"""Decides how a column's times are written, and parses any cells that are written so."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import DateOrder, Schema, TimeKind
from spikeloom.graphs.readers.dates import NO_DATE, ORDERS, TIME_OF_DAY, compact_days, read_dates
from spikeloom.graphs.readers.numbers import find_decimal_mark, misfit_cause, parse_numbers, read_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import NO_VALUE, DecimalMark, Table, as_text, distinct_text, texts

_SPREADSHEET_1970 = 25_569
_NUMBER = re.compile(r"(?!\d\d?\.\d\d?\.\d{2,4}$|\d{4}\.\d\d?\.\d\d?$)[-+−]?[\d.,\s'\u2019]+([eE][-+]?\d+)?")
_MIDNIGHT = re.compile(r"[T ](0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM)$")
_COMPACT_DAY = re.compile(r"^([12]\d{3})([01]\d)([0-3]\d)$")
_DIGITS = re.compile(r"[0-9]{1,6}")
_YEAR_FIRST = re.compile(r"\d\d-(0\d|1[0-2])-([0-2]\d|3[01])(?!\d)")
_NOT_A_NUMBER, _MISFIT, _NOT_A_DATE, _A_NUMBER, _EITHER_ORDER, _OTHER_ORDER, _EITHER_END = range(1, 8)
_CAUSES = {
    _NOT_A_NUMBER: "is not a number, as {} times are; give it in their unit, such as Unix seconds for a date",
    _NOT_A_DATE: "is not a date; write it as 2020-12-31 23:59:00",
    _A_NUMBER: "is a number, but {} times are dates; convert Unix times, as pandas.to_datetime(t, unit='s') does",
    _EITHER_ORDER: "could have the day or the month first; pass --date-order dmy or --date-order mdy",
    _OTHER_ORDER: "has its day and month the other way round from {} dates; correct it, or pass --date-order",
    _EITHER_END: "could start or end with the year; write the year in full, or pass --date-order if it comes last",
}


@dataclass(frozen=True)
class Times:
    values: Array
    kind: TimeKind
    date_order: DateOrder | None = None


class TimeFormat(NamedTuple):
    """How times are written. Tables, streamed lines and values from Python are all parsed by one.

    A spreadsheet's day numbers are dates only if the name of the `column` says so.
    """

    kind: TimeKind
    date_order: DateOrder | None
    decimal: DecimalMark
    column: str = ""
    whose: str = "the run's"

    def read(self, cells: Array) -> tuple[Array, Array]:
        """Return numbers, or microseconds since 1970 (UTC), and a fault for each cell, which is 0 for a good one."""
        if self.kind == "number":
            cells = cells / np.timedelta64(1, "s") if cells.dtype.kind == "m" else cells
            numbers, misfits = read_numbers(cells, self.decimal)
            return numbers, np.where(misfits, _MISFIT, _NOT_A_NUMBER * ~np.isfinite(numbers))
        if cells.dtype.kind == "M":
            return cells.astype("datetime64[us]").view(np.int64), _NOT_A_DATE * np.isnat(cells)
        codes, spellings = distinct_text(cells)
        dates, faults = self._dates(spellings)
        return dates[codes], faults[codes]

    def cause(self, cell: object, fault: int) -> str:
        """Say why a cell with this fault is no time."""
        if not (text := as_text(cell) if isinstance(cell, str) or not pd.isna(cell) else ""):
            return "the time is missing"
        cause = misfit_cause(self.decimal) if fault == _MISFIT else _CAUSES[fault]
        return f"the time {text!r} {cause.format(self.whose)}"

    def _dates(self, spellings: Array) -> tuple[Array, Array]:
        readings = read_dates(spellings)
        dates = readings[ORDERS.index(self.date_order)] if self.date_order else readings.max(axis=0)
        faults = np.where(dates != NO_DATE, 0, np.where(readings.max(axis=0) == NO_DATE, _NOT_A_DATE, _OTHER_ORDER))
        if not self.date_order:
            faults[(readings[0] != readings[1]) & (readings.min(axis=0) != NO_DATE)] = _EITHER_ORDER
            faults[[row for row, text in enumerate(spellings) if _YEAR_FIRST.match(text)]] = _EITHER_END
        if rows := [row for row in np.flatnonzero(faults) if _NUMBER.fullmatch(spellings[row])]:
            numbers = read_numbers(spellings[rows], DecimalMark(self.decimal.mark))[0]
            dates[rows] = _numbered_days(numbers, "date" in self.column.lower())
            faults[rows] = _A_NUMBER * (dates[rows] == NO_DATE)
        return dates, faults.astype(np.int8)


def untimed(count: int) -> Times:
    return Times(np.zeros(count, dtype=np.int64), "none")


def parse_times(table: Table, column: int, reading: Reading) -> Times:
    """Parse a column as the run's times were, or else as numbers or dates, whichever most of it holds."""
    if table.cell(0, column).startswith("<["):
        table = _without_gephi_brackets(table, column)
    cells = table.columns[column]
    decimal = table.decimal or find_decimal_mark(table, [column])
    kind = reading.earlier.time_kind if reading.earlier else "none"
    if kind == "none":
        kind = _find_kind(table, column, decimal, reading)
    whose = "the run's" if reading.earlier else "the other"
    form = TimeFormat(kind, reading.settings.date_order, decimal, table.title(column), whose)
    codes = None
    if kind == "date" and cells.dtype.kind != "M":
        codes, cells = distinct_text(cells)
        form = form._replace(date_order=_find_order(cells, form.date_order))
    values, faults = form.read(cells)
    if codes is not None:
        values, faults = values[codes], faults[codes]
    table.refuse_any(faults != 0, lambda row: form.cause(table.cell(row, column), faults[row]))
    if values.dtype.kind == "f" and (values == np.rint(values)).all() and np.abs(values).max() < 2**63:
        values = values.astype(np.int64)
    order = None if codes is None else form.date_order
    if order and not reading.earlier:
        reading.note(table.origin, f"dates are read with the {'day' if order == 'dmy' else 'month'} first")
    return Times(values, kind, order)


def is_clock(text: str) -> bool:
    return TIME_OF_DAY.fullmatch(text) is not None


def is_bare_date(text: str) -> bool:
    """Return whether a text is a date with no time of day but a spreadsheet's midnight."""
    return ":" not in (day := _bare_day(text)) and are_dates(np.array([day], object))


def are_dates(cells: Array) -> bool:
    """Return whether most of a few texts are dates."""
    words = np.array([text for text in cells if not _NUMBER.fullmatch(text)], object)
    return bool(2 * (read_dates(words).max(axis=0, initial=NO_DATE) != NO_DATE).sum() > len(cells))


def with_clock(day: str, clock: str, digits: int) -> str | None:
    """Join a date to its time of day, unless it has one. `digits` is as `Schema.clock_digits`.

    Returns None if the column is known to hold times of day, and `clock` is none.
    """
    if not day or ":" in (bare := _bare_day(day)):
        return day
    if len(clock) <= digits and _DIGITS.fullmatch(clock):
        clock = "{}{}:{}{}:{}{}".format(*clock.zfill(digits).ljust(6, "0"))
    if ":" in clock and (not digits or is_clock(clock)):
        return f"{bare} {clock}"
    if not digits:
        return day
    return bare if clock.lower() in NO_VALUE else None


def clock_cause(clock: str) -> str:
    return f"{clock!r} is not a time of day; write it as 23:59, or leave its column out of --columns"


def join_clocks(table: Table, day: int, clock: int, reading: Reading) -> tuple[Table, int]:
    """Return the table with the times of day joined to their dates, and `Schema.clock_digits`."""
    days, clocks = texts(table.columns[day]), texts(table.columns[clock])
    if reading.earlier:
        digits = later_clock_digits(reading.earlier, reading.settings.columns)
    elif is_bare_date(days[0]):
        longest = max(map(len, filter(_DIGITS.fullmatch, set(clocks))), default=4)
        digits = longest + longest % 2
    else:
        cause = f"{days[0]!r} is not a date alone, so {table.title(clock)} cannot be its time of day"
        raise table.error(0, f"{cause}; give one column of dates such as 2020-12-31, or three --columns")
    joined = np.array([with_clock(*cells, digits) for cells in zip(days, clocks, strict=True)], object)
    table.refuse_any(pd.isna(joined), lambda row: clock_cause(clocks[row]))
    if digits and (missing := sum(cell.lower() in NO_VALUE for cell in clocks)):
        reading.warn(table.origin, f"{table.title(clock)} is empty in {counted(missing, 'row')}, read as midnight")
    return table.with_column(day, joined), digits


def later_clock_digits(schema: Schema, chosen: Sequence[str] | None) -> int:
    return schema.clock_digits or 4 * (len(chosen or ()) == 4)


@lru_cache(4_096)
def _bare_day(text: str) -> str:
    return _COMPACT_DAY.sub(r"\1-\2-\3", _MIDNIGHT.sub("", text))


def with_possible_days(table: Table, column: int, reading: Reading) -> Table:
    """Replace each impossible yyyymmdd date by the first day of its year, for data in which only the year counts."""
    (values,) = parse_numbers(table, [column])
    table.refuse_any(~_could_be_days(values), lambda row: f"{table.cell(row, column)!r} is not a yyyymmdd date")
    values = values.astype(np.int64)
    wrong = np.flatnonzero(compact_days(values) == NO_DATE)
    if wrong.size:
        reading.warn(
            f"{table.origin}, {table.locate(int(wrong[0]))}",
            f"{values[wrong[0]]} is not a date, so only its year is read ({counted(len(wrong), 'such row')})",
        )
        values[wrong] = values[wrong] // 10_000 * 10_000 + 101
    return table.with_column(column, values)


def _without_gephi_brackets(table: Table, column: int) -> Table:
    bare = pd.Series(texts(table.columns[column]), dtype=object).str.strip("<[]>")
    cause = f"in {table.title(column)} is not one moment; export one row for each event"
    table.refuse_any(bare.str.contains("[,;]").to_numpy(bool), lambda row: f"{table.cell(row, column)!r} {cause}")
    return table.with_column(column, bare.to_numpy(dtype=object))


def _find_kind(table: Table, column: int, decimal: DecimalMark, reading: Reading) -> TimeKind:
    cells = table.columns[column]
    if cells.dtype.kind in "mM":
        return "number" if cells.dtype.kind == "m" else "date"
    sample = [text for text in texts(cells[:: max(len(cells) // 100, 1)]) if text]
    if cells.dtype == object and 2 * sum(_NUMBER.fullmatch(text) is not None for text in sample) < len(sample):
        return "date"
    values = read_numbers(cells, decimal)[0]
    if _could_be_days(values).all():
        wrong = compact_days(values.astype(np.int64)) == NO_DATE
        if not wrong.any():
            reading.note(table.origin, f"times such as {values.min():.0f} are read as yyyymmdd dates")
            return "date"
        if wrong.mean() <= 0.25:  # of other numbers in this range, 96% are no dates
            place = f"{table.origin}, {table.locate(int(wrong.argmax()))}"
            reading.warn(place, f"{values[wrong][0]:.0f} is not a yyyymmdd date, so all times are read as numbers")
    if re.search("date|time|stamp", table.title(column).lower()) and _could_be_serials(values).all():
        serials = f"times such as {values.min():g} look like a spreadsheet's day numbers"
        if "date" in table.title(column).lower():
            reading.note(table.origin, f"{serials}, and are read as dates")
            return "date"
        reading.warn(table.origin, f"{serials}; name the column 'date' to read them as dates")
    return "number"


def _find_order(spellings: Array, given: DateOrder | None) -> DateOrder | None:
    """Return the order that was given, or that fewer dates contradict; or None if no date depends on one."""
    days = {TIME_OF_DAY.sub(" ", text) for text in spellings if not text[:4].isdecimal()}
    doubtful = np.array(list(days), object)
    readings = read_dates(doubtful)
    differs = readings[0] != readings[1]
    could_start_with_year = len(doubtful) and all(map(_YEAR_FIRST.match, doubtful))
    if given or could_start_with_year:
        return given if differs.any() or could_start_with_year else None
    day_first, month_first = (readings[:, differs] == NO_DATE).sum(axis=1)
    return ("dmy" if day_first <= month_first else "mdy") if day_first or month_first else None


def _could_be_days(numbers: Array) -> Array:
    fits: Array = (numbers >= 1700_01_01) & (numbers <= 2200_12_31) & (numbers == np.rint(numbers))
    return fits


def _could_be_serials(numbers: Array) -> Array:
    return (numbers > 20_000) & (numbers < 60_000)


def _numbered_days(numbers: Array, has_serials: bool) -> Array:
    """Parse yyyymmdd, and a spreadsheet's day numbers."""
    days = compact_days(np.where(_could_be_days(numbers), numbers, 0).astype(np.int64))
    is_serial = _could_be_serials(numbers) & has_serials
    days[is_serial] = np.rint((numbers[is_serial] - _SPREADSHEET_1970) * 86_400).astype(np.int64) * 10**6
    return days
