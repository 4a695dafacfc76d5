"""Infers from their values which two columns hold the nodes: these share values, and a time does not.

Each clue is weighed as the natural logarithm of a likelihood ratio, so that the weights add up. The constants were
fitted to generated tables.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy  # which loads a subpackage only when it is used

from spikeloom.base.arrays import Array
from spikeloom.graphs.readers.rows import is_value
from spikeloom.graphs.readers.table import texts
from spikeloom.graphs.readers.times import are_dates

FEW_ROWS = 8  # fewer fall into any pattern by chance

_SAMPLE_ROWS = 5_000
_STEPS_PER_SLIP = 20
_POSSIBLE_TEXTS = 2.0**64
_CONCENTRATIONS = 4.0 ** np.arange(-1, 12)[:, None]


class ColumnProfile:
    """Statistics of one column, from evenly spaced rows."""

    def __init__(self, position: int, cells: Array) -> None:
        self.position = position
        self.sample = texts(cells[:: len(cells) // _SAMPLE_ROWS + 1])
        self.counts = pd.Series(self.sample, dtype=object).value_counts()
        some = [text for text in self.sample[:: len(self.sample) // 9 + 1] if text]
        self.holds_dates = cells.dtype.kind not in "biuf" and are_dates(np.array(some, object))
        self.holds_values = self.holds_dates or 2 * sum(map(is_value, some)) > len(some)
        pointed = pd.Series(self.sample, dtype=object).str.replace(",", ".")
        self.numbers = numbers = pd.to_numeric(pointed, errors="coerce").to_numpy(dtype=np.float64)
        self.size = 1 + float(np.abs(numbers[np.isfinite(numbers)]).max(initial=0))
        self.holds_fractions = bool((np.abs(np.modf(numbers)[0]) > 0).any())
        self.holds_unix_times = bool((numbers >= 10**8).all())
        self.holds_years = bool(((numbers >= 1800) & (numbers <= 2100)).all())
        # Shares, ratings, or counts of which many are 1. Steps start at 0, and are spread evenly.
        are_counts = numbers.all() and (self.size <= 11 or (numbers == 1).mean() > 1 / 3)
        self.holds_weights = self.holds_fractions or bool(are_counts) or len(self.counts) == 1
        rises, falls = (int((sign * np.diff(numbers) > 0).sum()) for sign in (1, -1))
        self.is_ascending = len(numbers) > 3 and rises > 0 and not falls
        self.is_a_clock = self.holds_unix_times and self.is_ascending
        # Logs that were joined, or that arrived a little out of order, count as sorted.
        self.is_sorted = (
            len(numbers) == 1
            or (self.holds_unix_times and not falls)
            or _STEPS_PER_SLIP * min(rises, falls) < max(rises, falls)
        )


def weigh_pairs(profiles: Sequence[ColumnProfile], named: int | None) -> dict[tuple[int, int], float]:
    """Weigh the evidence that each pair of columns is the source and target. `named` is known to be one of them."""
    undated = [profile for profile in profiles if profile.position == named or not profile.holds_dates]
    pairs = [pair for pair in itertools.combinations(undated, 2) if named in (None, *_positions(pair))]
    if len(pairs) == 1:
        return {_positions(pairs[0]): 0.0}
    varied = [pair for pair in pairs if all(len(end.counts) > 1 and not end.is_a_clock for end in pair)]
    labels = {column for pair in varied for found in label_pairs(pair, undated, errors=0.2) for column in found}
    pairs = [pair for pair in pairs if labels.isdisjoint(_positions(pair))]
    pairs = [pair for pair in pairs if not any(end.holds_fractions for end in pair)] or pairs
    return {_positions(pair): _weight(*pair) for pair in pairs}


def label_pairs(
    ends: Sequence[ColumnProfile], profiles: Sequence[ColumnProfile], errors: float = 0
) -> list[tuple[int, int]]:
    """Find the pairs of columns that give each node one value which other nodes share, such as its class.

    `errors` is the share of the recurring nodes that may have a second value.
    """
    nodes = np.concatenate([end.sample for end in ends])
    count = len(set(nodes))
    repeats = min(len(end.sample) - len(end.counts) for end in ends)
    if not repeats or len(nodes) - count < 4:
        return []
    others = [profile for profile in profiles if profile not in ends and len(profile.counts) < count]
    found = []
    for first, second in itertools.permutations(others, 2):
        values = np.concatenate([first.sample, second.sample])
        is_one_vocabulary = first.counts.index.isin(second.counts.index).any() and 1 < len(set(values)) < count
        if is_one_vocabulary and len(set(zip(nodes, values, strict=True))) <= count + errors * min(count, repeats):
            found.append((first.position, second.position))
    return found


def _positions(pair: Sequence[ColumnProfile]) -> tuple[int, int]:
    return pair[0].position, pair[1].position


def _weight(source: ColumnProfile, target: ColumnProfile) -> float:
    one_kind = (_sharing(source, target) + _sharing(target, source)) / 2 + 1.5
    # The ends of a bipartite graph share nothing, but are more alike in variety than an id and a rating.
    two_kinds = -1.5 - 0.7 * abs(math.log(len(source.counts) / len(target.counts)))
    weight = float(np.logaddexp(one_kind, two_kinds)) + _loop_weight(source, target)
    if source.holds_values and target.holds_values:  # ids are about as long as each other
        weight -= min(1.7 * abs(math.log(source.size / target.size)), 4)
    clues = [
        (not source.holds_values and not target.holds_values, 6),
        (source.is_ascending, -0.5),  # edges are often sorted by their source, too
        (target.is_ascending, -5),
        (source.holds_years or target.holds_years, -2.5),
        (source.holds_unix_times or target.holds_unix_times, -2.5),  # or long ids, unless they are sorted
        (source.is_a_clock or target.is_a_clock, -6),
    ]
    return weight + sum(value for is_seen, value in clues if is_seen)


def _sharing(column: ColumnProfile, other: ColumnProfile) -> float:
    """Return the log-likelihood ratio of the column's values as draws from the other column or from its own range."""
    counts = column.counts.to_numpy()
    shares = other.counts.reindex(column.counts.index, fill_value=0).to_numpy() / len(other.sample)
    anywhere = 1 / _range(np.concatenate([column.numbers, other.numbers]))
    together = max(_likelihood(counts, part * shares + (1 - part) * anywhere) for part in (0.1, 0.5, 0.9, 0.99))
    return together - _likelihood(counts, np.full(len(counts), 1 / _range(column.numbers)))


