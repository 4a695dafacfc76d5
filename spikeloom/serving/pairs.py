"""The pairs that have occurred in a stream, exactly, so that `top` can leave out a source's targets."""

import numpy as np

from spikeloom.base.arrays import Array, distinct
from spikeloom.base.errors import InputError
from spikeloom.graphs.events.log import Events, pair_keys

MAX_PAIRS_FOR_A_NODE = 300  # on average, at 8 bytes each
_MAX_BATCHES, _LEAST_EVENTS = 4_096, 65_536  # that wait to be merged


class Pairs:
    """A set of pairs of a source and a target. It is given up once it outgrows its share of each node's memory.

    Args:
        pairs: Sorted and distinct, as `Events.pairs` writes them; or None if they are not known.
    """

    def __init__(self, pairs: Array | None) -> None:
        self._pairs = pairs
        self._ends: list[tuple[Array, Array]] = []
        self._waiting = self._nodes = 0

    def add(self, events: Events, nodes: int) -> None:
        """Add the events' pairs. The stream now has so many `nodes`."""
        if self._pairs is not None:
            self._ends.append((events.source, events.target))
            self._waiting += len(events.source)
            self._nodes = nodes
            if len(self._ends) > _MAX_BATCHES:
                self._ends = [self._joined()]
            if self._waiting > max(len(self._pairs), _LEAST_EVENTS):
                self.merged()

    def merged(self) -> Array | None:
        """Return all pairs, as the constructor takes them."""
        if self._ends and self._pairs is not None:
            new = distinct(pair_keys(*self._joined()))
            new = new[np.searchsorted(self._pairs, new) == np.searchsorted(self._pairs, new, "right")]
            is_small = len(self._pairs) + len(new) <= MAX_PAIRS_FOR_A_NODE * self._nodes
            self._pairs = np.insert(self._pairs, np.searchsorted(self._pairs, new), new) if is_small else None
            self._ends, self._waiting = [], 0
        return self._pairs

    def targets(self, source: int) -> Array:
        """Return the nodes that the source has sent an event."""
        if len(self._ends) > 16:
            self.merged()
        if self._pairs is None:
            raise InputError(
                "exclude_seen needs all of the stream's pairs, and it does not keep them: they are above the limit of "
                f"{MAX_PAIRS_FOR_A_NODE} for each node, or its state began without them. Filter the top targets instead"
            )
        first, last = np.searchsorted(self._pairs, [source << 32, source + 1 << 32])
        waiting = (targets[sources == source] for sources, targets in self._ends)
        return np.concatenate([self._pairs[first:last] & 0xFFFF_FFFF, *waiting])

    def forget(self, nodes: Array) -> None:
        if (pairs := self.merged()) is not None:
            self._pairs = pairs[~np.isin([pairs >> 32, pairs & 0xFFFF_FFFF], nodes).any(0)]

    def _joined(self) -> tuple[Array, Array]:
        sources, targets = map(np.concatenate, zip(*self._ends, strict=True))
        return sources, targets
