"""Reads the edges' weights and signs from the columns that are named for them."""

from collections.abc import Sequence

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.text import loose_spelling
from spikeloom.graphs.readers import columns
from spikeloom.graphs.readers.event_columns import read_event_column
from spikeloom.graphs.readers.reading import Reading
from spikeloom.graphs.readers.table import Table

# A rating or an amount is often what the labels were made from, so such a column has to be named.
_WEIGHT = columns.name_tiers("weight weights edgeweight w")
_SIGN = columns.name_tiers("sign signs edgesign polarity")
_SIGN_WORDS = {"": np.nan, "+": 1, "pos": 1, "positive": 1, "-": -1, "neg": -1, "negative": -1}


def chosen_weight(table: Table, reading: Reading) -> list[int]:
    name = reading.settings.weight_column
    return columns.chosen_columns(table, [name], "--weight-column") if name else []


def named_weights(names: Sequence[str], taken: Sequence[int], chosen: Sequence[int] = ()) -> list[int]:
    """Find the column that is named as the weight, unless one was `chosen`, and the one that is named as the sign."""
    found = list(chosen) or columns.matches(names, _WEIGHT, taken)[:1]
    return found + columns.matches(names, _SIGN, [*taken, *found])[:1]


def read_weights(table: Table, found: list[int], reading: Reading) -> tuple[Array | None, list[int]]:
    """Return each row's weight times its sign, or NaN if it has neither, and the columns that they came from."""
    if not (reading.settings.reads_weights and reading.rules.reads_weights):
        return None, []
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
        table.refuse_any(column.unreadable, lambda row: f"{column.texts[row]!r} {cause}")
        return column.numbers
    words = list(map(loose_spelling, column.texts))
    return np.array([_SIGN_WORDS[word] for word in words], float) if set(words) <= _SIGN_WORDS.keys() else None
