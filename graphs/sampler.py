"""Sampling a tree of neighbours around each node at every step."""

import math
from collections.abc import Sequence

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel, subroutine
from spikeloom.base.threads import in_ranges
from spikeloom.graphs.randomness import below, mix
from spikeloom.graphs.store import Neighbourhoods, TemporalGraph

_ROOTS_PER_TASK = 256


def hop_starts(fanouts: Sequence[int]) -> list[int]:
    """The first slot of each hop, then the number of slots. The root is hop 0."""
    sizes = [math.prod(fanouts[:hop]) for hop in range(len(fanouts) + 1)]
    return [sum(sizes[:hop]) for hop in range(len(sizes) + 1)]


def sample_trees(
    graph: TemporalGraph,
    roots: Array,
    *,
    steps: int,
    fanouts: Sequence[int],
    history_share: float,
    walk: bool,
    seed: int,
) -> Array:
    """Nodes of each root's tree, `[steps, roots, slots]`, hop after hop.

    Of a slot's children, the first come from the graph so far and the rest from the edges new at the step.
    Uniform sampling picks distinct nodes among a node and its neighbours, and repeats some only once all are
    taken. A walk takes the nodes that it visits. A graph of one snapshot is resampled at every step.
    """
    share = 1.0 if graph.snapshots == 1 else history_share
    from_history = [max(int(fanout * share), 1) if share else 0 for fanout in fanouts]
    starts = hop_starts(fanouts)
    trees = np.empty((steps, len(roots), starts[-1]), np.int32)
    hops = np.array([starts[:-2], starts[1:-1], fanouts, from_history], np.int64).T.copy()
    roots, lists = np.ascontiguousarray(roots, np.int64), graph.neighbourhoods
    rules = graph.snapshots, graph.window or 0, walk, seed

    def sample(first: int, last: int) -> None:
        scratch = np.empty(len(graph.ids) if graph.window else 0, np.int32)
        _sample(lists, *rules, hops, roots, first, last, scratch, trees)

    in_ranges(sample, len(roots), _ROOTS_PER_TASK)
    return trees


@kernel
def _sample(
    lists: Neighbourhoods,
    snapshots: int,
    window: int,
    walk: bool,
    seed: int,
    hops: Array,
    roots: Array,
    first: int,
    last: int,
    scratch: Array,
    trees: Array,
) -> None:
    for position in range(first, last):
        root = roots[position]
        for step in range(len(trees)):
            snapshot, tree = min(step, snapshots - 1), trees[step, position]
            for slot in range(len(tree)):
                tree[slot] = root
            if lists.first_step[root] > snapshot:
                continue
            bits = mix(mix(lists.keys[root], seed), step)
            for hop in range(len(hops)):
                parents, children, fanout, old = hops[hop, 0], hops[hop, 1], hops[hop, 2], hops[hop, 3]
                for draw in range(2 * (children - parents)):
                    parent, is_new = draw >> 1, draw & 1
                    node, slot = np.int64(tree[parents + parent]), children + parent * fanout
                    start, stop = (slot + old, slot + fanout) if is_new else (slot, slot + old)
                    while start < stop:
                        span = 1 if is_new else window
                        low, high = _find_neighbours(lists, node, snapshot, span, scratch)
                        listed = lists.event_neighbour if span == 1 else scratch
                        neighbours = (listed if span else lists.history_neighbour)[low:high]
                        if not walk:
                            _choose(neighbours, node, bits, tree, start, stop)
                            break
                        if len(neighbours):
                            node = np.int64(neighbours[below(mix(bits, start), len(neighbours))])
                        tree[start] = node
                        start += 1


@subroutine
def _choose(neighbours: Array, node: int, bits: np.uint64, tree: Array, start: int, stop: int) -> None:
    """Fill `tree[start:stop]` from a node and its neighbours."""
    choices, count = len(neighbours) + 1, stop - start
    for taken in range(count):
        if choices <= count:
            choice = taken if taken < choices else below(mix(bits, start + taken), choices)
        else:  # Floyd's way to draw without replacement
            newest = choices - count + taken
            choice = below(mix(bits, start + taken), newest + 1)
            for earlier in range(start, start + taken):
                if tree[earlier] == choice:
                    choice = newest
        tree[start + taken] = choice
    for place in range(start, stop):
        tree[place] = neighbours[tree[place] - 1] if tree[place] else node


@subroutine
def _find_neighbours(
    lists: Neighbourhoods, node: int, snapshot: int, window: int, scratch: Array
) -> tuple[int, int]:
    """Where the distinct neighbours of the last `window` snapshots lie, or of all so far if that is 0.

    The range is in the history list for 0, in the event list for 1, and otherwise in `scratch`.
    """
    if window == 0:
        start, end = lists.history_start[node], lists.history_start[node + 1]
        return start, _after(lists.history_step, start, end, snapshot)
    end = _after(lists.event_step, lists.event_start[node], lists.event_start[node + 1], snapshot)
    start = _after(lists.event_step, lists.event_start[node], end, snapshot - window)
    if window == 1:
        return start, end
    count = 0
    for event in range(start, end):
        if lists.event_repeat[event] > snapshot:
            scratch[count] = lists.event_neighbour[event]
            count += 1
    return 0, count


@subroutine
def _after(steps: Array, start: int, end: int, step: int) -> int:
    """The first position in [start, end] whose step is later than `step`."""
    while start < end:
        middle = (start + end) >> 1
        later = steps[np.uint64(middle)] > step
        start, end = (start if later else middle + 1), (middle if later else end)
    return start
