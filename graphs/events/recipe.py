"""The layout of a query's input channels. Stored networks were trained on it, so it must never change.

A query has six histories: what its source sent and received, the same for its target, and what went from the source
to the target and back. Each step carries one event of each, the oldest first. A spike is one bin of a group.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array

LAGS = (0, 1, 2, 4, 8, 15)  # which of a node's events the steps carry, counted back from its latest
NODE_EVENTS = 16  # that a node remembers in each direction
PARTNERS = 32  # that a node remembers
PAIR_EVENTS = 4  # that it remembers with each partner, in each direction
MAX_COLUMNS = 8

NODE_HISTORIES = 4
HISTORIES = 6
MARKS = 5  # what an event's partner is to the query's other end, and whether they had met
TALLIES = 13
TALLY_BINS = 24  # two for each doubling
OWN_VALUE = HISTORIES + NODE_HISTORIES  # a column has a group for each history, each node history's mean, and this

AGE_SHIFT = 50  # leaves a float64's exponent and two more bits: four bins for each doubling
_MAX_AGE_BINS = 96
_SHORTEST_GAPS = 0.1  # this share of the gaps between events falls in the first bin


class ChannelLayout(NamedTuple):
    """The recipe as the kernel reads it. `marks`, `tallies` and `columns` are the first channels of those groups."""

    oldest_age: int
    age_bins: int
    marks: int
    tallies: int
    columns: Array
    column_bins: Array
    is_ordered: Array
    known_columns: int


@dataclass(frozen=True)
class HistoryRecipe:
    """The bins by which a query's histories become spikes.

    Attributes:
        oldest_age: The first bin's age, as its float64 bits less `AGE_SHIFT`. Later bins are younger.
        column_bins: The number of bins of each attribute and outcome.
        is_ordered: For each, whether neighbouring bins are alike.
        known_columns: So many first columns are known of the query itself.
    """

    steps: int
    oldest_age: int
    age_bins: int
    column_bins: tuple[int, ...] = ()
    is_ordered: tuple[bool, ...] = ()
    known_columns: int = 0

    @classmethod
    def fit(cls, times: Array, **columns: Any) -> "HistoryRecipe":
        """Fit the bins of age, which reach from the short gaps between these training times to their whole span."""
        distinct = np.unique(times)
        gaps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
        ends = np.array([np.quantile(gaps, _SHORTEST_GAPS), gaps.sum()])
        youngest, oldest = map(int, ends.view(np.int64) >> AGE_SHIFT)
        return cls(len(LAGS), oldest, min(oldest - youngest + 1, _MAX_AGE_BINS), **columns)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "HistoryRecipe":
        lists: dict[str, Any] = {name: tuple(record[name]) for name in ("column_bins", "is_ordered")}
        return cls(**(record | lists))

    @property
    def groups(self) -> list[int]:
        """The sizes of the runs of channels in which neighbours are alike."""
        groups = [self.age_bins] * HISTORIES + [1] * (NODE_HISTORIES * MARKS) + [TALLY_BINS] * TALLIES
        for bins, is_ordered in zip(self.column_bins, self.is_ordered, strict=True):
            groups += ([bins] if is_ordered else [1] * bins) * (OWN_VALUE + 1)
        return groups

    @cached_property
    def channels(self) -> int:
        return sum(self.groups)

    @cached_property
    def most_spikes(self) -> int:
        """The largest number of spikes in one step."""
        return HISTORIES + NODE_HISTORIES + TALLIES + (OWN_VALUE + 1) * len(self.column_bins)

    @cached_property
    def layout(self) -> ChannelLayout:
        marks = HISTORIES * self.age_bins
        tallies = marks + NODE_HISTORIES * MARKS
        bins = np.array(self.column_bins, np.int64)
        columns = tallies + TALLIES * TALLY_BINS + (OWN_VALUE + 1) * (bins.cumsum() - bins)
        is_ordered = np.array(self.is_ordered, np.bool_)
        return ChannelLayout(
            self.oldest_age, self.age_bins, marks, tallies, columns, bins, is_ordered, self.known_columns
        )
