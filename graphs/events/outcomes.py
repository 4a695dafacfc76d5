"""When an event's outcomes become known."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import TimeKind
from spikeloom.graphs.readers.event_columns import plain_texts
from spikeloom.graphs.readers.times import TimeFormat

_MICROSECONDS = 1e6
_UNIX_SECONDS = 1e8, 4e9  # 1973 to 2096


class OutcomeTiming(NamedTuple):
    """A run's rule: the time in the `column` where that has one, or else the event's own plus the `delay`.

    The delay is in the unit of `Events.time`. With none, it is infinite.
    """

    delay: float = 0.0
    column: str | None = None

    @classmethod
    def of(cls, delay: str | float | None, column: str | None, kind: TimeKind, time: float) -> "OutcomeTiming":
        """Read the options. `time` is one of the run's, which shows whether numbers are Unix times."""
        if delay is None:
            return cls(math.inf if column else 0.0, column)
        with contextlib.suppress(ValueError):
            delay = float(delay)
        if isinstance(delay, str):
            seconds, ticks = _seconds(delay), ticks_per_second(kind, time)
            if not ticks:
                raise InputError(
                    "the times are no dates or Unix times, so give outcome_delay as a number in their unit"
                )
            length = seconds * ticks
        elif kind == "date" and delay:
            raise InputError(f"outcome_delay = {delay:g} needs a unit, as the times are dates: 30d, 12h, 15min or 90s")
        else:
            length = delay
        if not 0 <= length < math.inf:
            raise InputError(f"outcome_delay = {delay!r}: give a length of time from 0 up")
        return cls(length, column)

    @property
    def is_late(self) -> bool:
        return self.delay > 0 or self.column is not None

    def known(self, times: Array, cells: Array | None, form: TimeFormat) -> tuple[Array, dict[int, str]]:
        """Return when each event's outcomes are known, given the `cells` of the column; and each bad cell's cause."""
        known: Array = times + self.delay
        if cells is None:
            return known, {}
        cells = np.broadcast_to(cells, times.shape)
        rows = np.flatnonzero(plain_texts(cells) != "")
        given, faults = form.read(cells[rows])
        known[rows] = np.where(faults, np.inf, given)
        causes = {int(row): "is before the event's own time" for row in np.flatnonzero(known < times)}
        for row, fault in zip(rows[faults != 0].tolist(), faults[faults != 0], strict=True):
            causes[row] = f"is no time, as {form.cause(cells[row], fault)}"
        return known, {row: f"{self.column} {cause}" for row, cause in causes.items()}


def _seconds(text: str) -> float:
    number = text.strip().lower()
    if not number.endswith("m"):  # which may be minutes or months
        with contextlib.suppress(ValueError):
            days = number[:-1] + number[-1:].upper() if number.endswith(("d", "w")) else number
            return float(pd.Timedelta(days).total_seconds())
    raise InputError(f"outcome_delay = {text!r}: give a number, or a length such as 2w, 30d, 12h, 15min or 90s")


def ticks_per_second(kind: TimeKind, time: float) -> float | None:
    """Return the unit of a stream's times, judged by one of them; or None if they are no dates or Unix times."""
    if kind == "date":
        return _MICROSECONDS
    return next((ticks for ticks in (1, 1e3, 1e6, 1e9) if _UNIX_SECONDS[0] <= time / ticks < _UNIX_SECONDS[1]), None)