def _range(numbers: Array) -> float:
    """Estimate how many ids there could be."""
    are_integers = (np.abs(numbers) < 2**63).all() and (numbers == np.rint(numbers)).all()
    return float(np.ptp(numbers)) + 1 if are_integers else _POSSIBLE_TEXTS


def _likelihood(counts: Array, shares: Array) -> float:
    """Return the Dirichlet-multinomial log-likelihood of the counts under these shares, which allows for hubs."""
    expected = _CONCENTRATIONS * shares
    totals = scipy.special.gammaln(_CONCENTRATIONS) - scipy.special.gammaln(_CONCENTRATIONS + counts.sum())
    return float(
        ((scipy.special.gammaln(expected + counts) - scipy.special.gammaln(expected)).sum(axis=1) + totals[:, 0]).max()
    )


def _loop_weight(source: ColumnProfile, target: ColumnProfile) -> float:
    """Weigh the self-loops: unrelated columns are equal in some rows by chance, but most graphs have none."""
    loops = int((source.sample == target.sample).sum())
    by_chance = float(source.counts.mul(target.counts).sum()) / len(source.sample)
    if loops > 0.9 * len(source.sample):  # one is a copy of the other
        return -10.0 * _SAMPLE_ROWS
    if not loops:
        return float(np.logaddexp(by_chance + math.log(0.75), math.log(0.25)))
    shortfall = by_chance - loops + loops * math.log(loops / by_chance) if loops < by_chance else 0
    return float(np.logaddexp(shortfall + math.log(0.01), math.log(0.25)))
