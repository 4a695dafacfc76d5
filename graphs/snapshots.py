"""Where one snapshot ends and the next begins."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Dataset, TimeKind
from spikeloom.graphs.settings import MAX_SNAPSHOTS, DataSettings, Period

MAX_DISTINCT_BY_DEFAULT = 64
DEFAULT_SNAPSHOTS = 32

_DISTINCT = "one per distinct time"
_MICROSECONDS = 10**6

Spacing = Literal["distinct", "period", "events", "time", "fixed"]
# A period is a run of NumPy units, shifted where 1970-01-01 (a Thursday) does not begin one.
_PERIODS: dict[Period, tuple[str, int, int]] = {
    "hour": ("h", 1, 0),
    "day": ("D", 1, 0),
    "week": ("D", 7, 3),
    "month": ("M", 1, 0),
    "quarter": ("M", 3, 0),
    "year": ("Y", 1, 0),
}


@dataclass(frozen=True)
class Timeline:
    """The boundaries of the snapshots. Snapshot i holds the times from `starts[i]` up to, but without, `starts[i + 1]`.

    Attributes:
        last: The latest time that the plan saw.
        rule: How the starts were chosen, in words, for messages and the report.
        spacing: One snapshot for each `distinct` time or calendar `period`; equal numbers of `events`; equal
            lengths of `time`; or `fixed` by the data set.
        ticks_per_second: Set where numbers are Unix times, so that snapshots are named by date.
        joined: How many early snapshots were joined into the first.
    """

    kind: TimeKind
    starts: tuple[float, ...]
    last: float
    rule: str
    spacing: Spacing = "fixed"
    period: Period | None = None
    ticks_per_second: int | None = None
    joined: int = 0

    def __len__(self) -> int:
        return len(self.starts)

    def assign(self, time: Array) -> Array:
        """Return each event's snapshot. Times outside the plan go to the first or last snapshot."""
        return np.searchsorted(np.array(self.starts)[1:], time, side="right").astype(np.int32)

    @property
    def description(self) -> str:
        return f"{self.rule}, the first {self.joined + 1} as one" if self.joined else self.rule

    def recent(self, snapshots: int | None) -> "Timeline":
        """Keep at most this many last snapshots. The first of them takes in the earlier ones."""
        joined = len(self) - (snapshots or len(self))
        if joined <= 0:
            return self
        starts = self.starts[:1] + self.starts[joined + 1 :]
        return replace(self, starts=starts, joined=self.joined + joined)

    def names(self) -> list[str]:
        """Name each snapshot by its start, as briefly as is exact."""
        if self.kind == "none":
            return ["all"]
        ticks = _MICROSECONDS if self.kind == "date" else self.ticks_per_second
        if ticks is None and isinstance(self.last, float):
            seconds = _float_unix_seconds(self.starts)
            if len(set(seconds)) == len(self):
                return replace(self, starts=seconds, ticks_per_second=1).names()
        if ticks is None:
            brief = [f"{start:.6g}" if isinstance(start, float) else str(start) for start in self.starts]
            return brief if len(set(brief)) == len(brief) else list(map(str, self.starts))
        dates = _as_dates(np.array(self.starts), ticks)
        roundings = (dates.astype(f"datetime64[{unit}]") for unit in ("Y", "M", "D", "m", "s", "us"))
        exact = next(rounded for rounded in roundings if (rounded == dates).all())
        return [str(date).replace("T", " ") for date in exact]

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "starts": list(self.starts)}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Timeline":
        return cls(**{**record, "starts": tuple(record["starts"])})


def _float_unix_seconds(times: tuple[float, ...]) -> tuple[int, ...]:
    """Return whole seconds if these are Unix times of 1973 to 2096, in seconds or milliseconds; otherwise nothing."""
    for ticks in (1, 1_000):
        if all(1e8 <= time / ticks < 4e9 for time in times):
            return tuple(int(time / ticks) for time in times)
    return ()


def whole_timeline(dataset: Dataset, settings: DataSettings) -> Timeline:
    """Cut the dataset's times into snapshots. Equal times always share one."""
    steps = dataset.features.shape[0] if dataset.features else 1
    if dataset.time_kind == "none":
        timeline = Timeline("none", (0,), 0, "no times, so one snapshot")
    else:
        timeline = _plan(dataset, settings, steps)
    if dataset.features and steps not in (1, len(timeline)):
        advice = "give the edges times" if dataset.time_kind == "none" else "set --snapshots to match"
        raise InputError(
            f"{dataset.features.origin}: features for {steps} steps, but the snapshots number "
            f"{len(timeline)} ({timeline.description}); {advice}, or give fixed features"
        )
    return timeline


