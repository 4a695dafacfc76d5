"""The host stages, written once for every back end."""

from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel, subroutine
from spikeloom.conversion.network import Readout, TreeGather
from spikeloom.graphs.sampler import hop_starts, sample_trees
from spikeloom.graphs.store import NEVER, TemporalGraph
from spikeloom.sim.lanes import LANES, Lanes, convert, load_clipped, maximum, prefetch, store_clipped

_CACHE_LINE, _TREES_AHEAD = 64, 4


class Source:
    """What the host reads: a graph, and its int8 features `[1 or snapshots, nodes, dimensions]`.

    For a network that reads the whole graph they are a sparse matrix `[nodes, dimensions]`.

    Attributes:
        is_live: Whether a row of the features has a non-zero value.
        arrival: For each node, the first step at which its tree may hold a non-zero value.
    """

    def __init__(self, graph: TemporalGraph, features: Any) -> None:
        self.graph, self.features = graph, features
        is_sparse = scipy.sparse.issparse(features)
        self.is_live: Array = np.diff(features.indptr)[None] > 0 if is_sparse else np.asarray(features.any(2))
        self.arrival = np.minimum(graph.first_step, np.where(self.is_live.any(0), self.is_live.argmax(0), NEVER))
        if not is_sparse:
            _ = graph.neighbourhoods  # built here, or every thread would build its own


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


def gather(stage: TreeGather, source: Source, trees: Array, quiet: int = 0) -> dict[str, Array]:
    """The int16 signals of a `TreeGather`. For the first `quiet` steps, only the first tree's are filled in."""
    starts, outputs, layout = hop_starts(stage.fanouts), [], []
    names: list[str] = []
    for hop in range(max(len(stage.fanouts), 1)):
        groups = [(starts[hop], 1), *([(starts[hop + 1], stage.fanouts[hop])] if stage.fanouts else [])]
        names += stage.signal_names(hop)[: len(groups)]
        shape = (*trees.shape[:2], starts[hop + 1] - starts[hop], source.features.shape[2])
        outputs += [np.empty(shape, np.int16) for _ in groups]
        layout += groups
    _pool_features(source.features, source.arrival, trees, quiet, tuple(layout), stage.takes_max, tuple(outputs))
    return dict(zip(names, outputs, strict=True))


def read_out(stage: Readout, spikes: Array) -> Array:
    """int64 logits `[batch, classes]`."""
    sums = np.empty((spikes.shape[1], len(stage.bias)), np.int32)  # 1,024 steps of 8,192 channels fit
    _add_fired_rows(np.ascontiguousarray(spikes[:, :, 0]), stage.weights, sums)
    logits: Array = sums + stage.bias
    return logits


@kernel
def _pool_features(
    features: Array,
    arrival: Array,
    trees: Array,
    quiet: int,
    layout: tuple[tuple[int, int], ...],
    takes_max: bool,
    outputs: tuple[Array, ...],
) -> None:
    """Each output's slot pools a group of the tree's slots; `layout` gives their first and their number."""
    for step in range(len(trees)):
        snapshot = min(step, len(features) - 1)
        for tree in range(1 if step < quiet else trees.shape[1]):
            ahead = trees[step, min(tree + _TREES_AHEAD, trees.shape[1] - 1)]
            if arrival[ahead[0]] <= step:
                prefetch_rows(features, snapshot, ahead)
            has_arrived = arrival[trees[step, tree, 0]] <= step
            for place in range(len(outputs)):
                out, (first, group) = outputs[place][step, tree], layout[place]
                for slot in range(len(out)):
                    members = trees[step, tree, first + slot * group : first + (slot + 1) * group]
                    for at in range(0, out.shape[1], LANES):
                        pooled = (
                            pool(features, snapshot, members, at, takes_max) if has_arrived else convert(0, np.int16)
                        )
                        store_clipped(out, (slot, at), pooled)


@subroutine
def prefetch_rows(features: Array, snapshot: int, nodes: Array) -> None:
    for node in nodes:
        for at in range(0, features.shape[2], _CACHE_LINE):
            prefetch(features, (snapshot, node, at))


@subroutine
def pool(features: Array, snapshot: int, members: Array, at: int, takes_max: bool) -> Lanes:
    """The int16 sum or maximum of some nodes' features, from channel `at` on."""
    pooled = convert(load_clipped(features, (snapshot, members[0], at)), np.int16)
    for member in range(1, len(members)):
        values = convert(load_clipped(features, (snapshot, members[member], at)), np.int16)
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
