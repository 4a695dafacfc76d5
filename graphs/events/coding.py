"""Binning an attribute or an outcome, so that it can be sent as a spike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import examples, loose_spelling
from spikeloom.graphs.dataset import EventColumn
from spikeloom.graphs.events.projection import Component, fit_components

MAX_BINS = 24
MISSING = 0
FEW_GAPS = 0.05


@dataclass(frozen=True)
class ColumnCode:
    """The bins of one column.

    A column of numbers has `edges`, at which a new bin begins. One of text has `words`, and a bin for all others.
    A vector has a code for each of its components, with the same name, a `projection` and a `component` from 1 on.
    """

    name: str
    edges: tuple[float, ...] | None = None
    words: tuple[str, ...] = ()
    projection: Component | None = None
    component: int = 0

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
        stored = record.get("projection")
        projection = Component.from_json(stored) if stored else None
        return cls(record["name"], edges, tuple(record["words"]), projection, record.get("component", 0))

    @property
    def title(self) -> str:
        return f"component {self.component} of {self.name}" if self.component else self.name

    @property
    def holds_numbers(self) -> bool:
        return self.edges is not None

    @property
    def bins(self) -> int:
        return len(self.edges or self.words) + 1

    def encode_column(self, column: EventColumn) -> Array:
        """Return the bins of a table's column. Where numbers are expected, any text is `MISSING`."""
        if self.projection:
            if column.vectors is None or column.vectors.shape[1] != len(self.projection.weights):
                raise InputError(
                    f"{self.name} must hold vectors of {len(self.projection.weights):,} numbers, as in training"
                )
            return self.encode(column.vectors)
        return self.encode(column.as_numbers if self.holds_numbers else column.texts)

    def unread_warnings(self, column: EventColumn) -> list[str]:
        """Warn if a column of numbers holds text, or one of vectors has unusual gaps."""
        if column.vectors is not None:
            return self.vector_warnings(column.vectors)
        unread = column.texts[np.isnan(column.as_numbers) & (column.texts != "")] if self.holds_numbers else []
        if not len(unread):
            return []
        return [f"{self.name} holds numbers, so {examples(pd.unique(unread))} is read as missing"]

    def vector_warnings(self, vectors: Array) -> list[str]:
        """Warn if more than twice as many numbers are missing as in training, where that had few."""
        usual = self.projection.missing if self.projection and self.component == 1 else 1
        if usual > FEW_GAPS or np.count_nonzero(np.isnan(vectors)) <= 2 * usual * vectors.size:
            return []
        return [f"{self.name} lacks more of its numbers than the {usual:.1%} in training; each counts as its mean"]

    def gaps(self, bins: Array) -> Array:
        """Count the bins that are `MISSING`, and those of words that have no bin of their own."""
        others = 0 if self.holds_numbers else np.count_nonzero(bins == self.bins)
        return np.array([np.count_nonzero(bins == MISSING), others])

    def encode(self, values: Array) -> Array:
        """Return uint8 bins from 1 on, of numbers, vectors or texts. NaN and the empty text are `MISSING`."""
        if self.projection:
            values = self.projection(values)
        if self.edges is not None:
            bins = np.where(np.isnan(values), MISSING, 1 + np.searchsorted(self.edges, values, "right"))
        else:
            known = {"": MISSING} | {word: place for place, word in enumerate(self.words, 1)}
            bins = np.array([known.get(word, self.bins) for word in _plain_words(values)])
        return bins.astype(np.uint8)


def fit_codes(
    columns: Mapping[str, EventColumn], training: Array, room: int, components: int, labels: Array | None = None
) -> tuple[ColumnCode, ...]:
    """Fit at most `room` codes. The vectors share what the other columns leave, with at most `components` each.

    Args:
        labels: Those of the `training` rows, which a vector's first components then tell apart.
    """
    vectors = sum(column.vectors is not None for column in columns.values())
    share = min(1 + (room - len(columns)) // max(vectors, 1), components)
    codes = []
    for name, column in columns.items():
        if column.vectors is None:
            codes.append(ColumnCode.fit(name, column, training))
            continue
        rows = column.vectors[training]
        for number, projection in enumerate(fit_components(rows, min(share, rows.shape[1]), labels), 1):
            code = ColumnCode.fit(name, column._replace(numbers=projection(rows)), np.arange(len(rows)))
            codes.append(replace(code, projection=projection, component=number))
    return tuple(codes)


def _plain_words(texts: Array) -> Array:
    places, distinct = pd.factorize(texts)
    words: Array = np.array(list(map(loose_spelling, distinct)), object)[places]
    return words
