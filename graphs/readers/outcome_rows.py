"""Folds the rows that only bring an earlier row's outcome into that row, so that a stream's input reads as a table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.text import counted
from spikeloom.graphs.readers.columns import name_key
from spikeloom.graphs.readers.event_columns import plain_texts
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text

NOTE, OUTCOME_NOTE = "note", "outcome"


def fold_outcome_rows(
    table: Table, roles: Sequence[int], named: Mapping[str, Sequence[int]], reading: Reading
) -> Table:
    """Give each event the outcomes and the label of its marked row, and leave that row out.

    A marked row whose event is not in the table stays, as it may belong to one of a run's.
    """
    settings = reading.settings
    notes = [place for place, name in enumerate(table.names) if name_key(name) == NOTE]
    if not (settings.outcomes and notes):
        return table
    codes, words = distinct_text(table.columns[notes[0]])
    is_marked = np.array([name_key(word) == OUTCOME_NOTE for word in words])[codes]
    if not is_marked.any():
        return table
    outcomes = [named[name][0] for name in settings.outcomes if name in named]
    has_outcome = np.any([plain_texts(table.columns[place]) != "" for place in outcomes], 0)
    keys = pd.DataFrame({role: distinct_text(table.columns[role])[0] for role in roles})
    events, marked = np.flatnonzero(~is_marked & ~has_outcome), np.flatnonzero(is_marked)
    places = _numbered(keys, events).get_indexer(_numbered(keys, marked))
    receivers, givers = events[places[places >= 0]], marked[places >= 0]
    later = (named[name][0] for name in (settings.event_labels, settings.outcome_time) if name and name in named)
    for place in {*outcomes, *later}:
        cells, is_given = table.columns[place].copy(), plain_texts(table.columns[place][givers]) != ""
        cells[receivers[is_given]] = cells[givers[is_given]]
        table = table.with_column(place, cells)
    all_events = pd.MultiIndex.from_frame(keys[~is_marked])
    is_folded: Array = is_marked & pd.MultiIndex.from_frame(keys).isin(all_events)
    reading.note(table.origin, f"{counted(len(givers), 'row')} with the note {OUTCOME_NOTE} gave an event its outcome")
    if spare := int(is_folded.sum()) - len(givers):
        reading.warn(table.origin, f"unused, as the event has an outcome already: {counted(spare, 'row')}")
    return table.take(np.flatnonzero(~is_folded))


def _numbered(keys: pd.DataFrame, rows: Array) -> pd.MultiIndex:
    some = keys.iloc[rows]
    return pd.MultiIndex.from_frame(some.assign(repeat=some.groupby(list(keys)).cumcount()))
