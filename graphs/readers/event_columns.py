"""Reads the columns of an edge table that `--attributes`, `--outcomes` and `--event-labels` name."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import counted, examples
from spikeloom.graphs.dataset import EventColumn, Schema
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.numbers import find_decimal_mark, parse_numbers
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import NO_VALUE, Table, distinct_text
from spikeloom.graphs.readers.vectors import column_range, holds_lists, read_vectors, require_size


def find_event_columns(table: Table, reading: Reading) -> dict[str, Sequence[int]]:
    """Return each event column's positions, by the name that the user gave. Only a range of attributes has several."""
    found: dict[str, Sequence[int]] = {}
    for option, names in reading.settings.event_columns.items():
        ranges = {name: span for name in names if option == "--attributes" and (span := column_range(table, name))}
        singles = [name for name in names if name not in ranges]
        places = dict(zip(singles, columns.chosen_columns(table, singles, option), strict=True))
        found |= {name: ranges.get(name) or [places[name]] for name in names}
    known = {place for name in reading.settings.attributes or () for place in found[name]}
    for name in (*(reading.settings.outcomes or ()), reading.settings.event_labels):
        if name in found and found[name][0] in known:
            raise InputError(
                f"{table.origin}: {table.titles(found[name])} is known only after its event, so it cannot be among "
                "--attributes too"
            )
    return found


def require_event_columns(table: Table, found: Collection[str], reading: Reading, trained: Schema) -> None:
    """Refuse a later table that lacks an attribute. The outcomes of its events may not be known yet."""
    for name in reading.settings.attributes or ():
        if name not in found:
            lacking = [trained.header[n] for n in trained.positions(name) if trained.header[n] not in table.names]
            cause = f"it lacks {examples(lacking)}" if name in trained.vectors else columns.list_columns(table)
            raise InputError(f"{table.origin}: the run reads each event's {name}; {cause}")
    for name in filter(None, (*(reading.settings.outcomes or ()), reading.settings.outcome_time)):
        if name not in found:
            reading.warn(table.origin, f"has no {name}, which the run was trained with")


def read_event_columns(table: Table, found: Mapping[str, Sequence[int]], reading: Reading) -> dict[str, EventColumn]:
    """Read the columns that were `found`. For a later table, the run says which hold numbers or vectors."""
    settings, earlier = reading.settings, reading.earlier
    read = {}
    for name, places in found.items():
        if earlier and name in earlier.vectors:
            read[name] = read_vector_column(table, places, earlier.vectors[name][1])
        elif len(places) > 1 or (
            not earlier and name in (settings.attributes or ()) and holds_lists(table.columns[places[0]])
        ):
            read[name] = read_vector_column(table, places, None)
        else:
            read[name] = read_event_column(table, places[0], bool(earlier))
            if name not in (settings.event_labels, settings.outcome_time) and not earlier:
                warn_of_text(table, read[name], reading)
    return read


def warn_of_text(table: Table, column: EventColumn, reading: Reading) -> None:
    if len(rows := np.flatnonzero(column.unreadable)):
        reading.warn(
            f"{table.origin}, {table.locate(int(rows[0]))}",
            f"{table.titles(column.positions)} holds numbers, so {column.texts[rows[0]]!r} counts as missing "
            f"({counted(len(rows), 'such row')})",
        )


def read_vector_column(table: Table, places: Sequence[int], size: int | None) -> EventColumn:
    """Read a range of columns of numbers, or one column of lists."""
    decimal = table.decimal or find_decimal_mark(table, places)
    parts = []
    for place in places:
        cells = table.columns[place]
        vectors, causes = read_vectors(*((cells, size) if len(places) == 1 else (cells[:, None], 1)), decimal)
        if causes:
            raise table.error(min(causes), f"{table.title(place)} {causes[min(causes)]}")
        parts.append(vectors)
    require_size(sum(part.shape[1] for part in parts), table.origin)
    return EventColumn.of_vectors(places, np.hstack(parts))


def read_event_column(table: Table, position: int, always_numbers: bool = False) -> EventColumn:
    """Read a column as text, and also as numbers if most of its values are numbers."""
    texts = plain_texts(table.columns[position])
    (numbers,) = parse_numbers(table, [position])
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    are_numbers = 2 * np.count_nonzero(~np.isnan(numbers)) > np.count_nonzero(texts != "")
    return EventColumn((position,), texts, numbers if are_numbers or always_numbers else None)


def plain_texts(cells: Array) -> Array:
    """Return the cells as text, which is empty for any spelling of no value."""
    places, distinct = distinct_text(cells)
    texts: Array = np.array(["" if text.lower() in NO_VALUE else text for text in distinct], object)[places]
    return texts
