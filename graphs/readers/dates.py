"""Parses dates as microseconds since 1970 (UTC). No cell depends on another."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped,unused-ignore]
from pyarrow import compute

from spikeloom.base.arrays import Array

NO_DATE = np.iinfo(np.int64).min  # what NaT is as an integer
ORDERS = "dmy", "mdy"
TIME_OF_DAY = re.compile(
    r"T?(?<!\d)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:Z\[UTC\]|Z|UTC|GMT)?\s*(?:([-+])(\d\d):?(\d\d)?(?: ?\([a-z ]+\)|\[[\w/+-]+\])?)?",  # with the zone's name
    re.IGNORECASE,
)

# With and without an offset apart, as pandas would lend one row's offset to the next that has none.
_ISO = r"^(\d{4}-\d\d-\d\d([T ][\d:.]+)?|\d{8}T[\d.]+)Z?$", r"^\d{4}-\d\d-\d\d[T ][\d:.]+[-+]\d\d(:?\d\d)?$"
_WORD = re.compile(r"[^\W\d_]+|[0-9]+")
_FILLER = re.compile(r"st|nd|rd|th|of|at|(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_MONTHS = {name: n for n, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
# The parts of a day by their shape: Y has four digits, n one or two, and b is a month's name.
_PARTS = {"Ynn": "ymd", "Yn": "ym", "nY": "my", "nbY": "dmy", "bnY": "mdy", "Ybn": "ymd", "bY": "my"}
_PARTS |= {"nbn": "dmy", "bnn": "mdy"}


def read_dates(texts: Array) -> Array:
    """Return int64 `[2, texts]`, as read in each of the `ORDERS`, with `NO_DATE` for a text that is none."""
    dates = np.full((len(ORDERS), len(texts)), NO_DATE)
    strings = pa.array(texts, pa.large_string())
    for pattern in _ISO:
        if len(rows := np.flatnonzero(compute.match_substring_regex(strings, pattern))):
            dates[:, rows] = _microseconds(texts[rows], "ISO8601")
    if len(rows := np.flatnonzero(dates[0] == NO_DATE)):
        parts = np.array(list(map(_day_and_clock, texts[rows]))).T
        days = compact_days(parts[:2].ravel()).reshape(2, -1)
        dates[:, rows] = np.where(days == NO_DATE, NO_DATE, days + parts[2])
    return dates


def compact_days(numbers: Array) -> Array:
    """Parse integers such as 20201231."""
    codes, distinct = pd.factorize(np.where(numbers < 10**7, 0, numbers))
    days: Array = _microseconds(distinct.astype(str), "%Y%m%d")[codes]
    return days


def _microseconds(texts: Array, form: str) -> Array:
    return np.array(pd.to_datetime(texts, format=form, utc=True, errors="coerce", cache=False).as_unit("us").asi8)


def _day_and_clock(text: str) -> tuple[int, int, int]:
    """Return the day as yyyymmdd in each order, or 0, and the microseconds from its midnight in UTC."""
    found = TIME_OF_DAY.search(text)
    if not found:
        return *_days(text), 0
    clock = _clock(found[0])
    return (0, 0, 0) if clock is None else (*_days(text.replace(found[0], " ", 1)), clock)


@lru_cache(4_096)
def _clock(text: str) -> int | None:
    found = TIME_OF_DAY.match(text)
    assert found
    hour, minute, second, zone_hours, zone_minutes = (int(found[n] or 0) for n in (1, 2, 3, 7, 8))
    if hour > (12 if found[5] else 23 if minute or second else 24) or minute > 59 or second > 60:
        return None
    if found[5]:
        hour = hour % 12 + 12 * (found[5].lower() == "p")
    zone = (zone_hours * 60 + zone_minutes) * (-1 if found[6] == "-" else 1)
    return ((hour * 60 + minute - zone) * 60 + second) * 10**6 + int((found[4] or "").ljust(6, "0")[:6])


@lru_cache(4_096)
def _days(text: str) -> tuple[int, int]:
    words = [word for word in _WORD.findall(text.lower()) if not _FILLER.fullmatch(word)]
    shape = "".join("b" if word[:3] in _MONTHS else _digits_shape(word) for word in words)
    if shape not in (*_PARTS, "nnY", "nnn"):
        return 0, 0
    days = []
    for order in ORDERS:
        parts = {"d": "1"} | dict(zip(_PARTS.get(shape, order), words, strict=True))
        year = int(parts["y"])
        if len(parts["y"]) == 2:
            year += 1900 if year >= 69 else 2000
        days.append(year * 10_000 + int(_MONTHS.get(parts["m"][:3], parts["m"])) * 100 + int(parts["d"]))
    return days[0], days[1]


def _digits_shape(word: str) -> str:
    return {1: "n", 2: "n", 4: "Y"}.get(len(word), "?") if word.isascii() and word.isdecimal() else "?"
