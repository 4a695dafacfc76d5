"""Firing and operations, counted from the spikes and inputs of real batches.

One synaptic operation is one non-zero input meeting one non-zero weight.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.graph_stages import Aggregate, Encode, Project
from spikeloom.conversion.lowering import helper_work
from spikeloom.conversion.network import Network, Population, Readout, SpikingStage, TreeGather
from spikeloom.graphs.sampler import hop_starts
from spikeloom.reporting.attention import attentions, gat_operations, host_work, sparsity
from spikeloom.sim.executor import TREES, Batch
from spikeloom.sim.host import Source

SATURATED_RATE = 0.95

_TITLES = {Project: "projection", Encode: "encoding", Aggregate: "aggregation"}
_Work = tuple[str, str, dict[str, float]]


class Activity:
    def __init__(self, network: Network, source: Source) -> None:
        self._network, self._nodes, self._pooled_values = network, 0, 0
        first = network.stages[0]
        self._tree = first if isinstance(first, TreeGather) else None
        self._source = source.read_by(self._tree) if self._tree else source
        # By signal: how many samples were not zero, `[steps, slots, channels]`.
        self._counts: dict[str, Array] = defaultdict(lambda: np.zeros((), np.int64))

    def add(self, batch: Batch) -> None:
        self._nodes += len(batch.nodes)
        for stage in self._network.spiking_stages:
            for name in stage.signals:
                self._counts[name] = self._counts[name] + (batch.signals[name] != 0).sum(1, np.int32)
        if self._network.reads_whole_graph:
            self._whole = self._network, batch, self._source.graph.links
        for step, trees in enumerate(batch.signals[TREES] if self._tree and self._tree.pools else ()):
            self._pooled_values += int(self._row_sizes[min(step, len(self._row_sizes) - 1), trees[:, 1:]].sum())

    @cached_property
    def _row_sizes(self) -> Array:
        kind = np.min_scalar_type(self._source.features.shape[2])
        return np.stack([np.count_nonzero(table, 1).astype(kind) for table in self._source.features])

    def firing(self) -> dict[str, Any]:
        """Rates are spikes / (steps × neurons). The gates of a max aggregator are not the model's neurons."""
        layers: dict[int, list[Array]] = defaultdict(list)
        for _, population in self._network.populations():
            if not population.is_gate:
                counts = self._counts[population.name]
                layers[population.layer].append(counts.reshape(len(counts), -1) / self._nodes)
        rates = {layer: np.concatenate(parts, 1) for layer, parts in layers.items()}
        return {
            "rate": float(sum(r.sum() for r in rates.values()) / sum(r.size for r in rates.values())),
            "layers": [
                {
                    "layer": layer,
                    "neurons": rate.shape[1],
                    "rate": float(rate.mean()),
                    "rate_by_step": rate.mean(1).tolist(),
                    "silent": int(np.sum(~rate.any(0))),
                    "saturated": int(np.sum(rate.mean(0) >= SATURATED_RATE)),
                }
                for layer, rate in rates.items()
            ],
        }

    def attention(self) -> dict[str, Any] | None:
        """Each layer's sparsity, and operations per node by part, if the network has attention."""
        if not self._network.reads_whole_graph:
            return None
        gat = {part: count / self._nodes for part, count in gat_operations(*self._whole).items()}
        own = dict.fromkeys(gat, 0.0)
        for stage in self.operations():
            part, work = stage["stage"].split()[-1], defaultdict(float, stage["work"])
            own[part if part in own else "attention"] += work["graded"]
            own["attention"] += work["binary"] + work["host"] + work["updates"]
        layers = [sparsity(attention) for _, attention in attentions(*self._whole)]
        return {"layers": layers, "operations": own, "gat_operations": gat}

    def operations(self, aggregates_on_lava: bool = False) -> list[dict[str, Any]]:
        """For each stage, where it runs and its work per node by kind."""
        readout = self._network.readout
        stages = self._tree_work(readout) if isinstance(readout, Readout) else self._graph_work(aggregates_on_lava)
        return [{"stage": name, "place": place, "work": work} for name, place, work in stages]

    def _graph_work(self, aggregates_on_lava: bool) -> Iterator[_Work]:
        totals, layer = host_work(*self._whole), 1
        for stage in self._network.stages:
            if isinstance(stage, SpikingStage):
                yield from (
                    (f"layer {layer} neurons", "chip", self._population_work(stage, p)) for p in stage.populations
                )
            elif isinstance(stage, Project | Encode | Aggregate):
                place = (
                    "Lava synapses, scaled on the host"
                    if aggregates_on_lava and isinstance(stage, Aggregate)
                    else "host"
                )
                work = {kind: total / self._nodes for kind, total in totals[stage.name].items()}
                yield f"layer {layer} {_TITLES[type(stage)]}", place, work
                layer += isinstance(stage, Aggregate)

    def _tree_work(self, readout: Readout) -> list[_Work]:
        fired = self._counts[readout.source][:, 0]
        layers: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for stage, population in self._network.populations():
            for kind, amount in self._population_work(stage, population).items():
                layers[population.layer][kind] += amount
        before = {"input encoding": self._comparisons(), "neighbour pooling": self._pooled_values / self._nodes}
        return [
            *((name, "host", {"host": amount}) for name, amount in before.items() if amount),
            *((f"layer {layer}", "chip", dict(work)) for layer, work in layers.items()),
            ("readout", "host", {"host": int((fired * np.count_nonzero(readout.weights, 2)).sum()) / self._nodes}),
        ]

    def _comparisons(self) -> int:
        """One for each channel of each slot and step, as if no two trees shared a node."""
        if not (self._tree and self._tree.input_threshold):
            return 0
        return self._tree.steps * hop_starts(self._tree.fanouts)[-1] * int(self._source.features.shape[2])

    def _population_work(self, stage: SpikingStage, population: Population) -> dict[str, float]:
        totals = {"graded": 0, "binary": 0, "spikes": int(self._counts[population.name].sum())}
        for projection in population.projections:
            met = self._counts[projection.source].sum((0, 1)) @ np.count_nonzero(projection.weights, 0)
            totals["graded" if stage.is_graded(projection.source) else "binary"] += int(met)
        updates = stage.steps * population.slots * population.channels
        helper_updates, helper_ops = helper_work(stage, population)
        has_loop = population.neuron.leak and not population.neuron.subtracts
        repeated = totals["graded"] + totals["binary"] if has_loop else 0  # for the potential
        return {kind: total / self._nodes for kind, total in totals.items()} | {
            "updates": updates,
            "leaky_updates": updates if has_loop else 0,
            "helper_updates": helper_updates,
            "helper_ops": helper_ops + repeated / self._nodes,
        }
