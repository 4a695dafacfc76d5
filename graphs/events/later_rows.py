"""Joins the rows of a later table to a run's events."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Dataset, Schema
from spikeloom.graphs.events.building import coded_events, count_gaps, far_time_warnings, gap_warnings
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.inspection import LookAlikes
from spikeloom.graphs.kinds import with_one_kind
from spikeloom.graphs.readers.outcome_rows import unused_outcomes


class LaterRows(NamedTuple):
    """A later table's rows. Each is a new event, or repeats one of the run's and gives it any outcome that it lacked.

    Attributes:
        ids: The run's, and then the new ones.
        events: The run's, and then the new ones. `order` sorts them by time.
        places: Each row's event among the run's, or -1.
        is_new: Which rows are new events.
        completes: Which rows gave one of the run's events its outcome.
    """

    ids: tuple[str, ...]
    rows: Events
    events: Events
    places: Array
    is_new: Array
    completes: Array
    warnings: list[str]

    @classmethod
    def of(cls, queries: Queries, dataset: Dataset, schema: Schema) -> "LaterRows":
        log, is_event, first_outcome = queries.log, dataset.is_event, queries.recipe.first_outcome
        ids, rows, warnings = _numbered(log, dataset, schema)
        gaps = count_gaps(log.codes, rows.values[is_event])
        warnings += gap_warnings(log, first_outcome, gaps, int(is_event.sum())) if is_event.any() else ()
        old = log.events._replace(values=log.events.values.copy(), known=log.events.known.copy())
        is_open = np.append(~old.values[:, first_outcome:].any(1), False)
        places = np.empty(rows.size, np.int64)
        places[is_event] = rows.take(is_event).places_in(old)
        if not is_event.all():
            open_events = np.flatnonzero(is_open)
            places[~is_event] = np.append(open_events, -1)[rows.take(~is_event).places_in(old.take(open_events))]
        completes = is_open[places] & rows.values[:, first_outcome:].any(1)
        old.values[places[completes], first_outcome:] = rows.values[completes, first_outcome:]
        old.known[places[completes]] = rows.known[completes]
        if unused := np.flatnonzero(~is_event & (places < 0)).tolist():
            warnings.append(f"{dataset.origin}: {unused_outcomes(unused, dataset.locate)}")
        is_new = is_event & (places < 0)
        return cls(ids, rows, old.followed_by(rows.take(is_new)), places, is_new, completes, warnings)

    @property
    def order(self) -> Array:
        return np.argsort(self.events.time, kind="stable")


def _numbered(known: EventLog, dataset: Dataset, schema: Schema) -> tuple[tuple[str, ...], Events, list[str]]:
    """Return the run's ids with the table's new ones, its rows as events, and warnings about them."""
    if dataset.time_kind != known.time_kind:
        found = {"none": "no times", "date": "dates", "number": "numbers"}
        raise InputError(
            f"{dataset.origin}: has {found[dataset.time_kind]}, but the run's times are {found[known.time_kind]}"
        )
    own = set(known.ids) if schema.kinds else ()
    names = np.array([with_one_kind(name, own) for name in dataset.ids], object)
    with_events = np.union1d(dataset.source[dataset.is_event], dataset.target[dataset.is_event])
    ids = pd.unique(np.r_[np.array(known.ids, object), names[with_events]])
    numbers = pd.Index(ids).get_indexer(names).astype(np.int32)
    far_times = list(far_time_warnings(known, dataset))
    # Shifted columns give both, and the times show the cause.
    place = f"{far_times[0]}. Also" if far_times else dataset.origin
    warnings = [*dataset.warnings, *(LookAlikes.check(known.ids, ids[len(known.ids) :], place) or far_times)]
    for code in known.codes:
        if code.name in dataset.event_columns:
            column = dataset.event_columns[code.name]
            if code.holds_numbers and code.name not in schema.mixed_columns and column.unreadable.any():
                row = int(column.unreadable.argmax())
                cause = f"{code.name} is {column.texts[row]!r}, which is not a number; correct it, or leave it empty"
                raise InputError(f"{dataset.origin}, {dataset.locate(row)}: {cause}")
            warnings += code.unread_warnings(column)
    rows = coded_events(dataset, known.codes, known.timing, schema)
    return tuple(ids), rows._replace(source=numbers[rows.source], target=numbers[rows.target]), warnings
