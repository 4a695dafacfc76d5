"""Parses a column of numbers or dates as comparable times."""

import re
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import DateOrder, TimeKind
from spikeloom.graphs.readers.numbers import parse_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, as_text, distinct_text, texts

_MISSING = np.iinfo(np.int64).min  # what NaT is as an integer
_SPREADSHEET_1970 = 25_569
_FIRST_DAY = 1700_01_01
_LAST_DAY = 2200_12_31
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"(?!\d\d?\.\d\d?\.\d{2,4}$|\d{4}\.\d\d?\.\d\d?$)[-+−]?[\d.,\s'\u2019]+([eE][-+]?\d+)?")
TIME_OF_DAY = re.compile(
    r"T?(?<!\d)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:([-+])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+|\d+")
_FILLER = re.compile(r"st|nd|rd|th|of|at|(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_CLEAR_FORMATS = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%d %b %y")
_FORMATS: dict[DateOrder, tuple[str, ...]] = {
    "dmy": (*_CLEAR_FORMATS, "%b %d %y", "%d %m %Y", "%d %m %y"),
    "mdy": (*_CLEAR_FORMATS, "%b %d %y", "%m %d %Y", "%m %d %y"),
}


@dataclass(frozen=True)
class Times:
    values: Array
    kind: TimeKind
    date_order: DateOrder | None = None


def untimed(count: int) -> Times:
    return Times(np.zeros(count, dtype=np.int64), "none")


def parse_times(table: Table, column: int, reading: Reading) -> Times:
    """Parse a column as numbers, or as dates in microseconds since 1970 (UTC)."""
    if table.columns[column].dtype.kind == "m":
        table = table.with_column(column, table.columns[column] / np.timedelta64(1, "s"))
    elif table.cell(0, column).startswith("<["):
        table = _without_gephi_brackets(table, column)
    cells = table.columns[column]
    if cells.dtype.kind == "M":
        times = Times(cells.astype("datetime64[us]").view(np.int64), "date")
    elif cells.dtype.kind in "biuf" or _mostly_numbers(cells):
        return _parse_numeric(table, column, reading)
    else:
        times = _parse_dates(table, column, reading.settings.date_order)
    _refuse_any(table, column, times.values == _MISSING, "is not a date; write it as 2020-12-31 23:59:00")
    if times.date_order:
        first = "day" if times.date_order == "dmy" else "month"
        reading.note(table.origin, f"dates are read with the {first} first")
    return times


def is_clock(cell: object) -> bool:
    return TIME_OF_DAY.fullmatch(as_text(cell)) is not None


def is_date(text: str) -> bool:
    if _NUMBER.fullmatch(text):
        return False
    day = TIME_OF_DAY.sub(" ", text, count=1)
    return any(_parse_day(day, formats) != _MISSING for formats in _FORMATS.values())


def date_words(text: str) -> list[str]:
    """Split a date into lower-case words and numbers, leaving out weekdays and fillers such as `th`."""
    return [word for word in _WORD.findall(text.lower()) if not _FILLER.fullmatch(word)]


def with_possible_days(table: Table, column: int, reading: Reading) -> Table:
    """Replace each impossible yyyymmdd date by the first day of its year, for data in which only the year counts."""
    (values,) = parse_numbers(table, [column])
    _refuse_any(table, column, ~((values >= _FIRST_DAY) & (values <= _LAST_DAY)), "is not a yyyymmdd date")
    values = values.astype(np.int64)
    wrong = np.flatnonzero(_compact_days(values) == _MISSING)
    if wrong.size:
        reading.warn(
            f"{table.origin}, {table.locate(int(wrong[0]))}",
            f"{values[wrong[0]]} is not a date, so only its year is read ({counted(len(wrong), 'such row')})",
        )
        values[wrong] = values[wrong] // 10_000 * 10_000 + 101
    return table.with_column(column, values)


def _without_gephi_brackets(table: Table, column: int) -> Table:
    bare = pd.Series(texts(table.columns[column]), dtype=object).str.strip("<[]>")
    several = bare.str.contains("[,;]").to_numpy(dtype=bool)
    _refuse_any(table, column, several, f"in {table.title(column)} is not one moment; export one row for each event")
    return table.with_column(column, bare.to_numpy(dtype=object))


