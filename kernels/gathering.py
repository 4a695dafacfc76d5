"""Reads and pools rows of int8 features `[snapshots, nodes, dimensions]` inside a kernel.

Its plain twin is NumPy's indexing, with `sum` or `max`.
"""

import numpy as np

from spikeloom.base.arrays import CACHE_LINE, Array
from spikeloom.kernels.compiling import subroutine
from spikeloom.kernels.lanes import Lanes, convert, load_wide, maximum, prefetch


@subroutine
def prefetch_rows(features: Array, snapshot: int, nodes: Array) -> None:
    for node in nodes:
        prefetch(features, (snapshot, node, 0))
        prefetch(features, (snapshot, node, features.shape[2] - 1))
    for at in range(CACHE_LINE, features.shape[2] - CACHE_LINE // 2, CACHE_LINE):
        for node in nodes:
            prefetch(features, (snapshot, node, at))


@subroutine
def pool(features: Array, snapshot: int, members: Array, at: int, takes_max: bool) -> Lanes:
    """Return the int16 sum or maximum of some nodes' features, for WIDE channels from `at` on."""
    pooled = convert(load_wide(features, (snapshot, members[0], at)), np.int16)
    for member in range(1, len(members)):
        values = convert(load_wide(features, (snapshot, members[member], at)), np.int16)
        pooled = maximum(pooled, values) if takes_max else pooled + values
    return pooled
