"""Judges columns by their values: two columns of nodes share values and a range, and are seldom equal in a row."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.graphs.readers.rows import is_value
from spikeloom.graphs.readers.table import texts
from spikeloom.graphs.readers.times import are_dates

FEW_ROWS = 8  # fewer fall into any pattern by chance
CLEAR_LEAD = 0.25  # in likeness, over the next pair

_SAMPLE_ROWS = 5_000
_STEPS_PER_SLIP = 20


class ColumnProfile:
    """What one column holds, from evenly spaced rows."""

    def __init__(self, position: int, cells: Array) -> None:
        self.position = position
        self.sample = texts(cells[:: len(cells) // _SAMPLE_ROWS + 1])
        self.distinct = set(self.sample)
        some = [text for text in self.sample[:: len(self.sample) // 9 + 1] if text]
        self.holds_dates = cells.dtype.kind not in "biuf" and are_dates(np.array(some, object))
        self.holds_values = self.holds_dates or 2 * sum(map(is_value, some)) > len(some)
        pointed = pd.Series(self.sample, dtype=object).str.replace(",", ".")
        self.numbers = numbers = pd.to_numeric(pointed, errors="coerce").to_numpy(dtype=np.float64)
        self.holds_fractions = bool((np.abs(np.modf(numbers)[0]) > 0).any())
        self.holds_unix_times = bool((numbers >= 10**8).all())
        # Shares, ratings, or counts of which many are 1. Steps start at 0, and are spread evenly.
        are_counts = numbers.all() and (not (np.abs(numbers) > 10).any() or (numbers == 1).mean() > 1 / 3)
        self.holds_weights = self.holds_fractions or bool(are_counts) or len(self.distinct) == 1
        rises, falls = (int((sign * np.diff(numbers) > 0).sum()) for sign in (1, -1))
        self.is_ascending = len(numbers) > 3 and rises > 0 and not falls
        # Logs that were joined, or that arrived a little out of order, count as sorted.
        self.is_sorted = (
            len(numbers) == 1
            or (self.holds_unix_times and not falls)
            or _STEPS_PER_SLIP * min(rises, falls) < max(rises, falls)
        )
        self.signs_of_time = self.holds_dates, self.is_sorted, self.holds_unix_times  # the surest first
        is_prose = sum(text.count(" ") for text in some) > 3 * len(some)
        is_bare = len(self.distinct) == 1 < len(numbers) or 2 * (self.sample == "").sum() > len(numbers)
        self.is_unlike_ids = is_prose or is_bare or (self.holds_unix_times and self.is_ascending)


def rank_pairs(profiles: Sequence[ColumnProfile]) -> dict[tuple[int, int], float]:
    """Return the likeness of each pair of columns that could be the source and the target, from left to right."""
    pairs = list(itertools.combinations(profiles, 2))
    pairs = [pair for pair in pairs if not any(end.holds_fractions for end in pair)] or pairs
    varied = [pair for pair in pairs if not any(end.is_unlike_ids for end in pair)]
    labels = {column for pair in varied for found in label_pairs(pair, profiles, errors=0.2) for column in found}
    return {(a.position, b.position): _likeness(a, b) for a, b in pairs if labels.isdisjoint((a.position, b.position))}


def overrules_order(ends: Sequence[ColumnProfile], likeness: float, lead: float) -> bool:
    """Tell whether a pair is so like nodes that it wins over the pair in the expected places."""
    has_loops = (ends[0].sample == ends[1].sample).any()  # items and small times look just like such a graph
    if ends[0].distinct.isdisjoint(ends[1].distinct):  # two kinds of name, beside numbers that are unlike nodes
        return min(len(end.distinct) for end in ends) > FEW_ROWS and min(likeness, lead) >= 3 * CLEAR_LEAD
    return likeness > 0.5 and lead >= CLEAR_LEAD * (1 + has_loops)


def label_pairs(
    ends: Sequence[ColumnProfile], profiles: Sequence[ColumnProfile], errors: float = 0
) -> list[tuple[int, int]]:
    """Find the pairs of columns that give each node one value which other nodes share, such as its class.

    `errors` is the share of the recurring nodes that may have a second value.
    """
    nodes = np.concatenate([end.sample for end in ends])
    count = len(set(nodes))
    repeats = min(len(end.sample) - len(end.distinct) for end in ends)
    if not repeats or len(nodes) - count < 4:
        return []
    return [
        (first.position, second.position)
        for first, second in itertools.permutations([profile for profile in profiles if profile not in ends], 2)
        if first.distinct & second.distinct
        and 1 < len(first.distinct | second.distinct) < count
        and len(set(zip(nodes, [*first.sample, *second.sample], strict=True))) <= count + errors * min(count, repeats)
    ]


def _likeness(source: ColumnProfile, target: ColumnProfile) -> float:
    """Return about 1 for numbers that are like nodes, up to 2 for such texts, and 0 or less for unrelated columns."""
    fewer, more = sorted(len(end.distinct) for end in (source, target))
    likeness = len(source.distinct & target.distinct) / more
    ranges = np.sort([[end.numbers.min(), end.numbers.max()] for end in (source, target)], axis=0)
    if np.isfinite(ranges).all():
        overlap = max(ranges[0, 1] - ranges[1, 0] + 1, 0) / (np.ptp(ranges) + 1)
        likeness = (likeness + overlap) / 2 - CLEAR_LEAD * (source.holds_unix_times or target.holds_unix_times)
    elif np.isnan(ranges).all() and source.holds_values == target.holds_values:  # both names, or both addresses
        likeness += 0.85
    likeness -= np.log10(more / fewer) / 4  # even two kinds of node are more alike in variety than an id and a rating
    doubts = source.is_unlike_ids, target.is_unlike_ids, target.is_ascending  # edges are often sorted by their source
    return float(likeness - np.mean(source.sample == target.sample) - sum(doubts))
