"""The host stages, written once for every back end."""

from dataclasses import dataclass

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.compiling import kernel
from spikeloom.conversion.network import Readout, TreeGather
from spikeloom.graphs.sampler import hop_starts, sample_trees
from spikeloom.graphs.store import TemporalGraph


@dataclass(frozen=True, eq=False)
class Source:
    """What the host reads: a graph, and its int8 features `[1 or snapshots, nodes, dimensions]`."""

    graph: TemporalGraph
    features: Array

    def __post_init__(self) -> None:
        _ = self.graph.neighbourhoods  # built here, or every thread would build its own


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


def gather(stage: TreeGather, features: Array, trees: Array) -> dict[str, Array]:
    """The int16 signals of a `TreeGather`."""
    starts, signals = hop_starts(stage.fanouts), {}
    for hop in range(max(len(stage.fanouts), 1)):
        slots = starts[hop + 1] - starts[hop]
        groups = [(starts[hop], 1), *([(starts[hop + 1], stage.fanouts[hop])] if stage.fanouts else [])]
        for name, (first, group) in zip(stage.signal_names(hop), groups, strict=False):
            signals[name] = np.empty((*trees.shape[:2], slots, features.shape[2]), np.int16)
            _pool_features(features, trees, first, group, stage.takes_max, signals[name])
    return signals


def read_out(stage: Readout, spikes: Array) -> Array:
    """int64 logits `[batch, classes]`."""
    logits = np.tile(stage.bias, (spikes.shape[1], 1))
    _add_fired_rows(np.ascontiguousarray(spikes[:, :, 0]), stage.weights, logits)
    return logits


@kernel
def _pool_features(features: Array, trees: Array, first: int, group: int, takes_max: bool, out: Array) -> None:
    for step in range(len(out)):
        table = features[min(step, len(features) - 1)]
        for tree in range(out.shape[1]):
            for slot in range(out.shape[2]):
                pooled, members = out[step, tree, slot], trees[step, tree, first + slot * group :]
                row = table[members[0]]
                for channel in range(len(row)):
                    pooled[channel] = row[channel]
                for member in range(1, group):
                    row = table[members[member]]
                    for channel in range(len(row)):
                        value, before = np.int16(row[channel]), pooled[channel]
                        pooled[channel] = max(before, value) if takes_max else np.int16(before + value)


@kernel
def _add_fired_rows(spikes: Array, weights: Array, logits: Array) -> None:
    for step in range(len(spikes)):
        plane = weights[min(step, len(weights) - 1)]
        for node in range(len(logits)):
            for channel in range(spikes.shape[2]):
                if spikes[step, node, channel]:
                    for label in range(logits.shape[1]):
                        logits[node, label] += plane[channel, label]