def _plan(dataset: Dataset, settings: DataSettings, feature_steps: int) -> Timeline:
    times, counts = np.unique(dataset.time, return_counts=True)
    choice, ticks, period = settings.snapshots, None, None
    spacing: Spacing = "fixed"
    if choice is None and (published := _published_starts(dataset, times, feature_steps)):
        starts, rule = published
    elif choice == "distinct" or (choice is None and _distinct_suits(len(times), feature_steps)):
        _check_count(dataset, len(times), _DISTINCT)
        starts, rule, spacing = times, _DISTINCT, "distinct"
    elif isinstance(choice, str):
        starts, ticks = calendar_starts(dataset, times, choice)
        rule, spacing, period = f"one per {choice}", "period", choice
    else:
        count = DEFAULT_SNAPSHOTS if choice is None else choice
        _check_count(dataset, count, "--snapshots")
        spacing = settings.snapshot_by
        starts = _equal_time(times, count) if spacing == "time" else times[equal_events(counts, count)]
        rule = f"{len(starts)} of equal {settings.snapshot_by}"
        if len(starts) < count:
            rule += f" (the times allow no more; {count} were asked for)"
    return Timeline(dataset.time_kind, tuple(starts.tolist()), times[-1].item(), rule, spacing, period, ticks)


def _distinct_suits(distinct: int, feature_steps: int) -> bool:
    return distinct <= MAX_DISTINCT_BY_DEFAULT or distinct == feature_steps


def _check_count(dataset: Dataset, count: int, cause: str) -> None:
    if not 1 <= count <= MAX_SNAPSHOTS:
        raise InputError(
            f"{dataset.origin}: {cause} gives {count:,} snapshots, outside the range 1 to {MAX_SNAPSHOTS:,}; "
            f"pass a count such as --snapshots {DEFAULT_SNAPSHOTS}, or a longer period"
        )


def _published_starts(dataset: Dataset, times: Array, feature_steps: int) -> tuple[Array, str] | None:
    if dataset.benchmark is None or 1 < feature_steps == len(times):
        return None
    if dataset.benchmark == "tmall":
        starts, rule = times[::10], "one per 10 distinct times, as published for Tmall"
    elif dataset.time_kind == "date":
        years = np.unique(_as_dates(times, _MICROSECONDS).astype("datetime64[Y]"))
        starts = years[::2].astype("datetime64[us]").astype(np.int64)
        rule = "one per 2 years, as published for Patent"
    else:
        return None
    _check_count(dataset, len(starts), rule)
    return starts, rule


def equal_events(counts: Array, snapshots: int) -> list[int]:
    """Choose the distinct times that start snapshots. Each cut shares out what is left, so a burst starves none."""
    snapshots = min(snapshots, len(counts))
    before = np.concatenate([[0], np.cumsum(counts)]).astype(np.float64)
    cuts = [0]
    for left in range(snapshots, 1, -1):
        goal = before[cuts[-1]] + (before[-1] - before[cuts[-1]]) / left
        cut = int(np.searchsorted(before, goal))
        cut -= int(goal - before[cut - 1] < before[cut] - goal)
        cuts.append(min(max(cut, cuts[-1] + 1), len(counts) - left + 1))
    return cuts


def _equal_time(times: Array, snapshots: int) -> Array:
    first, span = times[0].item(), times[-1].item() - times[0].item()
    if not math.isfinite(span * snapshots):  # times near the largest float
        return 2 * snapshots * _equal_time(times / (2 * snapshots), snapshots)
    if times.dtype.kind == "f":
        return np.unique([first + span * step / snapshots for step in range(snapshots)])
    # Whole times fill span + 1 ticks. Python's integers keep nanoseconds exact.
    snapshots = min(snapshots, span + 1)
    return np.array([first + (span + 1) * step // snapshots for step in range(snapshots)])


def calendar_starts(dataset: Dataset, times: Array, period: Period) -> tuple[Array, int | None]:
    ticks = _MICROSECONDS
    if dataset.time_kind == "number":
        size = max(abs(float(times[0])), abs(float(times[-1])))
        if period == "year" and times[0] >= 1_000 and size < 3_000:
            years = np.arange(int(times[0]), int(size) + 1)
            _check_count(dataset, len(years), "one per year")
            return years, None
        if not 1e8 <= size < 9e18:
            raise InputError(
                f"{dataset.origin}: --snapshots {period} needs dates or Unix times, but the times run from "
                f"{times[0]} to {times[-1]}; pass a count, or 'distinct'"
            )
        ticks = next(ticks for ticks in (1, 10**3, 10**6, 10**9) if size < 1e11 * ticks)
    unit, length, shift = _PERIODS[period]
    ends = _as_dates(times[[0, -1]], ticks).astype(f"datetime64[{unit}]").astype(np.int64)
    first, last = ((ends + shift) // length).tolist()
    _check_count(dataset, last - first + 1, f"one per {period}")
    starts = (np.arange(first, last + 1) * length - shift).astype(f"datetime64[{unit}]")
    return starts.astype("datetime64[s]").astype(np.int64) * ticks, None if dataset.time_kind == "date" else ticks


def _as_dates(times: Array, ticks_per_second: int) -> Array:
    if ticks_per_second > _MICROSECONDS:
        microseconds = times // (ticks_per_second // _MICROSECONDS)
    else:
        microseconds = times * (_MICROSECONDS // ticks_per_second)
    return microseconds.astype(np.int64).astype("datetime64[us]")
