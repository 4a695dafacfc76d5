"""Events from a table."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.layout import is_value
from spikeloom.graphs.readers.table import Findings, Table, as_text, distinct_text
from spikeloom.graphs.readers.times import Times, is_clock, parse_times
from spikeloom.graphs.settings import DataSettings

_ADVICE = "pass --columns SOURCE,TARGET,TIME (names, or positions from 1)"


@dataclass(frozen=True)
class Events:
    """`source` and `target` are positions in `ids`, which are distinct and in no particular order."""

    origin: str
    ids: Array
    source: Array
    target: Array
    times: Times


def untimed(count: int) -> Times:
    return Times(np.zeros(count, dtype=np.int64), "none")


def read_events(table: Table, settings: DataSettings, findings: Findings) -> Events:
    if not len(table):
        raise InputError(f"{table.origin}: there are no edges")
    if len(table.columns) < 2:
        raise table.error(0, "an edge needs a source and a target, separated by a comma, tab or space")
    if settings.columns is None:
        table = _join_date_and_clock(table, keep_clock=False)
        used = _find_columns(table, findings)
    elif len(settings.columns) in (2, 3):
        used = columns.chosen_columns(table, settings.columns, "--columns")
        table = _join_date_and_clock(table, keep_clock=True)
    else:
        raise InputError(f"{table.origin}: --columns takes SOURCE,TARGET or SOURCE,TARGET,TIME")
    roles = [f"{role} is {table.title(n)}" for role, n in zip(("source", "target", "time"), used, strict=False)]
    unused = [table.title(column) for column in range(len(table.columns)) if column not in used]
    findings.notes.append(f"{table.origin}: {', '.join(roles)}" + f"; unused: {', '.join(unused)}" * bool(unused))

    ends = [table.columns[column] for column in used[:2]]
    if ends[0].dtype != ends[1].dtype:
        ends = [end.astype(object) for end in ends]
    codes, ids = distinct_text(np.concatenate(ends))
    codes = codes.astype(np.int32).reshape(2, -1)
    if (missing := (ids == "")[codes]).any():
        row = int(missing.any(axis=0).argmax())
        raise table.error(row, f"the {'source' if missing[0, row] else 'target'} is missing")
    timed = len(used) == 3
    times = parse_times(table, used[2], settings.date_order, findings) if timed else untimed(len(table))
    return Events(table.origin, ids, codes[0], codes[1], times)


def _join_date_and_clock(table: Table, *, keep_clock: bool) -> Table:
    """A date in one column and the time of day in the next are one time."""
    for day in range(len(table.columns) - 1):
        first, second = (as_text(cells[0]) for cells in table.columns[day : day + 2])
        if is_clock(second) and _is_date(first) and ":" not in first:
            days, clocks = (pd.Series(cells).astype(str) for cells in table.columns[day : day + 2])
            joined = (days + " " + clocks).to_numpy(dtype=object)
            rest = day + (1 if keep_clock else 2)
            return replace(
                table,
                names=table.names[: day + 1] + table.names[rest:],
                columns=[*table.columns[:day], joined, *table.columns[rest:]],
            )
    return table


def _is_date(text: str) -> bool:
    try:
        float(text.replace(",", ""))
    except ValueError:
        return is_value(text)
    return False


def _find_columns(table: Table, findings: Findings) -> list[int]:
    source = columns.find_column(table, columns.SOURCE, "source", _ADVICE)
    target = columns.find_column(table, columns.TARGET, "target", _ADVICE)
    time = columns.find_column(table, columns.TIME, "time", _ADVICE)
    free = columns.other_columns(table, source, target, time, *columns.matches(table.names, columns.WEIGHT))
    dates = [column for column in free if _is_date(as_text(table.columns[column][0]))]
    if time is None and len(dates) == 1:
        time = dates[0]
        free.remove(time)

    named = source is not None and target is not None
    unknown = [source, target].count(None)
    if len(free) < unknown or (table.names and not named and len(free) > unknown + (time is None)):
        raise InputError(f"{table.origin}: cannot tell the source and target; {columns.list_columns(table)}; {_ADVICE}")
    ends = [free.pop(0) if end is None else end for end in (source, target)]
    if time is not None:
        return [*ends, time]

    numeric = [column for column in free if is_value(as_text(table.columns[column][0]))]
    if table.names and (named or not numeric):
        if numeric:
            titles = ", ".join(map(table.title, numeric))
            findings.warnings.append(
                f"{table.origin}: no column is named as a time, so the graph is static; "
                f"if {titles} holds times, {_ADVICE}"
            )
        return ends
    if len(numeric) > 1:
        numeric = [column for column in numeric if _is_unix_time(table.columns[column])] or numeric
    if len(numeric) > 1:
        rivals = " and ".join(map(table.title, numeric))
        raise InputError(f"{table.origin}: with no header, {rivals} could each be the time; {_ADVICE}")
    if table.names:
        findings.warnings.append(
            f"{table.origin}: {table.title(numeric[0])} is the time by its position; if not, {_ADVICE}"
        )
    return ends + (numeric or free)[:1]


def _is_unix_time(cells: Array) -> bool:
    return bool((pd.to_numeric(cells[:100], errors="coerce") >= 10**8).all())
