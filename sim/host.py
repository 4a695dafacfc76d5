"""The host stages, written once for every back end."""

import threading
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array, read_only
from spikeloom.conversion.network import Readout, TreeGather
from spikeloom.graphs.features import on_off_spikes
from spikeloom.graphs.sampler import hop_starts, sample_trees
from spikeloom.graphs.store import NEVER, TemporalGraph
from spikeloom.kernels.compiling import kernel, subroutine
from spikeloom.kernels.lanes import (
    LANES,
    WIDE,
    Lanes,
    convert,
    load_clipped,
    load_wide,
    maximum,
    prefetch,
    store_clipped,
)

_CACHE_LINE, _TREES_AHEAD = 64, 4
_ENCODING = threading.Lock()


class Source:
    """What the host reads: a graph, and its int8 features `[1 or snapshots, nodes, dimensions]`.

    For a network that reads the whole graph they are a sparse matrix `[nodes, dimensions]`.

    Attributes:
        is_live: Whether a row of the features has a non-zero value.
        arrival: For each node, the first step at which its tree may hold a non-zero value.
    """

    def __init__(self, graph: TemporalGraph, features: Any) -> None:
        is_sparse = scipy.sparse.issparse(features)
        self.graph = graph
        self.features: Any = features if is_sparse else read_only(np.ascontiguousarray(features))
        self.is_live: Array = np.diff(features.indptr)[None] > 0 if is_sparse else np.asarray(features.any(2))
        self.arrival = np.minimum(graph.first_step, np.where(self.is_live.any(0), self.is_live.argmax(0), NEVER))
        self._encoded: dict[int, Source] = {}

    def read_by(self, stage: TreeGather) -> "Source":
        """With the features as the stage gives them: as they are, or as spikes."""
        if not (threshold := stage.input_threshold):
            return self
        with _ENCODING:
            if threshold not in self._encoded:
                self._encoded[threshold] = Source(self.graph, on_off_spikes(self.features, threshold))
        return self._encoded[threshold]


def sample(stage: TreeGather, graph: TemporalGraph, nodes: Array) -> Array:
    return sample_trees(
        graph,
        nodes,
        steps=stage.steps,
        fanouts=stage.fanouts,
        history_share=stage.history_share,
        walk=stage.walk,
        seed=stage.seed,
    )


def tree_layout(stage: TreeGather) -> dict[str, tuple[int, int, int]]:
    """For each signal: the first of the tree's slots that it reads, how many it pools, and its own slots."""
    starts, layout = hop_starts(stage.fanouts), {}
    for hop in range(max(len(stage.fanouts), 1)):
        (own, neighbours), slots = stage.signal_names(hop), starts[hop + 1] - starts[hop]
        layout[own] = starts[hop], 1, slots
        if stage.fanouts:
            group = stage.fanouts[hop] if stage.pools else 1
            layout[neighbours] = starts[hop + 1], group, (starts[hop + 2] - starts[hop + 1]) // group
    return layout


def gather(stage: TreeGather, source: Source, trees: Array) -> dict[str, Array]:
    """The int16 signals of a `TreeGather`."""
    signals, features = {}, source.read_by(stage).features
    for name, (first, group, slots) in tree_layout(stage).items():
        signals[name] = np.empty((*trees.shape[:2], slots, features.shape[2]), np.int16)
        _pool_features(features, np.ascontiguousarray(trees), first, group, stage.takes_max, signals[name])
    return signals


def read_out(stage: Readout, spikes: Array) -> Array:
    """int64 logits `[batch, classes]`."""
    sums = np.empty((spikes.shape[1], len(stage.bias)), np.int32)  # 1,024 steps of 8,192 channels fit
    _add_fired_rows(np.ascontiguousarray(spikes[:, :, 0]), stage.weights, sums)
    logits: Array = sums + stage.bias
    return logits


@kernel
def _pool_features(features: Array, trees: Array, first: int, group: int, takes_max: bool, out: Array) -> None:
    for step in range(len(trees)):
        snapshot, last = min(step, len(features) - 1), first + out.shape[2] * group
        for tree in range(trees.shape[1]):
            prefetch_rows(features, snapshot, trees[step, min(tree + _TREES_AHEAD, trees.shape[1] - 1), first:last])
            for slot in range(out.shape[2]):
                members = trees[step, tree, first + slot * group : first + (slot + 1) * group]
                for at in range(0, out.shape[3], WIDE):
                    store_clipped(out, (step, tree, slot, at), pool(features, snapshot, members, at, takes_max))


@subroutine
def prefetch_rows(features: Array, snapshot: int, nodes: Array) -> None:
    for node in nodes:
        prefetch(features, (snapshot, node, 0))
        prefetch(features, (snapshot, node, features.shape[2] - 1))
    for at in range(_CACHE_LINE, features.shape[2] - _CACHE_LINE // 2, _CACHE_LINE):
        for node in nodes:
            prefetch(features, (snapshot, node, at))


@subroutine
def pool(features: Array, snapshot: int, members: Array, at: int, takes_max: bool) -> Lanes:
    """The int16 sum or maximum of some nodes' features, for WIDE channels from `at` on."""
    pooled = convert(load_wide(features, (snapshot, members[0], at)), np.int16)
    for member in range(1, len(members)):
        values = convert(load_wide(features, (snapshot, members[member], at)), np.int16)
        pooled = maximum(pooled, values) if takes_max else pooled + values
    return pooled


@kernel
def _add_fired_rows(spikes: Array, weights: Array, logits: Array) -> None:
    for node in range(len(logits)):
        for at in range(0, logits.shape[1], LANES):
            total = convert(0, np.int32)
            for step in range(len(spikes)):
                plane = min(step, len(weights) - 1)
                for channel in range(spikes.shape[2]):
                    row = convert(load_clipped(weights, (plane, channel, at)), np.int32)
                    total = total + row * spikes[step, node, channel]
            store_clipped(logits, (node, at), total)
