"""Sampling a tree of neighbours around each node at every step."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.extending import intrinsic

from spikeloom.base.arrays import Array
from spikeloom.base.threads import in_ranges
from spikeloom.graphs.randomness import below, mix
from spikeloom.graphs.store import Neighbourhoods, TemporalGraph
from spikeloom.kernels.compiling import as_int, kernel, routine, subroutine

_ROOTS_PER_TASK = 1_024
_BUILDING = threading.Lock()
_unsigned = np.uint64  # spares an index the check for counting from the end
_Moment = tuple[Neighbourhoods, int, int, Array]  # the lists, their snapshots, the one at hand, and scratch


def hop_starts(fanouts: Sequence[int]) -> list[int]:
    """Return the first slot of each hop, then the number of slots. The root is hop 0."""
    sizes = [math.prod(fanouts[:hop]) for hop in range(len(fanouts) + 1)]
    return [sum(sizes[:hop]) for hop in range(len(sizes) + 1)]


def old_neighbours(fanouts: Sequence[int], history_share: float, snapshots: int) -> list[int]:
    """Return how many of each hop's children come from the graph so far."""
    share = 1.0 if snapshots == 1 else history_share
    return [max(int(fanout * share), 1) if share else 0 for fanout in fanouts]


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
    """Sample the nodes of each root's tree, `[steps, roots, slots]`, hop after hop. In memory the roots come first.

    Of a slot's children, the first come from the graph so far and the rest from the edges new at the step.
    Uniform sampling picks distinct nodes among a node and its neighbours, and repeats some only once all are
    taken. A walk takes the nodes that it visits. A graph of one snapshot is resampled at every step.
    """
    starts, from_history = hop_starts(fanouts), old_neighbours(fanouts, history_share, graph.snapshots)
    trees = np.empty((len(roots), steps, starts[-1]), np.int32)
    hops = np.array([starts[:-2], starts[1:-1], fanouts, from_history], np.int64).T.copy()
    with _BUILDING:  # or every thread would build its own
        roots, lists = np.ascontiguousarray(roots, np.int64), graph.neighbourhoods
    rules = graph.snapshots, graph.window or 0, walk, seed

    def sample(first: int, last: int) -> None:
        scratch = np.empty(len(graph.ids) + 1 if graph.window else 0, np.int32)
        _sample(lists, *rules, hops, roots, first, last, scratch, trees)

    in_ranges(sample, len(roots), _ROOTS_PER_TASK)
    return trees.swapaxes(0, 1)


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
    steps = trees.shape[1]
    for position in range(first, last):
        root, history = roots[position], trees[position]
        born = steps if lists.first_step[root] >= snapshots else as_int(lists.first_step[root])
        for step in range(steps):
            for slot in range(trees.shape[2] if step < born else 1):
                history[step, slot] = root
        key = mix(lists.keys[root], seed)
        for hop in range(len(hops)):  # steps go inside, so that their reads from memory overlap
            parents, children, fanout, old = hops[hop, 0], hops[hop, 1], hops[hop, 2], hops[hop, 3]
            if fanout == 2 and old == 1 and not (walk or window):
                _draw_pairs(lists, snapshots, key, history, born, parents, children)
                continue
            for step in range(born, steps):
                snapshot, tree, bits = min(step, snapshots - 1), history[step], mix(key, step)
                for parent in range(children - parents):
                    node, slot = as_int(tree[parents + parent]), children + parent * fanout
                    at = lists, snapshots, snapshot, scratch
                    _draw(at, window, walk, node, bits, tree, slot, slot + old)
                    _draw(at, 1, walk, node, bits, tree, slot + old, slot + fanout)


