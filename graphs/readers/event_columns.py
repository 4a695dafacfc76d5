"""Reads the columns of an edge table that `--attributes`, `--outcomes` and `--event-labels` name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import EventColumn
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.numbers import parse_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table, distinct_text

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})


def find_event_columns(table: Table, reading: Reading) -> dict[str, int]:
    """Return each event column's position, by the name that the user gave."""
    found: dict[str, int] = {}
    for option, names in reading.settings.event_columns.items():
        if reading.earlier and option == "--outcomes":  # those of new events may not be known yet
            names = tuple(name for name in names if _has_column(table, name, reading))
        found |= dict(zip(names, columns.chosen_columns(table, names, option), strict=True))
    known = {found[name] for name in reading.settings.attributes or ()}
    for name in (*(reading.settings.outcomes or ()), reading.settings.event_labels):
        if name in found and found[name] in known:
            raise InputError(
                f"{table.origin}: {table.title(found[name])} is known only after its event, so it cannot be among "
                "--attributes too"
            )
    return found


def _has_column(table: Table, name: str, reading: Reading) -> bool:
    try:
        columns.chosen_columns(table, [name], "--outcomes")
    except InputError:
        reading.warn(table.origin, f"has no {name}, which the run was trained with")
        return False
    return True


def read_event_columns(
    table: Table, found: dict[str, int], roles: Sequence[int], reading: Reading
) -> dict[str, EventColumn]:
    """Read the columns that were `found`. `roles` are the positions of the source, the target and the time."""
    if taken := sorted(set(roles) & set(found.values())):
        raise InputError(f"{table.origin}: {table.titles(taken)} is an end or the time of the events, and no more")
    read = {name: read_event_column(table, position) for name, position in found.items()}
    for name, column in read.items():
        rows = np.flatnonzero(unreadable(column))
        if len(rows) and name != reading.settings.event_labels:
            reading.warn(
                f"{table.origin}, {table.locate(int(rows[0]))}",
                f"{table.title(column.position)} holds numbers, so {column.texts[rows[0]]!r} counts as missing "
                f"({counted(len(rows), 'such row')})",
            )
    return read


def unreadable(column: EventColumn) -> Array:
    """Mark the cells of a column of numbers that hold something else."""
    if column.numbers is None:
        return np.zeros(len(column.texts), bool)
    is_unreadable: Array = np.isnan(column.numbers) & (column.texts != "")
    return is_unreadable


def read_event_column(table: Table, position: int) -> EventColumn:
    """Read a column as text, and also as numbers if most of its values are numbers."""
    places, distinct = distinct_text(table.columns[position])
    is_blank = pd.Series(distinct, dtype=object).str.lower().isin(NO_VALUE).to_numpy()
    texts = np.where(is_blank, "", distinct)[places]
    (numbers,) = parse_numbers(table, [position])
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    are_numbers = 2 * np.count_nonzero(~np.isnan(numbers)) > np.count_nonzero(~is_blank[places])
    return EventColumn(position, texts, numbers if are_numbers else None)