def _mostly_numbers(cells: Array) -> bool:
    sample = [text for text in map(as_text, cells[:: max(len(cells) // 100, 1)]) if text]
    return 2 * sum(_NUMBER.fullmatch(text) is not None for text in sample) >= len(sample)


def _refuse_any(table: Table, column: int, wrong: Array, cause: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        text = table.cell(row, column)
        raise table.error(row, f"the time {text!r} {cause}" if text else "the time is missing")


def _parse_numeric(table: Table, column: int, reading: Reading) -> Times:
    (values,) = parse_numbers(table, [column])
    _refuse_any(table, column, ~np.isfinite(values), "is not a finite number, as the other times are")
    if values.dtype.kind == "f" and (values == np.rint(values)).all() and np.abs(values).max() < 2**63:
        values = values.astype(np.int64)
    if values.dtype.kind == "i" and values.min() >= _FIRST_DAY and values.max() <= _LAST_DAY:
        days = _compact_days(values)
        wrong = days == _MISSING
        if not wrong.any():
            reading.note(table.origin, f"times such as {values.min()} are read as yyyymmdd dates")
            return Times(days, "date")
        if wrong.mean() <= 0.25:  # of other numbers in this range, 96% are no dates
            place = f"{table.origin}, {table.locate(int(wrong.argmax()))}"
            reading.warn(place, f"{values[wrong][0]} is not a yyyymmdd date, so all times are read as plain numbers")
    if re.search("date|time|stamp", table.title(column).lower()) and 20_000 < values.min() <= values.max() < 60_000:
        serials = f"times such as {values.min()} look like a spreadsheet's day numbers"
        if "date" in table.title(column).lower():
            reading.note(table.origin, f"{serials}, and are read as dates")
            seconds = np.rint((values - _SPREADSHEET_1970) * 86_400).astype(np.int64)
            return Times(seconds * 10**6, "date")
        reading.warn(table.origin, f"{serials}; name the column 'date' to read them as dates")
    return Times(values, "number")


def _compact_days(numbers: Array) -> Array:
    codes, distinct = pd.factorize(numbers)
    days: Array = _microseconds(pd.to_datetime(distinct.astype(str), format="%Y%m%d", errors="coerce"))[codes]
    return days


def _microseconds(dates: pd.DatetimeIndex) -> Array:
    return np.array(dates.as_unit("us").asi8)


def _parse_dates(table: Table, column: int, order: DateOrder | None) -> Times:
    cells = table.columns[column]
    if isinstance(cells[0], str) and re.match(r"\d{4}-\d\d-\d\d", cells[0]) and _is_uniform_iso(cells):
        values = _microseconds(pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce"))
        if (values != _MISSING).all():
            return Times(values, "date")

    # Days and times of day repeat even where whole times do not, so each is parsed once.
    codes, spellings = distinct_text(cells)
    clock_texts = [sys.intern(found[0]) if found else "" for found in map(TIME_OF_DAY.search, spellings)]
    day_texts = [
        sys.intern(text.replace(clock, " ", bool(clock))) for text, clock in zip(spellings, clock_texts, strict=True)
    ]
    day_codes, days = pd.factorize(np.array(day_texts, dtype=object))
    clock_codes, clocks = pd.factorize(np.array(clock_texts, dtype=object))
    day_codes = day_codes[codes]
    offsets = np.array([_parse_clock(clock) for clock in clocks], dtype=np.int64)[clock_codes][codes]
    readings = {
        name: np.array([_parse_day(day, formats) for day in days], dtype=np.int64)[day_codes]
        for name, formats in _FORMATS.items()
    }
    if order is None and all(_could_start_with_year(day) for day in days):
        advice = "write the year in full, or pass --date-order if it comes last"
        _refuse_any(table, column, day_codes >= 0, f"could start or end with the year; {advice}")
    if (differs := readings["dmy"] != readings["mdy"]).any():
        order = order or _infer_order(table, column, readings, differs)
        other = "month" if order == "dmy" else "day"
        wrong = differs & (readings[order] == _MISSING)
        _refuse_any(table, column, wrong, f"has the {other} first, but dates are being read as {order}")
    else:
        order = None
    midnights = readings[order or "dmy"]
    missing = (midnights == _MISSING) | (offsets == _MISSING)
    return Times(np.where(missing, _MISSING, midnights + offsets), "date", order)


def _could_start_with_year(day: str) -> bool:
    return bool(re.fullmatch(r"\d\d-\d\d-\d\d\s*", day)) and _parse_day(day, ("%y %m %d",)) != _MISSING


def _is_uniform_iso(cells: Array) -> bool:
    """Return whether all cells are texts of one length. pandas would lend a row's offset to the next that has none."""
    return bool(pd.api.types.infer_dtype(cells, skipna=False) == "string") and len(set(map(len, cells))) == 1


def _infer_order(table: Table, column: int, readings: dict[DateOrder, Array], differs: Array) -> DateOrder:
    failures = {name: int((days[differs] == _MISSING).sum()) for name, days in readings.items()}
    if not any(failures.values()):
        advice = "pass --date-order dmy or --date-order mdy"
        _refuse_any(table, column, differs, f"could have the day or the month first; {advice}")
    return min(failures, key=failures.__getitem__)


def _parse_day(text: str, formats: tuple[str, ...]) -> int:
    spelling = " ".join(word if word.isdigit() else word[:3] for word in date_words(text))
    for pattern in formats:
        try:
            return (datetime.strptime(spelling, pattern) - datetime(1970, 1, 1)) // _MICROSECOND
        except ValueError:
            continue
    return _MISSING


def _parse_clock(text: str) -> int:
    """Parse a time of day as microseconds from midnight UTC."""
    found = TIME_OF_DAY.match(text)
    if not found:
        return 0
    hour, minute, second, zone_hours, zone_minutes = (int(found[n] or 0) for n in (1, 2, 3, 7, 8))
    if hour > (12 if found[5] else 23) or minute > 59 or second > 60:
        return _MISSING
    if found[5]:
        hour = hour % 12 + 12 * (found[5].lower() == "p")
    zone = (zone_hours * 60 + zone_minutes) * (-1 if found[6] == "-" else 1)
    return ((hour * 60 + minute - zone) * 60 + second) * 10**6 + int((found[4] or "").ljust(6, "0")[:6])