@routine
def _draw_pairs(
    lists: Neighbourhoods, snapshots: int, key: np.uint64, trees: Array, born: int, first: int, last: int
) -> None:
    """Do the work of `_draw` for the usual outermost hop, of one old and one new neighbour each.

    That hop holds most of a tree.

    Three short passes keep many reads from memory under way. The slots hold what one pass leaves for the next.
    """
    runs, run_start, one = lists.runs, lists.run_start, _unsigned(1)
    for phase in range(3):
        for step in range(born, len(trees)):
            snapshot, tree, bits = min(step, snapshots - 1), trees[step], mix(key, step)
            for parent in range(first, last):
                node, slot = as_int(tree[_unsigned(parent)]), last + 2 * (parent - first)
                old, new, pair = _unsigned(slot), _unsigned(slot + 1), node * snapshots + snapshot
                if phase == 0:
                    tree[old], tree[new] = _runs_before(runs, node * snapshots), _runs_before(runs, pair)
                elif phase == 1:
                    now = _unsigned(tree[new])
                    after = now + (runs[_unsigned(pair >> 6), 0] >> _unsigned(pair & 63) & one)
                    tree[old] = _place(run_start[_unsigned(tree[old]), one], run_start[after, one], mix(bits, slot))
                    tree[new] = _place(run_start[now, 0], run_start[after, 0], mix(bits, slot + 1))
                else:
                    tree[old] = _pick(lists.history_neighbour, 0, tree[old], node)
                    tree[new] = _pick(lists.event_neighbour, 0, tree[new], node)


@subroutine
def _place(low: int, high: int, bits: np.uint64) -> int:
    """Return one past a random place from `low` to below `high`, or as likely 0."""
    choice = below(bits, as_int(high) - as_int(low) + 1)
    place: int = (as_int(low) + choice) & -choice >> 63
    return place


@subroutine
def _pick(listed: Array, low: int, choice: int, node: int) -> int:
    """Return the chosen neighbour, or for choice 0 the node itself.

    This is arithmetic, as the processor could not predict a branch.
    """
    is_self = np.int64(choice == 0)
    neighbour = listed[_unsigned(low + choice - 1 + is_self)]
    picked: int = neighbour + is_self * (node - neighbour)
    return picked


@subroutine
def _draw(at: _Moment, window: int, walk: bool, node: int, bits: np.uint64, tree: Array, start: int, stop: int) -> None:
    """Fill `tree[start:stop]` from the neighbours of the last `window` snapshots, or of all if that is 0."""
    lists, scratch = at[0], at[3]
    listed = lists.history_neighbour if window == 0 else lists.event_neighbour if window == 1 else scratch
    if walk:
        for slot in range(start, stop):
            low, high = _find_neighbours(at, node, window)
            node = tree[slot] = as_int(listed[low + below(mix(bits, slot), high - low)]) if high > low else node
    elif start < stop:
        low, high = _find_neighbours(at, node, window)
        _choose(high - low + 1, bits, tree, start, stop)
        for slot in range(start, stop):
            tree[_unsigned(slot)] = _pick(listed, low, tree[_unsigned(slot)], node)


@subroutine
def _choose(choices: int, bits: np.uint64, tree: Array, start: int, stop: int) -> None:
    """Fill `tree[start:stop]` with numbers below `choices`; they repeat only if there are too few."""
    count = stop - start
    if count == 1:
        tree[_unsigned(start)] = below(mix(bits, start), choices)
        return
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


@subroutine
def _find_neighbours(at: _Moment, node: int, window: int) -> tuple[int, int]:
    """Find where a node's distinct neighbours lie: in the history list, the event list (window 1) or the scratch."""
    lists, snapshots, snapshot, scratch = at
    first = _runs_before(lists.runs, node * snapshots + (max(snapshot + 1 - window, 0) if window else 0))
    last = _runs_before(lists.runs, node * snapshots + snapshot + 1)
    start, end = lists.run_start[first, _unsigned(window == 0)], lists.run_start[last, _unsigned(window == 0)]
    if window <= 1:
        return as_int(start), as_int(end)
    count = 0
    for event in range(start, end):
        if lists.event_repeat[event] > snapshot:
            scratch[count] = lists.event_neighbour[event]
            count += 1
    return 0, count


@subroutine
def _runs_before(runs: Array, pair: int) -> np.uint64:
    word, earlier = _unsigned(pair >> 6), (_unsigned(1) << _unsigned(pair & 63)) - _unsigned(1)
    total: np.uint64 = runs[word, 1] + _count_bits(runs[word, 0] & earlier)
    return total


@intrinsic  # type: ignore[untyped-decorator]
def _count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])
