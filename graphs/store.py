"""A temporal graph whose size follows its events, however many snapshots it has."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.graphs.randomness import node_keys
from spikeloom.kernels.compiling import kernel

NEVER = np.iinfo(np.int16).max
_BYTES_PER_NODE, _BYTES_PER_EVENT = 100, 120


class Neighbourhoods(NamedTuple):
    """The adjacency lists that the sampler reads, each ordered by (node, step, neighbour's key), without self-loops.

    `event_*` has every distinct (node, step, neighbour), and the step at which that neighbour comes again.
    `history_neighbour` has each neighbour once, at its first step.

    A run is the entries of one (node, step), and `run_start[run]` says where it begins in both lists.
    `runs` finds it with no search: each row holds one bit for each of 64 (node, step) pairs, set if the pair
    has a run, and the number of runs before them.
    """

    keys: Array
    first_step: Array
    runs: Array
    run_start: Array
    event_neighbour: Array
    event_repeat: Array
    history_neighbour: Array


@dataclass(frozen=True, eq=False)
class TemporalGraph:
    """Events as `[events]` arrays: `source` and `target` index `ids`, and `step` is the snapshot.

    An edge lasts `window` snapshots, or for ever if that is None. A node exists from its first event on.
    """

    ids: tuple[str, ...]
    source: Array
    target: Array
    step: Array
    snapshots: int
    window: int | None = None
    directed: bool = False

    @cached_property
    def keys(self) -> Array:
        return node_keys(self.ids)

    @cached_property
    def first_step(self) -> Array:
        first = np.full(len(self.ids), NEVER, np.int16)
        for end in (self.source, self.target):
            np.minimum.at(first, end, self.step.astype(np.int16))
        return first

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods:
        nodes = len(self.ids)
        by_key = np.argsort(self.keys, kind="stable").astype(np.int32)
        rank = np.argsort(by_key)
        links = self.source != self.target
        source, target, step = self.source[links], self.target[links], self.step[links]
        ends = [(source, target)] if self.directed else [(source, target), (target, source)]
        codes = _distinct(
            np.concatenate([(a.astype(np.int64) * self.snapshots + step) * nodes + rank[b] for a, b in ends])
        )
        start = np.searchsorted(codes, np.arange(nodes + 1) * (self.snapshots * nodes))
        neighbour = by_key[codes % nodes]
        event_step = (codes // nodes % self.snapshots).astype(np.int16)
        repeat, is_first = np.full(len(codes), NEVER, np.int16), np.ones(len(codes), bool)
        _link_repeats(start, neighbour, event_step, np.full(nodes, -1), repeat, is_first)
        pairs = codes // nodes
        begins = np.flatnonzero(np.diff(pairs, prepend=-1, append=-2))
        run_start = np.stack([begins, np.concatenate([[0], np.cumsum(is_first)])[begins]], 1).astype(np.uint32)
        runs = _run_index(pairs[begins[:-1]], nodes * self.snapshots)
        # The sampler reads one entry past a node's, so each list ends in a spare one.
        events, history = (np.append(listed, np.int32(0)) for listed in (neighbour, neighbour[is_first]))
        return Neighbourhoods(self.keys, self.first_step, runs, run_start, events, repeat, history)

    @cached_property
    def links(self) -> scipy.sparse.csr_matrix:
        """The adjacency matrix, with ones for each node itself and every neighbour that it ever has."""
        one_way = scipy.sparse.csr_matrix(
            (np.ones(len(self.source), bool), (self.source, self.target)), (len(self.ids),) * 2
        )
        links = (one_way if self.directed else one_way + one_way.T) + scipy.sparse.identity(len(self.ids), bool)
        return links.astype(np.int32).sorted_indices()

    def adjacency(self, step: int, nodes: Array) -> tuple[Array, Array]:
        """Return the nodes' adjacency lists at `step`, as offsets and neighbours.

        A neighbour comes once for each event in either direction.
        """
        return self._present(self._by_neighbour[1], step, nodes)

    def ages(self, step: int, nodes: Array) -> Array:
        """Return the age in snapshots of each entry of `adjacency`'s list."""
        return step - self._present(self._by_neighbour[2].astype(np.int32), step, nodes)[1]

    def _present(self, values: Array, step: int, nodes: Array) -> tuple[Array, Array]:
        start, _, event_step = self._by_neighbour
        starts, listed = np.zeros(len(nodes) + 1, np.int64), np.empty(np.diff(start)[nodes].sum(), np.int32)
        earliest = step + 1 - (self.window or self.snapshots)
        _list_present(start, values, event_step, earliest, step, nodes, starts, listed)
        return starts, listed[: starts[-1]]

    @cached_property
    def _by_neighbour(self) -> tuple[Array, Array, Array]:
        """Where each node's events start, and their neighbours and steps, in that order."""
        nodes, links = len(self.ids), self.source != self.target
        source, target, step = self.source[links], self.target[links], self.step[links]
        ends = (source, target), (target, source)
        codes = np.concatenate([(a.astype(np.int64) * nodes + b) * self.snapshots + step for a, b in ends])
        codes.sort()
        start = np.searchsorted(codes, np.arange(nodes + 1) * (nodes * self.snapshots))
        return start, (codes // self.snapshots % nodes).astype(np.int32), (codes % self.snapshots).astype(np.int16)

    def with_events(self, ids: tuple[str, ...], source: Array, target: Array, step: Array) -> "TemporalGraph":
        """Return a graph under the same rules, with these events made distinct and put in one order."""
        nodes = len(ids)
        codes = _distinct(event_codes(replace(self, ids=ids, source=source, target=target, step=step)))
        events = codes // nodes % nodes, codes % nodes
        source, target = (end.astype(np.int32) for end in events)
        step = (codes // nodes // nodes).astype(np.int16)
        return TemporalGraph(ids, source, target, step, self.snapshots, self.window, self.directed)

    def without(self, hidden: Array) -> "TemporalGraph":
        """Return the same nodes, less every event that touches one of `hidden`."""
        kept = ~(np.isin(self.source, hidden) | np.isin(self.target, hidden))
        return self.with_events(self.ids, self.source[kept], self.target[kept], self.step[kept])


def event_codes(events: TemporalGraph) -> Array:
    """Return one number for each event, which orders them by snapshot, source and target."""
    nodes = len(events.ids)
    codes: Array = (events.step.astype(np.int64) * nodes + events.source) * nodes + events.target
    return codes


def require_graph_memory(nodes: int, events: int) -> None:
    """Refuse a graph that cannot fit in memory. Building the lists of neighbours takes the most."""
    needed = _BYTES_PER_NODE * nodes + _BYTES_PER_EVENT * events
    require_memory(needed, f"a graph of {nodes:,} nodes and {events:,} events", "use a part of it, or a larger machine")


def _distinct(codes: Array) -> Array:
    codes.sort()  # several times faster than np.unique, which hashes
    return np.concatenate([codes[:1], codes[1:][codes[1:] != codes[:-1]]])


def _run_index(pairs: Array, count: int) -> Array:
    index = np.zeros((count // 64 + 1, 2), np.uint64)
    np.add.at(index[:, 0], pairs >> 6, np.uint64(1) << (pairs & 63).astype(np.uint64))
    index[:, 1] = np.searchsorted(pairs, np.arange(len(index)) * 64)
    return index


@kernel
def _link_repeats(
    start: Array, neighbour: Array, step: Array, last_seen: Array, repeat: Array, is_first: Array
) -> None:
    for node in range(len(start) - 1):
        for event in range(start[node], start[node + 1]):
            earlier = last_seen[neighbour[event]]
            if earlier >= start[node]:
                repeat[earlier] = step[event]
                is_first[event] = False
            last_seen[neighbour[event]] = event


@kernel
def _list_present(
    start: Array, values: Array, step: Array, first: int, last: int, nodes: Array, starts: Array, listed: Array
) -> None:
    count = 0
    for place, node in enumerate(nodes):
        for event in range(start[node], start[node + 1]):
            if first <= step[event] <= last:
                listed[count] = values[event]
                count += 1
        starts[place + 1] = count
