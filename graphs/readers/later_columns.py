"""Matches a later table, or a stream's line, to the training table's schema."""

from collections.abc import Sequence
from typing import NamedTuple

from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.edge_columns import ADVICE, chosen_roles, named_ends
from spikeloom.graphs.readers.numbers import usual_mark
from spikeloom.graphs.readers.table import DecimalMark, Table

ROLE_NAMES = "source", "target", "time", "time of day"


class Match(NamedTuple):
    """Where a later table has the columns of `Schema.columns`, and each other training column that it has."""

    roles: tuple[int, ...]
    places: dict[int, int]


def match_columns(table: Table, schema: Schema, chosen: Sequence[str] | None, values: Sequence[str]) -> Match:
    """Find the training table's columns by name, or with no header by position. Only the header is looked at.

    Args:
        chosen: The value of `--columns`, which overrules the schema.
        values: The names of the attributes and then of the outcomes.
    """
    is_named = bool(table.names) and table.names != schema.header
    places = _by_name(table.names, schema) if is_named else _by_position(table, schema, values, bool(chosen))
    if chosen:
        roles = chosen_roles(table, chosen)
        values_only = {old: new for old, new in places.items() if new not in roles and old not in schema.columns}
        return Match(_with_time_of_day(table, schema, roles, values_only), values_only)
    found = [places.get(column) for column in schema.columns]
    if is_named:
        found = _with_usual_names(table, found, places)
    roles = [column for column in found if column is not None]
    unknown = set(columns.other_columns(table, *roles, *places.values(), *columns.matches(table.names, columns.WEIGHT)))
    for role, column, trained in zip(ROLE_NAMES, found, schema.columns, strict=False):
        if column is None and (role in ROLE_NAMES[:2] or unknown) and (role != ROLE_NAMES[3] or schema.header[trained]):
            name = repr(schema.header[trained]) if schema.header[trained] else f"column {trained + 1}"
            cause = f"the run's {role} is {name}, and no column is named for it"
            raise InputError(f"{table.origin}: {cause}; {columns.list_columns(table)}; {ADVICE}")
    return Match(_with_time_of_day(table, schema, roles, places) if is_named else tuple(roles), places)


def later_decimal_mark(schema: Schema, separator: str | None) -> DecimalMark:
    """Return the training table's mark. A table with another separator was saved in another way, so it may differ."""
    return DecimalMark(schema.decimal, separator == schema.separator) if schema.decimal else usual_mark(separator)


def _by_name(names: Sequence[str], schema: Schema) -> dict[int, int]:
    keys = [columns.name_key(name) for name in names]
    places = {}
    for column, name in enumerate(schema.header):
        key = columns.name_key(name)
        if name and names.count(name) == 1 == schema.header.count(name):
            places[column] = names.index(name)
        elif name and keys.count(key) == 1 == sum(columns.name_key(other) == key for other in schema.header):
            places[column] = keys.index(key)
        elif not name and len(names) == len(schema.header) and not any(schema.header):
            places[column] = column  # for want of a name
    return {old: new for old, new in places.items() if schema.header[old] or old not in schema.columns}


def _with_usual_names(table: Table, found: list[int | None], places: dict[int, int]) -> list[int | None]:
    """Fill in the roles whose training names are absent, from columns that the training table did not have."""
    free = [column for column in range(len(table.names)) if column in found or column not in places.values()]
    pairs = [pair for pair in named_ends(table.names, free) if all(found[n] in (None, pair[n]) for n in (0, 1))]
    if len(pairs) == 1:
        found = [*pairs[0], *found[2:]]
    if found[2:3] == [None]:
        others = set(range(len(table.names))) - set(free) | set(found)
        worded = [column for column in columns.worded_times(table.names) if column not in others]
        times = columns.matches(table.names, columns.TIME, others) or worded
        times = [column for column in times if len(times) == 1 or not _is_clock_of_another(table, column, times)]
        found[2] = times[0] if len(times) == 1 else None
    return found


def _is_clock_of_another(table: Table, clock: int, times: list[int]) -> bool:
    return any(columns.names_time_of_day(table.names[clock], table.names[day]) for day in times if day != clock)


def _with_time_of_day(table: Table, schema: Schema, roles: list[int], places: dict[int, int]) -> tuple[int, ...]:
    """Add a column that may hold the dates' times of day, where the training table had them together."""
    if len(roles) != 3 or schema.time_kind != "date":
        return tuple(roles)
    day, names = roles[2], table.names or ("",) * len(table.columns)
    free = [n for n in range(len(names)) if n not in (*roles, *places.values())]
    return *roles, *[
        n for n in free if (columns.names_time_of_day(names[n], names[day]) if names[n] else n == day + 1)
    ][:1]


def _by_position(table: Table, schema: Schema, values: Sequence[str], is_chosen: bool) -> dict[int, int]:
    """Take the columns as in the training table, or else as only those that the run reads, in their plain order."""
    width = len(table.columns)
    if width == len(schema.header):
        return {column: column for column in range(width)}
    plain = [*schema.columns, *(n for name in values for n in schema.positions(name)), *schema.weight_columns]
    could_be_cut = not any(schema.header) and max(schema.columns) < width and plain[:width] != list(range(width))
    if is_chosen or (2 <= width <= len(plain) and not could_be_cut):
        return {column: place for place, column in enumerate(plain[:width])}
    cause = f"it has {width} columns and no header, and the run's table had {len(schema.header)}"
    raise InputError(f"{table.origin}: {cause}; add a header, or {ADVICE}")
