"""Reads the edges' weights and signs from the columns that are named for them."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.text import loose_spelling
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.event_columns import read_event_column, unreadable
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table

# A rating or an amount is often what the labels were made from, so such a column has to be named.
_WEIGHT = columns.name_tiers("weight weights edgeweight w")
_SIGN = columns.name_tiers("sign signs edgesign polarity")
_SIGN_WORDS = {"": np.nan, "+": 1, "pos": 1, "positive": 1, "-": -1, "neg": -1, "negative": -1}


def read_weights(table: Table, taken: list[int | None], reading: Reading) -> tuple[Array | None, list[int]]:
    """Return each row's weight times its sign, or NaN if it has neither, and the columns that they came from."""
    settings = reading.settings
    if not (settings.reads_weights and reading.rules.reads_weights):
        return None, []
    found = []
    if settings.weight_column:
        found += columns.chosen_columns(table, [settings.weight_column], "--weight-column")
    elif not settings.columns:
        found += columns.matches(table.names, _WEIGHT, taken)[:1]
    if not settings.columns:
        found += columns.matches(table.names, _SIGN, [*taken, *found])[:1]
    factors = {column: numbers for column in found if (numbers := _numbers(table, column)) is not None}
    if not factors:
        return None, []
    reading.note(table.origin, f"the edges' weights are in {table.titles(factors)}")
    stacked = np.array(list(factors.values()))
    return np.where(np.isnan(stacked).all(0), np.nan, np.nanprod(stacked, 0)), list(factors)


def _numbers(table: Table, position: int) -> Array | None:
    column = read_event_column(table, position)
    if column.numbers is not None:
        cause = f"is not a number, as the rest of {table.title(position)} is; correct it, or leave the cell empty"
        table.refuse_any(unreadable(column), lambda row: f"{column.texts[row]!r} {cause}")
        return column.numbers
    words = list(map(loose_spelling, column.texts))
    return np.array([_SIGN_WORDS[word] for word in words], float) if set(words) <= _SIGN_WORDS.keys() else None
