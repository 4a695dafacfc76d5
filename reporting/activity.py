"""Firing and operations, counted from the spikes and inputs of real batches.

One synaptic operation is one non-zero input meeting one non-zero weight.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.lowering import helper_work
from spikeloom.conversion.network import Network, Population, SpikingStage
from spikeloom.sim.executor import TREES, Batch
from spikeloom.sim.host import Source

SATURATED_RATE = 0.95


class Activity:
    def __init__(self, network: Network, source: Source) -> None:
        self._network, self._nodes, self._pooled_values = network, 0, 0
        self._row_sizes = np.stack([np.count_nonzero(table, 1).astype(np.int32) for table in source.features])
        # By signal: how many samples were not zero, `[steps, slots, channels]`.
        self._counts: dict[str, Array] = defaultdict(lambda: np.zeros((), np.int64))

    def add(self, batch: Batch) -> None:
        self._nodes += len(batch.nodes)
        for stage in self._network.spiking_stages:
            for name in stage.signals:
                self._counts[name] = self._counts[name] + (batch.signals[name] != 0).sum(1, np.int32)
        for step, trees in enumerate(batch.signals[TREES]):
            self._pooled_values += int(self._row_sizes[min(step, len(self._row_sizes) - 1), trees[:, 1:]].sum())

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

    def operations(self) -> list[dict[str, Any]]:
        """For each stage, its work per node by kind."""
        readout = self._network.readout
        fired = self._counts[readout.source][:, 0]
        layers: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for stage, population in self._network.populations():
            for kind, amount in self._population_work(stage, population).items():
                layers[population.layer][kind] += amount
        pooling = [("neighbour pooling", "host", {"host": self._pooled_values / self._nodes})] * bool(
            self._pooled_values
        )
        stages = [
            *pooling,
            *((f"layer {layer}", "chip", dict(work)) for layer, work in layers.items()),
            ("readout", "host", {"host": int((fired * np.count_nonzero(readout.weights, 2)).sum()) / self._nodes}),
        ]
        return [{"stage": name, "place": place, "work": work} for name, place, work in stages]

    def _population_work(self, stage: SpikingStage, population: Population) -> dict[str, float]:
        totals = {"graded": 0, "binary": 0, "spikes": int(self._counts[population.name].sum())}
        for projection in population.projections:
            met = self._counts[projection.source].sum((0, 1)) @ np.count_nonzero(projection.weights, 0)
            totals["graded" if stage.is_graded(projection.source) else "binary"] += int(met)
        updates = stage.steps * population.slots * population.channels
        helper_updates, helper_ops = helper_work(stage, population)
        repeated = totals["graded"] + totals["binary"] if population.neuron.leak else 0  # for the potential
        return {kind: total / self._nodes for kind, total in totals.items()} | {
            "updates": updates,
            "leaky_updates": updates if population.neuron.leak else 0,
            "helper_updates": helper_updates,
            "helper_ops": helper_ops + repeated / self._nodes,
        }
