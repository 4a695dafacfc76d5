"""Quickly rules out most texts that are not dates. The full parser takes milliseconds to refuse each."""

import re
from contextlib import suppress
from datetime import date

from spikeloom.graphs.dataset import DateOrder
from spikeloom.graphs.readers.times import TIME_OF_DAY, date_words

_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
# Left to the reader: a spreadsheet's day number, yyyymmdd, and ISO 8601 with a shortened time of day
_RARE = re.compile(r"[2-5]\d{4}([.,]\d+)?|\d\d(\D?\d{3}){2}([.,]0*)?|\d{4}-\d\d-\d\d[T ](\d+|.*:\d)([-+.Z ].*)?")


def could_be_date(text: str, order: DateOrder | None) -> bool:
    """Return False only for a text that `parse_times` refuses too."""
    if _RARE.fullmatch(text):
        return True
    if clock := TIME_OF_DAY.search(text):
        if int(clock[1]) > 23 or int(clock[2]) > 59 or int(clock[3] or 0) > 60:
            return False
        text = text.replace(clock[0], " ", 1)
    words = date_words(text)
    numbers = [int(word) for word in words if word.isdecimal() and len(word) <= 4]
    months = sum(_MONTH.match(word) is not None for word in words)
    if len(numbers) + months != len(words) or len(words) not in (2, 3) or months > 1:
        return False
    if len(numbers) < 3:
        return True
    first, second, third = numbers
    readings = {"dmy": (third, second, first), "mdy": (third, first, second)}
    days = [(first, second, third), *(day for name, day in readings.items() if order in (None, name))]
    return any(map(_exists, days))


def _exists(day: tuple[int, int, int]) -> bool:
    with suppress(ValueError):
        return bool(date(day[0] or 2000, *day[1:]))
    return False
