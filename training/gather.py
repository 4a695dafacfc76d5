"""Gathering the first layer's inputs for the fused path, leaving out slots whose nodes do not exist yet."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel
from spikeloom.sim.host import Source, pool, prefetch_rows
from spikeloom.sim.lanes import LANES, convert, padded, store


def gather_live(
    source: Source, trees: Array, first: int, first_child: int, fanout: int, takes_max: bool
) -> tuple[Array, Array, Array]:
    """For the hop whose slots start at `first`: own features, pooled children, and `[rows, steps]` places."""
    place = np.empty((trees.shape[1] * (first_child - first), len(trees)), np.int32)
    own, pooled = np.empty((2, place.size, padded(source.features.shape[2])), np.float32)
    count = _gather(source.features, source.is_live, trees, first, first_child, fanout, takes_max, own, pooled, place)
    return own[:count], pooled[:count], place


@kernel
def _gather(
    features: Array,
    is_live: Array,
    trees: Array,
    first: int,
    first_child: int,
    fanout: int,
    takes_max: bool,
    own: Array,
    pooled: Array,
    place: Array,
) -> int:
    count = 0
    for row in range(len(place)):
        tree, slot = divmod(row, first_child - first)
        for step in range(len(trees)):
            snapshot = min(step, len(features) - 1)
            node = trees[step, tree, first + slot : first + slot + 1]
            children = trees[step, tree, first_child + slot * fanout : first_child + (slot + 1) * fanout]
            live = is_live[snapshot, node[0]]
            for child in range(fanout):
                live = live or is_live[snapshot, children[child]]
            if live and step + 1 < len(trees):
                later = trees[step + 1, tree, first_child + slot * fanout : first_child + (slot + 1) * fanout]
                prefetch_rows(features, min(step + 1, len(features) - 1), later)
            place[row, step] = count if live else -1
            for at in range(0, own.shape[1] if live else 0, LANES):
                store(own, (count, at), convert(pool(features, snapshot, node, at, False), np.float32))
                store(pooled, (count, at), convert(pool(features, snapshot, children, at, takes_max), np.float32))
            count += live
    return count
