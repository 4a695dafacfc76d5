"""Gathering the first layer's inputs for the fused path, leaving out slots whose nodes do not exist yet."""

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel


def gather_live(
    features: Array, is_live: Array, trees: Array, first: int, first_child: int, fanout: int, takes_max: bool
) -> tuple[Array, Array, Array]:
    """For the hop whose slots start at `first`: own features, pooled children, and `[rows, steps]` places."""
    place = np.empty((trees.shape[1] * (first_child - first), len(trees)), np.int32)
    own, pooled = np.empty((2, place.size, features.shape[2]), np.float32)
    count = _gather(features, is_live, trees, first, first_child, fanout, takes_max, own, pooled, place)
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
            node, children = trees[step, tree, first + slot], trees[step, tree, first_child + slot * fanout :]
            live = is_live[snapshot, node]
            for child in range(fanout):
                live = live or is_live[snapshot, children[child]]
            place[row, step] = count if live else -1
            if not live:
                continue
            table, own_row, pooled_row = features[snapshot], own[count], pooled[count]
            count += 1
            for channel in range(len(own_row)):
                own_row[channel], pooled_row[channel] = table[node, channel], table[children[0], channel]
            for child in range(1, fanout):
                vector = table[children[child]]
                for channel in range(len(vector)):
                    value, before = np.float32(vector[channel]), pooled_row[channel]
                    pooled_row[channel] = max(before, value) if takes_max else before + value
    return count
