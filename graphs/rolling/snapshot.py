"""The graph as it stands at one snapshot."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.graphs.edge_coding import VALUE_UNIT, WEIGHT
from spikeloom.graphs.history import EdgeHistory


class SnapshotSize(NamedTuple):
    """The size of one snapshot. `links` counts each pair of neighbours in both directions."""

    nodes: int
    links: int
    events: int


class Snapshot:
    """One snapshot's nodes and events, without self-loops.

    Its nodes are those that exist, counted in the order of `present`.

    Attributes:
        source: `[events]`, of those that have come and still last. So are `target`, `ages`, `counts` and `values`.
    """

    def __init__(self, history: EdgeHistory, step: int) -> None:
        events = history.events
        self.directed = events.directed
        is_present = events.first_step <= step
        self.present = np.flatnonzero(is_present)
        self.keys = events.keys[self.present]
        lasting = _lasting(history, step)
        is_link = events.source[lasting] != events.target[lasting]
        place = is_present.cumsum(dtype=np.int32) - 1
        self.source = place[events.source[lasting][is_link]]
        self.target = place[events.target[lasting][is_link]]
        self.ages = step - events.step[lasting][is_link]
        self.counts = history.counts[lasting][is_link]
        self.values = history.values[lasting][is_link]

    def __len__(self) -> int:
        return len(self.present)

    @cached_property
    def plain_links(self) -> scipy.sparse.csr_matrix:
        """The symmetric adjacency matrix.

        Each snapshot in which two nodes have events adds log2(1 + their number) to their link.
        """
        return self._symmetric(self._strengths())

    def links(self, fading: float, is_weighted: bool) -> scipy.sparse.csr_matrix:
        """Return `plain_links` times (1 + age)^-fading, and if it `is_weighted` times the events' mean weight."""
        if not fading and not is_weighted:
            return self.plain_links
        strengths = self._faded(fading)
        if is_weighted:
            strengths *= self.values[:, WEIGHT] / (VALUE_UNIT * self.counts)
        return self._symmetric(strengths)

    def recent_shares(self, snapshots: int, fading: float) -> Array:
        """Return the share of each node's links that comes from so many last snapshots; 1 if it has no link."""
        strengths = self._faded(fading)
        whole, older = (np.sum(self.totals(part), 0) for part in (strengths, strengths * (self.ages >= snapshots)))
        shares: Array = (1 - older / np.where(whole, whole, 1)).astype(np.float32)
        return shares

    def totals(self, amounts: Array) -> list[Array]:
        """Sum `amounts` over each node's events.

        A directed graph has two sums: for those sent, and for those received.
        """
        sent, received = (np.bincount(end, amounts, len(self)) for end in (self.source, self.target))
        return [sent, received] if self.directed else [sent + received]

    def _faded(self, fading: float) -> Array:
        strengths: Array = self._strengths() * (1 + self.ages).astype(np.float32) ** -fading
        return strengths

    def _strengths(self) -> Array:
        strengths: Array = np.log2(1 + self.counts, dtype=np.float32)
        return strengths

    def _symmetric(self, strengths: Array) -> scipy.sparse.csr_matrix:
        one_way = scipy.sparse.csr_matrix((strengths, (self.source, self.target)), (len(self),) * 2)
        return one_way + one_way.T


def snapshot_sizes(history: EdgeHistory, first: int) -> list[SnapshotSize]:
    """Return the size of each snapshot from `first` on. Where edges disappear, `links` is an upper bound."""
    events = history.events
    lower = np.minimum(events.source, events.target).astype(np.int64)
    pairs = lower * len(events.ids) + np.maximum(events.source, events.target)
    first_rows = np.unique(pairs, return_index=True)[1]
    pairs_so_far = np.bincount(events.step[first_rows], minlength=history.snapshots).cumsum()
    sizes = []
    for step in range(first, history.snapshots):
        lasting = _lasting(history, step)
        count = lasting.stop - lasting.start
        nodes = int(np.count_nonzero(events.first_step <= step))
        sizes.append(SnapshotSize(nodes, 2 * min(int(pairs_so_far[step]), count), count))
    return sizes


def _lasting(history: EdgeHistory, step: int) -> slice:
    earliest = max(step + 1 - (history.events.window or history.snapshots), 0)
    return slice(history.rows_before(earliest), history.rows_before(step + 1))
