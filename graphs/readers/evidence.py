"""Which two columns hold the nodes, where no name says: two node columns share their values, and a time does not."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.graphs.readers.layout import is_value
from spikeloom.graphs.readers.table import distinct_text, texts
from spikeloom.graphs.readers.times import is_date

FEW_ROWS = 8  # fewer fall into any pattern by chance

_SAMPLE_ROWS = 5_000
_SEARCHED_ROWS = 200_000
_LEAST_SHARING = 0.2
_CLEAR_ODDS = 4


class ColumnProfile:
    """What one column looks like, mostly from evenly spaced rows."""

    def __init__(self, position: int, cells: Array) -> None:
        self.position = position
        self.cells = cells
        self.spaced = cells[:: len(cells) // _SAMPLE_ROWS + 1]
        self.sample = texts(self.spaced)
        some = [text for text in self.sample[:: len(self.sample) // 9 + 1] if text]
        self.holds_dates = 2 * sum(map(is_date, some)) > len(some)
        self.holds_values = self.holds_dates or 2 * sum(map(is_value, some)) > len(some)
        pointed = pd.Series(self.sample, dtype=object).str.replace(",", ".")
        self.numbers = pd.to_numeric(pointed, errors="coerce").to_numpy(dtype=np.float64)

    @cached_property
    def distinct(self) -> Array:
        return distinct_text(self.cells[:: len(self.cells) // _SEARCHED_ROWS + 1])[1]

    @property
    def holds_text(self) -> bool:
        return bool(np.isnan(self.numbers).mean() > 0.5) and not self.holds_dates

    @property
    def holds_unix_times(self) -> bool:
        return bool((self.numbers >= 10**8).all())

    @property
    def is_ascending(self) -> bool:
        numbers = self.numbers
        return len(numbers) > 3 and bool((numbers[1:] >= numbers[:-1]).all() and numbers[-1] > numbers[0])

    @property
    def unlike_ids(self) -> int:
        """2 for fractions or Unix times, 1 for numbers in ascending order, and otherwise 0."""
        if self.holds_unix_times or (np.modf(self.numbers)[0] > 0).any():
            return 2
        return 1 if self.is_ascending else 0

    def share_found_in(self, other: "ColumnProfile") -> float:
        if self.cells.dtype.kind in "iu" and other.cells.dtype.kind in "iu":
            found = other.cells[pd.Index(other.cells).isin(self.spaced)]
            return float(pd.Index(self.spaced).isin(found).mean())
        return float(pd.Index(self.sample, dtype=object).isin(other.distinct).mean())


class ColumnPair:
    """Two columns, as the possible ends of the edges."""

    def __init__(self, first: ColumnProfile, second: ColumnProfile) -> None:
        self.members = (first, second)
        self.positions = (first.position, second.position)
        self.sample = np.concatenate([first.sample, second.sample])
        self.loops = float(np.mean(first.sample == second.sample))

    @cached_property
    def sharing(self) -> float:
        """The share of rows whose value also occurs in the other column, for the column where that is less."""
        first, second = self.members
        if self.loops > 0.5:  # one is a copy of the other
            return 0.0
        return min(first.share_found_in(second), second.share_found_in(first))

    @property
    def odds(self) -> float:
        return (self.sharing + 0.05) / (1.05 - self.sharing)

    @property
    def avoids_loops(self) -> bool:
        """Unrelated columns would be equal in several rows by chance, and these never are."""
        first, second = (pd.Series(member.sample, dtype=object).value_counts() for member in self.members)
        by_chance = first.mul(second).sum() / first.sum()
        return self.loops == 0 and by_chance >= 4

    def describes(self, ends: "ColumnPair") -> bool:
        """Whether these columns give each node of `ends` one value, which several nodes have, such as its class."""
        if set(self.positions) & set(ends.positions):
            return False
        nodes = len(set(ends.sample))
        combinations = len(set(zip(ends.sample, self.sample, strict=True)))
        recurs = len(ends.sample) - nodes >= 4
        return recurs and combinations == nodes and 1 < len(set(self.sample)) < nodes and self.is_one_vocabulary

    @property
    def is_one_vocabulary(self) -> bool:
        return bool(set(self.members[0].sample) & set(self.members[1].sample))


def possible_ends(
    profiles: Sequence[ColumnProfile], usual: tuple[int, ...], named: int | None
) -> list[tuple[int, int]]:
    """The pairs of columns that the evidence leaves open, likeliest first. One pair means that it decides.

    Args:
        usual: The pair to expect, which needs less evidence than another.
        named: A column that is known to be one end.
    """
    undated = [profile for profile in profiles if not profile.holds_dates]
    pairs = [ColumnPair(*two) for two in itertools.combinations(undated, 2)]
    pairs = [pair for pair in pairs if named is None or named in pair.positions]
    if len(pairs) > 1:
        pairs = [pair for pair in pairs if not any(_describes_either_way(pair, ends) for ends in pairs)]
    if len(pairs) < 2:
        return [pair.positions for pair in pairs]

    def others(pair: ColumnPair) -> list[ColumnProfile]:
        return [profile for profile in undated if profile not in pair.members]

    pairs.sort(key=lambda pair: -pair.sharing)
    expected = [pair for pair in pairs if pair.positions == usual]
    if pairs[0].sharing < _LEAST_SHARING:
        open_pairs = [pair for pair in pairs if _fits_without_sharing(pair, others(pair), pair in expected)]
        if expected and expected[0] in open_pairs:
            return [expected[0].positions]
        return [pair.positions for pair in (open_pairs if len(open_pairs) == 1 else pairs)]

    open_pairs = _sharing_most(pairs)
    if len(open_pairs) > 1:
        if expected and expected[0] in open_pairs and _breaks_tie(expected[0], open_pairs, others(expected[0])):
            return [expected[0].positions]
    elif not _is_convincing(open_pairs[0], others(open_pairs[0]), open_pairs == expected):
        open_pairs += [pair for pair in expected if pair not in open_pairs] or pairs[1:3]
    return [pair.positions for pair in open_pairs]


def _describes_either_way(pair: ColumnPair, ends: ColumnPair) -> bool:
    return pair.describes(ends) or ColumnPair(*pair.members[::-1]).describes(ends)


def _sharing_most(pairs: list[ColumnPair]) -> list[ColumnPair]:
    """The first pair, which shares most, and its rivals. Small times share with node numbers too, but make loops."""
    best = pairs[0]

    def is_rival(pair: ColumnPair) -> bool:
        has_fewer_loops = pair.loops == 0 < best.loops and pair.sharing >= _LEAST_SHARING
        return has_fewer_loops or _CLEAR_ODDS * pair.odds > best.odds

    rivals = [pair for pair in pairs if pair.sharing and is_rival(pair)]
    loopless = [pair for pair in rivals if pair.loops == 0]
    return loopless if len(loopless) == 1 and loopless[0].avoids_loops else rivals


def _breaks_tie(usual: ColumnPair, tied: list[ColumnPair], others: list[ColumnProfile]) -> bool:
    """The usual pair needs two of three signs: it shares most, it has no loops, and it leaves a sorted column."""
    shares_most = usual is tied[0]
    has_no_loops = usual.loops == 0
    is_only_loopless = has_no_loops and all(pair.loops > 0 for pair in tied if pair is not usual)
    leaves_the_sorted = any(other.is_ascending for other in others) and not usual.members[0].is_ascending
    return (shares_most and is_only_loopless) or (leaves_the_sorted and (shares_most or has_no_loops))


def _is_convincing(pair: ColumnPair, others: list[ColumnProfile], is_usual: bool) -> bool:
    """Two kinds of node share nothing, while a rating and a month, or an item and a small time, may."""
    size = max(len(member.distinct) for member in pair.members)
    richer = [other for other in others if other.unlike_ids < 2 and len(other.distinct) > size]
    if len(richer) > 1 and not pair.avoids_loops:
        return is_usual and not any(other.holds_text for other in richer)
    if is_usual or pair.avoids_loops or all(member.holds_text for member in pair.members):
        return True
    if all(other.unlike_ids == 2 for other in others) and not any(member.unlike_ids == 2 for member in pair.members):
        return pair.loops == 0 or any(other.is_ascending for other in others) or pair.sharing > 0.9
    if any(other.is_ascending for other in others):
        return pair.sharing > (0.5 if pair.loops == 0 else 0.9)
    is_plain = pair.loops == 0 and not any(member.is_ascending for member in pair.members)
    return is_plain and pair.sharing > 0.5 and len(pair.members[0].sample) >= FEW_ROWS


def _fits_without_sharing(pair: ColumnPair, others: list[ColumnProfile], is_usual: bool) -> bool:
    """As in a bipartite graph: the ends are what is left once the other columns are known for times or weights."""
    own = max(member.unlike_ids for member in pair.members)
    theirs = max(other.unlike_ids for other in others)
    is_text = all(member.holds_text for member in pair.members)
    if not is_usual:
        are_marked = all(other.unlike_ids > own for other in others)
        return are_marked and (is_text or (theirs == 2 and all(other.is_ascending for other in others)))
    if is_text or theirs >= max(own, 1):
        return True
    fewer, more = sorted(len(member.distinct) for member in pair.members)
    is_sparse_graph = (
        pair.sharing > 0
        and more < 2 * fewer
        and not any(ColumnPair(pair.members[1], other).sharing for other in others)
    )
    return is_sparse_graph or all(len(other.distinct) <= max(fewer // 3, 1) for other in others)
