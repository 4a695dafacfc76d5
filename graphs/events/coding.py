"""Binning an attribute or an outcome, so that it can be sent as a spike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.text import examples, loose_spelling
from spikeloom.graphs.dataset import EventColumn

MAX_BINS = 24
MISSING = 0


@dataclass(frozen=True)
class ColumnCode:
    """The bins of one column.

    A column of numbers has `edges`, at which a new bin begins. One of text has `words`, and a bin for all others.
    """

    name: str
    edges: tuple[float, ...] | None = None
    words: tuple[str, ...] = ()

    @classmethod
    def fit(cls, name: str, column: EventColumn, training: Array) -> "ColumnCode":
        """Fit bins of about equal size, or for the most usual words, on the `training` rows."""
        if column.numbers is None:
            counts = pd.Series(_plain_words(column.texts[training])).value_counts().drop("", errors="ignore")
            usual = counts.sort_index().sort_values(ascending=False, kind="stable").index[: MAX_BINS - 1]
            return cls(name, words=tuple(usual))
        numbers = column.numbers[training]
        numbers = numbers[np.isfinite(numbers)]
        edges = np.unique(numbers)
        if len(edges) > MAX_BINS:
            edges = np.unique(np.quantile(numbers, np.arange(MAX_BINS) / MAX_BINS, method="higher"))
        return cls(name, edges=tuple(map(float, edges[1:])))

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "ColumnCode":
        edges = None if record["edges"] is None else tuple(record["edges"])
        return cls(record["name"], edges, tuple(record["words"]))

    @property
    def holds_numbers(self) -> bool:
        return self.edges is not None

    @property
    def bins(self) -> int:
        return len(self.edges or self.words) + 1

    def encode_column(self, column: EventColumn) -> Array:
        """Return the bins of a table's column. Where numbers are expected, any text is `MISSING`."""
        return self.encode(column.as_numbers if self.holds_numbers else column.texts)

    def unread_warnings(self, column: EventColumn) -> list[str]:
        """Warn if a column of numbers holds text."""
        unread = column.texts[np.isnan(column.as_numbers) & (column.texts != "")] if self.holds_numbers else []
        if not len(unread):
            return []
        return [f"{self.name} holds numbers, so {examples(pd.unique(unread))} is read as missing"]

    def gaps(self, bins: Array) -> Array:
        """Count the bins that are `MISSING`, and those of words that have no bin of their own."""
        others = 0 if self.holds_numbers else np.count_nonzero(bins == self.bins)
        return np.array([np.count_nonzero(bins == MISSING), others])

    def encode(self, values: Array) -> Array:
        """Return uint8 bins from 1 on, of numbers or of texts. NaN and the empty text are `MISSING`."""
        if self.edges is not None:
            bins = np.where(np.isnan(values), MISSING, 1 + np.searchsorted(self.edges, values, "right"))
        else:
            known = {"": MISSING} | {word: place for place, word in enumerate(self.words, 1)}
            bins = np.array([known.get(word, self.bins) for word in _plain_words(values)])
        return bins.astype(np.uint8)


def _plain_words(texts: Array) -> Array:
    places, distinct = pd.factorize(texts)
    words: Array = np.array(list(map(loose_spelling, distinct)), object)[places]
    return words
