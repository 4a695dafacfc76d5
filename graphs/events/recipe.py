"""The layout of a query's input channels. Stored networks were trained on it, so a channel must never change.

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

# Later additions: groups of `TALLY_BINS`, groups of `FINE_BINS`, and single channels.
RATES = 3
REPEAT_GROUPS, RATE_GROUPS, LIFE_GROUPS = HISTORIES, NODE_HISTORIES * RATES, 3
LIKENESS_GROUPS, FINE_BINS = 7, 40  # four for each doubling. The last group is for the earlier steps
ACQUAINTANCES = 2
NODE_MATCHES = 2  # the target has the source's bin of an attribute, or that of the source's latest target
LONG_TERM_SPIKES = RATE_GROUPS + LIFE_GROUPS + LIKENESS_GROUPS + ACQUAINTANCES
_HALF_LIVES = 1 / 4, 1 / 32, 1 / 512  # as shares of the training events' span

AGE_SHIFT = 50  # leaves a float64's exponent and two more bits: four bins for each doubling
_MAX_AGE_BINS = 96
_SHORTEST_GAPS = 0.1  # this share of the gaps between events falls in the first bin


class ChannelLayout(NamedTuple):
    """The recipe as the kernel reads it. A name of a kind of group holds its first channel."""

    oldest_age: int
    age_bins: int
    marks: int
    tallies: int
    columns: Array
    column_bins: Array
    is_ordered: Array
    known_columns: int
    first_outcome: int
    counts_repeats: bool
    half_lives: Array
    repeats: int
    outcome_rates: int
    rates: int
    lives: int
    likenesses: int
    acquaintances: int
    node_columns: Array
    node_bins: Array


@dataclass(frozen=True)
class HistoryRecipe:
    """The bins by which a query's histories become spikes.

    Attributes:
        oldest_age: The first bin's age, as its float64 bits less `AGE_SHIFT`. Later bins are younger.
        column_bins: The number of bins of each attribute and outcome.
        is_ordered: For each, whether neighbouring bins are alike.
        known_columns: So many first columns are known of the query itself.
        first_outcome: The number of attributes. The other columns are outcomes.
        counts_repeats: A pair's events at one time all count, and the ids decide the order within a time.
        half_lives: Those of the fading counts. With any, nodes also keep sets, which tell how alike they are.
        node_bins: The number of bins of each attribute of nodes. `is_node_ordered` is as `is_ordered`.
        projection_weights: Those that reduce an event's vectors to columns.
    """

    steps: int
    oldest_age: int
    age_bins: int
    column_bins: tuple[int, ...] = ()
    is_ordered: tuple[bool, ...] = ()
    known_columns: int = 0
    first_outcome: int = MAX_COLUMNS
    counts_repeats: bool = False
    half_lives: tuple[float, ...] = ()
    node_bins: tuple[int, ...] = ()
    is_node_ordered: tuple[bool, ...] = ()
    projection_weights: int = 0

    @classmethod
    def fit(cls, times: Array, is_long_term: bool = False, **columns: Any) -> "HistoryRecipe":
        """Fit the bins of age, which reach from the short gaps between these training times to their whole span."""
        distinct = np.unique(times)
        gaps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
        ends = np.array([np.quantile(gaps, _SHORTEST_GAPS), gaps.sum()])
        youngest, oldest = map(int, ends.view(np.int64) >> AGE_SHIFT)
        half_lives = tuple(float(ends[1] * share) for share in _HALF_LIVES) if is_long_term else ()
        return cls(len(LAGS), oldest, min(oldest - youngest + 1, _MAX_AGE_BINS), half_lives=half_lives, **columns)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "HistoryRecipe":
        lists: dict[str, Any] = {name: tuple(value) for name, value in record.items() if isinstance(value, list)}
        return cls(**(record | lists))

    @property
    def outcomes(self) -> int:
        return len(self.column_bins[self.first_outcome :])

    @property
    def node_spikes(self) -> int:
        return (2 + NODE_MATCHES) * len(self.node_bins)

    @property
    def groups(self) -> list[int]:
        """The sizes of the runs of channels in which neighbours are alike."""
        groups = [self.age_bins] * HISTORIES + [1] * (NODE_HISTORIES * MARKS) + [TALLY_BINS] * TALLIES
        for bins, is_ordered in zip(self.column_bins, self.is_ordered, strict=True):
            groups += ([bins] if is_ordered else [1] * bins) * (OWN_VALUE + 1)
        if self.counts_repeats:
            groups += [TALLY_BINS] * (REPEAT_GROUPS + NODE_HISTORIES * self.outcomes)
        if self.half_lives:
            groups += [TALLY_BINS] * (RATE_GROUPS + LIFE_GROUPS) + [FINE_BINS] * LIKENESS_GROUPS + [1] * ACQUAINTANCES
        for bins, is_ordered in zip(self.node_bins, self.is_node_ordered, strict=True):
            groups += ([bins] if is_ordered else [1] * bins) * 2 + [1] * NODE_MATCHES
        return groups

    @cached_property
    def channels(self) -> int:
        return sum(self.groups)

    @cached_property
    def most_spikes(self) -> int:
        """The largest number of spikes in one step."""
        added = (REPEAT_GROUPS + NODE_HISTORIES * self.outcomes) * self.counts_repeats + self.node_spikes
        added += LONG_TERM_SPIKES if self.half_lives else 0
        return HISTORIES + NODE_HISTORIES + TALLIES + (OWN_VALUE + 1) * len(self.column_bins) + added

    @cached_property
    def layout(self) -> ChannelLayout:
        marks = HISTORIES * self.age_bins
        tallies = marks + NODE_HISTORIES * MARKS
        bins = np.array(self.column_bins, np.int64)
        columns = tallies + TALLIES * TALLY_BINS + (OWN_VALUE + 1) * (bins.cumsum() - bins)
        repeats = tallies + TALLIES * TALLY_BINS + (OWN_VALUE + 1) * int(bins.sum())
        outcome_rates = repeats + REPEAT_GROUPS * TALLY_BINS
        rates = outcome_rates + NODE_HISTORIES * self.outcomes * TALLY_BINS
        lives = rates + RATE_GROUPS * TALLY_BINS
        likenesses = lives + LIFE_GROUPS * TALLY_BINS
        node_bins = np.array(self.node_bins, np.int64)
        return ChannelLayout(
            oldest_age=self.oldest_age,
            age_bins=self.age_bins,
            marks=marks,
            tallies=tallies,
            columns=columns,
            column_bins=bins,
            is_ordered=np.array(self.is_ordered, np.bool_),
            known_columns=self.known_columns,
            first_outcome=self.first_outcome,
            counts_repeats=self.counts_repeats,
            half_lives=np.array(self.half_lives, np.float64),
            repeats=repeats,
            rates=rates,
            lives=lives,
            outcome_rates=outcome_rates,
            likenesses=likenesses,
            acquaintances=likenesses + LIKENESS_GROUPS * FINE_BINS,
            node_columns=self.channels - (2 * node_bins + NODE_MATCHES)[::-1].cumsum()[::-1],
            node_bins=node_bins,
        )
