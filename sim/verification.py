"""Comparing a back end's spikes, in every layer, with the NumPy reference's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.conversion.stages.stage import Batch


@dataclass(frozen=True)
class Difference:
    """Steps, slots and neurons count from 0, and layers from 1."""

    node: str
    step: int
    layer: int
    population: str
    slot: int
    neuron: int
    expected: int

    def __str__(self) -> str:
        what = "is silent where the reference fires" if self.expected else "fires where the reference is silent"
        return (
            f"node {self.node!r}, step {self.step}, layer {self.layer} ({self.population}), "
            f"slot {self.slot}, neuron {self.neuron} {what}"
        )


@dataclass
class Comparison:
    """Totals over batches. `spikes` counts the expected ones."""

    network: Network
    ids: Sequence[str]
    nodes: int = 0
    changed_predictions: int = 0
    changed_logits: int = 0
    layers: dict[str, dict[str, int]] = field(default_factory=dict)
    first: Difference | None = None

    @property
    def mismatches(self) -> int:
        return sum(layer["mismatches"] for layer in self.layers.values())

    @property
    def problem(self) -> str | None:
        if self.first:
            return f"{self.mismatches:,} spikes differ; first, {self.first}"
        return f"{self.changed_logits:,} logits differ" if self.changed_logits else None

    def add(self, expected: Batch, found: Batch, streamed: Array | None = None) -> None:
        """`streamed` are the logits of the same back end's faster path, which keeps no spikes."""
        self.nodes += len(expected.nodes)
        others = [found.logits] if streamed is None else [found.logits, streamed]
        self.changed_predictions += int(np.sum((expected.logits.argmax(1) != np.argmax(others, 2)).any(0)))
        self.changed_logits += int(np.sum((expected.logits != np.array(others)).any(0)))
        differing = {}
        for name in (population.name for _, population in self.network.populations()):
            if name not in found.signals:  # a chip shows only its last layer
                continue
            differing[name] = expected.signals[name] != found.signals[name]
            totals = self.layers.setdefault(name, {"neuron_steps": 0, "spikes": 0, "mismatches": 0})
            totals["neuron_steps"] += differing[name].size
            totals["spikes"] += int(np.count_nonzero(expected.signals[name]))
            totals["mismatches"] += int(np.count_nonzero(differing[name]))
        if self.first is None and self.mismatches:
            self.first = self._earliest(expected, differing)

    def to_json(self) -> dict[str, Any]:
        return {
            "nodes": self.nodes,
            "spikes": sum(layer["spikes"] for layer in self.layers.values()),
            "mismatches": self.mismatches,
            "changed_predictions": self.changed_predictions,
            "changed_logits": self.changed_logits,
            "layers": self.layers,
            "first_difference": asdict(self.first) if self.first else None,
        }

    def _earliest(self, expected: Batch, differing: Mapping[str, Array]) -> Difference:
        """By node, then step, then layer, so that it is the cause of those after it."""
        populations = [population for _, population in self.network.populations() if population.name in differing]
        sample, step, place, slot, neuron = min(_first_places(differing[p.name] for p in populations))
        population = populations[place]
        node, fired = self.ids[expected.nodes[sample]], expected.signals[population.name]
        return Difference(
            node, step, population.layer, population.name, slot, neuron, int(fired[step, sample, slot, neuron])
        )


def _first_places(masks: Iterable[Array]) -> Iterable[tuple[int, int, int, int, int]]:
    for place, mask in enumerate(masks):
        if mask.any():
            by_sample = mask.swapaxes(0, 1)
            sample, step, slot, neuron = map(int, np.unravel_index(by_sample.argmax(), by_sample.shape))
            yield sample, step, place, slot, neuron
