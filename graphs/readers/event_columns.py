"""Reads the columns of an edge table that `--attributes`, `--outcomes` and `--event-labels` name."""

from collections.abc import Collection

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted
from spikeloom.graphs.dataset import EventColumn
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.numbers import parse_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import NO_VALUE, Table, distinct_text


def find_event_columns(table: Table, reading: Reading) -> dict[str, int]:
    """Return each event column's position, by the name that the user gave."""
    found: dict[str, int] = {}
    for option, names in reading.settings.event_columns.items():
        found |= dict(zip(names, columns.chosen_columns(table, names, option), strict=True))
    known = {found[name] for name in reading.settings.attributes or ()}
    for name in (*(reading.settings.outcomes or ()), reading.settings.event_labels):
        if name in found and found[name] in known:
            raise InputError(
                f"{table.origin}: {table.title(found[name])} is known only after its event, so it cannot be among "
                "--attributes too"
            )
    return found


def require_event_columns(table: Table, found: Collection[str], reading: Reading) -> None:
    """Refuse a later table that lacks an attribute. The outcomes of its events may not be known yet."""
    for name in reading.settings.attributes or ():
        if name not in found:
            raise InputError(f"{table.origin}: the run reads each event's {name}; {columns.list_columns(table)}")
    for name in filter(None, (*(reading.settings.outcomes or ()), reading.settings.outcome_time)):
        if name not in found:
            reading.warn(table.origin, f"has no {name}, which the run was trained with")


def read_event_columns(table: Table, found: dict[str, int], reading: Reading) -> dict[str, EventColumn]:
    """Read the columns that were `found`. For a later table, the run's bins say which of them hold numbers."""
    read = {name: read_event_column(table, position, bool(reading.earlier)) for name, position in found.items()}
    for name, column in read.items():
        rows = np.flatnonzero(column.unreadable)
        if (
            len(rows)
            and name not in (reading.settings.event_labels, reading.settings.outcome_time)
            and not reading.earlier
        ):
            reading.warn(
                f"{table.origin}, {table.locate(int(rows[0]))}",
                f"{table.title(column.position)} holds numbers, so {column.texts[rows[0]]!r} counts as missing "
                f"({counted(len(rows), 'such row')})",
            )
    return read


def read_event_column(table: Table, position: int, always_numbers: bool = False) -> EventColumn:
    """Read a column as text, and also as numbers if most of its values are numbers."""
    texts = plain_texts(table.columns[position])
    (numbers,) = parse_numbers(table, [position])
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    are_numbers = 2 * np.count_nonzero(~np.isnan(numbers)) > np.count_nonzero(texts != "")
    return EventColumn(position, texts, numbers if are_numbers or always_numbers else None)


def plain_texts(cells: Array) -> Array:
    """Return the cells as text, which is empty for any spelling of no value."""
    places, distinct = distinct_text(cells)
    texts: Array = np.array(["" if text.lower() in NO_VALUE else text for text in distinct], object)[places]
    return texts
