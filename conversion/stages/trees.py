"""The stage that samples a neighbourhood tree around each node, as in GraphSAGE, and gathers its features.

A slot is a position in the tree. The root comes first, and then each hop's neighbours.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.serialization import DESCRIPTIVE, stored
from spikeloom.conversion.stages.gather import Gather, features_name
from spikeloom.conversion.stages.spiking import Input
from spikeloom.conversion.stages.stage import Batch, Shape, Work
from spikeloom.graphs.features import FEATURE_PEAK
from spikeloom.graphs.sampler import hop_starts, sample_trees
from spikeloom.graphs.source import FeatureTable, Source
from spikeloom.graphs.store import TemporalGraph
from spikeloom.kernels.compiling import kernel
from spikeloom.kernels.gathering import pool, prefetch_rows
from spikeloom.kernels.lanes import WIDE, store_clipped

TREES = "trees"
_TREES_AHEAD = 4
_Table = TypeVar("_Table", bound=FeatureTable)


class Span(NamedTuple):
    """The tree slots behind a signal: each of its `slots` pools `group` of them, from the slot `first` on."""

    first: int
    group: int
    slots: int


def neighbours_name(hop: int) -> str:
    return f"neighbours.hop{hop}"


@stored("tree_gather")
@dataclass(frozen=True)
class TreeGather(Gather):
    """Samples each node's tree. For each hop, gives its slots' features and their children's sum or max.

    With an `input_threshold`, it gives the features' on and off spikes instead, and leaves their sum to the synapses.
    A tree with no fanouts is just its node if it `is_node`, or else a sequence. One step of a sequence has the `shape`,
    and its values are multiplied by `unit`, rounded half to even and cut off at ±127.
    """

    steps: int
    fanouts: tuple[int, ...]
    history_share: float
    walk: bool
    seed: int
    takes_max: bool = False
    input_threshold: int = field(default=0, metadata={"optional": True})
    removed: tuple[int, ...] = field(default=(), metadata={"optional": True})
    is_node: bool = field(default=False, metadata={"optional": True})
    unit: float | None = field(default=None, metadata=DESCRIPTIVE)
    shape: tuple[int, ...] = field(default=(), metadata=DESCRIPTIVE)

    @property
    def has_slots(self) -> bool:
        return bool(self.fanouts) or self.is_node

    @property
    def sample_name(self) -> str:
        return "tree" if self.fanouts else "node" if self.is_node else "sample"

    def layout(self) -> dict[str, Span]:
        """Return the span of every signal that it can give. It gathers only those that neurons read."""
        starts = hop_starts(self.fanouts)
        spans = {}
        for hop in range(len(self.fanouts) + 1):
            slots = starts[hop + 1] - starts[hop]
            spans[features_name(hop)] = Span(starts[hop], 1, slots)
            if hop < len(self.fanouts):
                spans[neighbours_name(hop)] = Span(starts[hop + 1], self.fanouts[hop], slots)
        return spans

    def inputs(self, names: Collection[str], channels: int, graded: bool) -> tuple[Input, ...]:
        inputs = []
        for name, span in self.layout().items():
            peak = FEATURE_PEAK if graded else 1
            summed = 1 if self.takes_max else span.group
            if name in names:
                inputs.append(Input(name, span.slots, channels, peak * summed, graded))
        return tuple(inputs)

    def as_read(self, takes_max: bool, input_threshold: int) -> "TreeGather":
        return replace(self, takes_max=takes_max, input_threshold=input_threshold)

    def signals(self, source: FeatureTable, samples: Array, names: Collection[str]) -> dict[str, Array]:
        return self.gather(source, self.rows(source, samples), names)

    def read(self, source: _Table) -> _Table:
        """Return the source with its features encoded as the neurons get them."""
        return source.encoded(self.input_threshold, self.removed)

    def rows(self, source: FeatureTable, examples: Array) -> Array:
        """Return the row of `slot_features` for each slot, `[steps, examples, slots]`. Only a tree needs a graph."""
        if not self.fanouts:
            return np.repeat(examples.astype(np.int32)[:, None, None], self.steps, 1).swapaxes(0, 1)
        assert isinstance(source, Source)
        return self.read(source).slot_rows(self.sample(source.graph, examples))

    def sample(self, graph: TemporalGraph, nodes: Array) -> Array:
        """Sample the trees, and return the node in each slot, `[steps, nodes, slots]`."""
        return sample_trees(
            graph,
            nodes,
            steps=self.steps,
            fanouts=self.fanouts,
            history_share=self.history_share,
            walk=self.walk,
            seed=self.seed,
        )

    def check(self, shapes: dict[str, Shape]) -> None:
        for name, span in self.layout().items():
            shapes[name] = Shape(None, self.steps, span.slots)

    def run(self, batch: Batch) -> None:
        trees = self.rows(batch.source, batch.nodes)
        names = {signal.name for stage in batch.runners for signal in stage.inputs}
        batch.signals[TREES] = trees
        batch.signals |= self.gather(batch.source, trees, names)

    def gather(self, source: FeatureTable, trees: Array, names: Collection[str]) -> dict[str, Array]:
        """Gather and pool the features of `trees` into the named signals, as int16."""
        features = self.read(source).slot_features
        trees = np.ascontiguousarray(trees)
        signals = {}
        for name, span in self.layout().items():
            if name in names:
                signals[name] = np.empty((*trees.shape[:2], span.slots, features.shape[2]), np.int16)
                _pool_features(features, trees, span.first, span.group, self.takes_max, signals[name])
        return signals

    def count(self, batch: Batch) -> list[Work]:
        source = self.read(batch.source)
        trees = batch.signals[TREES]
        rows = []
        if self.input_threshold:  # one comparison for each channel of each slot, as if no two trees shared a node
            rows.append(Work("input encoding", "host", {"host": trees.size * source.channels}))
        snapshots = np.minimum(np.arange(self.steps), len(source.features) - 1)[:, None, None]
        starts = hop_starts(self.fanouts)
        for hop in range(len(self.fanouts)):
            if neighbours_name(hop) in batch.signals:
                children = trees[:, :, starts[hop + 1] : starts[hop + 2]]
                values = int(source.row_sizes[snapshots, children].sum(dtype=np.int64))
                rows.append(Work("neighbour pooling", "host", {"host": values}))
        return rows


@kernel
def _pool_features(features: Array, trees: Array, first: int, group: int, takes_max: bool, out: Array) -> None:
    last = first + out.shape[2] * group
    for step in range(len(trees)):
        snapshot = min(step, len(features) - 1)
        for tree in range(trees.shape[1]):
            later = min(tree + _TREES_AHEAD, trees.shape[1] - 1)
            prefetch_rows(features, snapshot, trees[step, later, first:last])
            for slot in range(out.shape[2]):
                members = trees[step, tree, first + slot * group : first + (slot + 1) * group]
                for at in range(0, out.shape[3], WIDE):
                    store_clipped(out, (step, tree, slot, at), pool(features, snapshot, members, at, takes_max))
