"""Firing and operations, counted from the spikes and inputs of real batches.

One synaptic operation is one non-zero input meeting one non-zero weight.
"""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.spiking import Population, SpikingStage
from spikeloom.conversion.stages.stage import Batch, Stage, Work
from spikeloom.conversion.wiring.limits import LIMITS, values_of
from spikeloom.conversion.wiring.lowering import HelperWork, helper_work, lower
from spikeloom.conversion.wiring.placement import cores_reached, place_groups
from spikeloom.reporting.attention import attention_findings

SATURATED_RATE = 0.95


class Activity:
    """Counts a network's spikes and operations over batches. Host stages count their own work."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._nodes = 0
        self._last_batch: Batch | None = None
        self._host_work: dict[Stage, list[Work]] = defaultdict(list)
        # By signal: how many samples were not zero, `[steps, slots, channels]`.
        self._counts: dict[str, Array] = defaultdict(lambda: np.zeros((), np.int64))

    def add(self, batch: Batch) -> None:
        self._nodes += len(batch.nodes)
        self._last_batch = batch
        for stage in self._network.stages:
            self._host_work[stage] = _merged(self._host_work[stage] + stage.count(batch))
        for stage in self._network.spiking_stages:
            for name in stage.signals:
                self._counts[name] = self._counts[name] + (batch.signals[name] != 0).sum(1, np.int32)

    def firing(self) -> dict[str, Any]:
        """Return the firing rates: spikes / (steps × neurons). Gate neurons are left out."""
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
        """Return each attention layer's sparsity and operations per node, if the network has any."""
        assert self._last_batch
        return attention_findings(self._network, self._last_batch, self.operations)

    def operations(self) -> list[dict[str, Any]]:
        """Return for each stage or layer where it runs, and its work per example by kind."""
        rows = []
        for stage in self._network.stages:
            for title, place, totals in self._host_work[stage]:
                if any(totals.values()):
                    rows.append(Work(title, place, {kind: total / self._nodes for kind, total in totals.items()}))
            if isinstance(stage, SpikingStage):
                populations = sorted(stage.populations, key=lambda population: population.layer)
                helpers = helper_work(stage, {name: self._counts[name] / self._nodes for name in stage.signals})
                rows += _merged([self._population_work(stage, p, helpers[p.name]) for p in populations])
        return [{"stage": title, "place": place, "work": dict(amounts)} for title, place, amounts in rows]

    def messages(self) -> float:
        """Count the messages per example. A spike sends one to each estimated core that it has synapses on."""
        total = 0.0
        for stage in self._network.spiking_stages:
            circuit = lower(stage)
            placements = place_groups(circuit.wiring, values_of(LIMITS))
            for signal, part, rows, _, neurons in (*circuit.inputs, *circuit.outputs):
                reached = cores_reached(circuit.wiring, placements, part)
                if reached.ndim:
                    total += (self._counts[signal].reshape(stage.steps, -1)[:, neurons] * reached[rows]).sum()
        return total / self._nodes

    def _population_work(self, stage: SpikingStage, population: Population, helpers: HelperWork) -> Work:
        totals = {"graded": 0, "binary": 0, "spikes": int(self._counts[population.name].sum())}
        for projection in population.projections:
            read = slice(-1 if projection.source == population.name else None)  # no step reads the last's own spikes
            met = self._counts[projection.source][read].sum((0, 1)) @ projection.fan_out
            totals["graded" if stage.is_graded(projection.source) else "binary"] += int(met)
        work = {kind: total / self._nodes for kind, total in totals.items()}
        work["updates"] = stage.steps * population.slots * population.channels
        work["leaky_updates"] = work["updates"] if population.neuron.leaks else 0
        work["helper_updates"], work["helper_ops"] = helpers
        return Work(f"layer {population.layer}", "chip", work)


def _merged(rows: list[Work]) -> list[Work]:
    """Add up the rows that share a title."""
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for title, place, amounts in rows:
        totals[title, place].update(amounts)
    return [Work(title, place, amounts) for (title, place), amounts in totals.items()]
