"""Folds the rows that only bring an earlier row's outcome into that row, so that a stream's input reads as a table."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.readers.columns import name_key
from spikeloom.graphs.readers.event_columns import plain_texts
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text

NOTE, OUTCOME_NOTE = "note", "outcome"


def marked_rows(table: Table, reading: Reading) -> Array:
    """Return which rows are marked as an earlier event's outcome."""
    notes = note_columns(table, reading)
    if not notes:
        return np.zeros(len(table), bool)
    codes, words = distinct_text(table.columns[notes[0]])
    is_marked: Array = np.array([name_key(word) == OUTCOME_NOTE for word in words])[codes]
    return is_marked


def note_columns(table: Table, reading: Reading) -> list[int]:
    return [place for place, name in enumerate(table.names) if name_key(name) == NOTE and reading.settings.outcomes][:1]


def fold_outcome_rows(
    table: Table, roles: Sequence[int], named: Mapping[str, Sequence[int]], reading: Reading
) -> Table:
    """Give each event the outcomes and the label of its marked row, and leave that row out.

    In a later table, a marked row whose event is not there stays, as it may belong to one of the run's.
    """
    settings = reading.settings
    is_marked = marked_rows(table, reading)
    if not is_marked.any():
        return table
    outcomes = [named[name][0] for name in settings.outcomes or () if name in named]
    has_outcome = np.any([plain_texts(table.columns[place]) != "" for place in outcomes], 0)
    keys = pd.DataFrame({role: distinct_text(table.columns[role])[0] for role in roles})
    events, marked = np.flatnonzero(~is_marked & ~has_outcome), np.flatnonzero(is_marked)
    places = row_places(keys.iloc[marked], keys.iloc[events])
    receivers, givers = events[places[places >= 0]], marked[places >= 0]
    later = (named[name][0] for name in (settings.event_labels, settings.outcome_time) if name and name in named)
    for place in {*outcomes, *later}:
        cells, is_given = table.columns[place].copy(), plain_texts(table.columns[place][givers]) != ""
        cells[receivers[is_given]] = cells[givers[is_given]]
        table = table.with_column(place, cells)
    if len(givers):
        reading.note(table.origin, f"{counted(len(givers), 'row')} with the note outcome gave an event its outcome")
    has_event = pd.MultiIndex.from_frame(keys).isin(pd.MultiIndex.from_frame(keys[~is_marked]))
    is_left_out = is_marked & (has_event | (reading.earlier is None))
    if unused := np.setdiff1d(np.flatnonzero(is_left_out), givers).tolist():
        reading.warn(table.origin, unused_outcomes(unused, table.locate))
    if is_left_out.all():
        raise InputError(f"{table.origin}: there are no events, as every row has the note {OUTCOME_NOTE}")
    return table.take(np.flatnonzero(~is_left_out))


def unused_outcomes(rows: Sequence[int], locate: Callable[[int], str]) -> str:
    """Name the marked rows that gave no event an outcome."""
    return (
        f"unused, as there is no such event or it has its outcome: {counted(len(rows), 'row')} with the note "
        f"{OUTCOME_NOTE}, first {locate(rows[0])}"
    )


def row_places(rows: pd.DataFrame, others: pd.DataFrame) -> Array:
    """Find each row among `others`, or give -1. Of several equal ones, each is found only once."""
    own, theirs = (
        pd.MultiIndex.from_frame(table.assign(repeat=table.groupby(list(table)).cumcount())) for table in (rows, others)
    )
    places: Array = theirs.get_indexer(own)
    return places
