"""Compares a back end's spikes, in every layer, with the NumPy reference's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.stage import Batch
from spikeloom.sim.executor import add_extents


@dataclass(frozen=True)
class Difference:
    """The location of a spike that differs. Steps, slots and neurons count from 0, and layers from 1."""

    node: str
    step: int
    layer: int
    population: str
    slot: int
    neuron: int
    expected: int

    def describe(self, noun: str) -> str:
        what = "is silent where the reference fires" if self.expected else "fires where the reference is silent"
        return (
            f"{noun} {self.node!r}, step {self.step}, layer {self.layer} ({self.population}), "
            f"slot {self.slot}, neuron {self.neuron} {what}"
        )


@dataclass
class Comparison:
    """The differences between expected and found results, summed over batches."""

    network: Network
    ids: Sequence[str]
    nodes: int = 0
    changed_predictions: int = 0
    changed_logits: int = 0
    layers: dict[str, dict[str, int]] = field(default_factory=dict)
    first: Difference | None = None
    range_difference: str | None = None
    failed_paths: dict[str, None] = field(default_factory=dict)  # an ordered set
    _extents: dict[str, Extent] = field(default_factory=dict)

    @property
    def mismatches(self) -> int:
        return sum(layer["mismatches"] for layer in self.layers.values())

    @property
    def problem(self) -> str | None:
        noun = "node" if self.network.sample_name == "tree" else self.network.sample_name
        findings = [
            self.first and f"{self.mismatches:,} spikes differ; first, {self.first.describe(noun)}",
            self.changed_logits and f"{self.changed_logits:,} logits differ",
            self.range_difference,
            self.failed_paths and f"this shows on {', and on '.join(self.failed_paths)}",
        ]
        return "; ".join(finding for finding in findings if isinstance(finding, str)) or None

    def add(self, expected: Batch, found: Batch, paths: Mapping[str, Batch] | None = None) -> None:
        """Compare one batch. `paths` has the back end's results by other routes; each difference counts once."""
        paths = paths or {}
        self.nodes += len(expected.nodes)
        add_extents(self._extents, expected.extents)
        logits = np.array([batch.logits for batch in (found, *paths.values())])
        self.changed_predictions += int(np.sum((expected.logits.argmax(1) != logits.argmax(2)).any(0)))
        self.changed_logits += int(np.sum((expected.logits != logits).any(0)))
        differing = self._differing(expected, found)
        for path, batch in paths.items():
            own = self._differing(expected, batch)
            differing |= {name: differing[name] | mask for name, mask in own.items()}
            if (batch.logits != expected.logits).any() or any(mask.any() for mask in own.values()):
                self.failed_paths[path] = None
        for name, mask in differing.items():
            totals = self.layers.setdefault(name, {"neuron_steps": 0, "spikes": 0, "mismatches": 0})
            totals["neuron_steps"] += mask.size
            totals["spikes"] += int(np.count_nonzero(expected.signals[name]))
            totals["mismatches"] += int(np.count_nonzero(mask))
        if self.first is None and self.mismatches:
            self.first = self._earliest(expected, differing)

    def compare_ranges(self, paths: Mapping[str, Mapping[str, Extent]]) -> None:
        """Compare each path's extents, over all the batches that were added, with the expected ones."""
        for path, extents in paths.items():
            for name, expected in self._extents.items():
                if extents[name] != expected:
                    self.failed_paths[path] = None
                    self.range_difference = self.range_difference or (
                        f"the currents of {name} range {_range_text(extents[name])}, "
                        f"but in the reference {_range_text(expected)}"
                    )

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

    def _differing(self, expected: Batch, found: Batch) -> dict[str, Array]:
        """Return a mask for each population that `found` shows. A chip shows only its last layer."""
        names = (population.name for _, population in self.network.populations())
        return {name: expected.signals[name] != found.signals[name] for name in names if name in found.signals}

    def _earliest(self, expected: Batch, differing: Mapping[str, Array]) -> Difference:
        """Return the first difference by node, then step, then layer, which is the cause of those after it."""
        populations = [population for _, population in self.network.populations() if population.name in differing]
        sample, step, place, slot, neuron = min(_first_places(differing[p.name] for p in populations))
        population = populations[place]
        node, fired = self.ids[expected.nodes[sample]], expected.signals[population.name]
        return Difference(
            node, step, population.layer, population.name, slot, neuron, int(fired[step, sample, slot, neuron])
        )


def _range_text(extent: Extent) -> str:
    return f"from {extent.low:,} to {extent.high:,} with {extent.violations:,} beyond the limit"


def _first_places(masks: Iterable[Array]) -> Iterable[tuple[int, int, int, int, int]]:
    for place, mask in enumerate(masks):
        if mask.any():
            by_sample = mask.swapaxes(0, 1)
            sample, step, slot, neuron = map(int, np.unravel_index(by_sample.argmax(), by_sample.shape))
            yield sample, step, place, slot, neuron
